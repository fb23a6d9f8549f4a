"""Building, searching, updating and saving indexes."""

import gc
import shutil

import faiss
import numpy as np
import pytest

import vqkit
from helpers import DISTANCES, blobs, recall, squared, unit
from vqkit.codebook.layers import Layers
from vqkit.index.store.lists import list_ids

ROWS, QUERIES = blobs(6000) + 1, blobs(200, seed=1) + 1
TRUE = np.argsort(squared(QUERIES, ROWS), axis=1)[:, :10]


def build(factory, rows=ROWS, **options):
    return vqkit.build(rows, factory, refiner="neighbor-move:passes=3", **options)


def lists_of(index):
    return list_ids(Layers.of(index.faiss).core)


@pytest.mark.parametrize("distance", DISTANCES)
def test_search_gives_true_values_and_plain_faiss_agrees(tmp_path, distance):
    index = build("IVF16,Flat", distance=distance)
    index.save(tmp_path / "index.faiss")
    space = index.codebook.space
    points, queries = space.apply(ROWS), space.apply(QUERIES)
    expected = (
        -np.sort(-queries @ points.T)[:, :10]
        if space.inner_product
        else np.sort(squared(queries, points))[:, :10]
    )
    loaded = vqkit.load_index(tmp_path / "index.faiss")
    np.testing.assert_allclose(
        loaded.search(QUERIES, 10, nprobe=16)[0], expected, rtol=1e-4, atol=1e-5
    )
    assert loaded.nprobe > 1
    assert np.array_equal(
        faiss.read_index(str(tmp_path / "index.faiss")).search(QUERIES, 10)[1],
        loaded.search(QUERIES)[1],
    )


def test_missing_hits_and_a_single_query():
    values, ids = build("IVF2,Flat", ROWS[:5]).search(QUERIES[0], 8)
    assert (ids[0, 5:].tolist(), values[0, -1]) == ([-1] * 3, np.inf)


def test_data_far_from_the_origin_is_searched_as_well():
    index = build("IVF16,Flat", ROWS + 3000)
    assert recall(index.faiss.search(np.tile(QUERIES, (50, 1)) + 3000, 10)[1][:200], TRUE) > 0.88


def test_inner_product_over_uneven_rows_matches_faiss():
    rows = ROWS * np.random.default_rng(0).lognormal(0, 0.7, (len(ROWS), 1)).astype("f4")
    true = np.argsort(-QUERIES @ rows.T, axis=1)[:, :10]
    theirs = faiss.index_factory(16, "IVF32,Flat", faiss.METRIC_INNER_PRODUCT)
    theirs.train(rows), theirs.add(rows)
    theirs.nprobe = 8
    assert (
        recall(vqkit.build(rows, 32, distance="inner-product").search(QUERIES, 10, 8)[1], true)
        >= recall(theirs.search(QUERIES, 10)[1], true) - 0.03
    )


@pytest.mark.parametrize(
    "factory", ["IVF64,Flat", "IVF64,PQ8", "IVF64,PQ16x4fs", "IVF64,SQ8", "IVF64,RaBitQ"]
)
def test_spill_raises_recall_and_never_repeats_an_id(tmp_path, factory):
    plain = build(factory)
    vqkit.build(ROWS, factory, plain.codebook, spill=0.5).save(tmp_path / "index.faiss")
    spilled = vqkit.load_index(tmp_path / "index.faiss")
    assert (len(spilled), spilled.faiss.ntotal) == (6000, 9000)
    found = spilled.search(QUERIES, 10, nprobe=64)[1]
    assert all(len(set(line)) == 10 for line in found.tolist())
    assert (
        recall(spilled.search(QUERIES, 30, 1)[1], TRUE)
        > recall(plain.search(QUERIES, 30, 1)[1], TRUE) + 0.03
    )


def test_a_second_list_has_the_least_soar_loss():
    index = build("IVF30,Flat", spill=1)
    centers, firsts = index.codebook.centers, index.codebook.assign(ROWS)
    residuals, gaps = ROWS - centers[firsts], ROWS[:, None] - centers
    losses = (
        np.square(gaps).sum(axis=2)
        + np.einsum("ijd,id->ij", gaps, residuals) ** 2 / np.square(residuals).sum(axis=1)[:, None]
    )
    losses[np.arange(len(ROWS)), firsts] = np.inf
    assert (
        np.mean(
            [
                np.isin(np.flatnonzero(losses.argmin(axis=1) == j), ids).mean()
                for j, ids in enumerate(lists_of(index))
            ]
        )
        > 0.999
    )


