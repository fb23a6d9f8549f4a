"""The scikit-learn estimator."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import cluster
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import vqkit.sklearn
from helpers import blobs, cli


@parametrize_with_checks([vqkit.sklearn.KMeans(3)])
@pytest.mark.filterwarnings("ignore::vqkit.EmptyClusterWarning")
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


def test_the_estimator_works_in_a_pipeline():
    rows = blobs(1500, 8, 5, 0.1)
    pipeline = make_pipeline(StandardScaler(), vqkit.sklearn.KMeans(5, random_state=0)).fit(rows)
    assert np.array_equal(pipeline.transform(rows).argmin(axis=1), pipeline[-1].labels_)
    assert pipeline.score(rows) == pytest.approx(
        -np.square(pipeline.transform(rows).min(axis=1)).sum(), rel=1e-4
    )


ROWS = blobs(4000, 8, 30)


def test_it_has_every_argument_of_scikit_learn_with_the_same_default():
    assert cluster.KMeans().get_params().items() <= vqkit.sklearn.KMeans().get_params().items()


@pytest.mark.parametrize(
    "options",
    [
        {"init": "k-means++", "n_init": 10, "max_iter": 300, "tol": 1e-4},
        {"init": "random", "n_init": "auto", "algorithm": "elkan", "copy_x": False, "verbose": 0},
        {"init": ROWS[:20], "n_init": 1},
        {"init": lambda X, k, random_state: X[random_state.permutation(len(X))[:k]], "n_init": 2},
        {"max_iter": 2},
    ],
    ids=lambda options: ",".join(options),
)
def test_the_same_arguments_give_no_more_error_than_scikit_learn(options):
    ours, theirs = (
        kind(20, random_state=0, **options).fit(ROWS)
        for kind in (vqkit.sklearn.KMeans, cluster.KMeans)
    )
    assert ours.inertia_ < 1.01 * theirs.inertia_
    assert 1 <= ours.n_iter_ <= ours.max_iter


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_no_tolerance_leaves_nothing_for_scikit_learn_to_move(form):
    rows, weights = np.random.default_rng(0).random((3000, 6)), np.arange(3000) % 3
    usual, strict = (
        vqkit.sklearn.KMeans(40, tol=tol, sample=1000, random_state=0).fit(
            form(rows), None, weights
        )
        for tol in (1e-4, 0)
    )
    theirs = cluster.KMeans(40, init=strict.cluster_centers_, tol=0).fit(rows, None, weights)
    assert np.allclose(theirs.cluster_centers_, strict.cluster_centers_, atol=1e-6)
    assert np.array_equal(theirs.labels_, strict.labels_)
    assert strict.inertia_ == pytest.approx(theirs.inertia_) and strict.inertia_ < usual.inertia_


def test_max_iter_and_n_init_reach_another_refiner():
    def inertia(**options):
        plain = {"init": "random", "refiner": "lloyd", "random_state": 0}
        return vqkit.sklearn.KMeans(20, **plain, **options).fit(ROWS).inertia_

    assert inertia(n_init=8) < inertia(n_init=1) < inertia(n_init=1, max_iter=1)


@pytest.mark.parametrize("distance", ["l2", "cosine", "inner-product"])
def test_batches_reach_nearly_the_error_of_one_fit(distance):
    model = vqkit.sklearn.KMeans(20, random_state=0, distance=distance)
    for batch in np.split(ROWS, [400, 401, 410, 1000, 2000, 3000, 3990]):
        before = getattr(model, "cluster_centers_", None)
        assert np.array_equal(model.partial_fit(batch).labels_, model.predict(batch))
    assert np.array_equal(model.predict(before), np.arange(20))  # each keeps its number
    whole = vqkit.sklearn.KMeans(20, random_state=0, distance=distance).fit(ROWS)
    assert -model.score(ROWS) < 1.06 * whole.inertia_


def test_batches_remember_earlier_rows_better_than_minibatch_k_means():
    models = vqkit.sklearn.KMeans(20, random_state=0), cluster.MiniBatchKMeans(20, random_state=0)
    for batch in np.split(ROWS[np.argsort(ROWS[:, 0])], 8):
        for model in models:
            model.partial_fit(batch)
    assert models[0].score(ROWS) > models[1].score(ROWS)
    mean = vqkit.sklearn.KMeans(1).partial_fit([[0.0], [2]]).partial_fit([[7.0]], sample_weight=[2])
    assert mean.cluster_centers_ == pytest.approx(4)


@pytest.mark.parametrize(
    ("call", "ours"),
    [
        (lambda: vqkit.cluster(ROWS, n_clusters=3), "k"),
        (lambda: vqkit.train(ROWS, 3, metric="cosine"), "distance"),
        (lambda: vqkit.train(ROWS, 3, random_state=0), "seed"),
        (lambda: vqkit.train(ROWS, 3, refiner="lloyd:max_iter=3"), "passes"),
        (lambda: vqkit.build(ROWS, nlist=3), "factory"),
        (lambda: vqkit.build(ROWS, 3).search(ROWS, n_neighbors=3), "k"),
        (lambda: vqkit.sklearn.KMeans(k=3), "n_clusters"),
        (lambda: vqkit.sklearn.KMeans(metric="cosine"), "distance"),
        (lambda: vqkit.faiss.Kmeans(8, 3, max_iter=5), "niter"),
    ],
)
def test_another_tools_keyword_is_answered_with_ours(call, ours):
    with pytest.raises(vqkit.InputError, match=f"Did you mean '{ours}'"):
        call()


@pytest.mark.parametrize(("flag", "ours"), [("--n-clusters", "-k"), ("--metric", "--distance")])
def test_another_tools_flag_is_answered_with_ours(flag, ours):
    assert ours in cli("cluster", "rows.npy", flag, "3", status=2).output.partition("Did you")[2]


@pytest.mark.parametrize(
    "bad", [{"n_init": 0}, {"max_iter": 0}, {"tol": -1}, {"algorithm": "x"}, {"init": "kmeans++"}]
)
def test_a_bad_argument_is_refused_by_name(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        vqkit.sklearn.KMeans(3, **bad).fit(ROWS)


def test_small_batches_of_the_same_kind_only_move_the_means(monkeypatch):
    model = vqkit.sklearn.KMeans(20, random_state=0).fit(ROWS[:3000])
    before, sizes = model.cluster_centers_.copy(), np.bincount(model.labels_)
    batch, weights = ROWS[3000:3300], np.arange(300) % 3
    members = (model.predict(batch) == np.arange(20)[:, None]) * weights
    with monkeypatch.context() as patched:
        patched.setattr(vqkit, "cluster", None)
        model.partial_fit(batch, sample_weight=weights)
    means = (before * sizes[:, None] + members @ batch) / (sizes + members.sum(axis=1))[:, None]
    assert np.allclose(model.cluster_centers_, means, atol=1e-5)
    assert np.array_equal(model.labels_, model.predict(batch))
    assert model.inertia_ == pytest.approx(-model.score(batch, sample_weight=weights), rel=1e-5)
    assert model.partial_fit(batch + 50).inertia_ < 300 * 30  # new rows get centers of their own
