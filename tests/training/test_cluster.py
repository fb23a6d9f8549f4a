"""What `cluster` and `train` promise, whatever the plugins."""

import itertools
import multiprocessing
import warnings

import faiss
import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.cluster import KMeans, kmeans_plusplus

import vqkit
from helpers import DISTANCES, REFINERS, SEEDERS, blobs, means_of, squared, unit
from vqkit.bench.synthetic import AWKWARD


@pytest.mark.parametrize(("seeder", "refiner"), list(itertools.product(SEEDERS, REFINERS)))
def test_the_whole_grid(seeder, refiner):
    rows, weights = blobs(120, 5) + 3, np.random.default_rng(0).uniform(0.1, 4, 120)
    for distance, weighing in itertools.product(DISTANCES, [None, weights]):
        result = vqkit.cluster(rows, 5, seeder, refiner, distance, weights=weighing)
        book, is_spherical = result.codebook, distance in ("cosine", "inner-product")
        means = means_of(unit(rows) if distance == "cosine" else rows, result.labels, 5, weighing)
        np.testing.assert_allclose(
            result.centers, unit(means) if is_spherical else means, atol=1e-5
        )
        errors = np.square(book.space.apply(rows) - book.centers[result.labels]).sum(axis=1)
        assert result.distortion == pytest.approx(np.average(errors, weights=weighing), rel=1e-4)
        assert (result.centers.dtype, result.sizes.min() > 0) == (np.float32, True)


@pytest.mark.parametrize(
    "refiner", ["neighbor-move", "lloyd:passes=3", "best-move:passes=2", "bisecting"]
)
@pytest.mark.parametrize("dim", [3, 40])
def test_threads_change_no_byte(refiner, dim):
    rows = blobs(60_000, dim, 100)
    one, *others = (
        vqkit.cluster(rows, 130, refiner=refiner, threads=threads, seed=3) for threads in (1, 2, 5)
    )
    for other in others:
        assert (one.centers.tobytes(), one.labels.tobytes(), one.distortion) == (
            other.centers.tobytes(),
            other.labels.tobytes(),
            other.distortion,
        )


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_data_is_fit_as_well_as_by_faiss(kind):
    rows, queries = np.split(
        AWKWARD[kind](np.random.default_rng(1), 30_000).astype(np.float32), [20_000]
    )
    model = faiss.Kmeans(rows.shape[1], 128, niter=25)
    model.train(rows)
    ours, theirs = (
        squared(queries[:4000], centers).min(axis=1).mean()
        for centers in (vqkit.cluster(rows, 128).centers, model.centroids)
    )
    assert ours <= 1.01 * theirs


@pytest.mark.parametrize("k", [3, 12, 40])
def test_small_jobs_match_ten_restarts(k):
    rows = blobs(1500, 3, 25, 0.15)
    ours = np.mean([vqkit.cluster(rows, k, seed=seed).distortion for seed in range(5)])
    theirs = np.mean(
        [KMeans(k, n_init=10, random_state=seed).fit(rows).inertia_ for seed in range(5)]
    )
    assert ours <= 1.001 * theirs / len(rows)


def test_precision_is_chosen_by_measurement():
    rows = blobs(20_000, 32)
    assert vqkit.cluster(rows, 64).details["scoring"] == "int8"
    assert vqkit.cluster(blobs(20_000, 32, spread=1e-3), 64).details["scoring"] == "float32"


def test_lloyd_takes_the_steps_of_scikit_learn():
    rows, weights = blobs(), np.random.default_rng(0).uniform(0.5, 2, 2000)
    theirs = KMeans(12, init=rows[:12], n_init=1, tol=0).fit(
        rows.astype(np.float64), sample_weight=weights
    )
    ours = vqkit.cluster(rows, 12, refiner="lloyd", init=rows[:12], weights=weights)
    assert np.array_equal(ours.labels, theirs.labels_)
    np.testing.assert_allclose(ours.centers, theirs.cluster_centers_, atol=1e-5)


