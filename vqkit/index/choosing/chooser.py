"""Choosing the fastest index that reaches a recall within a size."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

from vqkit.codebook.book import Codebook
from vqkit.codebook.codes.base import Codes
from vqkit.codebook.codes.flat import FlatCodes
from vqkit.codebook.codes.scalar import ScalarCodes
from vqkit.codebook.factory import Factory
from vqkit.errors import InputError
from vqkit.index.choosing.candidates import Candidates, list_counts
from vqkit.index.choosing.coding import Coding, good_codings
from vqkit.index.choosing.planning import Design, Plan, Planner
from vqkit.index.choosing.trials import Trials
from vqkit.index.measuring.curves import CodeCurve
from vqkit.index.measuring.survey import Survey
from vqkit.index.store.tuning import Alternative
from vqkit.index.wishes import SPILLS, Wishes
from vqkit.runtime.memory import format_size

_CLEAR_GAIN = 0.03  # in time; the trials' noise is about this large
_COPIES_GAIN = 0.08  # that copies must bring, since the model leaves out dropping the repeats
_RECALL_STEP = 0.005  # likewise in recall
_CENTERS_SHARE = 0.05  # of max_size, above which fewer lists may leave room for better codes
_TIGHT_CENTERS_SHARE = 0.025  # the same where the recall falls short, for one more halving

Order = Callable[[Plan], tuple[int, float]]


class Chooser:
    """`coarse` has the centers if they are fixed."""

    def __init__(self, survey: Survey, wishes: Wishes, coarse: Codebook | None) -> None:
        self._space, self._at, self._wishes = wishes.job.space, survey.at, wishes
        self._fewest_lists, first, self._most_lists = list_counts(wishes, survey.distinct_rows)
        self.trials = Trials(wishes, survey, first, coarse)
        self.planner = Planner(self.trials, wishes, survey.at)
        self._candidates = Candidates(wishes, survey.magnitude, self.trials.projections)
        self._may_use_l2 = survey.may_rank_by_l2 and wishes.max_size is not None
        self._lists = {first}
        self._tried: dict[Design, Plan] = {}
        self._failed: set[Design] = set()

    def choose(self) -> Plan:
        """The fastest plan that reaches the recall or, if none fits, the one that comes nearest."""
        limit = self._wishes.max_size
        self._allow_fewer_lists(limit, _CENTERS_SHARE)
        best = self._search(self._by_speed, limit)
        if limit is not None and (best is None or not self.reaches(best)):
            self._allow_fewer_lists(limit, 0 if best is None else _TIGHT_CENTERS_SHARE)
            best = self._search(self._by_speed, limit) or best
        if best is None:
            raise self._nothing_fits()
        for step in (2, 0.5):
            while (lists := int(best.factory.lists * step)) not in self._lists:
                if not self._fewest_lists <= lists <= self._most_lists:
                    break
                self._lists.add(lists)
                other = self._try(best.design, self._by_speed, limit)
                if self._by_speed(other)[1] > (1 - _CLEAR_GAIN) * self._by_speed(best)[1]:
                    break
                best = other
        return self._search(self._by_speed, limit) or best

    def reaches(self, plan: Plan) -> bool:
        return self._shortfall(plan) == 0

    def choose_again(self, plan: Plan, recall: float) -> Plan | None:
        """The next plan that should do, now that this one's real index has fallen short."""
        self._failed.add(plan.design)
        shortfall = min(self._wishes.target - recall, _RECALL_STEP)
        self.planner.margin = 2 * self.planner.margin + shortfall
        other = self._search(self._by_speed, self._wishes.max_size)
        return other if other is not None and self.reaches(other) else None

    def least_size(self) -> Plan | None:
        """The smallest plan that reaches the recall by more than the trials' noise."""
        self.planner.margin += 2 * _RECALL_STEP
        self._lists = {self.trials.first_lists}  # then only those that a build of that size tries
        if (best := self._search(self._by_size, None)) is not None:
            self._allow_fewer_lists(best.size, _TIGHT_CENTERS_SHARE)
            best = self._search(self._by_size, None)
        return best if best is not None and self.reaches(best) else None

    def best_spill(self, book: Codebook) -> float:
        """The share of copies that makes a codebook's index fastest."""
        factory, wishes = book.parsed_factory, self._wishes
        coding = Coding(replace(factory, lists=0, router=0, refine=None), book.ranked_by_l2)
        is_exact = factory.codes == FlatCodes()
        hits, recalls = CodeCurve.perfect(self._at) if is_exact else self.trials.judge(book)
        if wishes.recall is None:  # the lists are to hold the recall, whatever the codes lose
            recalls = recalls / max(recalls[-1 if factory.refined else 0], 1e-9)
        design, curve = Design(coding, factory.refine), CodeCurve(hits, recalls)
        spills = [spill for spill in wishes.spills if wishes.fits(factory, spill)]
        plans = self.planner.plans(design, curve, self._lists, spills, None, False)
        best = min(plans, key=self._by_speed, default=None)
        return 0.0 if best is None else best.spill

    def alternatives(self, chosen: Plan) -> tuple[Alternative, ...]:
        """The next fastest plans, a smaller one, and the chosen one with copies or without them."""
        design, lists = chosen.design, [chosen.factory.lists]
        tried = (plan for plan in self._tried.values() if plan.design != design)
        others = sorted(filter(self.reaches, tried), key=self._by_speed)[:3]
        curve = self.planner.code_curve(design, *lists)
        spills = SPILLS[:1] if chosen.spill else SPILLS[1:]
        respilled = self.planner.plans(design, curve, lists, spills, None)
        others += sorted(respilled, key=self._by_speed)[:1]
        if design.refine == FlatCodes():
            smaller = Design(design.coding, ScalarCodes())
            others += self.planner.plans(smaller, curve, lists, [chosen.spill], None)
        return tuple(
            Alternative(
                str(plan.factory),
                plan.spill,
                plan.size,
                round(plan.effort.recall, 3),
                round(chosen.effort.time / plan.effort.time, 2),
            )
            for plan in sorted(dict.fromkeys(others), key=self._by_speed)
        )

    def _shortfall(self, plan: Plan) -> int:
        return max(0, math.ceil((self._wishes.target - plan.effort.recall) / _RECALL_STEP))

    def _by_speed(self, plan: Plan) -> tuple[int, float]:
        return self._shortfall(plan), plan.effort.time * (1 + _COPIES_GAIN * bool(plan.spill))

    def _by_size(self, plan: Plan) -> tuple[int, float]:
        return self._shortfall(plan), plan.size

    def _allow_fewer_lists(self, limit: int | None, share: float) -> None:
        lists, most = self.trials.first_lists, share * (limit or math.inf)
        while lists > self._fewest_lists and 4 * self._wishes.dim * lists > most:
            lists //= 2
            self._lists.add(lists)

    def _search(self, order: Order, limit: int | None) -> Plan | None:
        best, wishes = None, self._wishes
        for ladder in self._quick_ladders(smallest_first=order == self._by_size):
            best = self._descend(ladder, order, limit, best)
        is_content = best is not None and self.reaches(best) and order == self._by_speed
        if wishes.max_size is not None and (wishes.on_disk or not is_content):
            for way in self._ways:
                for factories in self._candidates.compact():
                    best = self._descend(self._ladder(factories, way, None), order, limit, best)
        return best

    def _descend(
        self, ladder: list[Design], order: Order, limit: int | None, best: Plan | None
    ) -> Plan | None:
        """Go down a ladder for as long as that helps, trying only what could beat the best."""
        above, curve = math.inf, CodeCurve.perfect(self._at)

        def could_win(design: Design, refine_loses: bool) -> bool:
            """If these codes ranked as well as the longer ones above them."""
            spills = self._wishes.spills
            plans = self.planner.plans(design, curve, self._lists, spills, limit, refine_loses)
            return any(best is None or order(plan) < order(best) for plan in plans)

        for design in ladder:
            if design in self._failed:
                break
            if not (could_win(design, False) and could_win(design, True)):
                continue
            plan, curve = self._try(design, order, limit), self.planner.code_curve(design)
            best = min(best or plan, plan, key=order)
            if not self.reaches(plan) or order(plan)[1] > (1 + _CLEAR_GAIN) * above:
                break
            above = min(order(plan)[1], above)
        return best

    def _try(self, design: Design, order: Order, limit: int | None) -> Plan:
        """The best plan for a design that has one that fits."""
        planner, spills = self.planner, self._wishes.spills
        plans = list(planner.plans(design, planner.code_curve(design), self._lists, spills, limit))
        checked = {self.trials.first_lists}
        while (lists := (plan := min(plans, key=order)).factory.lists) not in checked:
            checked.add(lists)
            plans = [other for other in plans if other.factory.lists != lists]
            plans += planner.plans(
                design, planner.code_curve(design, lists), [lists], spills, limit
            )
        if order == self._by_speed:
            self._tried[design] = plan
        return plan

    @staticmethod
    def _ladder(factories: list[Factory], way: Coding, refine: Codes | None) -> list[Design]:
        return [Design(replace(way, factory=factory), refine) for factory in factories]

    def _quick_ladders(self, smallest_first: bool) -> Iterator[list[Design]]:
        """The likeliest come first, so that the others can be ruled out untried."""
        candidates, exact = self._candidates, self._wishes.max_size is None
        yield [Design(Coding(Factory()), None)]
        refines = [] if self._wishes.on_disk else candidates.refines(exact)
        # Under L2, residuals cost a table for each probed list. Under inner product they are free.
        for way in self._ways[::-1]:
            by_product = self._space.inner_product and not way.ranked_by_l2
            for residual in (True,) if by_product else (False, True):
                for refine in refines[::-1] if smallest_first else refines:
                    if way.ranked_by_l2 and refine == FlatCodes():
                        continue  # exact similarities are inner products
                    for factories in candidates.fast_scan(residual, refine is not None):
                        yield self._ladder(factories, way, refine)
        for way in [] if exact else self._ways:
            for codes in candidates.scalar():
                yield [Design(Coding(Factory(codes=codes), way.ranked_by_l2), None)]

    @cached_property
    def _ways(self) -> list[Coding]:
        """The ways of ranking that suit the rows, as typical codes show."""
        usual, trials = self._candidates.usual_fast_scan(), self.trials
        if usual is None or not self._space.inner_product:
            return [Coding(Factory())]
        return good_codings(
            usual, self._may_use_l2, lambda way: trials.codes(way, trials.first_lists).recall.mean()
        )

    def _nothing_fits(self) -> InputError:
        wishes, spill = self._wishes, self._wishes.spills[0]
        ladders = [[Factory(), Factory(codes=ScalarCodes(4))], *self._candidates.compact()]
        ladders += [] if wishes.on_disk else self._candidates.fast_scan(True, False)
        factories = (replace(f, lists=self._fewest_lists) for ladder in ladders for f in ladder)
        smallest = min(factories, key=lambda factory: wishes.size_of(factory, spill))
        wishes.require_memory(smallest, spill)
        return InputError(
            f"no index of these rows fits in max_size = {format_size(wishes.max_size or 0)}."
            f" The smallest, {smallest}, takes {wishes.size_text(smallest, spill)}."
        )
