"""Where work on all rows runs. It is always a stateless task over fixed blocks, merged in order."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

from vqkit.runtime.arrays import Array
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.views import Subset

Value = TypeVar("Value")

BLOCK_BYTES = 1 << 26
"""About the memory that one block of rows takes while it is worked on."""
SPARSE_BLOCK_ROWS = 1 << 20
"""Sparse rows are in memory already, and each block of them pays for a table of the centers."""


class Workers:
    """Runs tasks in this process: a block at a time, shared among the threads."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def map_blocks(
        self,
        task: Callable[..., Value],
        vectors: Vectors,
        blocks: Sequence[slice],
        title: str,
        *per_row: Any,
    ) -> Iterator[Value]:
        """`task(block, run, *per_row cut to the block)` for each block, in order."""
        quiet = self.run.quiet()
        with self.run.progress(title, len(blocks)) as advance:
            for number, rows in enumerate(blocks):
                if number + 1 < len(blocks):
                    vectors.prefetch(blocks[number + 1])
                yield task(Subset(vectors, rows).held(quiet), quiet, *cut(per_row, rows))
                advance()

    def take(self, vectors: Vectors, ids: Array | None) -> Vectors:
        """Some rows, by ascending number, or all, ready to be read here more than once."""
        return (vectors if ids is None else Subset(vectors, ids)).held(self.run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Let go of whatever was started."""


def cut(per_row: Sequence[Any], rows: slice) -> list[Any]:
    return [None if values is None else values[rows] for values in per_row]
