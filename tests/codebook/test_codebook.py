"""Quantizers, and the codebook file."""

import contextlib
import dataclasses

import faiss
import h5py
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import vqkit
from helpers import DISTANCES, ROOT, blobs, recall, squared
from vqkit.codebook.codes.residual import NORM_BITS
from vqkit.codebook.factory import Factory
from vqkit.codebook.layers import Layers

ROWS, NEW = blobs(1500) + 2, blobs(300, seed=1) + 2
CODES = ["Flat", "SQ8", "RaBitQ", "PQ4", "PQ8x4", "PQ8x4fs", "RQ2x8"]
FACTORIES = [
    *CODES,
    *(f"IVF8,{codes}" for codes in CODES),
    "OPQ4,PQ4",
    "OPQ4,IVF8,PQ4",
    "IVF8_HNSW32,PQ4",
    "IVF8,PQ8x4fs,RFlat",
    "PQ4,RFlat",
    "IVF8,RQ2x8_Nqint8",
]


def train(factory, rows=ROWS, **options):
    return vqkit.train(rows, factory, refiner="neighbor-move:passes=3", **options)


def same(one, other):
    if dataclasses.is_dataclass(one):
        return all(
            same(getattr(one, f.name), getattr(other, f.name)) for f in dataclasses.fields(one)
        )
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    return np.array_equal(one, other)


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("factory", FACTORIES)
def test_a_saved_codebook_codes_as_its_faiss_export_does(tmp_path, factory, distance):
    trained = train(factory, distance=distance)
    trained.save(tmp_path / "book.h5")
    book = vqkit.load_codebook(tmp_path / "book.h5")
    assert same(book, trained)
    assert book.factory == factory
    vqkit.export(book, tmp_path / "empty.faiss")
    index = faiss.read_index(str(tmp_path / "empty.faiss"))
    assert (index.is_trained, index.ntotal) == (True, 0)

    points, decoded = book.space.apply(NEW), book.decode(book.encode(NEW))
    if distance != "cosine":
        decoded = book.space.apply(decoded)
    assert (
        np.square(points - decoded).sum() < 0.6 * np.square(points - points.mean(axis=0)).sum()
        or factory == "RaBitQ"
    )
    index.add(NEW)
    if not book.parsed_factory.refined:
        parts = Layers.of(
            book.to_faiss()
        )  # faiss can't decode with a fast-scan index that it has read
        theirs = parts.core.sa_decode(parts.core.sa_encode(parts.transform(NEW)))
        theirs = (theirs if book.rotation is None else theirs @ book.rotation) + (
            0 if book.offset is None else book.offset
        )
        assert np.isclose(theirs, decoded, atol=1e-3).all(axis=1).mean() > 0.99
    true = np.argsort(
        -points[:50] @ points.T if book.space.inner_product else squared(points[:50], points),
        axis=1,
    )[:, :1]
    assert recall(index.search(NEW[:50], 20)[1], true) > 0.7


@pytest.mark.parametrize("norm", [norm for norm in NORM_BITS if norm != "_Nnone"])
@pytest.mark.parametrize("lists", ["", "IVF4,"])
def test_every_norm_suffix_searches(lists, norm):
    index = vqkit.build(ROWS, f"{lists}RQ2x8{norm}", refiner="lloyd:passes=2")
    assert recall(index.search(ROWS[:100], 50, nprobe=4)[1], np.arange(100)[:, None]) > 0.8


@pytest.mark.parametrize("factory", ["PQ4", "OPQ4,PQ4", "RQ3x8"])
def test_quantizers_match_faiss_on_new_rows(factory):
    mix = (
        np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)
        * 0.8 ** np.arange(16, dtype=np.float32)[:, None]
    )
    rows, new = blobs(6000) @ mix, blobs(3000, seed=1) @ mix
    book = vqkit.train(rows, factory)
    index = faiss.index_factory(16, factory + "np" * ("PQ" in factory))
    index.train(rows)
    ours, theirs = (
        np.square(new - decoded).mean()
        for decoded in (book.decode(book.encode(new)), index.sa_decode(index.sa_encode(new)))
    )
    assert ours < 1.03 * theirs