@pytest.mark.parametrize(("spec", "trials"), [("kmeans++", None), ("kmeans++:trials=1", 1)])
def test_kmeans_plus_plus_seeds_as_well_as_scikit_learns(spec, trials):
    rows = blobs(3000, 4, 30, 0.2)
    ours = np.mean(
        [vqkit.train(rows, 30, spec, "none", seed=seed).statistics.distortion for seed in range(30)]
    )
    theirs = np.mean(
        [
            squared(rows, kmeans_plusplus(rows, 30, random_state=seed, n_local_trials=trials)[0])
            .min(axis=1)
            .mean()
            for seed in range(30)
        ]
    )
    assert ours == pytest.approx(theirs, rel=0.06)


@pytest.mark.parametrize("refiner", ["neighbor-move", "lloyd", "best-move", "fast-move", "none"])
@pytest.mark.parametrize("distance", DISTANCES)
def test_init_keeps_the_numbering(refiner, distance):
    old = vqkit.train(blobs(6000, 16, 40), 40, distance=distance)
    new = vqkit.train(blobs(6000, 16, 40, seed=1), init=old, refiner=refiner)
    assert new.distance == distance
    assert (squared(new.centers, old.centers).argmin(axis=1) == np.arange(40)).mean() >= 0.95


def test_init_with_no_refiner_is_kept_whole():
    centers = np.vstack([blobs(3), np.full((1, 16), 1e3, np.float32)])
    with pytest.warns(vqkit.EmptyClusterWarning):
        assert np.array_equal(vqkit.train(blobs(), init=centers, refiner="none").centers, centers)


def test_a_sample_is_drawn_from_the_whole_input_and_every_row_is_labelled():
    rows = np.repeat(np.arange(8, dtype=np.float32) * 100, 30_000)[:, None] + blobs(240_000, 4)
    result = vqkit.cluster(rows, 8)
    assert result.details["sample"] < len(rows)
    assert result.sizes.tolist() == [30_000] * 8
    np.testing.assert_allclose(
        result.centers, means_of(rows, result.labels, 8), rtol=1e-6, atol=1e-6
    )
    assert vqkit.train(rows, 8, sample=500).provenance["sample"] == 500
    assert vqkit.train(rows, 8, sample="all").provenance["sample"] == len(rows)


def test_full_passes_lower_the_distortion():
    rows = blobs(40_000, 8)
    plain, passed = (
        vqkit.cluster(rows, 50, sample=500, full_passes=passes).distortion for passes in (0, 4)
    )
    assert passed < plain


def test_weights_count_and_a_heavy_row_is_never_missed():
    rows, weights = blobs(100_000, 4), np.ones(100_000)
    rows[77], weights[77], rows[5], weights[5] = 9, 1e7, 1e6, 0
    book = vqkit.train(rows, 3, weights=weights, sample=1000)
    assert np.abs(book.centers - 9).max(axis=1).min() < 0.01
    assert book.centers.max() < 10
    assert len(vqkit.cluster(rows, 3, weights=weights).labels) == len(rows)


@pytest.mark.parametrize("copies", [300, 400_000])
@pytest.mark.parametrize("refiner", ["neighbor-move", "lloyd", "bisecting"])
def test_two_rare_rows_get_a_center(copies, refiner):
    rows = np.ones((copies, 16), np.float32)
    rows[[7, 99]] = 2
    assert sorted(vqkit.cluster(rows, 2, refiner=refiner).centers[:, 0]) == [1, 2]


@pytest.mark.parametrize("refiner", REFINERS)
def test_duplicates_leave_no_list_empty_while_there_are_distinct_rows(refiner):
    rows = np.vstack([np.repeat(blobs(1), 20_000, axis=0), blobs(60, seed=1)])
    book = vqkit.cluster(rows, 50, "random", refiner).codebook
    assert len(np.unique(book.assign(rows))) == 50
    with pytest.warns(vqkit.EmptyClusterWarning, match="only 61 distinct rows"):
        assert vqkit.cluster(rows, 80, "random", refiner).distortion == 0


