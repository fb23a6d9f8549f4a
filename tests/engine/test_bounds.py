"""Bad labels and row numbers get an InputError before any kernel uses them as indexes."""

import numpy as np
import pytest
import scipy.sparse

import vqkit
from vqkit import Candidates, Tiles
from vqkit.engine.bounds import are_below

N, K, DIM = 64, 4, 40
IDS = np.arange(N, dtype=np.int32)
LABELS = IDS % K


def spoiled(numbers, value):
    return np.append(numbers[:-1], value).astype(numbers.dtype)


@pytest.fixture(params=["dense", "sparse"])
def rows(request):
    points = scipy.sparse.random(N, DIM, 0.1, "csr", np.float32, 0)
    points = points if request.param == "sparse" else points.toarray()
    return vqkit.Rows(vqkit.open_vectors(points), vqkit.Run(threads=1))


@pytest.mark.parametrize("kind", ["i1", "u1", "i4", "u4", ">i4", "i8", "u8"])
def test_bounds_hold_for_every_integer_type(kind):
    numbers = np.array([0, 4, 2, 3]).astype(kind)
    assert are_below(numbers, 5)
    assert are_below(numbers[::2], 3)
    assert not are_below(numbers, 4)
    assert not are_below(np.array([0, -1]).astype(kind), 5)


def test_rows_refuse_bad_numbers(rows):
    np.testing.assert_array_equal(rows.at([-1, 2]), rows.at([N - 1, 2]))
    np.testing.assert_array_equal(rows.at(IDS == 3), rows.at([3]))
    for ids in [N], [-N - 1], [0.5], [True, False], [[0]]:
        for use in rows.at, rows.take:
            with pytest.raises(vqkit.InputError, match="row numbers"):
                use(ids)
    wrapping = spoiled(LABELS.astype(np.int64), 1 << 32)
    for labels in spoiled(LABELS, -1), spoiled(LABELS, K), LABELS[1:], LABELS / 2, wrapping:
        for use in rows.sums, rows.fill_empty:
            with pytest.raises(vqkit.InputError, match="labels"):
                use(labels, K)
    with pytest.raises(vqkit.InputError, match="shape"):
        rows.nearest(np.zeros((K, DIM - 1)))


@pytest.mark.parametrize("bad", [-1, N, 1 << 30])
def test_scorers_refuse_bad_numbers(rows, bad):
    scorer, rng = rows.scorer(K), np.random.default_rng(0)
    clusters, sizes = scorer.clusters(IDS, LABELS, K), vqkit.cluster_sizes(LABELS, K)
    table, tiles = scorer.table(clusters.means), Tiles.of(IDS)
    found, ids, labels = scorer.nearest(table, tiles), spoiled(IDS, bad), spoiled(LABELS, bad)
    tally, two = scorer.tally(tiles, found, K), np.array([2])
    for call in (
        lambda: scorer.nearest(table, Tiles.of(ids)),
        lambda: scorer.nearest(table, tiles, Candidates.of(np.array([[0, bad]]))),
        lambda: scorer.nearest(table, Tiles.grouped(IDS, LABELS, K)),
        lambda: scorer.distances(table, ids),
        lambda: scorer.distances(table, IDS, labels),
        lambda: scorer.table(np.zeros((K, DIM + 1))),
        lambda: scorer.clusters(ids, LABELS, K),
        lambda: scorer.clusters(IDS, labels, K),
        lambda: scorer.clusters(IDS, LABELS[1:], K),
        lambda: scorer.tally(tiles, found._replace(labels=labels), K),
        lambda: scorer.draw(tiles, found._replace(labels=labels), tally, sizes, rng),
        lambda: scorer.move(ids, found, LABELS.copy(), clusters, sizes),
        lambda: scorer.move(IDS, found._replace(rivals=labels), LABELS.copy(), clusters, sizes),
        lambda: scorer.sweep(labels, clusters, sizes),
        lambda: scorer.draw_starts(Tiles.of(ids), two, rng.random((2, 4))),
        lambda: Tiles.grouped(IDS, LABELS[1:], K),
        lambda: vqkit.lloyd_in_groups(scorer, tiles, clusters.means, np.array([K + 1]), 1),
        lambda: vqkit.divide_groups(scorer, tiles, two, 3, 1, rng),
        lambda: vqkit.Coverage(scorer, 2).add_best(ids[-1:]),
        lambda: vqkit.Coverage(scorer, 2).add_best(IDS[:3]),
    ):
        with pytest.raises(vqkit.InputError):
            call()