def test_opq_keeps_plain_pq_where_no_rotation_helps():
    rows = np.random.default_rng(0).integers(4, size=(6000, 8))
    rotated, plain = train("OPQ2,PQ2", rows), train("PQ2", rows)
    assert np.array_equal(rotated.rotation, np.eye(8))
    assert np.array_equal(rotated.tables["pq/centers"], plain.tables["pq/centers"])


@pytest.mark.parametrize("factory", ["OPQ4,IVF8,PQ4", "RQ2x8"])
def test_threads_change_no_byte_of_the_file(tmp_path, factory):
    for threads in (1, 3):
        train(factory, blobs(9000), threads=threads).save(tmp_path / f"{threads}.h5")
    assert (tmp_path / "1.h5").read_bytes() == (tmp_path / "3.h5").read_bytes()


@pytest.mark.parametrize(
    ("factory", "fault"),
    [
        ("HNSW32", "These are"),
        ("IVF8", "These are"),
        ("OPQ2,PQ4", "same m"),
        ("PQ5", "don't divide 16"),
        ("IVF2000,Flat", "too few"),
        ("RQ2x8_Nnone", "no lengths"),
    ],
)
def test_a_factory_string_that_cant_work_says_why(factory, fault):
    with pytest.raises(vqkit.InputError, match=fault):
        train(factory)


def test_factory_strings_are_read_in_any_case():
    assert str(Factory.parse("opq8, ivf64_hnsw, pq8x8np, rflat")) == "OPQ8,IVF64_HNSW32,PQ8,RFlat"


def test_wrong_widths_and_codes_are_refused():
    book = train("IVF8,PQ4")
    with pytest.raises(vqkit.InputError, match="5 columns, but the codebook has 16"):
        book.assign(NEW[:, :5])
    with pytest.raises(vqkit.InputError, match="names the list 200"):
        book.decode(np.full((1, 5), 200, np.uint8))


def test_the_file_is_plain_hdf5(tmp_path):
    book = train(8)
    book.save(tmp_path / "book.h5")
    with h5py.File(tmp_path / "book.h5", "r+") as file:
        assert [file.attrs[name] for name in ("format", "format_version", "distance", "dim")] == [
            "vqkit-codebook",
            1,
            "l2",
            16,
        ]
        assert np.array_equal(file["coarse/centers"], book.centers)
        assert file["coarse/centers"].fletcher32
        file.attrs["format_version"] = 2
    with pytest.raises(vqkit.InputError, match="Upgrade"):
        vqkit.load_codebook(tmp_path / "book.h5")


def test_a_file_of_format_version_1_opens_whole():
    book = vqkit.load_codebook(ROOT / "tests" / "data" / "format-1.h5")
    assert (book.factory, book.distance, book.dim) == ("OPQ2,IVF4,PQ2x4", "entropy-weighted", 4)
    with np.load(ROOT / "tests" / "data" / "format-1.npz") as stored:
        assert np.array_equal(book.encode(stored["rows"]), stored["codes"])
        np.testing.assert_allclose(book.decode(stored["codes"]), stored["decoded"], atol=1e-5)


@settings(max_examples=400)
@given(place=st.integers(0, 1 << 16), flip=st.integers(0, 255))
def test_a_cut_or_corrupt_codebook_is_right_or_refused(tmp_path, place, flip):
    source = ROOT / "tests" / "data" / "format-1.h5"
    data = bytearray(source.read_bytes())
    data[place % len(data)] ^= flip
    (tmp_path / "bad.h5").write_bytes(data if flip else data[: place % len(data)])
    with contextlib.suppress(vqkit.InputError):
        assert same(vqkit.load_codebook(tmp_path / "bad.h5"), vqkit.load_codebook(source))
