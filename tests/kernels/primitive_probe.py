"""Checks the primitive against NumPy. It is a script, because numba fixes its target at import."""

import sys

import numba
import numpy as np

from vqkit.kernels import tile


@numba.njit
def products(rows, centers, ids, listed, panel, out):
    tile.pack(rows, ids, 0, len(ids) - 1, panel)
    for first in range(0, len(listed), tile.TILE_CENTERS):
        tile.multiply(panel, centers, listed, first, len(listed) - 1, out, first)


def check():
    rng = np.random.default_rng(0)
    for dim in (4, 8, 20, 36, 64, 1000):
        rows = rng.integers(0, 256, (16, dim), np.uint8)
        even = tile.MOST_CODE_SUM // (2 * tile.BUNDLE)
        centers = rng.integers(-even, even + 1, (11, dim), np.int8)
        rows[0], centers[0], centers[1], centers[2] = 255, even, -even, 0  # the extremes
        centers[2, :2] = 127, -128
        ids, listed = rng.permutation(16).astype(np.int32), rng.permutation(11).astype(np.int32)
        out = np.empty((32, 16), np.float32)
        products(rows, centers, ids, listed, np.empty((dim // 4, 16), np.float32), out)
        assert np.array_equal(out[:11], centers[listed].astype(np.int64) @ rows[ids].T)
        fine = np.sign(centers) * np.int8(tile.FINE_LEVELS)
        products(rows, fine.view(np.uint8), ids, listed, np.empty((dim // 4, 16), "f4"), out)
        assert np.array_equal(out[:11], fine[listed].astype(np.int64) @ rows[ids].T)


if __name__ == "__main__":
    if sys.argv[1:] == ["assembly"]:  # for a processor that can't run it
        numbers, floats = numba.int32[::1], numba.float32[:, ::1]
        products.compile(
            (numba.uint8[:, ::1], numba.int8[:, ::1], numbers, numbers, floats, floats)
        )
        print(*products.inspect_asm().values())
    else:
        check()
    print(tile.VERSION)
