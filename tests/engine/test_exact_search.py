"""Both kinds of exact search, against float64 and faiss."""

import faiss
import numpy as np
import pytest
from hypothesis import given, strategies as st

import vqkit
from helpers import blobs
from vqkit.bench.zoo import KINDS
from vqkit.engine import screening
from vqkit.engine.exact import ExactSearch
from vqkit.engine.screening import Screen


def in_float64(rows, centers):
    return np.stack(
        [np.square(rows - center, dtype="f8").sum(axis=1) for center in centers.astype("f8")], 1
    )


def assert_exact(rows, centers, top):
    table = in_float64(rows, centers)
    least = np.sort(table, axis=1)[:, :top]
    for searcher in (Screen(centers, 10**6), ExactSearch(centers)):
        labels, distances = np.empty((len(rows), top), "i4"), np.empty((len(rows), top))
        searcher.search(rows, labels, distances)
        np.testing.assert_allclose(distances, least, rtol=1e-11)
        np.testing.assert_allclose(np.take_along_axis(table, labels, 1), least, rtol=1e-11)
        assert np.array_equal(labels[:, 0], (table <= least[:, :1] * (1 + 1e-12)).argmax(axis=1))
        assert (np.diff(np.sort(labels), axis=1) > 0).all()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_data_gets_the_answer_of_float64(kind):
    rows = KINDS[kind].rows(700)
    centers = (rows[:150] + rows[150:300]) / 2
    centers[::3] = rows[:50]
    assert_exact(rows, centers, 1)
    assert_exact(rows[:100], centers, 5)


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 3, 12, 17, 70]),
    st.sampled_from([1, 2, 23, 25, 130]),
    st.sampled_from([1e-42, 1e-20, 1, 1e17, 1e36]),
    st.sampled_from([0, 1, 50]),
    st.sampled_from([1, 1e-30, 1e30]),
    st.booleans(),
)
def test_ties_scales_and_far_rows(seed, dim, k, scale, shift, stray, is_whole):
    rng = np.random.default_rng(seed)
    points = rng.integers(2, size=(k + 40, dim)) if is_whole else rng.normal(size=(k + 40, dim))
    points = (points + shift) * float(scale)
    points[rng.integers(len(points), size=2)] *= stray
    centers, rows = np.split(points.clip(-3e38, 3e38).astype("f4"), [k])
    assert_exact(rows, centers, int(rng.integers(1, min(k, 4) + 1)))


@pytest.mark.parametrize(("kind", "is_coded"), [("noisy hashes", True), ("towns", False)])
def test_the_screen_leaves_few_centers_to_float64(kind, is_coded, monkeypatch):
    rows, calls = KINDS[kind].rows(8000), []
    book = vqkit.train(rows, 512)

    def counting(find=screening.find_nearest, **arguments):
        calls.append((find(**arguments), arguments["values"].itemsize, len(arguments["lists"])))
        return calls[-1][0]

    monkeypatch.setattr(screening, "find_nearest", counting)
    book.assign(rows)
    pairs, value_bytes, pivots = np.transpose(calls)
    assert len(rows) <= pairs.sum() < 2 * len(rows)
    assert set(value_bytes) == {1 if is_coded else 4}
    assert set(pivots) == {1 if is_coded else 22}


@pytest.mark.parametrize("distance", ["l2", "cosine"])
def test_nearest_agrees_with_faiss(distance):
    rows = blobs(3000, 32)
    book = vqkit.train(rows, 100, distance=distance)
    distances, labels = book.nearest(rows, top=4)
    their_distances, their_labels = faiss.knn(book.space.apply(rows), book.centers, 4)
    np.testing.assert_allclose(distances, their_distances, rtol=1e-3, atol=1e-5)
    assert (labels == their_labels).mean() > 0.999
    assert np.array_equal(labels[:, 0], book.assign(rows))
    assert np.array_equal(book.nearest(rows[:2], top=4)[1], labels[:2])
    assert book.nearest(rows[:0])[0].shape == (0, 1)


@pytest.mark.parametrize("top", [0, 4, 1.5])
def test_a_bad_top_is_refused(top):
    with pytest.raises(vqkit.InputError, match="top"):
        vqkit.train(blobs(), 3).nearest(blobs(), top)


@pytest.mark.parametrize("dim", [2, 32])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_is_named(dim, value):
    rows = blobs(3000, dim)
    book = vqkit.train(rows, 100)
    rows[2777, 1] = value
    with pytest.raises(vqkit.InputError, match="row 2777: column 1"):
        book.assign(rows)
