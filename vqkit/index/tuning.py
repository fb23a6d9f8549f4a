"""Measuring an index's recall, and setting how many lists it probes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from vqkit.codebook.codec import Codec
from vqkit.codebook.layers import Layers
from vqkit.index.exact import true_neighbors
from vqkit.index.lists import Placement
from vqkit.index.recall import TIE, Truth, in_lines
from vqkit.index.searching import search
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import serial_faiss
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.workers.local import Workers

_DEFAULT_LIST_RECALL = 0.9  # the share of true neighbors that the probed lists hold, by default
_K_FACTORS = (4, 8, 16, 32, 64, 128)
_SPARE_DEPTH = 8  # neighbors beyond the wanted ones, to see ties


@dataclass(frozen=True)
class Tuning:
    """What the build measured."""

    recall: float
    recall_at: int
    queries: int
    nprobe: int | None
    k_factor: float | None
    """How many times more hits RFlat re-ranks than it returns."""
    target: float | None
    advice: str | None = None
    """What would reach the target, if this index doesn't."""

    @property
    def reached(self) -> bool:
        return self.target is None or self.recall >= self.target


def _least(passes: Callable[[int], bool], low: int, high: int) -> int:
    """The least number from `low` that passes, or `high`.

    Small ones are cheap, so it doubles first.
    """
    failed, tried = low - 1, low
    while tried < high and not passes(tried):
        failed, tried = tried, min(high, 2 * tried)
    while tried - failed > 1:
        middle = (failed + tried) // 2
        failed, tried = (failed, middle) if passes(middle) else (middle, tried)
    return tried


class Tuner:
    """`own_rows` are the queries' row numbers if they are rows of the index, which don't count."""

    def __init__(
        self,
        index: Any,
        vectors: Vectors,
        ids: Array,
        placement: Placement | None,
        queries: Array,
        own_rows: Array | None,
        at: int,
        workers: Workers,
    ) -> None:
        self._index = index
        self._layers = Layers.of(index, with_ids=False)
        self._run = workers.run.quiet()
        at = min(at, len(vectors) - (own_rows is not None))
        codec = Codec(self._layers.only_transforms())
        costs, rows = true_neighbors(codec, vectors, queries, at + _SPARE_DEPTH, workers)
        if own_rows is not None:
            others = np.argsort(rows == own_rows[:, None], axis=1, kind="stable")[:, :-1]
            costs, rows = np.take_along_axis(costs, others, 1), np.take_along_axis(rows, others, 1)
        points = self._layers.transform(queries)
        noise = TIE * np.vecdot(points, points)[:, None] * (not self._layers.inner_product)
        rows = Truth.of(rows, costs, at, noise).ids
        # Where ties go on past the neighbors that were found, hits are judged by their own cost.
        self._tied = np.flatnonzero((rows >= 0).sum(axis=1) == costs.shape[1])
        self._tie_limits = (costs + TIE * np.abs(costs) + noise)[self._tied, at - 1]
        self._queries, self._view, self._ids = queries, codec.view(vectors), ids
        self._own_ids = None if own_rows is None else ids[own_rows]
        self._truth = Truth(np.where(rows >= 0, ids[rows], -2), at)
        self._lists = (
            []
            if placement is None
            else [lists[rows] for lists in placement[:2] if lists is not None]
        )
        self.list_recall, self.recall = cache(self._list_recall), cache(self._recall)

    def _list_recall(self, nprobe: int) -> float:
        """The recall that exact codes would have."""
        if not self._lists:
            return 1.0
        with serial_faiss():
            probed = self._layers.core.quantizer.search(
                self._layers.transform(self._queries), nprobe
            )[1]
        return self._truth.share(
            np.any([in_lines(lists, probed) & (lists >= 0) for lists in self._lists], axis=0)
        )

    def _found(self, nprobe: int, count: int, k_factor: float | None = None) -> Array:
        extra, queries = self._own_ids is not None, ArrayVectors(self._queries)
        found = search(
            self._index,
            self._layers,
            queries,
            count + extra,
            len(self._lists) > 1,
            self._run,
            nprobe,
            k_factor,
        )[1]
        if self._own_ids is None:
            return found
        return np.take_along_axis(
            found, np.argsort(found == self._own_ids[:, None], axis=1, kind="stable"), 1
        )[:, :count]

    def _recall(self, nprobe: int, k_factor: float | None) -> float:
        found = self._found(nprobe, self._truth.at, k_factor)
        hits = in_lines(found, self._truth.ids) & (found >= 0)
        order = np.argsort(self._ids, kind="stable") if len(self._tied) else self._tied
        for query, limit in zip(self._tied, self._tie_limits, strict=True):
            rows = self._view.read(order[np.searchsorted(self._ids, found[query], sorter=order)])
            point = self._layers.transform(self._queries[query : query + 1]).astype(np.float64)
            costs = (
                -(rows * point).sum(axis=1)
                if self._layers.inner_product
                else np.square(rows - point).sum(axis=1)
            )
            hits[query] = (costs <= limit) & (found[query] >= 0)
        return float(hits.mean())

    def tune(self, target: float | None) -> Tuning:
        k = self._layers.core.nlist if self._lists else 1
        wanted = target or _DEFAULT_LIST_RECALL
        nprobe = _least(lambda p: self.list_recall(p) >= wanted, 1 if target else min(2, k), k)
        k_factor = None
        if self._layers.exact is not None:  # re-rank enough hits to lose little of what is probed
            kept = max(0.98, (1 + wanted) / 2) * self.list_recall(nprobe)
            k_factor = next(
                (f for f in _K_FACTORS if self.recall(nprobe, f) >= kept), _K_FACTORS[-1]
            )
        advice = None
        if target is not None:
            # More lists can't add more recall than the true neighbors that they hold.
            ample = _least(lambda p: self.list_recall(p) >= 1 - (1 - target) / 50, nprobe, k)
            if self.recall(nprobe, k_factor) + 1 - self.list_recall(nprobe) >= target:
                nprobe = _least(lambda p: self.recall(p, k_factor) >= target, nprobe, ample)
            if self.recall(nprobe, k_factor) < target:
                nprobe, advice = max(nprobe, min(2, k)), self._advise(target, ample)
        at, queries = self._truth.at, len(self._queries)
        return Tuning(
            self.recall(nprobe, k_factor),
            at,
            queries,
            nprobe if self._lists else None,
            k_factor,
            target,
            advice,
        )

    def _advise(self, target: float, ample: int) -> str:
        if self.list_recall(ample) < target:
            return (
                "The graph over the centers misses lists. More links, or no HNSW, would reach it."
            )
        exact = "Flat codes would reach it"
        if self._lists:
            exact += f" at nprobe={_least(lambda p: self.list_recall(p) >= target, 1, ample)}"
        if self._layers.exact is None:
            hits = self._found(ample, self._truth.at * 32)
            for factor in _K_FACTORS[:4]:
                if (
                    self._truth.share(in_lines(self._truth.ids, hits[:, : self._truth.at * factor]))
                    >= target
                ):
                    spilled = " and without spill" * (len(self._lists) > 1)
                    return (
                        f"{exact}, and so would these with ,RFlat{spilled} (re-ranking"
                        f" {factor} times the hits)."
                    )
        return f"{exact}. Longer codes, such as SQ8, would come nearer."
