"""The papers' methods, against published values and plain versions of their formulas."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.optimize import linear_sum_assignment
from sklearn import metrics
from sklearn.datasets import load_iris, load_wine

import vqkit
from helpers import blobs, means_of, squared, table, unit
from vqkit.bench import references
from vqkit.registry.plugins import installed

IRIS, IRIS_CLASSES = load_iris(return_X_y=True)
LEAST_KNOWN = [152.348, 78.851, 57.228, 46.446, 39.040, 34.298, 29.989, 27.786, 25.834]


def excess(seeder):
    errors = [150 * vqkit.cluster(IRIS, k, seeder, "none").distortion for k in range(2, 11)]
    return 100 * (np.array(errors) / LEAST_KNOWN - 1)


def test_global_on_iris():
    np.testing.assert_allclose(excess("global"), [0] * 8 + [0.51], atol=0.03)


def test_fast_global_on_iris():
    np.testing.assert_allclose(
        excess("fast-global"), [0, 0.01, 0.05, 0.54, 1.44, 3.17, 1.71, 2.85, 3.55], atol=0.012
    )


@pytest.mark.parametrize(("dim", "k"), [(2, 14), (12, 7)])
def test_fast_globals_bounds_change_no_choice(dim, k):
    rows = blobs(2500, dim)
    assert np.array_equal(
        vqkit.cluster(rows, k, "fast-global", "none").labels, references.fast_global(rows, k)
    )


def test_global_is_the_best_of_all_lloyd_runs():
    rows = blobs(90, 3).astype(np.float64)
    centers = rows.mean(axis=0, keepdims=True)
    for _ in range(8):
        runs = [references.lloyd(rows, np.vstack([centers, row]))[0] for row in rows]
        centers = min(runs, key=lambda found: squared(rows, found).min(axis=1).sum())
    assert vqkit.cluster(rows, 9, "global", "none").distortion == pytest.approx(
        squared(rows, centers).min(axis=1).mean()
    )


def test_density_first_on_segmentation(small):
    result = vqkit.cluster(table(small, "segmentation")[0], 5, "density-first", "lloyd")
    assert result.details["seed_rows"].tolist() == [102, 66, 653, 78, 76]


def test_density_first_follows_its_formulas():
    rows = blobs(200, 3)
    between = np.sqrt(squared(rows, rows))
    chosen = [(between / between.sum(axis=1)).sum(axis=1).argmin()]
    while len(chosen) < 15:
        claimed = between < between[chosen].min(axis=0)
        spread = (between * claimed).sum(axis=1)
        chosen.append(
            np.where(
                spread > 0,
                spread / np.maximum(claimed.sum(axis=1) * between[chosen].sum(axis=0), 1e-30),
                np.inf,
            ).argmin()
        )
    assert vqkit.cluster(rows, 15, "density-first", "none").details["seed_rows"].tolist() == chosen


@pytest.mark.parametrize(
    ("kernel", "share"), [("gaussian", 0.02), ("gaussian", 0.3), ("cutoff", 0.05)]
)
def test_density_peak_matches_scipy(kernel, share):
    rows = blobs(900, 2, 6, 0.2)
    expected = references.density_peak(rows.astype(np.float64), 6, share, kernel == "gaussian")
    result = vqkit.cluster(rows, 6, f"density-peak:kernel={kernel},cutoff={share}", "none")
    for name, found in {**result.details, "labels": result.labels}.items():
        if name in expected:
            np.testing.assert_allclose(found, expected[name], rtol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("name", "k"),
    [
        ("spiral", 3),
        ("r15", 15),
        ("d31", 31),
        ("s1", 15),
        ("iris", 2),
        ("wine", 4),
        ("aggregation", 10),
        ("flame", 4),
    ],
)
def test_density_peak_chooses_k(small, name, k):
    assert len(vqkit.cluster(table(small, name)[0], None, "density-peak", "none").centers) == k


@pytest.mark.parametrize(
    ("name", "accuracy"), [("iris", 0.907), ("wine", 0.708), ("spiral", 1), ("aggregation", 0.999)]
)
def test_plain_density_peaks(small, name, accuracy):
    rows, classes = table(small, name)
    assert (
        round(
            vqkit.cluster(rows, len(set(classes)), "density-peak", "none").score(
                "accuracy", classes
            ),
            3,
        )
        == accuracy
    )


def test_the_entropy_weighted_paper():
    result = vqkit.cluster(IRIS, 3, "density-peak", "lloyd", "entropy-weighted")
    np.testing.assert_allclose(
        (result.codebook.space.scale * np.ptp(IRIS, axis=0)) ** 2,
        [0.0260, 0.0263, 0.3217, 0.6260],
        atol=1e-4,
    )
    assert (result.details["seed_rows"].tolist(), result.score("accuracy", IRIS_CLASSES)) == (
        [7, 99, 127],
        0.96,
    )
    wine, classes = load_wine(return_X_y=True)
    assert (
        round(
            vqkit.cluster(wine, 3, "density-peak", "lloyd", "entropy-weighted").score(
                "accuracy", classes
            ),
            3,
        )
        == 0.927
    )


def test_entropy_weights_of_negative_and_constant_columns():
    rows = np.hstack([blobs(300, 2), np.full((300, 1), 5, np.float32)])
    shares = (rows[:, :2] - rows[:, :2].min(axis=0)).astype(np.float64)
    shares /= shares.sum(axis=0)
    uneven = 1 + (shares * np.log(np.where(shares > 0, shares, 1))).sum(axis=0) / np.log(300)
    scale = vqkit.train(rows, 2, distance="entropy-weighted").space.scale
    np.testing.assert_allclose(
        (scale * np.ptp(rows, axis=0)) ** 2, [*uneven / uneven.sum(), 0], atol=1e-5
    )


@pytest.mark.parametrize("seeder", ["global", "fast-global", "density-first", "density-peak"])
def test_pairwise_seeders_say_when_they_sample(seeder):
    assert (
        "200 of 600 rows"
        in vqkit.cluster(blobs(600), 4, f"{seeder}:max_rows=200", "none").details["sampled"]
    )
    assert "sampled" not in vqkit.cluster(blobs(200), 4, seeder, "none").details


def plain_label_moves(rows, weights, labels, k, takes_first, spherical, passes, rng):
    """The patent's rule, with gains taken from its objective."""
    rows, labels = rows.astype(np.float64), labels.copy()
    sums, masses = means_of(rows, labels, k, weights), np.bincount(labels, weights)
    sums *= masses[:, None]

    def worth(sums, masses):
        return (
            2 * np.linalg.norm(sums, axis=-1)
            if spherical
            else np.square(sums).sum(axis=-1) / masses
        )

    for _ in range(passes):
        order = rng.permutation(len(rows))
        begins = rng.integers(k if takes_first else 1, size=len(rows))
        for row, begin in zip(order, begins, strict=True):
            own, w = labels[row], weights[row]
            if np.count_nonzero(labels == own) > 1:
                now = worth(sums, masses)
                gains = (
                    worth(sums + w * rows[row], masses + w)
                    - now
                    + worth(sums[own] - w * rows[row], masses[own] - w)
                    - now[own]
                )
                gains[own] = 0
                target = (
                    (begin + np.roll(gains > 0, -begin).argmax()) % k
                    if takes_first
                    else gains.argmax()
                )
                if gains[target] > 0:
                    sums[[own, target]] += np.outer([-w, w], rows[row])
                    masses[[own, target]] += -w, w
                    labels[row] = target
    return labels