@given(
    arrays(
        np.float32, st.tuples(st.integers(1, 40), st.integers(1, 4)), elements=st.integers(-3, 3)
    ),
    st.integers(1, 40),
    st.sampled_from(SEEDERS),
    st.sampled_from(REFINERS),
)
def test_any_small_table_fills_as_many_clusters_as_it_can(rows, k, seeder, refiner):
    k = min(k, len(rows))
    with warnings.catch_warnings(action="ignore", category=vqkit.EmptyClusterWarning):
        result = vqkit.cluster(rows, k, seeder, refiner)
    assert np.isfinite(result.centers).all()
    assert np.count_nonzero(result.sizes) >= min(k, len(np.unique(rows, axis=0)))


def test_rare_rows_inside_and_outside_the_sample_all_get_centers():
    rows = np.zeros((90_000, 4), np.float32)
    rows[:40, 0] = np.arange(1, 41)
    assert sorted(vqkit.cluster(rows, 41).centers[:, 0]) == list(range(41))


def test_rows_without_weight_change_neither_labels_nor_row_numbers():
    rows, weights = blobs(600, 2), np.repeat([0, 1], 300)
    weighted, plain = (
        vqkit.cluster(x, 3, "density-peak", "none", weights=w)
        for x, w in ((rows, weights), (rows[300:], None))
    )
    assert np.array_equal(weighted.labels[300:], plain.labels)
    assert np.array_equal(weighted.details["seed_rows"], plain.details["seed_rows"] + 300)


