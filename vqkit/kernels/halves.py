"""Reading half precision."""

import numpy as np

from vqkit.kernels.jit import kernel
from vqkit.runtime.arrays import Array


@kernel
def widen_halves(halves: Array, floats: Array) -> None:
    """Write the bits of the float32 for each float16, in integer steps that any processor has."""
    for i in range(len(halves)):
        magnitude = np.uint32(halves[i] & 0x7FFF)
        exponent_gap = np.uint32(0x70000000 if magnitude >= 0x7C00 else 0x38000000)
        normal = np.uint32((magnitude << np.uint32(13)) + exponent_gap)
        subnormal = np.float32(np.float32(np.int32(magnitude)) * np.float32(2.0**-24))
        bits = normal if magnitude >= 0x400 else subnormal.view(np.uint32)
        floats[i] = bits | np.uint32(halves[i] & 0x8000) << np.uint32(16)
