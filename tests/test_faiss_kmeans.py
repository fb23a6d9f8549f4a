"""The stand-in for faiss.Kmeans, beside faiss's own."""

import inspect
import pickle

import faiss
import numpy as np
import pytest

import vqkit.faiss
from helpers import blobs, python, squared, unit
from vqkit.faiss import Kmeans

ROWS = blobs(3000, 24, 60) * 4
WEIGHTS = np.random.default_rng(0).lognormal(size=3000).astype(np.float32)


def objective(model, rows, weights=None):
    """In float64, with the sign that makes less better."""
    if model.cp.spherical:
        return -np.average((rows @ model.centroids.T.astype(float)).max(axis=1), weights=weights)
    return np.average(squared(rows, model.centroids).min(axis=1), weights=weights)


@pytest.mark.parametrize(
    ("options", "given"),
    [
        ({}, {}),
        ({"niter": 4, "seed": 123, "gpu": False, "verbose": True}, {}),  # as ColBERT calls it
        ({"niter": 100, "spherical": True}, {}),  # and SemDeDup
        ({"niter": 1}, {}),
        ({"nredo": 3}, {}),
        ({"int_centroids": True}, {}),
        ({"init_method": faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS}, {}),
        ({"progressive_dim_steps": 3}, {}),
        ({"max_points_per_centroid": 40}, {}),
        ({}, {"weights": WEIGHTS}),
        ({"spherical": True}, {"weights": WEIGHTS}),
        ({}, {"init_centroids": ROWS[:32]}),
        ({}, {"init_centroids": ROWS[:5]}),
        ({"frozen_centroids": True}, {"init_centroids": ROWS[:5]}),
    ],
    ids=lambda names: ",".join(names),
)
def test_the_result_is_at_least_as_good_as_faiss_with_the_same_options(options, given):
    ours, theirs = Kmeans(24, 32, **options), faiss.Kmeans(24, 32, **options)
    returned = ours.train(ROWS, **given)
    theirs.train(ROWS, **given)
    weights = given.get("weights")
    assert objective(ours, ROWS, weights) <= objective(theirs, ROWS, weights)
    assert (ours.centroids.shape, ours.centroids.dtype) == ((32, 24), np.float32)
    if not hasattr(theirs, "index"):
        pytest.skip("faiss 1.15 makes no index to compare with")
    assert type(ours.index) is type(theirs.index)
    assert np.array_equal(ours.index.reconstruct_n(), ours.centroids)

    assert returned == ours.obj[-1] and 1 <= len(ours.obj) <= ours.cp.niter
    assert (np.diff(ours.obj) * (-1 if ours.cp.spherical else 1) < 0).all()
    summed = min(3000, 32 * ours.cp.max_points_per_centroid)
    exact = abs(objective(ours, ROWS)) * summed
    assert returned == pytest.approx(exact, rel=1e-4 if summed == 3000 else 0.1)
    assert [stats["obj"] for stats in ours.iteration_stats] == list(ours.obj)
    assert ours.iteration_stats[-1].keys() == theirs.iteration_stats[-1].keys()

    theirs.centroids = ours.centroids
    for found, expected in zip(ours.assign(ROWS), theirs.assign(ROWS), strict=True):
        assert found.dtype == expected.dtype
        assert np.isclose(found, expected, rtol=1e-3, atol=1e-3).mean() > 0.999


def test_it_takes_every_option_that_faiss_has_with_the_same_default():
    fields, ours = faiss.ProgressiveDimClusteringParameters(), inspect.signature(Kmeans).parameters
    names = {name for name in dir(fields) if not name.startswith(("_", "this"))}
    assert names == ours.keys() - {"d", "k", "gpu"}
    assert [n for n in names if getattr(fields, n) != ours[n].default] == ["niter"]
    assert ours["niter"].default == faiss.ClusteringParameters().niter


def trained(k=16, given=None, **options):
    model = Kmeans(24, k, **options)
    model.train(ROWS, init_centroids=given)
    return model


def test_constraints_on_centroids_hold():
    assert np.allclose(np.linalg.norm(trained(spherical=True).centroids, axis=1), 1)
    assert (trained(int_centroids=True).centroids % 1 == 0).all()
    for count in (5, 16):
        frozen = trained(given=ROWS[:count], frozen_centroids=True)
        assert np.array_equal(frozen.centroids[:count], ROWS[:count])
    idle = trained(given=ROWS[:16], niter=0)
    assert np.array_equal(idle.centroids, ROWS[:16]) and len(idle.obj) == 0


def test_given_centroids_keep_their_numbers_and_start_lower():
    first = trained()
    second = trained(given=first.centroids)
    assert np.array_equal(first.assign(second.centroids)[1], np.arange(16))
    assert second.obj[0] < first.obj[0]


def test_seeds_reset_and_options_set_afterwards():
    model = trained(seed=7)
    assert np.array_equal(model.centroids, trained(seed=7).centroids)
    assert not np.array_equal(model.centroids, trained(seed=8).centroids)
    model.reset(9)
    assert (model.k, model.centroids, model.obj, model.iteration_stats) == (9, None, None, None)
    model.cp.int_centroids = True
    model.train(ROWS)
    assert model.index.ntotal == 9 and (model.centroids % 1 == 0).all()
    assert pickle.loads(pickle.dumps(model.index)).ntotal == 9  # as SemDeDup stores it


def test_rows_that_faiss_has_special_cases_for(folder):
    model = Kmeans(24, 5)
    assert model.train(ROWS[:5]) == 0 and np.array_equal(model.centroids, ROWS[:5])
    assert model.train(np.repeat(ROWS[:3], 20, axis=0)) == pytest.approx(0, abs=1e-6)
    np.save("rows.npy", unit(ROWS).astype(np.float16))
    assert model.train(np.load("rows.npy", mmap_mode="r")) == model.train("rows.npy")
    assert [len(found) for found in model.assign(ROWS[:0])] == [0, 0]


def test_spherical_assign_ranks_by_inner_product_whatever_the_centroids():
    model = Kmeans(24, 16, spherical=True)
    model.centroids = ROWS[:16] * WEIGHTS[:16, None]
    assert np.array_equal(model.assign(ROWS)[1], (ROWS @ model.centroids.T).argmax(axis=1))


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        (lambda: Kmeans(24, 8, gpu=True), "no GPU back end"),
        (lambda: Kmeans(24, 8, nitre=5), "Did you mean 'niter'"),
        (lambda: Kmeans(24, 8, niter="many"), "niter can't be 'many'"),
        (lambda: Kmeans(23, 8).train(ROWS), "24 columns"),
        (lambda: Kmeans(24, 8).train(ROWS[:7]), "too few"),
        (lambda: Kmeans(24, 8).train(ROWS * np.nan), "NaN"),
        (lambda: trained(8, ROWS[:9]), "init_centroids has 9 rows"),
        (lambda: trained(8, ROWS[:8].ravel()), "init_centroids must be two-dimensional"),
        (lambda: trained(8, ROWS[:8, 1:]), "init_centroids has 23 columns"),
        (lambda: trained(niter=-1), "niter must be a whole number of at least 0"),
        (lambda: Kmeans(24, 8).assign(ROWS), "train before"),
    ],
)
def test_what_cant_work_is_refused(call, fault):
    with pytest.raises(vqkit.InputError, match=fault):
        call()


def test_the_module_stands_in_for_faiss_but_never_hides_it():
    assert vqkit.faiss.IndexFlatL2 is faiss.IndexFlatL2
    python("-c", "import vqkit; vqkit.faiss.Kmeans; assert 'faiss' not in vqkit.__all__")
