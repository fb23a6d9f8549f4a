"""Passes over all rows of the input: to label them, sum them, and find those that lie far out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from vqkit import constants
from vqkit.engine.exact import nearest, nearest_few
from vqkit.engine.labelling.placer import Placer, plan_placing
from vqkit.engine.sums import Sums, sum_rows
from vqkit.runtime.arrays import Array, even_spans
from vqkit.runtime.output import PathLike, collect
from vqkit.runtime.run import Run
from vqkit.training.job import Job
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.space import Space
from vqkit.vectors.views import Subset
from vqkit.workers.local import SPARSE_BLOCK_ROWS


class FarRows(NamedTuple):
    """Rows with much at stake: the squared distance that each has, or would without its center."""

    ids: Array
    stakes: Array


class Watch(NamedTuple):
    """Which rows count as far."""

    beyond: float
    """Those with more than this at stake."""
    least_stakes: Array
    """For each center, what each of its rows has at stake, however near it lies."""

    @classmethod
    def of(cls, centers: Array, sizes: Array, distortion: float, run: Run) -> "Watch":
        """For centers that had `sizes` rows of a sample. A few rows tell little of their number."""
        thin, stakes = sizes < sizes.mean() / constants.THIN, np.zeros(len(centers))
        if thin.any():
            stakes[thin] = nearest_few(ArrayVectors(centers[thin]), centers, 2, run)[1][:, 1]
        return cls(2 * constants.FAR_OUT * distortion, stakes)


class Labelling(NamedTuple):
    labels: Array
    sums: Sums
    sizes: Array
    far: FarRows


@dataclass(frozen=True)
class KnownLabels:
    """The labels of some rows, by ascending number. A slice gives -1 for the others."""

    ids: Array
    labels: Array

    def __getitem__(self, rows: slice) -> Array:
        known = slice(*np.searchsorted(self.ids, (rows.start, rows.stop)))
        labels = np.full(rows.stop - rows.start, -1, np.int32)
        labels[self.ids[known] - rows.start] = self.labels[known]
        return labels


def _locate(view: Vectors, placer: Placer, watch: Watch | None, run: Run) -> tuple[Array, FarRows]:
    if watch is None:
        return placer.labels(view, run), FarRows(np.empty(0, np.int64), np.empty(0))
    labels, distances = placer.locate(view, run)
    ids = np.flatnonzero(distances > watch.beyond)
    if placer.route:  # it may have strayed
        labels[ids], distances[ids] = nearest(Subset(view, ids), placer.centers, run)
    if watch.least_stakes.any():
        distances = np.maximum(distances, watch.least_stakes[labels])
    ids = np.flatnonzero(distances > watch.beyond)
    return labels, FarRows(ids, distances[ids])


def _far_in_block(space: Space, placer: Placer, watch: Watch, block: Vectors, run: Run) -> FarRows:
    return _locate(space.for_labels().view(block), placer, watch, run)[1]


def label_block(
    space: Space,
    placer: Placer,
    watch: Watch | None,
    block: Vectors,
    run: Run,
    weights: Array | None = None,
    known: Array | None = None,
) -> tuple[Array, Sums, FarRows]:
    labels, far = _locate(space.for_labels().view(block), placer, watch, run)
    labels = labels if known is None else np.where(known < 0, labels, known)
    return labels, sum_rows(space.view(block), labels, len(placer.centers), weights, run), far


def _joined(blocks: list[slice], parts: list[FarRows]) -> FarRows:
    ids = [rows.start + part.ids for rows, part in zip(blocks, parts, strict=True)]
    return FarRows(np.concatenate(ids), np.concatenate([part.stakes for part in parts]))


def _blocks(job: Job, placer: Placer) -> list[slice]:
    if job.space.view(job.vectors).sparse is None:
        return placer.blocks(len(job.vectors))
    return even_spans(len(job.vectors), SPARSE_BLOCK_ROWS)


def quick_placer(job: Job, centers: Array, rough: bool = False) -> Placer:
    return plan_placing(job.space.for_labels().view(job.vectors), centers, job.workers, rough)


def far_rows(job: Job, centers: Array, watch: Watch) -> FarRows:
    """Find the far rows of the input, without labelling the others with care."""
    placer = quick_placer(job, centers, rough=True)
    blocks, task = _blocks(job, placer), partial(_far_in_block, job.space, placer, watch)
    return _joined(blocks, list(job.workers.map_blocks(task, job.vectors, blocks, "Checking")))


def label_all(
    job: Job,
    placer: Placer,
    keep_labels: bool = False,
    out: PathLike | None = None,
    watch: Watch | None = None,
    known: KnownLabels | None = None,
) -> Labelling:
    """Label every row that isn't `known`, and sum up the clusters. Kept labels may go to `out`."""
    k, count = len(placer.centers), len(job.vectors)
    sums, sizes, far = Sums.zeros(*placer.centers.shape), np.zeros(k, np.int64), []
    task, blocks = partial(label_block, job.space, placer, watch), _blocks(job, placer)

    def labelled_blocks() -> Iterator[Array]:
        for labels, block_sums, block_far in job.workers.map_blocks(
            task, job.vectors, blocks, "Labelling", job.weights, known
        ):
            sums.merge(block_sums)
            sizes[:] += np.bincount(labels, minlength=k)
            far.append(block_far)
            yield labels if keep_labels else labels[:0]

    shape = (count if keep_labels else 0,)
    labels = collect(labelled_blocks(), shape, np.int32, out if keep_labels else None)
    return Labelling(labels, sums, sizes, _joined(blocks, far))
