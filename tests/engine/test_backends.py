"""Each operation and each stage of the engine, on the fast back end and on plain NumPy."""

import numpy as np
import pytest
from numpy_backend import NumpyBackend

import vqkit
from helpers import blobs, squared
from vqkit.bench.synthetic import Topics
from vqkit.bench.zoo import KINDS
from vqkit_plugins.refiners.neighbor_move import NeighborMove
from vqkit_plugins.refiners.neighbor_move.relocate import Relocator
from vqkit_plugins.refiners.neighbor_move.settle import Settler
from vqkit_plugins.refiners.neighbor_move.stream import Stream
from vqkit_plugins.seeders.hierarchical import Hierarchical

K = 20


def as_rows(points, weights=None):
    return vqkit.Rows(vqkit.open_vectors(points), vqkit.Run(threads=1), weights)


@pytest.fixture(params=["plain", "weighted"])
def pair(request):
    weights = np.random.default_rng(0).uniform(0.2, 3, 1500).astype("f4")
    rows = as_rows(blobs(1500, 7, 12), weights if request.param == "weighted" else None)
    return rows.float_scorer, NumpyBackend.like(rows.float_scorer)


def start_of(backend):
    means = backend.points(np.arange(K))
    return means, backend.nearest(backend.table(means), vqkit.Tiles.of(backend.all_ids())).labels


def assert_agree(work, pair):
    for fast, plain in zip(*map(work, pair), strict=True):
        np.testing.assert_allclose(fast, plain, rtol=2e-4, atol=1e-5)


def test_scans_agree(pair):
    def scan(backend):
        means, labels = start_of(backend)
        tiles = vqkit.Tiles.grouped(backend.all_ids(), labels, K)
        lists = vqkit.neighbor_lists(backend, means, vqkit.Neighborhood(6))
        found = backend.nearest(
            backend.table(means), tiles, lists, np.linspace(0.5, 1, K, dtype="f4")
        )
        return *found, *backend.tally(tiles, found, K)

    assert_agree(scan, pair)


def test_dividing_groups_agrees(pair):
    def divide(backend):
        tiles = vqkit.Tiles.grouped(backend.all_ids(), backend.all_ids() % 5 // 2, 4)
        most, rng = np.array([K, 3, K, K]), np.random.default_rng(0)
        clusters, shares = vqkit.divide_groups(backend, tiles, most, K, 3, rng)
        assert (shares.sum(), shares[1], shares[3]) == (K, 3, 0)
        return *clusters, shares

    assert_agree(divide, pair)


def test_a_streamed_pass_agrees(pair, monkeypatch):
    monkeypatch.setattr(vqkit.constants, "BATCH_COST", 1)

    def stream(backend):
        means, labels = start_of(backend)
        streaming = Stream(backend, means, labels, backend.all_ids(), vqkit.Run())
        scan = streaming.run_pass(vqkit.Neighborhood(8), 4, 8)
        assert len(scan.tiles.batch_starts) > 3
        return means, scan.found.labels

    assert_agree(stream, pair)


def test_settling_and_relocating_agree_and_gain_what_they_say(pair, monkeypatch):
    monkeypatch.setattr(vqkit.Scorer, "sweep_cost", vqkit.Backend.sweep_cost)

    def settle(backend):
        means, labels = start_of(backend)
        settler = Settler(backend, K, vqkit.Neighborhood(8))
        state = settler.start(labels, means)
        errors = [state.error, *settler.settle(state, 0, passes=6)]
        assert errors == sorted(errors, reverse=True)
        assert settler.start(state.labels, means).error == pytest.approx(state.error)
        scan, means = settler.scan(state), state.clusters.means
        moves = Relocator(backend, K, 1.0, np.random.default_rng(0)).relocate(means, scan)
        moved = settler.start(scan.tiles.by_row(scan.found.labels), means)
        assert moves.gain > 0
        assert moved.error < state.error - moves.gain / 2
        return errors, moves.donors, moves.split, moved.labels

    assert_agree(settle, pair)


@pytest.mark.parametrize("k", [8, 50])
def test_the_whole_engine_runs_on_another_back_end(k):
    points, found = blobs(6000, 48, k, 0.2), {}
    for name in ("int8", "numpy"):
        rows = as_rows(points)
        if name == "numpy":
            rows.scorer = {k: NumpyBackend.like(rows.float_scorer)}.get
        partition = vqkit.refine(NeighborMove(), rows, k, Hierarchical(), vqkit.Run())
        found[partition.details["scoring"]] = rows.sums(partition.labels, k).errors.sum()
    assert found["int8"] == pytest.approx(found["numpy"], rel=1e-3)


def test_drawn_rows_stand_for_all_and_hold_every_far_one():
    points = KINDS["20 rows × 100"].rows()
    scorer, rng = as_rows(points).float_scorer, np.random.default_rng(0)
    tiles = vqkit.Tiles.of(scorer.all_ids())
    found = scorer.nearest(scorer.table(np.zeros((1, 33))), tiles)
    tally = scorer.tally(tiles, found, 1)
    ids, weights = scorer.draw(tiles, found, tally, np.array([400.0]), rng)
    assert len(ids) <= 400
    assert set(np.flatnonzero(found.distances() > 1e4)) <= set(ids)
    assert weights.sum() == pytest.approx(len(points), rel=0.03)
    assert weights @ found.distances()[ids] == pytest.approx(tally.errors[0], rel=0.01)


def test_training_scores_few_centers_in_eight_bits_and_few_passes(monkeypatch):
    points, k, scored = Topics(64).rows(130_000, 1), 512, []

    def counting(scorer, table, tiles, candidates=None, *rest, scan=vqkit.Scorer.nearest):
        span = tiles.batch(rest[1] if len(rest) > 1 else 0)
        listed = len(table.values) if candidates is None else candidates.widths[tiles.groups[span]]
        scored.append((np.diff(tiles.starts)[span] * listed).sum() * (1 if scorer.coded else 4))
        return scan(scorer, table, tiles, candidates, *rest)

    monkeypatch.setattr(vqkit.Scorer, "nearest", counting)
    result = vqkit.cluster(points, k)
    assert sum(scored) < 1.5 * len(points) * k  # faiss scores 25 times len(points) * k
    assert result.distortion < squared(points[:3000], points[-k:]).min(axis=1).mean()


@pytest.mark.parametrize("labels", [[0, 1, -1], [0, 3], [[0]], [0.5], [2**40]])
def test_cluster_sizes_refuses_labels_out_of_range(labels):
    with pytest.raises(vqkit.InputError, match="from 0 to 2"):
        vqkit.cluster_sizes(np.array(labels), 3)
