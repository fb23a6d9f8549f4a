"""Each kernel against a plain NumPy version."""

import platform

import numpy as np
import pytest
from hypothesis import given, strategies as st
from llvmlite.binding import get_host_cpu_features

import vqkit
from helpers import ROOT, blobs, means_of, python, squared
from vqkit.codebook.codes.product_coder import ProductCoder
from vqkit.engine import precision
from vqkit.engine.neighbors import list_gaps
from vqkit.runtime.arrays import NOTHING

PROBE = ROOT / "tests" / "kernels" / "primitive_probe.py"
X86_VERSIONS = {
    "portable": "",
    "avx2": "+avx,+avx2,+fma",
    "avx512-vnni": "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512vl,+avx512vnni",
}
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
shapes = st.tuples(st.integers(1, 70), st.integers(1, 45), st.integers(1, 150), st.booleans())


def scorer_of(rows, coded, weights=NOTHING):
    run = vqkit.Run(threads=1)
    if coded:
        return precision.coded_scorer(
            vqkit.open_vectors(rows), weights, precision.eight_bit_frame(rows, False), run
        )
    return precision.float_scorer(rows, weights, precision.float_frame(rows, False), run)


def scored_centers(scorer, table):
    """The centers that a table stands for."""
    if not scorer.coded:
        return table.values
    return scorer.frame.origin + table.values.view(np.int8)[:, : scorer.dim] * (
        table.terms[:, :1] / -2
    )


def test_this_processors_primitive_gives_exact_sums():
    python(PROBE)


@x86_only
@pytest.mark.parametrize("version", X86_VERSIONS)
def test_each_x86_primitive_gives_exact_sums(version):
    features = X86_VERSIONS[version]
    if not all(get_host_cpu_features()[name[1:]] for name in features.split(",") if name):
        pytest.skip(f"this processor can't run {version}")
    assert (
        python(PROBE, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features).stdout.strip()
        == version
    )


@x86_only
def test_the_vnni_primitive_compiles_to_its_instruction():
    assembly = python(
        PROBE, "assembly", NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=X86_VERSIONS["avx512-vnni"]
    ).stdout
    assert assembly.count("vpdpbusd") >= 8


@given(shapes)
def test_scan_and_table_match_numpy(shape):
    count, dim, k, coded = shape
    rng, scorer = np.random.default_rng(count), scorer_of(blobs(count, dim), coded)
    means = scorer.means_at(blobs(k, dim, seed=1))
    table, ids = scorer.table(means), rng.permutation(count).astype(np.int32)
    centers = scored_centers(scorer, table)
    expected = squared(scorer.points(ids), centers)
    close = {"rtol": 1e-4, "atol": 1e-5 * expected.max() + 0.05 * dim * coded}
    np.testing.assert_allclose(scorer.distances(table, ids), expected, **close)
    np.testing.assert_allclose(
        np.linalg.norm(centers - means, axis=1), table.slack, rtol=1e-3, atol=1e-3
    )

    factors = rng.uniform(0.5, 1, k).astype(np.float32)
    found = scorer.nearest(table, vqkit.Tiles.of(ids), factors=factors)
    np.testing.assert_allclose(
        (expected * factors)[np.arange(count), found.labels],
        (expected * factors).min(axis=1),
        **close,
    )
    np.testing.assert_allclose(found.first_distances, expected[:, 0], **close)
    if k > 1:
        np.testing.assert_allclose(
            found.rival_distances * factors[found.rivals],
            (expected * factors)[:, 1:].min(axis=1),
            **close,
        )


@given(st.integers(1, 90), st.sampled_from(["level", "spike", "noise"]), st.booleans())
def test_center_codes_never_overflow_the_primitive(dim, kind, fine):
    rng = np.random.default_rng(dim)
    scorer = scorer_of(np.array([[0] * dim, [255] * dim], np.float32), coded=True)
    scorer = scorer.with_fine_centers() if fine else scorer
    shapes = {
        "level": np.ones((40, dim)),
        "spike": np.eye(dim)[rng.integers(dim, size=40)],
        "noise": rng.uniform(-1, 1, (40, dim)),
    }
    offsets = shapes[kind] * rng.uniform(-127, 127, (40, 1))
    table = scorer.table((scorer.frame.origin + offsets).astype(np.float32))
    ids = np.arange(2, dtype=np.int32)
    expected = squared(scorer.points(ids), scored_centers(scorer, table))
    np.testing.assert_allclose(scorer.distances(table, ids), expected, atol=0.2 * dim, rtol=1e-4)


@pytest.mark.parametrize("coded", [False, True])
def test_gaps_are_distances_between_listed_centers(coded):
    scorer = scorer_of(blobs(3000, 16), coded)
    means = scorer.means_at(blobs(300, 16, seed=1))
    lists = vqkit.neighbor_lists(scorer, means, vqkit.Neighborhood(20)).lists
    expected = np.take_along_axis(squared(means, means), lists, axis=1)
    np.testing.assert_allclose(list_gaps(scorer, means, lists), expected, rtol=1e-4, atol=1e-4)


