"""Recall as the product of two curves: what the probed lists hold, and what the codes then keep."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vqkit.codebook.layers import Layers
from vqkit.index.recall import Truth
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.faiss_loader import linear_transform, serial_faiss
from vqkit.runtime.run import Run

_MOST_HITS = 40  # times the neighbors that recall counts


class ListCurve(NamedTuple):
    """Both are for nprobe = 1, 2, and so on."""

    recall: Array
    """The share of the true neighbors that are in the probed lists."""
    rows: Array
    """The mean number of entries in those lists."""

    def nprobe_for(self, recall: float) -> int:
        """The least that holds this share, or else all that the curve knows of."""
        return 1 + int(np.searchsorted(self.recall, min(recall, self.recall[-1]) - 1e-12))

    def at(self, nprobe: int) -> float:
        return float(self.recall[min(nprobe, len(self.recall)) - 1])


class CodeCurve(NamedTuple):
    hits: Array
    """Numbers of hits to keep, rising from the number of neighbors that recall counts."""
    recall: Array
    """The share of the true neighbors in the probed lists that are among those hits."""

    @classmethod
    def perfect(cls, at: int, most: int = _MOST_HITS) -> "CodeCurve":
        hits = np.unique(np.rint(at * np.geomspace(1, most, 32)).astype(int))
        return cls(hits, np.ones(len(hits)))

    @classmethod
    def of(
        cls, is_true: Array, counts: Array, at: int, listed: float, most: int = _MOST_HITS
    ) -> "CodeCurve":
        """From each query's hits in order: which are true neighbors, and how many rows each
        stands for. `listed` is the share of the true neighbors that were in the probed lists."""
        ranks = counts.cumsum(axis=1)[is_true & (is_true.cumsum(axis=1) <= at)]
        hits = cls.perfect(at, most).hits
        found = np.searchsorted(np.sort(ranks), hits, "right") / (len(is_true) * at)
        return cls(hits, np.minimum(1, found / max(listed, 1e-9)))


class Effort(NamedTuple):
    """How hard a search works, and what that is expected to give."""

    nprobe: int
    hits: int
    recall: float
    time: float


def nearly_all(target: float) -> float:
    """A share of the true neighbors beyond which more lists are no help in reaching the target."""
    return 1 - (1 - target) / 25


def probe(quantizer: Any, points: Array, nprobe: int, run: Run) -> Array:
    """The lists that a faiss index of centers gives each point."""

    def probe_some(rows: slice) -> Array:
        with serial_faiss():
            return np.asarray(quantizer.search(points[rows], nprobe)[1], np.int32)

    return np.concatenate(run.map(probe_some, spans(len(points), 1024)))


def list_curve(probes: Array, homes: list[Array], sizes: Array, truth: Truth) -> ListCurve:
    """`homes` has the first lists of `truth.ids` and perhaps their second ones, or -1."""
    depth, found = probes.shape[1], []
    for part in spans(len(probes), max(1, (1 << 21) // len(sizes))):
        ranks = np.full((len(probes[part]), len(sizes) + 1), depth, np.int32)
        np.put_along_axis(ranks, probes[part], np.arange(depth, dtype=np.int32)[None], axis=1)
        ranks[:, -1] = depth
        earliest = np.min([np.take_along_axis(ranks, lists[part], 1) for lists in homes], axis=0)
        found.append(np.sort(np.where(truth.ids[part] >= 0, earliest, depth))[:, : truth.at])
    counts = np.bincount(np.concatenate(found).ravel(), minlength=depth + 1)
    return ListCurve(counts.cumsum()[:depth] / counts.sum(), sizes[probes].mean(axis=0).cumsum())


def deep_probes(
    layers: Layers, queries: Array, homes: list[Array], truth: Truth, target: float, run: Run
) -> Array:
    """Each raw query's lists in their exact order, until they hold nearly all true neighbors."""
    core, points = layers.core, layers.transform(queries)
    centers = core.quantizer.reconstruct_n(0, core.nlist)
    slopes = linear_transform(centers * (-1 if layers.inner_product else -2))
    offsets = 0 if layers.inner_product else np.vecdot(centers, centers)

    def order(depth: int, rows: slice) -> Array:
        with serial_faiss():  # its own search is slow for so many hits
            costs = slopes.apply(points[rows]) + offsets
        near = np.argpartition(costs, depth - 1, axis=1)[:, :depth].astype(np.int32)
        return np.take_along_axis(near, np.take_along_axis(costs, near, 1).argsort(axis=1), 1)

    depth, blocks = max(256, core.nlist // 8), spans(len(points), max(16, (1 << 19) // core.nlist))
    while True:
        probes = np.concatenate(run.map(partial(order, min(depth, core.nlist)), blocks))
        if depth >= core.nlist:
            return probes
        if list_curve(probes, homes, np.ones(core.nlist), truth).recall[-1] >= nearly_all(target):
            return probes
        depth *= 8


def least_effort(
    lists: ListCurve,
    codes: CodeCurve,
    target: float,
    time: Callable[[Array, Array, Array], Array],
    whole: bool = True,
) -> Effort:
    """The quickest that reaches the target or, if none does, that comes within 1% of the best.

    `time` takes nprobe, the rows read and the hits kept. nprobe needn't be `whole` where the real
    centers are yet to be trained, since the luck of rounding won't carry over to them.
    """
    counts = np.arange(1, len(lists.recall) + 1)
    nprobes = np.geomspace(1, counts[-1], 200)
    nprobes = (np.unique(np.rint(nprobes)) if whole else nprobes)[:, None]
    held, rows = (np.interp(nprobes, counts, values) for values in lists)
    recalls = held * codes.recall
    wanted = target if recalls.max() >= target else 0.99 * recalls.max()
    times = np.where(recalls >= wanted, time(nprobes, rows, codes.hits), np.inf)
    line, column = np.unravel_index(times.argmin(), times.shape)
    found = float(recalls[line, column]), float(times[line, column])
    return Effort(round(nprobes[line, 0]), int(codes.hits[column]), *found)
