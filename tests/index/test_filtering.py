"""Searching among some of the rows."""

import numpy as np
import pytest

import vqkit
from helpers import blobs, recall
from vqkit.index import filtering
from vqkit.runtime.faiss_loader import load_faiss

IS_OLD_FAISS = load_faiss().__version__.startswith("1.15.")  # its flat scan takes no selector
ROWS, QUERIES = blobs(20_000, 16, centers=200, spread=0.8), blobs(200, 16, 200, 0.8, seed=1)
GAPS = np.square(ROWS).sum(axis=1) - 2 * QUERIES @ ROWS.T
FILTERS = {
    "half": np.arange(0, 20_000, 2),
    "one in thirty": np.arange(0, 20_000, 30),
    "one in a thousand": np.arange(0, 20_000, 1000),
    "one side": np.flatnonzero(ROWS[:, 0] > 0),
    "a corner": np.flatnonzero((ROWS[:, :4] > 0.3).all(axis=1)),
}


def true_among(rows):
    return rows[np.argpartition(GAPS[:, rows], 10, axis=1)[:, :10]]


@pytest.mark.parametrize(
    ("factory", "options"),
    [
        ("IVF128,Flat", {"spill": 0.5}),
        ("IVF128,PQ8x4fs,RFlat", {}),
        ("IVF128,PQ16x4fs", {}),
        ("IVF128,RaBitQ", {}),
        ("PQ16x4fs,RFlat", {}),
    ],
)
def test_a_filter_keeps_the_recall_by_either_way(factory, options, monkeypatch):
    index = vqkit.build(ROWS, factory, ids=np.arange(20_000) * 5, **options)
    usual = recall(index.search(QUERIES)[1], 5 * true_among(np.arange(20_000)))
    can_read_on = "IVF" in factory or not IS_OLD_FAISS
    for compares_all in (False, True)[not can_read_on : 1 + ("RaBitQ" not in factory)]:
        monkeypatch.setattr(filtering, "_is_quicker_to_compare_all", lambda *_, c=compares_all: c)
        for name, rows in FILTERS.items():
            values, found = index.search(QUERIES, only=5 * rows)
            assert np.isin(found, 5 * rows).all() and (np.diff(values) >= 0).all(), name
            assert (np.diff(np.sort(found)) > 0).all(), name
            true = 5 * true_among(rows)
            if recall(found, true) < usual - 0.02:  # only the codes may be to blame
                in_all_lists = index.search(QUERIES, nprobe=128, only=5 * rows)[1]
                assert "Flat" not in factory, name
                assert recall(found, true) >= recall(in_all_lists, true) - 0.02, name


@pytest.mark.parametrize("distance", ["l2", "cosine"])
@pytest.mark.parametrize("factory", ["PQ4x4", "SQ8", "RaBitQ", "RQ2x4", "IVF4,RQ2x4", "PQ4x4fs"])
def test_a_filter_that_passes_everything_changes_nothing(factory, distance):
    index = vqkit.build(ROWS[:500], factory, distance=distance)
    expected = index.search(QUERIES[:5], 3, nprobe=4)[0]
    found = index.search(QUERIES[:5], 3, nprobe=4, only=range(900))[0]
    is_decoded = IS_OLD_FAISS and factory.endswith("fs")  # and so without the scan's rounding
    np.testing.assert_allclose(found, expected, rtol=0.03 if is_decoded else 1e-3, atol=1e-4)
    values, ids = index.search(QUERIES[:1], 2, only=[])
    assert (ids.tolist(), abs(values[0, 0])) == ([[-1, -1]], np.inf)
