"""Arrays from whatever holds numbers: NumPy, lists, and any framework's tensors by DLPack."""

import ctypes
from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array

_CPU = 1
_UNSIGNED, _BFLOAT = 1, 4  # DLPack's type codes
# In a DLTensor, the type code follows the data pointer, the device and the number of axes.
_TYPE_CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 8 + 4
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_tensor(data: Any) -> bool:
    """Whether it is another framework's array. Arrow's have a path of their own."""
    is_native = isinstance(data, np.ndarray) or hasattr(data, "__arrow_c_array__")
    return not is_native and hasattr(data, "__dlpack__")


def widen_bfloat16(bits: Array) -> Array:
    """A bfloat16 is the upper half of a float32."""
    return np.asarray(np.left_shift(bits, 16, dtype=np.uint32).view(np.float32))


class _Bits:
    """A tensor for `np.from_dlpack`, with bfloat16, which NumPy lacks, passed off as uint16."""

    def __init__(self, tensor: Any) -> None:
        self._capsule = tensor.__dlpack__()
        address = _capsule_pointer(self._capsule, b"dltensor")
        code = ctypes.c_uint8.from_address(address + _TYPE_CODE_OFFSET)
        self.is_bfloat16 = code.value == _BFLOAT
        if self.is_bfloat16:
            code.value = _UNSIGNED

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


def tensor_bits(tensor: Any, name: str) -> tuple[Array, bool]:
    """The tensor's own memory, if it is the processor's, and whether that holds bfloat16."""
    try:
        if getattr(tensor, "requires_grad", False):
            tensor = tensor.detach()
        if tensor.__dlpack_device__()[0] != _CPU and hasattr(tensor, "cpu"):
            tensor = tensor.cpu()
        try:
            return np.from_dlpack(bits := _Bits(tensor)), bits.is_bfloat16
        except (BufferError, RuntimeError, TypeError):  # as for eight-bit floats
            widened = tensor.float() if hasattr(tensor, "float") else tensor
            return np.asarray(widened, np.float32), False
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} is a tensor that can't be read: {error}") from error


def as_array(data: Any, name: str = "the data") -> Array:
    if hasattr(data, "toarray"):
        return np.asarray(data.toarray())
    if is_tensor(data):
        bits, is_bfloat16 = tensor_bits(data, name)
        return widen_bfloat16(bits) if is_bfloat16 else bits
    if np.ma.is_masked(data):
        raise InputError(f"{name} has masked values. Fill them in, or drop their rows.")
    if isinstance(data, list | tuple) and data and is_tensor(data[0]):
        data = [as_array(item, name) for item in data]
    try:
        array = np.asarray(data)
        if array.dtype == object and array.ndim:  # rows as lists, or numbers as objects
            array = np.array(array.tolist(), np.float64)
        elif array.dtype.kind == "V" and array.dtype.names is None:  # such as bfloat16
            array = array.astype(np.float32)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} isn't rows of numbers, all of one length: {error}") from error
    return array
