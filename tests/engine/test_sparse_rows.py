"""Sparse rows, against the same rows as a dense array and against scikit-learn."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import sparse
from sklearn.cluster import KMeans

import vqkit
from helpers import means_of, squared, unit
from vqkit.bench.synthetic import documents, tf_idf

REFINERS = ("neighbor-move", "lloyd", "best-move", "fast-move", "bisecting")
DOCUMENTS = documents(400, 2000, topics=10)
DENSE = DOCUMENTS.toarray()


def scattered(count, dim, seed=0, density=0.05):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(count, dim)) * (rng.random((count, dim)) < density)).astype("f4")


def book_at(centers):
    return vqkit.train(centers, init=centers, refiner="none")


@pytest.mark.parametrize("distance", ["l2", "cosine"])
@pytest.mark.parametrize("refiner", REFINERS)
def test_a_result_is_true_of_the_dense_rows_and_about_as_good_as_theirs(refiner, distance):
    weights = np.random.default_rng(0).integers(4, size=400)
    rows = DENSE * np.linspace(1, 1.2, 400, dtype="f4")[:, None]
    options = {"refiner": refiner, "distance": distance, "weights": weights}
    result = vqkit.cluster(sparse.csr_array(rows), 8, **options)
    points = unit(rows) if distance == "cosine" else rows
    means = means_of(points, result.labels, 8, weights)
    errors = squared(points, result.centers)[np.arange(400), result.labels]
    assert result.distortion == pytest.approx(np.average(errors, weights=weights), rel=1e-6)
    if refiner != "neighbor-move":  # whose labels are the nearest centers
        assert result.centers == pytest.approx(
            unit(means) if distance == "cosine" else means, abs=1e-6
        )
    else:
        assert (result.labels == squared(points, result.centers).argmin(axis=1)).all()
        assert result.details["scoring"] == "sparse"
    assert result.distortion < 1.02 * vqkit.cluster(rows, 8, **options).distortion


@pytest.mark.parametrize("distance", ["l2", "cosine"])
@pytest.mark.parametrize("refiner", ["lloyd", "best-move", "fast-move"])
def test_exact_methods_give_the_labels_of_dense_rows(refiner, distance):
    rows = scattered(300, 200)
    ours, dense = (
        vqkit.cluster(data, 19, "random-label", refiner, distance)
        for data in (sparse.csr_array(rows), rows)
    )
    assert (ours.labels == dense.labels).all()
    assert ours.history == pytest.approx(dense.history, rel=1e-5)


def test_lloyd_ends_where_scikit_learns_does():
    start = means_of(DENSE, np.arange(400) % 6, 6)
    theirs = KMeans(6, init=start, tol=0).fit(DOCUMENTS.astype(np.float64))
    ours = vqkit.cluster(DOCUMENTS, init=start, refiner="lloyd")
    assert (ours.labels == theirs.labels_).all()
    assert 400 * ours.distortion == pytest.approx(theirs.inertia_)


@pytest.mark.parametrize(("name", "k"), [("classic", 4), ("re1", 25)])
def test_real_documents_get_no_more_error_than_from_scikit_learn(small, name, k):
    rows = tf_idf(sparse.load_npz(small / "text" / f"{name}.npz"))
    ours = [vqkit.cluster(rows, k, seed=seed).distortion * rows.shape[0] for seed in range(3)]
    theirs = [KMeans(k, random_state=seed).fit(rows).inertia_ for seed in range(3)]
    assert np.mean(ours) < np.mean(theirs)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(1, 50), st.sampled_from([1e-30, 1, 1e25]), st.booleans())
def test_search_is_that_of_float64_with_ties_to_the_lower_center(seed, k, scale, is_far):
    rows = np.round(scattered(60, 90, seed))  # whole numbers tie often
    rows[:, 0] = 1e6 * is_far
    centers = rows[:k].copy()
    centers[::3] += np.round(scattered(k, 90, seed + 100, 0.5))[::3] / 4
    rows, centers = (part * np.float32(2.0 ** round(np.log2(scale))) for part in (rows, centers))
    book = vqkit.Codebook(**vars(book_at(np.eye(k, 90))) | {"centers": centers})
    exact, top = squared(rows, centers), min(k, 3)
    distances, labels = book.nearest(sparse.csr_array(rows), top)
    assert (labels == exact.argsort(axis=1, kind="stable")[:, :top]).all()
    assert distances == pytest.approx(np.sort(exact)[:, :top], rel=1e-12, abs=0)
    assert (book.assign(sparse.csr_array(rows)) == labels[:, 0]).all()


@pytest.mark.parametrize("unit_centers", [False, True])
def test_the_back_end_does_what_the_dense_one_does(unit_centers):
    rows, k = unit(scattered(200, 150, density=0.1)), 37
    ids, weights = np.arange(200, dtype="i4"), np.linspace(0.5, 2, 200, dtype="f4")
    tiles, factors = vqkit.Tiles.grouped(ids, ids % k, k), np.linspace(0.9, 1, k, dtype="f4")
    lists = vqkit.Candidates.of(vqkit.Candidates.own_first(k).lists[:, :5])

    def answers(scorer):
        labels, sizes = ids % k, vqkit.cluster_sizes(ids % k, k)
        clusters = scorer.clusters(ids[:120], labels[:120], k)
        table = scorer.table(clusters.means)
        scorer.absorb(clusters, ids[120:], labels[120:], table)
        found = scorer.nearest(table, tiles, lists, factors)
        between = scorer.with_points(clusters.means).distances(table, ids[:k], ids[3:30])
        starts = scorer.draw_starts(tiles, np.full(k, 1), np.random.default_rng(0).random((k, 4)))
        errors = scorer.errors_about_centers(clusters)
        tried = found._replace(rival_distances=np.zeros(200, "f4"))
        gain = scorer.move(tiles.ids, tried, labels, clusters, sizes)
        return *found, between, starts, errors, gain, labels, clusters.means

    with vqkit.Run() as run:
        held = vqkit.Rows(vqkit.open_vectors(sparse.csr_array(rows)), run, weights, unit_centers)
        for ours, dense in zip(answers(held.scorer(k)), answers(held.float_scorer), strict=True):
            assert ours == pytest.approx(dense, abs=1e-4)


@pytest.mark.parametrize("refiner", REFINERS)
def test_copies_and_empty_rows_get_clusters_of_their_own(refiner):
    rows = np.tile(np.vstack([scattered(4, 300), np.zeros(300, "f4")]), (20, 1))
    result = vqkit.cluster(sparse.csr_array(rows), 5, "random", refiner)
    assert (result.distortion, result.sizes.tolist()) == (0, [20] * 5)
    with pytest.warns(vqkit.EmptyClusterWarning, match="only 5 distinct"):
        vqkit.cluster(sparse.csr_array(rows), 7, refiner=refiner)
    with pytest.warns(vqkit.EmptyClusterWarning, match="only 1 distinct"):
        vqkit.cluster(sparse.csr_array((9, 50)), 2, refiner=refiner)


@pytest.mark.parametrize(("offset", "scale"), [(1e7, 1), (0, 2.0**70), (0, 2.0**-70)])
def test_a_far_column_or_another_unit_changes_nothing(offset, scale):
    near, far = (np.column_stack([DENSE, np.full(400, value)]) for value in (0, offset))
    expected = vqkit.cluster(sparse.csr_array(near), 8).distortion * scale**2
    found = vqkit.cluster(sparse.csr_array(far * scale), 8).distortion
    assert found == pytest.approx(expected, rel=2e-3, abs=0)


@pytest.mark.parametrize("refiner", REFINERS)
def test_wide_rows_are_never_made_dense_and_threads_change_nothing(refiner):
    rows = documents(3000, 60_000, topics=10)  # 720 MB with their zeros
    alone = vqkit.cluster(rows, 4, "kmeans++", refiner, "cosine", threads=1, sample=2500)
    tracemalloc.start()
    shared = vqkit.cluster(rows, 4, "kmeans++", refiner, "cosine", threads=3, sample=2500)
    labels, peak = shared.codebook.assign(rows), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6 and (labels == shared.labels).mean() > 0.9
    assert (alone.centers == shared.centers).all() and alone.distortion == shared.distortion


@dataclass(frozen=True)
class ReadsValues:
    def seed(self, rows, k, run):
        assert len(rows.scorer(k).values) == len(rows) and not rows.is_sparse
        return vqkit.Partition(rows.array()[:k])


@pytest.mark.parametrize("refiner", ["lloyd", "bisecting"])
def test_other_plugins_get_dense_rows_where_those_fit(refiner):
    ours, dense = (vqkit.cluster(rows, 4, ReadsValues(), refiner) for rows in (DOCUMENTS, DENSE))
    assert ours.distortion == pytest.approx(dense.distortion, rel=2e-3)
    wide = sparse.eye_array(5000, 100_000)
    with pytest.raises(vqkit.InputError, match=r"fast-global doesn't take sparse rows.*default"):
        vqkit.cluster(wide, 4, "fast-global", refiner, memory="1GB")


def test_too_many_wide_centers_are_refused():
    with pytest.raises(vqkit.InputError, match=r"1,000 centers of 100,000 columns.*fewer centers"):
        vqkit.train(sparse.eye_array(5000, 100_000), 1000, memory="1GB")


@pytest.mark.parametrize("distance", ["l2", "cosine"])
@pytest.mark.parametrize("k", [12, 70])
def test_one_hot_rows_get_every_stage_of_the_engine(k, distance):
    rng = np.random.default_rng(0)
    rows = np.hstack([np.eye(width)[rng.zipf(1.5, 3000) % width] for width in (50, 80, 10, 30)])
    ours, dense = (vqkit.cluster(x, k, distance=distance) for x in (sparse.csr_array(rows), rows))
    assert ours.details["scoring"] == "sparse" and ours.distortion < 1.02 * dense.distortion
