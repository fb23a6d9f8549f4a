"""Default training on many kinds of data, and which label each row gets."""

import faiss
import numpy as np
import pytest
from sklearn.cluster import KMeans

import vqkit
from helpers import blobs, means_of, squared
from vqkit.bench.measure import held_out_distortion
from vqkit.bench.zoo import KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_small_versions_of_the_zoo(kind):
    rows, k = KINDS[kind].rows(6000), min(KINDS[kind].k, 64)
    theirs = KMeans(k, n_init=1, random_state=0).fit(rows.astype("f8")).inertia_ / len(rows)
    result = vqkit.cluster(rows, k)
    assert result.distortion <= 1.02 * theirs
    assert np.array_equal(result.labels, result.codebook.assign(rows))


@pytest.mark.parametrize("seeder", ["hierarchical", "random"])
@pytest.mark.parametrize("k", [10, 200])
def test_every_blob_is_found_from_any_start(seeder, k):
    rng = np.random.default_rng(0)
    members = rng.integers(k, size=20_000)
    rows = 5 * rng.normal(size=(k, 32))[members] + rng.normal(size=(20_000, 32))
    result = vqkit.cluster(rows, k, seeder)
    assert len(set(zip(members, result.labels, strict=True))) == k == len(set(result.labels))
    assert seeder == "random" or len(result.history) <= 4  # easy data ends soon


@pytest.mark.parametrize("fit", [vqkit.cluster, vqkit.train])
@pytest.mark.parametrize(("kind", "most"), [("20 rows × 10,000", 17), ("rare clumps", 12.2)])
def test_what_the_sample_missed_gets_centers(fit, kind, most):
    rows = KINDS[kind].rows(100_000)
    result = fit(rows, KINDS[kind].k, sample=15_000)
    assert held_out_distortion(rows, result.centers) < most


def test_far_rows_keep_their_true_weight_when_they_are_drawn_again():
    rows, weights = blobs(60_000, 2), np.ones(60_000)
    rows[:400], weights[:200] = 1000, 3
    rows[:200, 0] = 1100
    for seed in range(3):
        centers = vqkit.train(rows, 2, weights=weights, sample=3000, seed=seed).centers
        np.testing.assert_allclose(centers.max(axis=0), [1075, 1000], rtol=1e-3)


def residuals():
    """Rows without structure whose lengths differ, like what levels of k-means leave."""
    rng = np.random.default_rng(0)
    return (rng.normal(size=(20_000, 192)) * rng.uniform(0.6, 1.2, (20_000, 1))).astype("f4")


def test_no_center_starves_on_residuals():
    rows = residuals()
    model = faiss.Kmeans(192, 100, niter=25)
    model.train(rows)
    result = vqkit.cluster(rows, 100)
    assert result.sizes.min() >= 10
    assert result.distortion <= 1.01 * held_out_distortion(rows, model.centroids)
    assert (vqkit.cluster(rows, 100, refiner="none").sizes < 10).sum() <= 2


@pytest.mark.parametrize("factory", ["PQ2", "RQ2x6"])
@pytest.mark.parametrize("kind", ["-9999 for missing", "nested clumps"])
def test_quantizers_do_as_well_as_faiss(factory, kind):
    rows = KINDS[kind].rows(5000)
    theirs, book = (
        faiss.index_factory(rows.shape[1], factory.replace("PQ2", "PQ2np")),
        vqkit.train(rows, factory),
    )
    theirs.train(rows)
    ours = np.square(book.decode(book.encode(rows)) - rows).sum()
    assert ours <= 1.02 * np.square(theirs.sa_decode(theirs.sa_encode(rows)) - rows).sum()


@pytest.mark.parametrize("distance", ["l2", "cosine", "inner-product", "entropy-weighted"])
@pytest.mark.parametrize("sample", [None, 3000])
def test_labels_are_the_nearest_centers_and_equal_rows_share_one(distance, sample):
    rows = np.tile(blobs(6000, 32, 30, 1.0), (2, 1))
    result = vqkit.cluster(rows, 200, distance=distance, sample=sample)
    assert np.array_equal(result.labels, result.codebook.assign(rows))
    assert np.array_equal(*result.labels.reshape(2, -1))
    assert np.array_equal(result.sizes, np.bincount(result.labels, minlength=200))


@pytest.mark.parametrize("sample", [None, 3000])
def test_quick_labels_are_those_that_the_centers_are_means_of(sample):
    rows = blobs(12_000, 32, 30, 1.0)
    result = vqkit.cluster(rows, 200, sample=sample, exact=False)
    np.testing.assert_allclose(result.centers, means_of(rows, result.labels, 200), atol=1e-5)
    assert 0.7 < (result.labels == result.codebook.assign(rows)).mean() < 1


def test_other_methods_keep_their_labels_and_the_rest_get_the_nearest_center():
    rows = blobs(20_000, 8)
    result = vqkit.cluster(rows, 20, "random-label", "none", sample=2000)
    seen, nearest = result.details["sampled_rows"], squared(rows, result.centers).argmin(axis=1)
    assert np.array_equal(np.delete(result.labels, seen), np.delete(nearest, seen))
    assert np.array_equal(
        result.labels[seen], vqkit.cluster(rows[seen], 20, "random-label", "none").labels
    )


@pytest.mark.parametrize("refiner", ["bisecting", "bisecting:split=error,inner=lloyd"])
@pytest.mark.parametrize("shift", [0, 1e4])
def test_rows_outside_the_sample_descend_the_tree_of_bisecting(refiner, shift):
    rows = np.tile(blobs(5000, 8), (2, 1)) + np.float32(shift)
    result = vqkit.cluster(rows, 60, refiner=refiner, sample=4000)
    # Many rows were trained on while their twins descended.
    assert np.equal(*result.labels.reshape(2, -1)).mean() > 0.995
    assert (result.labels == result.codebook.assign(rows)).mean() < 0.95
    np.testing.assert_allclose(
        result.centers, means_of(rows, result.labels, 60), rtol=1e-5, atol=1e-5
    )
