"""Transforms, routers, scalar codes and re-ranking mean what they mean in faiss."""

import faiss
import h5py
import numpy as np
import pytest

import vqkit
from helpers import blobs, recall
from vqkit.codebook.factory import Factory
from vqkit.codebook.layers import Layers

MIX = np.random.default_rng(0).normal(size=(8, 22)).astype("f4")
QUERIES, ROWS = np.split(blobs(2200, 8) @ MIX + 0.1 * blobs(2200, 22, 1, 1), [200])
FACTORIES = [
    *("IVF16,SQ4", "IVF16,SQ6", "IVF16,SQfp16", "SQ6", "IVF16,PQ11x4fs", "IVF16,PQ11x4fsr"),
    *("IVF16,PQ11x4fs,Refine(SQ8)", "PQ11x4fs,Refine(SQfp16)", "Pad24,IVF16,PQ12x4fsr,RFlat"),
    *("IVF32(PQ11x4fs,RFlat),PQ11x4fsr,RFlat", "PCA8,IVF16,SQ8", "PCAR8,IVF16,PQ8x4fs,RFlat"),
    *("OPQ4_8,IVF16,PQ4x4", "OPQ6_24,PQ6x4,Refine(SQ6)", "RR32,IVF16,PQ32x4fsr"),
]


def shape(index):
    layers = Layers.of(index)
    core = layers.core
    router = type(faiss.downcast_index(core.quantizer)).__name__[:9] if layers.has_lists else None
    exact = layers.exact and (layers.exact.d, layers.exact.code_size)
    return type(core), core.d, core.code_size, getattr(core, "by_residual", None), router, exact


@pytest.mark.parametrize(
    ("factory", "distance"),
    [*((f, "l2") for f in FACTORIES), *((f, "cosine") for f in FACTORIES[6:12])],
)
def test_a_string_gives_the_index_that_faiss_gives_it(tmp_path, factory, distance):
    index = vqkit.build(ROWS, factory, distance=distance, max_size="1MB", refiner="lloyd:passes=4")
    index.save(tmp_path / "index.faiss")
    vqkit.load_index(tmp_path / "index.faiss").codebook.save(tmp_path / "book.h5")
    book = vqkit.load_codebook(tmp_path / "book.h5")
    assert index.factory == book.factory == factory
    with pytest.raises(vqkit.InputError, match="more than max_size"):
        vqkit.build(ROWS, codebook=book, max_size=(tmp_path / "index.faiss").stat().st_size - 1)

    points, queries = book.space.apply(ROWS), book.space.apply(QUERIES)
    theirs, ours = faiss.index_factory(22, factory), faiss.read_index(str(tmp_path / "index.faiss"))
    assert shape(ours) == shape(theirs)
    if not factory.startswith("OPQ"):  # faiss takes seconds to train it
        theirs.train(points), theirs.add(points)
        lists = book.parsed_factory.lists
        for each in (theirs, ours):
            faiss.ParameterSpace().set_index_parameters(each, f"nprobe={lists}" * bool(lists))
        true = faiss.knn(queries, points, 10)[1]
        assert (
            recall(ours.search(QUERIES, 10)[1], true)
            > recall(theirs.search(queries, 10)[1], true) - 0.04
        )
    errors = np.square(book.decode(book.encode(QUERIES)) - queries).sum()
    assert errors < 0.2 * np.square(queries - queries.mean(axis=0)).sum()


@pytest.mark.parametrize(
    "factory", ["PCAR8,IVF32(PQ4x4fs,RFlat),PQ8x4fs,Refine(SQ8)", "Pad24,IVF16,PQ12x4fsr,RFlat"]
)
def test_copies_go_with_re_ranking_through_updates(tmp_path, factory):
    vqkit.build(ROWS, factory, spill=0.6).save(tmp_path / "index.faiss")
    index = vqkit.load_index(tmp_path / "index.faiss")
    assert (len(index), index.list_sizes.sum()) == (2000, 3200)
    index.remove(range(100))
    added = index.add(QUERIES)
    found = index.search(QUERIES, 10)[1]
    assert np.mean(found[:, 0] == added) > 0.98 and found.min() >= 100
    assert all(len(set(line)) == 10 for line in found.tolist())
    assert np.square(index.get(added) - QUERIES).mean() < 0.01


def test_a_bare_x4fs_in_a_released_file_still_codes_residuals(tmp_path):
    book = vqkit.train(ROWS, "IVF4,PQ11x4fsr")
    book.save(tmp_path / "book.h5")
    with h5py.File(tmp_path / "book.h5", "r+") as file:  # as the first release wrote it
        file.attrs["record"] = np.bytes_(file.attrs["record"].replace(b"x4fsr", b"x4fs"))
    loaded = vqkit.load_codebook(tmp_path / "book.h5")
    assert loaded.factory == book.factory
    assert np.array_equal(loaded.encode(QUERIES), book.encode(QUERIES))


@pytest.mark.parametrize("factory", [*FACTORIES, "PQ4x4fs", "IVF4(PQ2x4fs,RFlat),PQ2x4fs,RFlat"])
def test_a_stored_string_is_read_back_as_it_was(factory):
    parsed = Factory.parse(factory.lower())
    assert str(parsed) == factory and Factory.parse_stored(parsed.stored_text) == parsed


@pytest.mark.parametrize(
    ("factory", "fault"),
    [
        ("PQ4", "Pad24 or OPQ4_24"),
        ("PCA30,Flat", "into 1 to 22, not 30"),
        ("Pad8,Flat", "into 22 to"),
        ("IVF4(PQ4x4fs,RFlat),Flat", "don't divide 22"),
        ("IVF4,Flat,Refine(PQ2)", "These are"),
    ],
)
def test_parts_that_dont_fit_say_why(factory, fault):
    with pytest.raises(vqkit.InputError, match=fault):
        vqkit.train(ROWS, factory)


@pytest.mark.parametrize("factory", ["IVF4,SQfp16", "PQ11x4fs,Refine(SQfp16)"])
def test_a_value_that_float16_cant_hold_is_refused(factory):
    index = vqkit.build(ROWS, factory)
    with pytest.raises(vqkit.InputError, match="up to 65,504"):
        index.add(1e6 * QUERIES)
    assert len(index) == 2000


def test_far_values_get_centers_of_their_own_unless_the_codes_are_for_fast_scan():
    rows = blobs(6000)
    rows[np.random.default_rng(0).random(rows.shape) < 1e-3] = -9999
    for factory, judged in (("PQ8x4", rows), ("PQ8x4fs", rows[rows.min(axis=1) > -9999])):
        book = vqkit.train(rows, factory)
        assert np.square(book.decode(book.encode(judged)) - judged).sum(axis=1).mean() < 5


@pytest.mark.parametrize("factory", ["PQ4x4", "IVF4,PQ4x4"])
def test_under_inner_product_codes_favor_the_long_rows_that_searches_find(factory):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(4000, 16)) * rng.lognormal(0, 0.4, (4000, 1))).astype("f4")
    longest = rows[np.argsort(np.linalg.norm(rows, axis=1))[-200:]]
    books = (vqkit.train(rows, factory, distance=name) for name in ("inner-product", "l2"))
    ours, even = (np.square(book.decode(book.encode(longest)) - longest).mean() for book in books)
    assert ours < 0.9 * even
