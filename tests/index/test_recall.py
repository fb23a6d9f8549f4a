"""The recall that a build reports is the recall that new queries get."""

import faiss
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import vqkit
from helpers import blobs, recall, squared, unit
from vqkit.index.measuring.neighbors import true_neighbors
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors
from vqkit.workers.local import Workers

SPACES = {
    "l2": vqkit.Space(),
    "cosine": vqkit.Space(normalize=True, unit_centers=True, inner_product=True),
    "inner-product": vqkit.Space(unit_centers=True, inner_product=True),
}


def normal(count, dim, seed=0):
    return np.random.default_rng(seed).normal(size=(count, dim)).astype("f4")


def costs(queries, rows, distance="l2"):
    """In float64, from the first row so that far data keeps its digits."""
    queries, rows = queries.astype("f8"), rows.astype("f8")
    if distance != "l2":
        return -(unit(queries) @ unit(rows).T if distance == "cosine" else queries @ rows.T)
    queries, rows = queries - rows[0], rows - rows[0]
    return np.vecdot(queries, queries)[:, None] + np.vecdot(rows, rows) - 2 * queries @ rows.T


def real_recall(index, queries, rows, distance="l2", nprobe=None):
    """A hit counts if it is as near as the tenth neighbor."""
    table, found = costs(queries, rows, distance), index.search(queries, 10, nprobe)[1]
    tenth = np.partition(table, 9, axis=1)[:, 9:10]
    return np.mean(
        (np.take_along_axis(table, found, 1) <= tenth + 1e-9 * abs(tenth)) & (found >= 0)
    )


@settings(max_examples=40)
@given(
    distance=st.sampled_from(list(SPACES)),
    count=st.integers(1, 700),
    dim=st.integers(1, 40),
    scale=st.sampled_from([1e-12, 1, 1e12]),
    shift=st.sampled_from([0, 3, 2020]),
    far=st.sampled_from([1, 1000]),
)
def test_true_neighbors_are_those_of_float64(distance, count, dim, scale, shift, far):
    rows, space = normal(count + 20, dim, count), SPACES[distance]
    rows[::2, 0] += shift
    rows[-1] *= far
    queries, rows = np.split(rows * np.float32(scale), [20])
    points, seen = space.apply(queries), space.apply(rows).astype("f8")
    table = -points.astype("f8") @ seen.T if distance == "inner-product" else squared(points, seen)
    with Run() as run:
        found = true_neighbors(space, ArrayVectors(rows), points, 12, Workers(run))
    expected = np.sort(table)[:, :12]
    tolerance = {"rtol": 1e-9, "atol": 1e-12 * np.abs(expected).max()}
    np.testing.assert_allclose(found.costs, expected, **tolerance)
    np.testing.assert_allclose(np.take_along_axis(table, found.rows, 1), expected, **tolerance)


@pytest.mark.parametrize(
    ("distinct", "times", "noise", "factory"),
    [(2500, 6, 0, None), (2500, 6, 0.02, "IVF128,Flat"), (5000, 2, 0, "IVF128,Flat")],
)
def test_a_rows_twins_are_no_evidence(distinct, times, noise, factory):
    rows = np.repeat(blobs(distinct, spread=1), times, axis=0)
    rows += noise * normal(*rows.shape)
    index = vqkit.build(rows, factory, recall=0.95)
    assert index.tuning.measured_on == "held-out rows"
    real = real_recall(index, blobs(1500, spread=1, seed=1), rows)
    assert real == pytest.approx(index.tuning.recall, abs=0.015) and index.tuning.reached


@pytest.mark.parametrize("noise", [0, 0.005])
def test_twins_that_outnumber_the_known_neighbors_are_no_evidence_either(noise):
    rows = np.repeat(blobs(110, spread=1), 80, axis=0)
    index = vqkit.build(rows + noise * normal(*rows.shape), "IVF16,Flat", recall=0.95)
    assert real_recall(index, blobs(300, spread=1, seed=1), rows) > 0.88


def test_rows_that_are_all_alike_are_found():
    assert vqkit.build(np.ones((5000, 8)), recall=0.99).tuning.recall == 1


@pytest.mark.parametrize("distance", ["l2", "inner-product"])
@pytest.mark.parametrize("factory", [None, "IVF64,Flat", "IVF64,SQ8"])
def test_the_report_is_that_of_float64_whatever_a_querys_length(factory, distance):
    rows = normal(8300, 32)
    rows[:, 0] = 2020 * np.random.default_rng(0).integers(2, size=len(rows))
    queries, rows = np.split(rows, [300])
    index = vqkit.build(rows, factory, queries=queries, distance=distance)
    assert (index.tuning.measured_on, index.tuning.queries) == ("the given queries", 300)
    assert index.tuning.recall == pytest.approx(
        real_recall(index, queries, rows, distance), abs=0.002
    )
    assert factory or distance != "l2" or index.tuning.recall >= 0.9