@pytest.mark.parametrize(
    ("rows", "spill"),
    [(ROWS, 0), (ROWS, 1), (np.vstack([ROWS[:1000], np.repeat(ROWS[:1], 5000, axis=0)]), 0.5)],
)
def test_the_cap_holds_through_saving_and_adding(tmp_path, rows, spill):
    build("IVF32,Flat", rows, max_list_size=200, spill=spill).save(tmp_path / "index.faiss")
    index = vqkit.load_index(tmp_path / "index.faiss")
    index.remove(np.arange(300))
    index.nprobe = 32
    index.add(QUERIES)
    assert index.list_sizes.max() <= 200
    assert np.array_equal(np.unique(np.concatenate(lists_of(index))), np.arange(300, 6200))
    with pytest.raises(vqkit.InputError, match="room for"):
        index.add(ROWS)


@pytest.mark.parametrize("factory", ["IVF64,Flat", "IVF64,PQ4,RFlat"])
def test_a_recall_target_gets_the_least_nprobe(factory):
    index = build(factory, recall=0.95, queries=QUERIES)
    at, below = (
        recall(index.search(QUERIES, 10, nprobe)[1], TRUE) for nprobe in (None, index.nprobe - 1)
    )
    assert below < 0.95 <= at == pytest.approx(index.tuning.recall)
    assert 0.92 < recall(build(factory, recall=0.95).search(QUERIES)[1], TRUE) < 0.99


def test_an_unreachable_recall_says_what_would_reach_it():
    with pytest.warns(vqkit.RecallWarning, match="Flat codes would reach it at nprobe=.*RFlat"):
        assert not build("IVF16,PQ4", recall=0.95).tuning.reached


def test_ties_count_as_found():
    assert build("IVF8,Flat", np.repeat(ROWS[:200], 30, axis=0), recall=0.99).tuning.reached


def test_a_codebook_gives_its_centers_to_a_factory_string():
    book = vqkit.train(ROWS, 16, distance="cosine")
    index = build("IVF16,PQ4", codebook=book)
    assert np.array_equal(index.codebook.centers, book.centers)
    assert 0.5 < index.codebook.center_length < 1
    np.testing.assert_allclose(
        index.search(ROWS[:50], 1)[0][:, 0], np.square(unit(ROWS[:50])).sum(axis=1), atol=0.15
    )


@pytest.mark.parametrize(
    "names",
    [np.arange(6200) * 7 + 2**40, np.array([f"doc é{i}" for i in range(6200)], object)],
    ids=["integers", "strings"],
)
@pytest.mark.parametrize(
    ("factory", "options"),
    [
        ("IVF16,Flat", {"spill": 0.5}),
        ("OPQ8,IVF16,PQ8", {}),
        ("IVF16,PQ16x4fs", {"spill": 0.5}),
        ("IVF16,PQ4x4fsr,RFlat", {}),
        ("Flat", {"distance": "cosine"}),
        ("PQ16x4fs", {}),
        ("SQ8,RFlat", {}),
        ("IVF16,SQ8", {"on_disk": "lists.bin", "spill": 0.3}),
    ],
)
def test_ids_come_back_through_updates(folder, names, factory, options):
    build(factory, ids=names[:6000], **options).save("index.faiss")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    index = vqkit.load_index("index.faiss")
    assert index.remove(names[:100]) == 100
    assert np.array_equal(index.add(QUERIES, names[6000:]), names[6000:])
    gc.collect()
    index.save("new.faiss")
    index = vqkit.load_index("new.faiss")
    assert len(index) == 6100
    assert index.faiss.ntotal <= 6100 * (1 + options.get("spill", 0)) + 100
    assert not set(index.search(ROWS[:100], 5, 16)[1].ravel()) & set(names[:100])
    assert (
        recall(index.search(np.vstack([ROWS[-200:], QUERIES]), 3, 16)[1], names[5800:, None]) > 0.95
    )
    assert all(path.read_bytes() == data for path, data in before.items())
    for change, fault in (
        (lambda: index.add(QUERIES[:1], names[[700]]), "already"),
        (lambda: index.remove(names[:1]), "isn't in"),
    ):
        with pytest.raises(vqkit.InputError, match=fault):
            change()


@pytest.mark.parametrize("factory", ["IVF16,Flat", "SQ8"])
def test_a_failed_add_changes_nothing_and_ids_are_never_reused(factory):
    index, bad = build(factory), QUERIES.copy()
    bad[-1] = np.nan
    with pytest.raises(vqkit.InputError, match="NaN"):
        index.add(bad)
    index.remove([5999])
    assert (len(index), index.add(QUERIES[:1]).tolist()) == (5999, [6000])


