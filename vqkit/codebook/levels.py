"""Semantic ids: each row's center at each level of a residual codebook."""

import math

import numpy as np

from vqkit.codebook.codec import codec_of
from vqkit.codebook.codes.residual import RQ_CENTERS
from vqkit.codebook.codes.residual_coder import ResidualCoder, serial_blas
from vqkit.codebook.contents import Contents
from vqkit.codebook.level_use import level_sizes, residual_codes
from vqkit.errors import InputError
from vqkit.kernels.unique import Taken, take_next_best, take_paths
from vqkit.runtime.arrays import Array, even_spans, read_only, row_blocks, spans
from vqkit.runtime.output import PathLike, check_npy_output, collect
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.views import Subset
from vqkit.workers.local import BLOCK_BYTES, Workers
from vqkit.workers.starting import RowTask

_CHOICES = 32  # kept from a colliding row's quick search; few rows find them all taken


def find_levels(
    book: Contents, vectors: Vectors, unique: bool, out: PathLike | None, run: Run, ray: str | None
) -> Array:
    """What `Codebook.levels` returns."""
    sizes, leveller, count = level_sizes(book), _Leveller(book), len(vectors)
    task = RowTask(
        "Encoding", leveller.best, np.dtype((np.int32, (len(sizes),))), 16 * sum(sizes) * book.dim
    )
    if not unique or count == 0:
        return task.run(vectors, out, run, ray)
    _require_ids("the codebook", sizes, count)
    if out is not None:
        check_npy_output(out, vectors.files())
    ids = task.run(vectors, None, run, ray)
    with Run(0, run.threads, run.memory.limit) as separating:
        leveller.separate(vectors, ids, separating)
    return ids if out is None else collect([ids], ids.shape, ids.dtype, out)


def _require_ids(owner: str, sizes: list[int], count: int) -> None:
    if count > math.prod(sizes):
        raise InputError(
            f"{owner} has {math.prod(sizes):,} ids, too few for {count:,} rows to have one each."
            " Use more levels or more bits."
        )


class _Leveller:
    """Finds rows' ids. It can be pickled, for workers in other processes."""

    def __init__(self, book: Contents) -> None:
        codes, centers = residual_codes(book), book.tables[RQ_CENTERS]
        self._coder = ResidualCoder.of(centers.reshape(-1, centers.shape[-1]), codes.bits)
        self._codec, self._sizes = codec_of(book), codes.sizes
        self._lists = book.parsed_factory.lists

    def _points(self, vectors: Vectors, rows: slice, lists: Array) -> Array:
        """What the levels must stand for."""
        points = self._codec.view(vectors).read(rows)
        return self._codec.residuals(points, lists[rows]) if self._lists else points

    def best(self, vectors: Vectors, run: Run) -> Array:
        """Each row's best id."""
        ids = np.zeros((len(vectors), 1 + len(self._sizes)), np.int32)
        if self._lists:
            ids[:, 0] = self._codec.nearest_lists(vectors, run)

        def search(rows: slice) -> None:
            ids[rows, 1:] = self._coder.labels(self._points(vectors, rows, ids[:, 0]))

        self._coder.map_blocks(search, len(vectors), run)
        return ids if self._lists else ids[:, 1:]

    def _errors(self, vectors: Vectors, run: Run, ids: Array) -> Array:
        """How far each row is from what its id stands for, in no particular unit."""
        lists, paths = self._split(ids)

        def measure(rows: slice) -> Array:
            points = self._coder.working(self._points(vectors, rows, lists))
            return self._coder.follow(points, paths[rows, None])[1][:, 0]

        return np.concatenate(run.map(measure, row_blocks(*vectors.shape)))

    def _split(self, ids: Array) -> tuple[Array, Array]:
        """Each row's list, or 0, and its path."""
        lists = ids[:, 0].copy() if self._lists else np.zeros(len(ids), np.int32)
        return lists, ids[:, -len(self._sizes) :] + self._coder.starts[:-1]

    def separate(self, vectors: Vectors, ids: Array, run: Run) -> None:
        """Change `ids` so that no two are equal. Of the rows with one id, the nearest keeps it."""
        (lists, paths), coder, count = self._split(ids), self._coder, len(ids)
        _require_ids("a list", self._sizes, int(np.bincount(lists).max()))
        endings = [math.prod(self._sizes[level + 1 :]) for level in range(len(self._sizes))]
        room = np.array([ways if ways <= count else 0 for ways in endings], np.int64)
        slots = 1 << (3 * count * int(np.count_nonzero(room)) // 2).bit_length()
        run.memory.require(12 * slots + 4 * ids.size + 32 * count, f"making {count:,} ids unique")
        taken = Taken(np.zeros(slots, np.uint64), np.zeros(slots, np.int32), room)
        stretches = even_spans(count, max(1, BLOCK_BYTES // (4 * vectors.dim)))
        measured = Workers(run).map_blocks(self._errors, vectors, stretches, "Measuring", ids)
        errors, refused = np.concatenate(list(measured)), np.empty(count, bool)
        take_paths(taken, lists, paths, np.argsort(errors, kind="stable"), refused)

        def search(moving: Array) -> tuple[Array, Array]:
            points = self._points(Subset(vectors, moving), slice(0, len(moving)), lists[moving])
            points = read_only(coder.working(points))
            return points, coder.search(points, _CHOICES)

        moving = np.flatnonzero(refused)
        blocks = [moving[rows] for rows in coder.blocks(len(moving))]
        with serial_blas():
            for turn in spans(len(blocks), 8 * run.threads):
                searched = run.map(search, blocks[turn])
                for rows, (points, choices) in zip(blocks[turn], searched, strict=True):
                    free, levels = paths[rows], (coder.centers, coder.starts, coder.width)
                    take_next_best(taken, lists[rows], choices, points, *levels, free)
                    ids[rows, -len(self._sizes) :] = free - coder.starts[:-1]