def test_the_edges_of_k():
    rows = blobs(50, 7)
    assert vqkit.cluster(rows, 50).distortion == 0
    np.testing.assert_allclose(vqkit.cluster(rows, 1).centers[0], rows.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(("shift", "scale"), [(1e4, 1), (0, 1e30), (0, 1e-30)])
@pytest.mark.parametrize(
    ("count", "refiner"),
    [(2000, "neighbor-move"), (30_000, "neighbor-move"), (2000, "lloyd"), (2000, "best-move")],
)
def test_offset_and_scale_dont_matter(shift, scale, count, refiner):
    rows = blobs(count, 16, 10, 0.1)
    moved = rows * np.float32(scale) + np.float32(shift)
    plain, result = (vqkit.cluster(data, 10, "kmeans++", refiner) for data in (rows, moved))
    assert len(set(zip(plain.labels, result.labels, strict=True))) == 10
    assert result.distortion == pytest.approx(plain.distortion * scale**2, rel=1e-2)
    assert np.array_equal(result.codebook.assign(moved), result.labels)


def test_assign_is_exact_among_tight_clusters_far_apart():
    rows = blobs(5000, 24, 5, 1e-4) * 1000
    book = vqkit.train(rows, 60)
    assert np.array_equal(book.assign(rows), squared(rows, book.centers).argmin(axis=1))


def test_a_very_large_cluster_has_an_exact_count_and_mean():
    rows = np.full((17_000_001, 1), 0.1, np.float32)
    rows[::2] = 0.3
    result = vqkit.cluster(rows, 1)
    assert result.sizes.tolist() == [17_000_001]
    assert result.centers[0, 0] == np.float32(rows.mean(dtype=np.float64))


def _forms(folder, rows):
    np.save(folder / "rows.npy", rows)
    locked = rows.astype(np.float32)
    locked.flags.writeable = False
    typed = [rows.astype(kind) for kind in ("u1", "i1", "i8", "f2", "f8", ">f4")]
    return [
        *typed,
        np.asfortranarray(rows),
        np.repeat(rows, 2, axis=1)[:, ::2],
        locked,
        rows.tolist(),
        np.load(folder / "rows.npy", mmap_mode="r"),
    ]


@pytest.mark.parametrize("count", [500, 20_000])
def test_every_form_of_array_gives_the_same_result(tmp_path, count):
    rows = np.rint(blobs(count, 17) * 12 + 64).clip(0, 127)
    expected = vqkit.cluster(rows.astype(np.float32), 9)
    for form in _forms(tmp_path, rows):
        assert np.array_equal(vqkit.cluster(form, 9).centers, expected.centers)
        assert np.array_equal(form, rows)


@pytest.mark.parametrize("distance", ["cosine", "inner-product"])
def test_zero_rows_are_harmless(distance):
    rows = blobs(3000)
    rows[::5] = 0
    np.testing.assert_allclose(
        np.linalg.norm(vqkit.cluster(rows, 10, distance=distance).centers, axis=1), 1, rtol=1e-5
    )


def _distortion_of_a_search():
    return vqkit.build(blobs(20_000), 32).codebook.statistics.distortion


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_works_after_its_parent():
    faiss.knn(blobs(20_000), blobs(100), 1)  # starts OpenMP's threads
    expected = _distortion_of_a_search()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_distortion_of_a_search).get(60) == expected


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize(
    ("count", "distance"),
    [(200, "l2"), (30_000, "cosine"), (200_000, "l2"), (200_000, "inner-product")],
)
def test_a_bad_value_is_named_wherever_it_lies(value, count, distance):
    rows = blobs(count).astype(np.float64)
    rows[count - 3, 5] = value
    with pytest.raises(vqkit.InputError, match=f"row {count - 3}: column 5 is"):
        vqkit.cluster(rows, 100, distance=distance)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 101}, "100 rows, too few for k = 101"),
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"k": None}, "give k"),
        ({"data": np.empty((0, 4))}, "no rows"),
        ({"data": np.ones(5)}, "two-dimensional"),
        ({"data": [[1, 2], [3]]}, "one length"),
        ({"data": np.ones((9, 2), complex)}, "not real numbers"),
        ({"seeder": "kmeans+"}, r"Did you mean 'kmeans\+\+'"),
        ({"refiner": "lloyd:pases=3"}, "Did you mean 'passes'"),
        ({"refiner": "lloyd:passes=x"}, "whole number"),
        ({"refiner": "lloyd:passes=0"}, "at least 1"),
        ({"seeder": "density-peak:kernel=gauss"}, "Did you mean 'gaussian'"),
        ({"wieghts": 1}, "Did you mean 'weights'"),
        ({"weights": np.ones(7)}, "100 rows, but there are 7 weights"),
        ({"weights": -np.ones(100)}, "weight of row 0"),
        ({"init": np.ones((3, 5))}, "5 columns, but the data has 16"),
        ({"init": np.ones((4, 16))}, "4 centers, but k = 3"),
        ({"init": blobs(3), "refiner": "bisecting"}, "bisecting"),
        ({"k": None, "seeder": "density-peak", "refiner": "bisecting"}, "bisecting"),
        ({"data": blobs(100).astype("f8") + 1e8}, "less than float32 can tell"),
        ({"data": blobs(100).astype("f8") * 1e-50}, "less than float32 can tell"),
        ({"init": "k-means++"}, "use seeder"),
        ({"distance": "euclidean"}, "Did you mean 'l2'"),
        ({"sample": 2}, "too small"),
        ({"threads": 0}, "threads must be"),
        ({"memory": "lots"}, "size such as"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(vqkit.InputError, match=message):
        vqkit.cluster(**{"data": blobs(100), "k": 3, **options})


@pytest.mark.parametrize(("seed", "sample"), [(1, "all"), (2, "all"), (4, 40_000)])
def test_no_row_is_left_in_the_wrong_clump(seed, sample):
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 501) ** 1.1
    clumps = rng.normal(size=(500, 32))[rng.choice(500, 150_000, p=shares / shares.sum())]
    rows = (clumps + 0.05 * rng.normal(size=clumps.shape)).astype(np.float32)
    result = vqkit.cluster(rows, 512, seed=seed, sample=sample)
    own, least = (
        np.square(rows - result.centers[labels]).sum(axis=1)
        for labels in (result.labels, result.codebook.assign(rows))
    )
    assert (own <= 2 * least + 0.1).all()
    assert result.distortion < 1.005 * least.mean()
