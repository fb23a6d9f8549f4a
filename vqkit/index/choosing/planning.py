"""Turning what the trials found into plans: an index, its size, and its quickest search."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vqkit.codebook.codes.base import Codes
from vqkit.codebook.codes.flat import FlatCodes
from vqkit.codebook.factory import Factory
from vqkit.index.choosing.coding import Coding
from vqkit.index.choosing.trials import Trials
from vqkit.index.measuring.curves import CodeCurve, Effort, least_effort
from vqkit.index.measuring.work import query_time
from vqkit.index.wishes import Wishes

_FEWEST_ROUTED_LISTS = 256  # fewer centers are compared sooner than a router makes its table
_ROUTER_SUBVECTORS = range(8, 2049)  # fewer tell few centers apart, and more overflow their sums


class Design(NamedTuple):
    """An index but for its lists."""

    coding: Coding
    refine: Codes | None


class Plan(NamedTuple):
    design: Design
    factory: Factory
    spill: float
    size: int
    effort: Effort


def routers(factory: Factory, dim: int) -> list[int]:
    """The numbers of sub-vectors that a router for this index could have, from the most."""
    width = factory.core_dim(dim)
    widths = [
        part for part in (2, 3, 4) if width % part == 0 and width // part in _ROUTER_SUBVECTORS
    ]
    return [width // part for part in widths] * (factory.lists >= _FEWEST_ROUTED_LISTS)


class Planner:
    def __init__(self, trials: Trials, wishes: Wishes, at: int) -> None:
        self._trials, self._wishes, self._at = trials, wishes, at
        self.margin = 0.0
        """The share by which the trials are taken to flatter lossy codes."""

    def code_curve(self, design: Design, lists: int | None = None) -> CodeCurve:
        """Residuals grow as the lists get fewer. That decides the recall where nothing re-ranks."""
        codes = design.coding.factory.codes
        if codes == FlatCodes():
            return CodeCurve.perfect(self._at)
        is_own = lists is not None and design.refine is None and codes.residual
        return self._trials.codes(design.coding, lists if is_own else self._trials.first_lists)

    def plans(
        self,
        design: Design,
        curve: CodeCurve,
        lists: Iterable[int],
        spills: Iterable[float],
        limit: int | None,
        refine_loses: bool = True,
    ) -> Iterator[Plan]:
        """The best plan for each number of lists and share of copies that fits."""
        wishes, trials, (coding, refine) = self._wishes, self._trials, design
        for count in sorted(lists):
            bare = replace(coding.factory, lists=count, refine=refine)
            routed = [replace(bare, router=r) for r in [0, *routers(bare, wishes.dim)[:1]]]
            for spill in spills:
                fitting = [f for f in routed if wishes.size_of(f, spill) <= (limit or math.inf)]
                is_last_resort = bare.codes == FlatCodes() and wishes.max_size is None
                if not fitting or not (is_last_resort or wishes.has_memory(bare, spill)):
                    continue
                found = trials.lists(count, spill)
                nprobe = found.nprobe_for(wishes.target)
                times = {factory: self._time(coding, factory, spill) for factory in fitting}
                typical = [
                    time(nprobe, found.rows[nprobe - 1], self._at) for time in times.values()
                ]
                factory = fitting[int(np.argmin(typical))]
                kept = self._kept(design, curve, refine_loses)
                effort = least_effort(found, kept, wishes.target, times[factory], whole=False)
                yield Plan(design, factory, spill, wishes.size_of(factory, spill), effort)

    def _kept(self, design: Design, curve: CodeCurve, refine_loses: bool) -> CodeCurve:
        """The curve after re-ranking, or its first point if there is none."""
        coding, refine = design
        share = 1 - self.margin * (coding.factory.codes != FlatCodes())
        if refine is None:
            return CodeCurve(curve.hits[:1], curve.recall[:1] * share)
        if refine != FlatCodes() and refine_loses:
            share *= self._trials.refine_share(refine, coding.ranked_by_l2)
        return CodeCurve(curve.hits, curve.recall * share)

    def _time(self, coding: Coding, factory: Factory, spill: float) -> Callable[..., Any]:
        by_l2 = coding.ranked_by_l2 or not self._wishes.job.space.inner_product
        shape = len(self._wishes.job.vectors), self._wishes.dim
        time = partial(query_time, factory, shape, by_l2)
        if not spill:
            return time
        # About half of the hits that have a copy come twice, and faiss is asked for twice as many.
        return lambda nprobe, rows, hits: time(
            nprobe, rows, np.maximum(hits * (1 + spill / 2), 2 * self._at)
        )

    def time_with_router(self, plan: Plan, router: int, more_probes: float = 1) -> float:
        """A plan's time with another router, which needs so many times the lists."""
        nprobe, hits = plan.effort.nprobe, plan.effort.hits
        rows = self._trials.lists(plan.factory.lists, plan.spill).rows[nprobe - 1]
        time = self._time(plan.design.coding, replace(plan.factory, router=router), plan.spill)
        return float(time(nprobe * more_probes, rows * more_probes, hits))
