"""Rows that come once, in batches."""

import tempfile
import tracemalloc

import numpy as np
import pytest

import vqkit
from helpers import blobs, squared
from vqkit.training import stream
from vqkit.vectors.opening import open_stream

ROWS = blobs(3000, 8)


def batches(rows, size=500):
    """Like a model that writes each batch into the same memory."""
    buffer = np.empty((size, rows.shape[1]), rows.dtype)
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        buffer[: len(part)] = part
        yield buffer[: len(part)]


def drawn(rows, size, seed=0, batch=500, memory=None):
    with vqkit.Run(seed, memory=memory) as run:
        return stream.sample_stream(open_stream(batches(rows, batch)), size, False, run)


class Loader:
    """Like a DataLoader, it has a length and can be iterated, but has no indexing."""

    def __len__(self):
        return 6

    def __iter__(self):
        return ([batch, np.arange(len(batch))] for batch in batches(ROWS))


STREAMS = {
    "batches": lambda: batches(ROWS),
    "single rows": lambda: (batch[0] for batch in batches(ROWS, 1)),
    "lists": lambda: (batch.tolist() for batch in batches(ROWS)),
    "a loader": Loader,
    "dicts": lambda: ({"text": ["x"] * len(b), "embedding": b} for b in batches(ROWS)),
    "records": lambda: ({"n_tokens": 7, "embedding": row} for row in ROWS),
    "pairs": lambda: ((row, 3) for row in ROWS),
    "empty batches": lambda: iter([ROWS[:0], ROWS[:9], [], ROWS[9:]]),
}


@pytest.mark.parametrize("form", STREAMS)
def test_a_short_stream_is_its_rows(form):
    assert np.array_equal(vqkit.open_vectors(STREAMS[form]())[:], ROWS)
    assert np.array_equal(vqkit.train(STREAMS[form](), 8).centers, vqkit.train(ROWS, 8).centers)


def test_what_needs_two_passes_spools():
    assert np.array_equal(vqkit.cluster(batches(ROWS), 8).labels, vqkit.cluster(ROWS, 8).labels)
    twice = [vqkit.train(data, 8, sample=500, full_passes=1) for data in (batches(ROWS), ROWS)]
    assert np.array_equal(twice[0].centers, twice[1].centers)
    records = ({"name": f"doc-{n}", "v": row} for n, row in enumerate(ROWS))
    assert vqkit.build(records, "Flat", ids="name").search(ROWS[7], 1)[1].tolist() == [["doc-7"]]


@pytest.mark.parametrize(
    ("items", "fault"),
    [
        ([], "no rows"),
        ([ROWS, ROWS[:, :5]], "from row 3000.*5 columns, but the first batch has 8"),
        ([ROWS, ROWS[:9] * np.nan], "the stream, row 3000: column 0 is NaN"),
        ([(ROWS, ROWS)], "several columns of vectors"),
        ([ROWS.astype(float) + 1e12], "float32 can tell"),
        ([3.5], "from row 0"),
    ],
)
def test_a_bad_stream_names_the_place(items, fault):
    with pytest.raises(vqkit.InputError, match=fault):
        vqkit.train(iter(items), 4)


def test_the_sample_of_a_sorted_stream_is_unbiased(monkeypatch):
    monkeypatch.setattr(stream, "_BLOCK_VALUES", 512)
    rows = np.sort(np.random.default_rng(0).lognormal(size=(20_000, 1)), axis=0).astype("f4")
    for ordered in (rows, rows[::-1]):
        found = []
        for seed in range(40):
            sample, weights, _ = drawn(ordered, 300, seed, 5000)
            values = sample[:][:, 0]
            found.append([weights.sum(), weights @ values, weights[values < 0.3].sum()])
        error = np.abs(np.mean(found, axis=0) - [len(rows), rows.sum(), (rows < 0.3).sum()])
        assert (error < 3.5 * np.std(found, axis=0) / 40**0.5).all()


@pytest.mark.parametrize("place", [0, 100_000, 199_980])
def test_far_rows_are_kept_wherever_they_come(place):
    rows = blobs(200_000, 4)
    rows[place : place + 20] += 1000
    sample, weights, count = drawn(rows, 1000)
    assert count == len(rows) and 1000 <= len(sample) <= 1500
    assert weights[sample[:][:, 0] > 500].tolist() == [1] * 20


def test_the_sample_depends_neither_on_the_batches_nor_on_the_memory(monkeypatch):
    monkeypatch.setattr(stream, "_PART_BYTES", 1 << 18)
    rows = blobs(200_000, 32)
    free = drawn(rows, 50_000)
    tracemalloc.start()
    tight = drawn(rows, 50_000, batch=777, memory="451MB")
    peak = tracemalloc.get_traced_memory()[1]
    assert tracemalloc.get_traced_memory()[0] < 4 * len(tight.rows) * 32 / 4
    tracemalloc.stop()
    assert peak < rows.nbytes / 2
    assert np.array_equal(free.rows[:], tight.rows[:])
    assert np.array_equal(free.weights, tight.weights)


def test_a_sorted_stream_trains_as_well_as_its_rows_without_a_file(monkeypatch):
    rows = blobs(300_000, 8, spread=0.3)
    rows = rows[np.argsort(rows[:, 0])]
    monkeypatch.setattr(tempfile, "mkstemp", pytest.fail)
    books = [vqkit.train(data, 20) for data in (batches(rows, 4096), rows)]
    streamed, whole = (squared(rows[::7], book.centers).min(axis=1).mean() for book in books)
    assert streamed < 1.005 * whole
    assert (books[0].provenance["rows"], books[0].provenance["weighted"]) == (300_000, False)
    assert not vqkit.inspect(books[0], rows).drifted
