"""The default refiner's loops end even where the gains that they go by mislead them."""

import numpy as np

import vqkit
from vqkit_plugins.refiners.neighbor_move.settle import Settler
from vqkit_plugins.refiners.neighbor_move.stream import Stream

POINTS = np.random.default_rng(0).normal(size=(6000, 4)).astype("f4")


def test_streaming_ends_though_relocation_keeps_promising_gains(monkeypatch):
    calls = []

    def promise(self, relocator, scan):
        calls.append(1)
        assert len(calls) < 1000
        return scan.tally.errors.sum()

    usual = vqkit.cluster(POINTS, 40, threads=1).distortion
    monkeypatch.setattr(Stream, "relocate", promise)
    assert vqkit.cluster(POINTS, 40, threads=1).distortion < 1.05 * usual
    assert len(calls) > 50


def test_settling_ends_when_the_error_is_not_a_number():
    scorer = vqkit.Rows(vqkit.open_vectors(POINTS), vqkit.Run(threads=1)).float_scorer
    settler = Settler(scorer, 4, vqkit.Neighborhood(4))
    state = settler.start(scorer.all_ids() % 4, scorer.points(np.arange(4)))
    state.error = np.nan
    assert len(settler.settle(state, 0.01, passes=50)) == 1
