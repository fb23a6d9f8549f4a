"""How near the eight-bit scan comes to what the processor can do."""

from functools import partial

import numpy as np

import vqkit
from vqkit.bench.datasets import synthetic
from vqkit.bench.measure import brief, timed
from vqkit.bench.report import Row
from vqkit.kernels import kernel
from vqkit.kernels.tile import VERSION

# Multiply-adds a cycle, with two vector multipliers.
_PEAKS = {"avx2": 64, "avx512-vnni": 128, "arm-dotprod": 32}
_STEPS, _CYCLES_A_STEP = 20_000_000, 4  # a multiplication takes three cycles, and an addition one


@kernel
def _dependent_steps(value: int, steps: int) -> int:
    for _ in range(steps):
        value = value * value + 12345
    return value


def kernel_rate(count: int) -> Row:
    rows, k = synthetic(count, 384).base, 1024
    with vqkit.Run(threads=1) as run:
        scorer = vqkit.Rows(vqkit.open_vectors(rows), run).scorer(16)
        table = scorer.table(scorer.means_at(rows[:k]))
        tiles = vqkit.Tiles.of(np.arange(count, dtype=np.int32))
        rate = rows.size * k / timed(partial(scorer.nearest, table, tiles))[0]
    clock = _STEPS * _CYCLES_A_STEP / timed(partial(_dependent_steps, 3, _STEPS))[0]
    share = round(100 * rate / clock / _PEAKS[VERSION]) if VERSION in _PEAKS else None
    return {
        "kernel": VERSION,
        "G multiply-adds a second": brief(rate / 1e9),
        "estimated GHz": brief(clock / 1e9),
        "% of the estimated peak": share,
    }
