"""Which pass comes next, and when to stop: both follow from what the last pass gained."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

import vqkit
from vqkit import Array, constants
from vqkit_plugins.refiners.neighbor_move.lists import Scan, measure_neighborhood, pass_cost
from vqkit_plugins.refiners.neighbor_move.relocate import Relocator
from vqkit_plugins.refiners.neighbor_move.search import search
from vqkit_plugins.refiners.neighbor_move.settle import Settler, State
from vqkit_plugins.refiners.neighbor_move.stream import Stream

_STREAMED_PASSES = 3  # one to start from, one to measure a gain by, and one to cool down
_MOST_STREAMED_PASSES = 100  # hopes may fail again and again; exact moves, which do end, take over


class Schedule:
    """Improves `labels`, and records the squared error of each pass in `errors`."""

    def __init__(
        self, scorer: vqkit.Backend, means: Array, labels: Array, established: bool, run: vqkit.Run
    ) -> None:
        self._scorer, self._means, self._established, self._run = scorer, means, established, run
        self._shuffled = run.rng.permutation(len(scorer)).astype(np.int32)
        probes = self._shuffled[: constants.PROBES]
        self.labels, self.errors = labels, list[float]()
        own = labels[probes]
        self.around = measure_neighborhood(scorer, means, probes, own, constants.COVERAGE)
        price = constants.ESTABLISHED_PRICE if established else constants.PRICE
        self._relocator = Relocator(scorer, len(means), price, run.rng)

    def run(self, passes: int | None) -> None:
        """Make this many passes, or as many as gain enough."""
        if self._scorer.has_costly_centers:  # every batch and every trial would rewrite them all
            self._settle(passes, may_search=False)
            return
        is_small = not passes and self._search_passes() >= 2 * constants.PATIENCE
        is_tiny = is_small and pass_cost(self._scorer, self.around) < 2 * constants.PASS_OVERHEAD
        if len(self._scorer) >= constants.STREAM_ROWS * len(self._means) and not is_tiny:
            is_done = self._stream(passes)
            if passes or (is_done and not is_small):
                return
        self._settle(passes, may_search=is_small and not self._established)

    def _search_passes(self) -> float:
        return constants.SEARCH_COST / pass_cost(self._scorer, self.around)

    def _enough(self, scan: Scan) -> float:
        """The share of the error that a pass must gain for another to follow."""
        if self._scorer.has_costly_centers:
            # Most of a sparse row's error lies in columns of its own, which no center can win.
            return constants.ENOUGH * min(scan.tally.contrast, 1)
        share = np.clip(constants.ENOUGH / (scan.tally.contrast or 1), *constants.ENOUGH_RANGE)
        cheapness = pass_cost(self._scorer, self.around) / constants.CHEAP_PASS
        return float(share * min(1, cheapness))

    def _stream(self, passes: int | None) -> bool:
        """Stream with a memory that grows from hot to cool. Returns whether that was enough."""
        stream = Stream(self._scorer, self._means, self.labels, self._shuffled, self._run)
        hot, cool = constants.HOT, constants.COOL
        if self._established:
            hot, cool = cool, 2 * cool
        steps = list(pairwise(np.geomspace(hot, cool, (passes or _STREAMED_PASSES) + 1)))
        errors, hope = self.errors, 0.0
        # With few centers, one bad move costs too much to leave it unchecked.
        has_few = len(self._means) <= constants.SEARCHED_UP_TO
        with self._run.progress("Training", len(steps)) as advance:
            while True:
                scan = stream.run_pass(self.around, *steps.pop(0))
                errors.append(float(scan.tally.errors.sum()))
                advance()
                gain = errors[-2] - errors[-1] if len(errors) > 1 else np.inf
                if not passes and scan.tally.is_separated and _none_moved(scan):
                    gain, hope, has_few = 0.0, 0.0, False
                    break
                # Starved centers may move even after the last pass, since their rows go with them.
                if not has_few and (steps or _has_starved(scan)):
                    hope = stream.relocate(self._relocator, scan)
                if not steps:
                    break
                is_hot = gain + hope > constants.HOT_GAIN * errors[-1]
                is_moving = min(gain, hope) > constants.MOVE_GAIN * errors[-1]
                may_go_on = not passes and len(errors) < _MOST_STREAMED_PASSES - 1
                if may_go_on and len(steps) == 1 and (is_hot or is_moving):
                    steps.insert(0, (steps[0][0], steps[0][0]))  # too soon to cool
        self.labels = scan.tiles.by_row(scan.found.labels)
        enough = self._enough(scan) * errors[-1]
        return not has_few and abs(gain) <= enough and hope <= constants.MOVE_GAIN * errors[-1]

    def _settle(self, passes: int | None, may_search: bool) -> None:
        """Exact moves of rows, then moves of centers, in turn, for as long as they gain."""
        scorer, k = self._scorer, len(self._means)
        settler = Settler(scorer, k, self.around)
        state = settler.start(self.labels, self._means)
        scan = settler.scan(state)
        enough = self._enough(scan)
        if k > constants.FLAT_UP_TO and (around := self._measure_by_error(state, scan)):
            self.around, settler = around, Settler(scorer, k, around)
        self.errors += settler.settle(state, enough, passes)
        while not passes:
            scan, means = settler.scan(state), state.clusters.means.copy()
            hope = self._relocator.relocate(means, scan).gain
            if hope <= min(enough, constants.MOVE_GAIN) * state.error / 2:
                break
            trial = settler.start(scan.tiles.by_row(scan.found.labels), means)
            errors = settler.settle(trial, enough, to_beat=state.error)
            if not trial.error < state.error:
                break
            gain, state = state.error - trial.error, trial
            self.errors += errors
            if scorer.has_costly_centers and gain < constants.MOVE_GAIN * state.error:
                break  # their trial splits cost as much as several passes
        if may_search:
            state = search(settler, state, enough, self._search_passes(), self._run.rng)
            self.errors += settler.settle(state, 0, constants.PATIENCE)[-1:]
        self.labels = state.labels

    def _measure_by_error(self, state: State, scan: Scan) -> vqkit.Neighborhood | None:
        """The rows that carry the error, if any do, may need longer lists than most rows."""
        scorer, (tiles, found, tally, _) = self._scorer, scan
        counts = constants.PROBES * tally.errors / (state.error or 1)
        places = scorer.draw(tiles, found, tally, counts, self._run.rng)[0]
        if len(places) == 0:
            return None
        # Thin clusters of far rows can only merge if they find each other.
        coverage = 1 if scan.are_thin.any() else constants.COVERAGE
        probes, own = tiles.ids[places], found.labels[places]
        return measure_neighborhood(scorer, state.clusters.means, probes, own, coverage)


def _none_moved(scan: Scan) -> bool:
    return np.array_equal(scan.found.labels, scan.tiles.row_groups())


def _has_starved(scan: Scan) -> bool:
    """Whether a thin cluster is worth less than its charge."""
    is_worthless = scan.tally.removal_costs < scan.lone_charges(scan.tally.sizes)
    return bool((scan.are_thin & is_worthless).any())