@pytest.mark.parametrize("codes", ["PQ16x4", "SQ8", "PQ16x4fsr", "RQ4x4", "PQ8x4,Refine(SQ8)"])
def test_cosine_loses_no_recall_to_l2_on_rows_that_share_a_direction(tmp_path, codes):
    tuned_on, queries, rows = np.split(unit(normal(2600, 32) + 6), [100, 600])
    by_l2, by_cosine = (
        vqkit.build(rows, f"IVF16,{codes}", distance=d, queries=tuned_on) for d in ("l2", "cosine")
    )
    by_cosine.save(tmp_path / "index.faiss")
    loaded = vqkit.load_index(tmp_path / "index.faiss")
    recalls = [real_recall(index, queries, rows, nprobe=16) for index in (by_l2, loaded)]
    assert recalls[1] > recalls[0] - 0.015
    for options in ({}, {"only": range(40)}):
        values, ids = loaded.search(3 * queries, 5, **options)
        np.testing.assert_allclose(values, np.vecdot(queries[:, None], rows[ids]), atol=0.03)
        assert (np.diff(values) <= 0).all()


def test_a_zero_row_keeps_its_similarity_of_zero():
    rows = normal(3000, 64)
    rows[::100] = 0
    index = vqkit.build(rows, "IVF8,SQ4", distance="cosine")
    assert (index.search(normal(50, 64, 1), 10)[1] % 100).all()


@pytest.mark.parametrize(
    ("factory", "distance"),
    [
        ("IVF16,SQ8", "l2"),
        ("SQ8", "inner-product"),
        ("IVF16,PQ16x4fs", "l2"),
        ("PCAR12,IVF16,PQ12x4fs,Refine(SQ8)", "l2"),
    ],
)
def test_a_far_row_leaves_the_other_rows_recall(factory, distance):
    queries, rows = np.split(blobs(5300), [300])
    spoilt = rows.copy()
    spoilt[7] *= 1000
    clean, other = (
        real_recall(vqkit.build(data, factory, distance=distance), queries, data, distance, 16)
        for data in (rows, spoilt)
    )
    assert other > clean - (0.06 if distance == "inner-product" else 0.02)


@pytest.mark.filterwarnings("ignore::vqkit.RecallWarning")
def test_a_far_row_makes_no_twins_of_an_inner_products_other_neighbors():
    queries, rows = np.split(blobs(9000, spread=1), [1000])
    rows[7] *= 1000
    index = vqkit.build(rows, "IVF64,Flat", distance="inner-product", recall=0.9)
    assert index.tuning.queries == 1000  # an eighth of the rows, as where none has twins
    real = real_recall(index, queries, rows, "inner-product")
    assert real == pytest.approx(index.tuning.recall, abs=0.015)


def test_more_probes_make_up_for_the_lists_that_a_router_misses():
    queries, rows = np.split(blobs(2348, 16, 8, spread=0.2), [300])
    index = vqkit.build(rows, "IVF2048(PQ2x4fs,RFlat),Flat", recall=0.95)
    assert index.tuning.reached and real_recall(index, queries, rows) > 0.93


def test_the_advice_for_flat_codes_of_too_few_columns_names_the_columns():
    with pytest.warns(vqkit.RecallWarning, match="Flat codes of all 32 columns would reach it"):
        vqkit.build(normal(2000, 32), "PCA2,Flat", recall=0.9)


def test_anisotropic_codes_rank_inner_products_better_and_adding_keeps_them(tmp_path):
    queries, rows = np.split(blobs(4300, 64, spread=0.7), [300])
    index = vqkit.build(rows, "IVF8,PQ32x4fsr,RFlat", distance="cosine")
    assert index.codebook.parallel_error is not None
    plain = index.codebook.to_faiss()
    plain.add(rows)
    ours, true = (
        faiss.clone_index(faiss.extract_index_ivf(index.faiss)),
        np.argsort(costs(queries, rows, "cosine"))[:, :10],
    )
    theirs = faiss.extract_index_ivf(plain)
    ours.nprobe = theirs.nprobe = 8
    found = [core.search(unit(queries), 10)[1] for core in (ours, theirs)]
    assert recall(found[0], true) > recall(found[1], true) + 0.03
    index.save(tmp_path / "index.faiss")
    loaded = vqkit.load_index(tmp_path / "index.faiss")
    loaded.add(rows[:200])
    values, _ = faiss.extract_index_ivf(loaded.faiss).search(unit(rows[:200]), 2)
    assert np.mean(values[:, 0] == values[:, 1]) > 0.95


def test_the_curve_is_what_each_nprobe_gives():
    queries, rows = np.split(blobs(6200), [200])
    index = vqkit.build(rows, "IVF128,PQ8x4fs,RFlat", recall=0.95, queries=queries, spill=0.5)
    assert len(index.tuning.curve) > 2
    for nprobe, reported in index.tuning.curve:
        assert real_recall(index, queries, rows, nprobe=nprobe) == pytest.approx(reported)