@pytest.mark.parametrize("refiner", ["best-move", "fast-move"])
@pytest.mark.parametrize(
    ("count", "dim", "spherical"),
    [(400, 3, False), (400, 3, True), (2100, 128, False), (2100, 128, True)],
)
def test_screening_changes_no_move(refiner, count, dim, spherical):
    rows, k = unit(blobs(count, dim)) if spherical else blobs(count, dim), 40
    weights = np.random.default_rng(0).uniform(0.3, 1, count).astype(np.float32)
    start = np.arange(count, dtype=np.int32) % k
    seeder = SimpleNamespace(seed=lambda *_: vqkit.Partition(labels=start))
    with vqkit.Run(5) as run:
        given = vqkit.Rows(vqkit.open_vectors(rows), run, weights, spherical)
        found = vqkit.refine(
            installed().resolve("refiner", f"{refiner}:passes=3"), given, k, seeder, run
        )
        assert given.scorer(k).coded == (dim == 128)
    expected = plain_label_moves(
        rows,
        weights.astype(np.float64),
        start,
        k,
        refiner == "fast-move",
        spherical,
        3,
        vqkit.Run(5).rng,
    )
    assert np.array_equal(found.labels, expected)
    assert (np.diff(found.history) <= 0).all()


@pytest.mark.parametrize(
    ("seeder", "refiner", "distortion"),
    [
        ("random", "lloyd", 1452),
        ("kmeans++", "lloyd", 1414),
        ("random-label", "best-move", 1426),
        ("random", "fast-move", 1440),
        ("random", "bisecting:inner=best-move", 1820),
        ("random", "bisecting:split=error,inner=(lloyd:passes=50)", 1695),
        ("hierarchical", "bisecting", 1820),
        ("hierarchical", "bisecting:split=error", 1695),
        ("hierarchical", "bisecting:then=best-move", 1433),
    ],
)
def test_distortion_on_pendigits(small, seeder, refiner, distortion):
    assert vqkit.cluster(
        table(small, "pendigits")[0], 100, seeder, refiner
    ).distortion == pytest.approx(distortion, rel=0.035)


def test_bisecting_splits_by_size_or_by_error():
    rows = np.vstack([blobs(900, 2, 1, 0.01), blobs(100, 2, 1, 1) + 100])
    by_size, by_error = (
        vqkit.cluster(rows, 3, refiner=f"bisecting:split={rule}").sizes
        for rule in ("largest", "error")
    )
    assert 100 in by_size
    assert 900 in by_error


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 4)), min_size=2, max_size=60))
def test_scores_match_scikit_learn_and_their_formulas(pairs):
    labels, truth = np.array(pairs).T
    result = vqkit.Clustering(
        labels, np.zeros((7, 1)), np.bincount(labels, minlength=7), 0, [], {}, None
    )
    counts = metrics.cluster.contingency_matrix(labels, truth)
    (_, only_clusters), (only_classes, both) = metrics.cluster.pair_confusion_matrix(truth, labels)
    sizes, classes = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
    mixed = -(counts * np.log(np.where(counts > 0, counts / sizes, 1))).sum() / len(pairs)
    expected = {
        "rand": metrics.rand_score(truth, labels),
        "adjusted-rand": metrics.adjusted_rand_score(truth, labels),
        "nmi": metrics.normalized_mutual_info_score(truth, labels),
        "jaccard": both / (both + only_clusters + only_classes)
        if both + only_clusters + only_classes
        else 1,
        "accuracy": counts[linear_sum_assignment(counts, maximize=True)].sum() / len(pairs),
        "f-measure": (classes * (2 * counts / (sizes + classes)).max(axis=0)).sum() / len(pairs),
        "entropy": mixed / np.log(max(2, len(classes))),
        "imbalance": 7 * np.square(sizes).sum() / len(pairs) ** 2,
    }
    assert {name: result.score(name, truth) for name in expected} == pytest.approx(
        expected, abs=1e-9
    )
