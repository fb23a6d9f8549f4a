"""Measuring a filled index's recall, and setting how many lists it probes and hits it re-ranks."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from vqkit.codebook.codes.flat import FlatCodes
from vqkit.codebook.factory import Factory
from vqkit.codebook.layers import Layers
from vqkit.index.filling import Filled
from vqkit.index.measuring.curves import (
    CodeCurve,
    ListCurve,
    deep_probes,
    least_effort,
    list_curve,
    nearly_all,
    probe,
)
from vqkit.index.measuring.neighbors import costs_of
from vqkit.index.measuring.survey import Survey, take_rows
from vqkit.index.measuring.work import query_time
from vqkit.index.recall import in_lines, repeats
from vqkit.index.searching import as_one_index, search
from vqkit.index.store.lists import list_sizes
from vqkit.index.store.tuning import CurvePoint, Tuning
from vqkit.index.wishes import DEFAULT_RECALL
from vqkit.runtime.arrays import Array
from vqkit.training.job import Job
from vqkit.vectors.base import ArrayVectors

_MOST_K_FACTOR, _USUAL_K_FACTOR = 128, 4
_OVERSHOOT = 0.004  # in recall; about what 15% of the hits are worth
_RANKED_NEIGHBORS = 6000  # are enough to see how many hits must be re-ranked


def least_passing(passes: Callable[[int], bool], guess: int, high: int) -> int:
    """The least number that passes, to within 2%, or `high`. It is near the guess."""
    failed, passed, step = guess - 1, guess, max(1, guess // 32)
    if passes(guess):
        while (failed := max(0, passed - step)) and passes(failed):
            passed, step = failed, 2 * step
    else:
        while passed < high and not passes(passed):
            failed, passed, step = passed, min(high, passed + step), 2 * step
    while passed - failed > max(1, passed // 50):
        middle = (failed + passed) // 2
        failed, passed = (failed, middle) if passes(middle) else (middle, passed)
    return passed


class Tuner:
    """`numbers` are the ids that the rows were stored under."""

    def __init__(
        self, job: Job, survey: Survey, factory: Factory, filled: Filled, numbers: Array
    ) -> None:
        self._job, self._run, self._survey, self._truth = job, job.run.quiet(), survey, survey.truth
        self._factory, self._placement = factory, filled.placement
        self._layers = layers = as_one_index(replace(filled.layers, ids=None))
        self._entries = layers.core.ntotal / len(numbers)  # for each row
        self._numbers = None if filled.layers.ids is not None else numbers
        self._order = None if self._numbers is None else np.argsort(numbers, kind="stable")
        self._twins = np.sort(survey.twins, axis=1)[:, ::-1]
        # Where ties go on past the neighbors that are known, hits are judged by their own cost.
        known = np.count_nonzero(survey.near >= 0, axis=1)
        self._is_open = np.count_nonzero(self._truth.ids >= 0, axis=1) == known
        self.recall = cache(self._recall)

    def _rows(self, found: Array) -> Array:
        """The rows of some hits. A missing one gets a number that pads no other table."""
        if self._numbers is None or self._order is None:
            return np.where(found < 0, -3, found)
        places = np.searchsorted(self._numbers, found, sorter=self._order)
        return np.where(found < 0, -3, self._order[places])

    def _found(self, nprobe: int, k_factor: float | None) -> Array:
        """Each query's hits, from a search that is widened just enough to pass over its twins."""
        at, has_copies = self._truth.at, self._entries > 1
        counts = np.count_nonzero(self._twins >= 0, axis=1)
        found = np.empty((len(counts), at), np.int64)
        for count in np.unique(counts).tolist():
            group, factor = counts == count, k_factor
            if k_factor is not None and count:
                ranked = k_factor * at + count * self._entries / (1 + has_copies)
                factor = max(1, (ranked + 0.01) / (at + count))
            queries = ArrayVectors(self._survey.queries[group])
            hits = search(self._layers, queries, at + count, has_copies, self._run, nprobe, factor)
            rows = self._rows(hits[1])
            if count:
                is_twin = in_lines(rows, self._twins[group, :count])
                rows = np.take_along_axis(rows, np.argsort(is_twin, axis=1, kind="stable"), 1)
            found[group] = rows[:, :at]
        return found

    def _recall(self, nprobe: int, k_factor: float | None) -> float:
        survey, found = self._survey, self._found(nprobe, k_factor)
        hits = in_lines(found, self._truth.ids)
        queries, places = np.nonzero(~hits & (found >= 0) & self._is_open[:, None])
        if len(queries):
            points = self._job.space.apply(take_rows(self._job, found[queries, places]))
            last = survey.costs[queries, survey.at - 1]
            costs = costs_of(self._job.space, survey.points[queries], points)
            hits[queries, places] = costs <= last + survey.tie * np.abs(last)
        return float(hits.mean())

    def _list_curve(self, target: float) -> ListCurve:
        if self._placement is None:
            return ListCurve(np.ones(1), np.array([self._layers.core.ntotal]))
        core, truth = self._layers.core, self._truth
        homes = self._placement.homes(truth.ids.clip(0))
        probes = deep_probes(self._layers, self._survey.queries, homes, truth, target, self._run)
        return list_curve(probes, homes, list_sizes(core), truth)

    def _code_curve(self, nprobe: int, most: int) -> CodeCurve:
        """How the codes rank the true neighbors, to a depth of `most` times their number."""
        at, layers = self._truth.at, self._layers
        few = self._survey.first(max(50, _RANKED_NEIGHBORS // at))
        codes = as_one_index(Layers(layers.core, layers.transforms + layers.projection))
        depth = min(most * at + 2 * few.twins.shape[1], layers.core.ntotal)
        queries, truth = ArrayVectors(few.queries), few.truth
        found = self._rows(search(codes, queries, depth, False, self._run, nprobe)[1])
        is_true = in_lines(found, truth.ids) & ~repeats(found)
        counts = ~in_lines(found, few.twins) if few.twins.size else np.ones(found.shape, bool)
        listed = 1.0
        if self._placement is not None:
            homes = self._placement.homes(truth.ids.clip(0))
            probes = probe(layers.core.quantizer, layers.transform(few.queries), nprobe, self._run)
            listed = list_curve(probes, homes, np.ones(layers.core.nlist), truth).at(nprobe)
        return CodeCurve.of(is_true, counts, at, listed, most)

    def _k_factor(self, hits: float) -> float:
        """With copies, faiss is asked for twice the hits."""
        return max(1.0, round(hits / self._truth.at / (1 + (self._entries > 1)), 2))

    def _first_guess(self, lists: ListCurve, target: float | None) -> tuple[int, float | None]:
        """By the curves. Without a target, the lists hold the default recall."""
        at = self._truth.at
        nprobe = lists.nprobe_for(target or DEFAULT_RECALL)
        nprobe = nprobe if target else max(nprobe, min(2, len(lists.recall)))
        if self._layers.exact is None:
            return nprobe, None
        wider = lists.nprobe_for((2 * target + 1) / 3) if target else nprobe
        kept = max(0.99, (3 + (target or 0)) / 4)
        codes = self._code_curve(wider, 24)
        if codes.recall[-1] < kept:
            codes = self._code_curve(wider, _MOST_K_FACTOR)
        if target is None:
            hits = codes.hits[np.argmax(codes.recall >= min(kept, codes.recall[-1]))]
            return nprobe, self._k_factor(max(hits, _USUAL_K_FACTOR * at))
        if self._factory.refine != FlatCodes():  # re-ranking by codes loses a share of its own
            expected = lists.at(wider) * codes.recall[-1]
            share = self.recall(wider, self._k_factor(codes.hits[-1])) / max(expected, 1e-9)
            codes = CodeCurve(codes.hits, codes.recall * min(1, share))
        exact, by_l2 = self._layers.exact, not self._layers.inner_product
        time = partial(query_time, self._factory, (exact.ntotal, exact.d), by_l2)
        effort = least_effort(lists, codes, target, time)
        return effort.nprobe, self._k_factor(effort.hits)

    def tune(self, target: float | None) -> Tuning:
        lists = self._list_curve(target or DEFAULT_RECALL)
        nprobe, k_factor = self._first_guess(lists, target)
        advice, most = None, self._factory.lists or 1
        if target is not None:
            nprobe, k_factor = self._reach(lists, target, nprobe, k_factor)
            if self.recall(nprobe, k_factor) < target:
                advice = self._advise(lists, target)
            elif k_factor is not None:
                k_factor = self._trimmed(nprobe, k_factor, target)
        nprobes = sorted({max(1, nprobe // 4), max(1, nprobe // 2), nprobe, min(most, 2 * nprobe)})
        return Tuning(
            self.recall(nprobe, k_factor),
            self._truth.at,
            len(self._survey.queries),
            nprobe if self._factory.lists else None,
            k_factor,
            target,
            advice,
            self._survey.source,
            tuple(CurvePoint(p, self.recall(p, k_factor)) for p in nprobes if self._factory.lists),
        )

    def _reach(
        self, lists: ListCurve, target: float, nprobe: int, k_factor: float | None
    ) -> tuple[int, float | None]:
        """The least nprobe that reaches the target or, if none does, nearly the best recall."""
        ample = max(nprobe, lists.nprobe_for(nearly_all(target)))
        kept = self.recall(nprobe, k_factor) / max(lists.at(nprobe), 1e-9)
        guess, wanted = min(ample, lists.nprobe_for(target / max(kept, 1e-9))), target
        if kept * lists.at(ample) < (3 * target + lists.at(ample)) / 4:  # it may be out of reach
            ample = self._routed_ample(ample, k_factor, target)
            while k_factor is not None and k_factor < _MOST_K_FACTOR:
                best, more = self.recall(ample, k_factor), min(2 * k_factor, _MOST_K_FACTOR)
                if best >= target or self.recall(ample, more) <= best:
                    break
                k_factor = more
            # More lists can't add more recall than the true neighbors that they hold.
            if self.recall(ample, k_factor) + 1 - lists.at(ample) < target:
                wanted = 0.98 * self.recall(ample, k_factor)
                guess = lists.nprobe_for(0.98 * lists.at(ample))
        most = self._factory.lists or 1
        nprobe = least_passing(lambda p: self.recall(p, k_factor) >= wanted, guess, most)
        return (nprobe if self.recall(nprobe, k_factor) >= wanted else ample), k_factor

    def _routed_ample(self, ample: int, k_factor: float | None, target: float) -> int:
        """A router or a graph misses some of the nearest lists, so more probes may still help."""
        factory = self._factory
        while (factory.router or factory.links) and (best := self.recall(ample, k_factor)) < target:
            more = min(2 * ample, factory.lists)
            if self.recall(more, k_factor) <= best + (target - best) / 100:
                break
            ample = more
        return ample

    def _trimmed(self, nprobe: int, k_factor: float, target: float) -> float:
        """Where one more list overshoots the target, fewer hits are enough."""
        while k_factor > 1 and self.recall(nprobe, k_factor) > target + _OVERSHOOT:
            fewer = max(1.0, round(0.85 * k_factor, 2))
            if self.recall(nprobe, fewer) < target:
                break
            k_factor = fewer
        return k_factor

    def _advise(self, lists: ListCurve, target: float) -> str:
        dim = self._survey.points.shape[1]
        is_narrowed = self._factory.core_dim(dim) < dim
        if self._factory.links and self._factory.codes == FlatCodes() and not is_narrowed:
            return "The graph over the centers misses lists. More links, or no HNSW, would do."
        exact = f"Flat codes{f' of all {dim:,} columns' * is_narrowed} would reach it"
        if self._factory.lists and not is_narrowed:
            exact += f" at nprobe={lists.nprobe_for(target)}"
        if self._factory.refine != FlatCodes():
            ample = lists.nprobe_for(nearly_all(target))
            codes = self._code_curve(ample, 32)
            enough = codes.hits[codes.recall * lists.at(ample) >= target]
            if len(enough):
                factor = -(-enough[0] // self._truth.at)
                return (
                    f"{exact}, and so would these with ,RFlat (re-ranking {factor} times the hits)."
                )
        nearer = "More columns" if is_narrowed else "Longer codes, such as SQ8,"
        return f"{exact}. {nearer} would come nearer."