def test_on_disk_lists_open_after_a_move(folder):
    (folder / "old").mkdir()
    index = build("IVF16,PQ8", on_disk="old/lists.ivfdata")
    index.save("old/index.faiss")
    assert sorted(path.name for path in folder.glob("old/*")) == ["index.faiss", "lists.ivfdata"]
    shutil.move("old", "new")
    expected = build("IVF16,PQ8").search(QUERIES)[1]
    assert np.array_equal(vqkit.load_index("new/index.faiss").search(QUERIES)[1], expected)
    assert np.array_equal(
        faiss.read_index("new/index.faiss", faiss.IO_FLAG_ONDISK_SAME_DIR).search(QUERIES, 10)[1],
        expected,
    )


def test_on_disk_lists_stay_with_their_own_index(folder, capfd):
    first = build("IVF16,Flat", on_disk="same.ivfdata")
    expected = build("IVF16,Flat").search(QUERIES)[1]
    build("IVF4,Flat", QUERIES, on_disk=folder).save("other.faiss")
    first.save("a.faiss")
    stale, changed = vqkit.load_index("a.faiss"), vqkit.load_index("a.faiss")
    changed.remove(range(1000))
    changed.save("a.faiss")
    build("IVF4,Flat", QUERIES, on_disk="same.ivfdata").save("b.faiss")
    stale.save("backup.faiss")
    assert np.array_equal(vqkit.load_index("backup.faiss").search(QUERIES)[1], expected)
    assert [len(vqkit.load_index(name)) for name in ("a.faiss", "b.faiss", "other.faiss")] == [
        5000,
        200,
        200,
    ]
    assert capfd.readouterr().out == ""


def test_an_index_from_plain_faiss_is_searched_and_updated(folder):
    theirs = faiss.index_factory(16, "IVF16,Flat")
    theirs.train(ROWS), theirs.add(ROWS), faiss.write_index(theirs, "index.faiss")
    index = vqkit.load_index("index.faiss")
    assert index.add(QUERIES)[0] == 6000
    assert index.search(QUERIES[:3], 1)[1].ravel().tolist() == [6000, 6001, 6002]


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"ids": [1] * 6000}, "id 1 is repeated: rows 0 and 1"),
        ({"ids": ["a", None, *map(str, range(5998))]}, "row 1 is missing"),
        ({"ids": np.r_[np.nan, np.arange(5999)]}, "row 0 is missing"),
        ({"ids": np.arange(6000) - 1}, "row 0 is -1"),
        ({"ids": ["a", *range(5999)]}, "all strings or all integers"),
        ({"ids": np.arange(5)}, "6,000 rows, but there are 5 ids"),
        ({"spill": 1.5}, "from 0 to 1"),
        ({"spill": "all"}, 'or "auto"'),
        ({"spill": 0.5, "factory": "PQ4"}, "needs inverted lists"),
        ({"max_list_size": 10, "factory": 8}, "room for 80"),
        ({"max_size": "1KB"}, "The smallest"),
        ({"ids": [b"\xff"] * 6000}, "UTF-8"),
        ({"queries": QUERIES * 1e20}, "can't square"),
        ({"recall": 95}, "at most 1"),
        ({"queries": QUERIES[:, :3]}, "3 columns"),
    ],
)
def test_bad_build_options_name_their_cause(options, fault):
    with pytest.raises(vqkit.InputError, match=fault):
        vqkit.build(ROWS, **options)


def test_contradicting_a_codebook_is_an_error():
    book = vqkit.train(ROWS, 8)
    for options, fault in (
        ({"distance": "cosine"}, "codebook's is l2"),
        ({"factory": "IVF9,Flat"}, "has 8"),
    ):
        with pytest.raises(vqkit.InputError, match=fault):
            vqkit.build(ROWS, codebook=book, **options)


@pytest.mark.parametrize(
    ("count", "factory"),
    [(1001, "IVF16,Flat"), (1500, "IVF16,PQ32x4fs,RFlat"), (1999, "IVF16,SQ8"), (1200, "SQ8")],
)
def test_padded_halves_of_a_batch_find_what_plain_faiss_does(count, factory):
    rows = blobs(2000, 128)
    index = vqkit.build(rows, factory)
    ids = index.search(rows[:count], 10, threads=2)[1]
    assert (ids == index.faiss.search(rows[:count], 10)[1]).mean() > 0.999
