"""numba building blocks. The names here are also for plugins: see docs/plugins.md."""

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.lanes import (
    LANES,
    any_less,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
    where_less,
)
from vqkit.kernels.means import squared_distance, weight_of
from vqkit.kernels.moves import change_in_error, move_gain, move_row
from vqkit.kernels.quantize import center_of
from vqkit.kernels.scan import CHUNK, fill_distances, load_tile

__all__ = [
    "CHUNK",
    "LANES",
    "any_less",
    "center_of",
    "change_in_error",
    "fill_distances",
    "helper",
    "kernel",
    "load",
    "load_tile",
    "move_gain",
    "move_row",
    "multiply_add",
    "prefetch",
    "splat",
    "squared_distance",
    "store",
    "unsigned",
    "weight_of",
    "where_less",
]
