"""Residual codebooks of any number of bits, and their semantic ids."""

import itertools

import faiss
import numpy as np
import pytest
from hypothesis import given, strategies as st

import vqkit
from helpers import blobs, cli, cli_json, squared
from vqkit.codebook.codes import residual_coder
from vqkit.codebook.factory import Factory
from vqkit.runtime.faiss_loader import serial_faiss

ROWS = blobs(3000)


def train(factory, rows=ROWS, **options):
    return vqkit.train(rows, factory, refiner="neighbor-move:passes=3", **options)


def tables(book):
    centers, sizes = book.tables["rq/centers"], book.parsed_factory.codes.sizes
    return np.split(centers.reshape(-1, book.dim).astype(float), np.cumsum(sizes)[:-1])


def decoded(book, ids):
    return sum(table[column] for table, column in zip(tables(book), ids.T, strict=True))


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("rq3X10", "RQ3x10"),
        ("RQ1x10_2x8", "RQ1x10_2x8"),
        ("RQ1x4_1x4_1x3_nqint4", "RQ2x4_1x3_Nqint4"),
    ],
)
def test_a_factory_string_has_the_size_that_faiss_gives_it(text, plain):
    factory = Factory.parse(text)
    assert str(factory) == plain
    assert factory.codes.code_bytes(16) == faiss.index_factory(16, plain).sa_code_size()


@pytest.mark.parametrize(
    "factory", ["RQ1x9_2x5", "RQ5x3", "RQ1x1_3x2", "RQ1x6", "IVF8,RQ2x5_Nfloat"]
)
@pytest.mark.parametrize("crosses", [0, 1 << 22], ids=["by BLAS", "by tables"])
def test_levels_are_the_codes_of_faiss(tmp_path, monkeypatch, factory, crosses):
    monkeypatch.setattr(residual_coder, "_MOST_CROSSES", crosses)
    train(factory).save(tmp_path / "book.h5")
    book = vqkit.load_codebook(tmp_path / "book.h5")
    codes = book.to_faiss().sa_encode(ROWS)
    bits = [8] * (book.centers is not None) + list(book.parsed_factory.codes.bits)
    ids = book.levels(ROWS)
    assert ids.dtype == np.int32
    assert (ids == faiss.unpack_bitstrings(codes, bits)).all(axis=1).mean() > 0.998
    assert np.array_equal(ids, faiss.unpack_bitstrings(book.encode(ROWS), bits))


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e15, 0), (1, 1e4)])
def test_scale_and_offset_dont_matter(scale, shift):
    moved = (ROWS * scale + shift).astype(np.float32)
    book, plain = train("RQ3x4", moved), train("RQ3x4")
    error = np.square(book.decode(book.encode(moved)) / scale - moved / scale).sum(axis=1).mean()
    assert error == pytest.approx(plain.statistics.code_error, rel=0.1)


@pytest.mark.parametrize("lists", ["", "IVF4,"])
def test_stored_lengths_have_the_range_that_faiss_gives_them(lists):
    ours, theirs = (
        train(f"{lists}RQ2x4_Nqint8", ROWS + 2),
        faiss.index_factory(16, f"{lists}RQ2x4_Nqint8"),
    )
    with serial_faiss():
        theirs.train(ROWS + 2)
    index = ours.to_faiss()
    assert index.rq.norm_max == pytest.approx(theirs.rq.norm_max, rel=0.3)
    assert index.rq.norm_min < 0.5 * (theirs.rq.norm_min + theirs.rq.norm_max)


def test_no_level_starves_on_rows_of_uneven_length_but_far_rows_keep_their_center():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(12_000, 96)) * rng.lognormal(0, 0.3, (12_000, 1))).astype("f4")
    book = vqkit.train(rows, "RQ3x6")
    assert all(sizes.min() > sizes.mean() / 20 for sizes in book.level_use(book.levels(rows)).sizes)
    rows[:20] += 100
    book = vqkit.train(rows, "RQ1x6")
    assert np.abs(book.decode(book.encode(rows[:20])) - rows[:20]).max() < 20


