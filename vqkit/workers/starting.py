"""Choosing where tasks run, and running one over every row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vqkit.runtime.arrays import Array, even_spans
from vqkit.runtime.output import PathLike, check_npy_output, collect
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.workers.local import BLOCK_BYTES, SPARSE_BLOCK_ROWS, Workers
from vqkit.workers.ray import RayWorkers


def start_workers(run: Run, ray: str | None) -> Workers:
    """This process's threads, or the Ray cluster at the address `ray`."""
    return Workers(run) if ray is None else RayWorkers(run, ray)


@dataclass(frozen=True)
class RowTask:
    """Work that turns each row into a value of its own, such as a label or a code."""

    title: str
    on_block: Callable[[Vectors, Run], Array]
    dtype: np.dtype[np.generic]
    """Of one row's value, which may be a subarray."""
    table_bytes: int
    """The memory that the task needs whatever the number of rows."""
    takes_sparse: bool = False
    """Whether it works on sparse rows without making them dense."""

    def run(self, vectors: Vectors, out: PathLike | None, run: Run, ray: str | None) -> Array:
        """Every row's value, in memory or streamed to the .npy file `out`."""
        count, dim = vectors.shape
        with run:
            if out is None:
                remedy = "Or stream it to a file with out="
                run.memory.reserve(count * self.dtype.itemsize, "keeping the result", remedy)
            else:
                check_npy_output(out, vectors.files())
            working, beside = min(4 * BLOCK_BYTES, 16 * count * dim), 64 + 2 * self.dtype.itemsize
            block_rows = BLOCK_BYTES // (4 * dim + beside)
            if self.takes_sparse and vectors.sparse is not None:
                block_rows = min(SPARSE_BLOCK_ROWS, BLOCK_BYTES // beside)
                working = 2 * vectors.sparse.nbytes + min(count, block_rows) * beside
            run.memory.require(working + self.table_bytes, self.title.lower())
            blocks = even_spans(count, max(1, block_rows))
            with start_workers(run, ray) as workers:
                values = workers.map_blocks(self.on_block, vectors, blocks, self.title)
                return collect(values, (count, *self.dtype.shape), self.dtype.base, out)
