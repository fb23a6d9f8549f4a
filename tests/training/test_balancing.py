"""Clusters of limited size."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.optimize import linear_sum_assignment

import vqkit
from helpers import DISTANCES, blobs, cli, cli_json, means_of, squared
from vqkit.engine import balancing
from vqkit.engine.balancing import Auction
from vqkit.engine.sharing import share_centers
from vqkit.vectors.views import Transformed


def uneven(count=2000, dim=4, seed=0):
    """Blobs of which the largest has half of the rows."""
    rng = np.random.default_rng(seed)
    blob = np.minimum(rng.geometric(0.5, count), 8)
    return (6 * rng.normal(size=(9, dim))[blob] + rng.normal(size=(count, dim))).astype("f4")


def auctioned(rows, centers, room, weights=None, in_memory=True, repeats=1):
    vectors = vqkit.open_vectors(rows)
    vectors = vectors if in_memory else Transformed(vectors, np.copy, vectors.dim)
    with vqkit.Run() as run:
        auction = Auction(vectors, weights, np.asarray(room), run)
        return [auction.labels(centers) for _ in range(repeats)][-1]


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "room", [[20] * 20, [24] * 20, [5, 50] * 10, [399, 1]], ids=lambda room: str(room[:2])
)
def test_the_auction_is_within_two_percent_of_the_best_assignment(room, weighted, in_memory):
    rows, centers = uneven(400), uneven(400)[:: 400 // len(room)] + np.float32(0.1)
    weights = np.random.default_rng(0).uniform(0.3, 3, 400).astype("f4") if weighted else None
    labels = auctioned(rows, centers, room, weights, in_memory, repeats=3)  # as in training
    costs = squared(rows, centers) * (weights[:, None] if weighted else 1)
    places = np.repeat(costs, room, axis=1)
    assert (np.bincount(labels, minlength=len(room)) <= room).all()
    assert costs[np.arange(400), labels].sum() < 1.02 * places[linear_sum_assignment(places)].sum()


@given(
    st.integers(1, 300),
    st.integers(1, 40),
    st.integers(1, 300),
    st.sampled_from([1e-20, 1, 1e18]),
    st.booleans(),
)
def test_the_cap_holds_for_copies_far_rows_and_any_scale(count, k, distinct, scale, in_memory):
    rows = np.resize(blobs(distinct, 3), (count, 3))
    rows[-1] *= 1e6
    rows, centers = rows * np.float32(scale), np.resize(rows[:-1], (k, 3)) * np.float32(scale)
    cap = -(-count // k)
    assert np.bincount(auctioned(rows, centers, [cap] * k, None, in_memory)).max() <= cap


def test_a_flood_of_copies_is_scanned_only_a_few_times(monkeypatch):
    scanned, search = [], balancing.nearest_few
    monkeypatch.setattr(
        balancing,
        "nearest_few",
        lambda rows, *rest: scanned.append(len(rows)) or search(rows, *rest),
    )
    labels = auctioned(np.ones((10_000, 4), "f4"), blobs(200, 4), [55] * 200, in_memory=False)
    assert np.bincount(labels).max() == 55
    assert sum(scanned) < 20 * 10_000


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("sample", [None, 500])
def test_no_cluster_is_above_the_cap(distance, sample):
    rows = uneven()
    results = [
        vqkit.cluster(rows, 12, distance=distance, max_cluster_size=180, sample=sample, threads=n)
        for n in (1, 3)
    ]
    result = results[0]
    assert np.array_equal(result.sizes, np.bincount(result.labels)) and result.sizes.max() == 180
    assert np.array_equal(result.labels, results[1].labels)
    if distance == "l2":
        assert np.allclose(result.centers, means_of(rows, result.labels, 12), atol=1e-4)
        error = np.square(rows - result.centers[result.labels]).sum(axis=1).mean()
        assert result.distortion == pytest.approx(error, rel=1e-4)


def test_the_cap_shapes_the_centers():
    rows = uneven()
    free, capped = vqkit.train(rows, 12), vqkit.train(rows, 12, max_cluster_size=180)
    errors = [
        squared(rows, book.centers)[
            np.arange(2000), auctioned(rows, book.centers, [180] * 12)
        ].sum()
        for book in (free, capped)
    ]
    assert errors[1] < 0.7 * errors[0]


@given(
    st.lists(st.integers(1, 500), min_size=1, max_size=60), st.integers(0, 5), st.integers(0, 99)
)
def test_all_centers_are_shared_out(sizes, spare, seed):
    sizes, rng, k = np.array(sizes), np.random.default_rng(seed), len(sizes) + spare
    means, cap = rng.integers(4, size=(len(sizes), 2)).astype("f4"), -(-sizes.sum() // k)
    with vqkit.Run() as run:
        groups, shares = share_centers(means, sizes, sizes * rng.random(len(sizes)), cap, k, run)
    assert shares.sum() == k and shares.min() >= 1
    assert np.array_equal(np.unique(groups), np.arange(len(shares)))


def test_each_separate_blob_gets_the_centers_that_its_rows_need():
    rng, sizes = np.random.default_rng(0), np.tile([170, 380, 950], 10)
    blob = np.repeat(np.arange(30), sizes)
    rows = 100 * rng.normal(size=(30, 6))[blob] + rng.normal(size=(len(blob), 6))
    result = vqkit.cluster(rows, 80, max_cluster_size=200)  # just enough: 1, 2 and 5 for each
    assert len(np.unique(np.c_[result.labels, blob], axis=0)) == 80
    assert result.distortion < 6


def test_far_rows_that_the_sample_lacks_keep_their_centers():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, 4))
    rows[:3] *= 1e4
    result = vqkit.cluster(rows, 20, max_cluster_size=1300, sample=2000)
    assert (result.sizes[result.labels[:3]] == 1).all()


def test_the_error_is_that_of_k_means_constrained():
    peer = pytest.importorskip("k_means_constrained").KMeansConstrained
    rows = uneven(600)
    theirs = peer(8, size_max=80, n_init=3, random_state=0).fit(rows.astype(float)).inertia_
    assert vqkit.cluster(rows, 8, max_cluster_size=80).distortion * 600 < 1.01 * theirs


def test_a_cap_that_doesnt_bind_costs_no_error():
    rows = blobs()
    capped = vqkit.cluster(rows, 20, max_cluster_size=10**12)
    assert capped.distortion <= vqkit.cluster(rows, 20).distortion * (1 + 1e-6)


def test_the_cap_counts_rows_and_light_rows_make_way():
    rows, weights = [[0], [0.1], [0.2], [10]], [0, 5, 5, 1]
    labels = vqkit.cluster(rows, 2, weights=weights, max_cluster_size=2).labels
    assert labels[1] == labels[2] != labels[0] == labels[3]


def test_given_centers_keep_their_numbers():
    rows = blobs(centers=10, spread=0.3)
    book = vqkit.train(rows, 10)
    capped = vqkit.cluster(rows, init=book, max_cluster_size=210)
    assert np.array_equal(book.assign(capped.centers), np.arange(10))


def test_a_codebook_that_suits_the_cap_keeps_its_labels():
    rows = uneven(dim=12)
    first = vqkit.cluster(rows, 12, max_cluster_size=180)
    again = vqkit.cluster(rows, init=first.codebook, max_cluster_size=180)
    assert (again.labels == first.labels).mean() > 0.9


@pytest.mark.parametrize("weighted", [5, 150, 1500])
def test_rows_of_weight_0_take_the_room_that_is_left(weighted):
    rows = uneven(3000)
    weights = (np.arange(3000) < weighted).astype(float)
    result = vqkit.cluster(rows, 4, weights=weights, max_cluster_size=760, sample=200)
    alone = vqkit.cluster(rows[:weighted], 4, max_cluster_size=760, sample=200)
    assert np.array_equal(result.sizes, np.bincount(result.labels)) and result.sizes.max() <= 760
    assert result.distortion <= 1.02 * alone.distortion
    costs = squared(rows[weighted:], result.centers)
    best = auctioned(
        rows[weighted:], result.centers, result.sizes - np.bincount(result.labels[:weighted])
    )
    errors = [costs[np.arange(len(costs)), to].sum() for to in (result.labels[weighted:], best)]
    assert errors[0] < 1.02 * errors[1]


def test_a_few_heavy_rows_are_not_left_out_of_the_sample():
    rows, weights = blobs(20_000, 4), np.ones(20_000)
    weights[:40] = 1e4
    free = vqkit.train(rows, 10, weights=weights, sample=1000)
    capped = vqkit.train(rows, 10, weights=weights, sample=1000, max_cluster_size=15_000)
    errors = [squared(rows, book.centers).min(axis=1) @ weights for book in (free, capped)]
    assert errors[1] < 1.02 * errors[0]


def test_the_cap_is_for_a_whole_stream_and_not_for_its_sample():
    rows = uneven(20_000)
    books = [
        vqkit.train(data, 12, max_cluster_size=1800, sample=600)
        for data in (rows, iter(np.split(rows, 10)))
    ]
    whole, streamed = (
        np.square(rows - book.centers[auctioned(rows, book.centers, [1800] * 12)]).sum()
        for book in books
    )
    assert streamed < 1.3 * whole
    with pytest.raises(vqkit.InputError, match="can't hold 20,000"):
        vqkit.train(iter(np.split(rows, 10)), 12, max_cluster_size=1000, sample=600)


def test_a_file_gets_the_labels_that_its_array_does(folder):
    rows = uneven(5000)
    np.save("rows.npy", rows)
    results = [
        vqkit.cluster(data, 30, max_cluster_size=170, sample=999) for data in (rows, "rows.npy")
    ]
    assert np.array_equal(results[0].labels, results[1].labels)


def test_a_center_without_rows_goes_to_relieve_a_full_cluster():
    rows = blobs(centers=2)
    start = np.vstack([rows[:5], np.full((2, 16), 1e3)])
    assert vqkit.cluster(rows, init=start, refiner="none", max_cluster_size=410).sizes.min() > 50


def test_the_command_takes_a_cap_and_refuses_one_that_is_too_low(folder):
    np.save("rows.npy", uneven())
    facts = cli_json("cluster", "rows.npy", "-k", 10, "--max-cluster-size", 200, "-o", "out.npy")
    assert facts["sizes"] == [200] * 10 == np.bincount(np.load("out.npy")).tolist()
    refusal = cli("cluster", "rows.npy", "-k", 10, "--max-cluster-size", 199, status=2).output
    assert "to 200 or more" in refusal
    with pytest.raises(vqkit.InputError, match="has no centers to cap"):
        vqkit.train(uneven(), "PQ2x4", max_cluster_size=500)