@given(shapes)
def test_codes_are_rounded_rows(shape):
    rows = blobs(*shape[:2])
    scorer = scorer_of(rows, coded=True)
    exact = scorer.frame.to_working(rows)
    codes = scorer.points(np.arange(len(rows)))
    assert np.abs(codes - exact).max() <= 0.501
    np.testing.assert_allclose(scorer.errors, np.square(codes - exact).sum(axis=1), atol=1e-2)


@given(st.lists(st.integers(0, 9), max_size=400), st.integers(1, 7))
def test_tiles_hold_every_row_once_within_its_group(labels, batches):
    labels = np.array(labels, np.int32)
    ids = np.arange(len(labels), dtype=np.int32)
    tiles = vqkit.Tiles.grouped(ids, labels, 10, batches, np.random.default_rng(0).random(10))
    assert np.array_equal(np.sort(tiles.ids), ids)
    assert np.array_equal(labels[tiles.ids], tiles.row_groups())
    assert np.diff(tiles.starts).max(initial=1) <= 16
    assert all((np.diff(tiles.ids[labels[tiles.ids] == group]) > 0).all() for group in range(10))


@given(shapes)
def test_clusters_and_moves_keep_exact_means_and_errors(shape):
    count, dim, k, coded = shape[0] + 20, shape[1], 1 + shape[2] % 6, shape[3]
    weights = np.random.default_rng(k).uniform(0.2, 3, count).astype(np.float32)
    scorer, ids = scorer_of(blobs(count, dim), coded, weights), np.arange(count, dtype=np.int32)
    points, labels = scorer.points(ids), ids % k

    def error():
        return weights @ np.square(points - means_of(points, labels, k, weights)[labels]).sum(
            axis=1
        )

    clusters = scorer.clusters(ids, labels, k)
    sizes = vqkit.cluster_sizes(labels, k)
    before = error()
    assert scorer.error(clusters) == pytest.approx(before, rel=1e-4)
    tiles = vqkit.Tiles.grouped(ids, labels, k)
    found = scorer.nearest(
        scorer.table(clusters.means),
        tiles,
        vqkit.neighbor_lists(scorer, clusters.means, vqkit.Neighborhood(k)),
    )
    gain = scorer.move(tiles.ids, found, labels, clusters, sizes)
    gain += 0 if coded else scorer.sweep(labels, clusters, sizes)
    assert gain >= 0
    assert before - gain == pytest.approx(error(), rel=1e-3)
    assert np.array_equal(sizes, np.bincount(labels))
    np.testing.assert_allclose(clusters.means, means_of(points, labels, k, weights), atol=1e-2)


@pytest.mark.parametrize("k", [200, 3000])
def test_neighbor_lists_hold_the_nearest_centers(k):
    centers = blobs(k, 8)
    scorer = scorer_of(centers, coded=False)
    lists = vqkit.neighbor_lists(scorer, scorer.means_at(centers), vqkit.Neighborhood(16)).lists
    assert np.array_equal(lists[:, 0], np.arange(k))
    true = np.argsort(squared(centers[:100], centers), axis=1)[:, :8]
    assert (
        np.mean([np.isin(near, listed).mean() for near, listed in zip(true, lists, strict=False)])
        > 0.99
    )


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 9), st.sampled_from([16, 256]))
def test_product_codes_are_the_nearest(count, parts, width, k):
    rng = np.random.default_rng(count)
    rows, tables = (
        500 + rng.normal(size=shape).astype(np.float32)
        for shape in [(count, parts * width), (parts, k, width)]
    )
    labels = ProductCoder(tables).labels(rows)
    for part in range(parts):
        distances = squared(rows[:, part * width : (part + 1) * width], tables[part])
        np.testing.assert_allclose(
            distances[np.arange(count), labels[:, part]], distances.min(axis=1), atol=1e-4
        )


def test_every_half_widens_as_in_numpy():
    halves = np.tile(np.arange(1 << 16, dtype=np.uint16), 2).view(np.float16).reshape(-1, 64)
    widened = vqkit.open_vectors(halves).read(slice(0, len(halves)), check=False)
    assert np.array_equal(widened, halves.astype(np.float32), equal_nan=True)


def test_columns_that_rise_together_still_score_in_eight_bits():
    rng = np.random.default_rng(0)
    rows = np.rint(rng.uniform(30, 220, (6000, 1)) + rng.normal(0, 6, (6000, 64))).astype("f4")
    with vqkit.Run() as run:
        scorer = vqkit.Rows(vqkit.open_vectors(rows), run).scorer(64)
    assert scorer.coded and scorer.frame.fine


@pytest.mark.parametrize(("count", "dim", "k"), [(101, 3, 2), (333, 20, 7), (500, 5, 70)])
def test_sweeps_end_where_no_single_move_lowers_the_error(count, dim, k):
    scorer, ids = scorer_of(blobs(count, dim), coded=False), np.arange(count, dtype=np.int32)
    points, labels = scorer.points(ids), ids % k
    clusters, sizes = scorer.clusters(ids, labels, k), vqkit.cluster_sizes(labels, k)
    while scorer.sweep(labels, clusters, sizes):
        pass
    distances = squared(points, means_of(points, labels, k))
    leaving = distances[ids, labels] * sizes[labels] / (sizes[labels] - 1).clip(1)
    distances[ids, labels] = np.inf
    assert ((distances * sizes / (sizes + 1)).min(axis=1) > 0.9999 * leaving).all()