def test_a_colliding_row_takes_its_next_best_free_id():
    # On separate blobs, two ids may stand for the same point, and then rounding would decide.
    rows, others = np.split(np.random.default_rng(0).normal(size=(3150, 16)).astype("f4"), [150])
    book = train("RQ1x2_1x6", others)  # the beam holds all of the first level
    plain, ids = book.levels(rows), book.levels(rows, unique=True)
    every = np.array(list(itertools.product(range(4), range(64))))
    errors = squared(rows, decoded(book, every))
    best, owners = errors.argmin(axis=1), {}
    for row in np.argsort(errors.min(axis=1)):
        owners.setdefault(best[row], row)
    for row in sorted(set(range(150)) - set(owners.values())):
        owners[next(code for code in errors[row].argsort() if code not in owners)] = row
    assert np.array_equal(ids, every[sorted(owners, key=owners.get)])
    assert (ids != plain).any(axis=1).sum() == book.level_use(plain).collisions > 10


BOOKS = {}


@given(
    st.sampled_from(["RQ3x3", "RQ1x1_4x2", "IVF2,RQ1x5_1x4"]),
    st.integers(1, 512),
    st.integers(1, 300),
)
def test_unique_ids_never_collide_even_for_copies_that_use_every_id(factory, count, distinct):
    book = BOOKS.get(factory) or BOOKS.setdefault(factory, train(factory))
    for rows in (np.resize(ROWS[:distinct], (count, 16)), np.resize(ROWS[:distinct], (512, 16))):
        ids = book.levels(rows, unique=True, threads=1)
        assert len(np.unique(ids, axis=0)) == len(rows)
        assert book.level_use(ids).collisions == 0
        assert np.array_equal(ids, book.levels(rows, unique=True, threads=3))


def test_ids_of_more_than_64_bits_are_made_unique_by_their_last_level():
    book, rows = train("RQ18x4"), np.repeat(ROWS[:50], 3, axis=0)
    ids = book.levels(rows, unique=True)
    assert len(np.unique(ids, axis=0)) == 150
    errors = [np.square(rows - decoded(book, found)).sum() for found in (book.levels(rows), ids)]
    assert errors[0] < errors[1] < 1.3 * errors[0]


def test_level_use_counts_as_numpy_does():
    use = train("RQ1x2_1x1").level_use([[0, 1], [0, 1], [3, 1], [0, 1], [3, 0], [3, 1]])
    assert (use.collisions, use.most_shared, use.used) == (3, 3, [0.5, 1])
    assert [sizes.tolist() for sizes in use.sizes] == [[3, 0, 0, 3], [1, 5]]
    assert use.perplexity[0] == pytest.approx(2)


def test_what_cant_have_ids_is_refused():
    book = train("RQ2x2")
    for call, fault in [
        (lambda: book.levels(ROWS[:17], unique=True), "16 ids, too few for 17 rows"),
        (lambda: train("IVF4,RQ1x2").levels(np.ones((5, 16)), unique=True), "a list has 4 ids"),
        (lambda: train("PQ4x4").levels(ROWS), "no levels"),
        (lambda: book.level_use([[0, 4]]), "from 0 to below"),
        (lambda: train("RQ1x17"), "16 bits"),
        (lambda: train("RQ1x12"), "needs 4096 rows"),
        (lambda: train("RQ99999999999x8"), "256 levels"),
    ]:
        with pytest.raises(vqkit.InputError, match=fault):
            call()
    assert book.levels(ROWS[:0], unique=True).shape == (0, 2)


def test_the_command_writes_ids_and_reports_their_use(folder):
    np.save("rows.npy", ROWS)
    cli("train", "rows.npy", "--factory", "RQ1x5_2x4", "-o", "book.h5")
    facts = cli_json("levels", "book.h5", "rows.npy", "-o", "ids.npy")
    assert facts["collisions"] == 3000 - len(np.unique(np.load("ids.npy"), axis=0)) > 0
    assert facts["used"] == [1, 1, 1]
    shown = cli("levels", "book.h5", "rows.npy", "--unique", "-o", "ids.npy").output
    assert "32 of 32 centers in use" in shown
    assert len(np.unique(np.load("ids.npy"), axis=0)) == 3000
