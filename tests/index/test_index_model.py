"""Any sequence of calls, on any kind of index, against a dictionary."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from small_indexes import KINDS, NAMES, ROWS, small_index

import vqkit
from helpers import blobs, squared, unit

POOL = blobs(2000, 8, seed=2)
NUMBERS = st.lists(st.integers(585, 615), min_size=1, max_size=6, unique=True) | st.builds(
    lambda start, count: list(range(start, start + count)), st.integers(0, 700), st.integers(1, 200)
)


class Life(RuleBasedStateMachine):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.folder, self.used = kind, tempfile.TemporaryDirectory(), 0
        self.path = Path(self.folder.name) / "index.faiss"

    def teardown(self):
        self.folder.cleanup()

    @initialize(form=st.sampled_from(["strings", "numbers", "sparse numbers"]))
    def build(self, form):
        self.name = {"strings": NAMES.__getitem__, "numbers": int}.get(form, lambda n: n * 2**40)
        self.index = small_index(self.kind, form == "strings")
        names = list(map(self.name, range(600)))
        if form == "sparse numbers":
            options = KINDS[self.kind][1]
            self.index = vqkit.build(ROWS, codebook=self.index.codebook, ids=names, **options)
        if self.index.nprobe:
            self.index.nprobe = 8
        self.rows = dict(zip(names, self.as_stored(ROWS), strict=True))

    def as_stored(self, rows):
        return unit(rows) if self.index.distance == "cosine" else rows

    def new_rows(self, count):
        self.used += count
        return POOL.take(np.arange(self.used - count, self.used), 0, mode="wrap")

    @rule(numbers=NUMBERS, replaces=st.booleans(), is_bad=st.sampled_from([False, False, True]))
    def put(self, numbers, replaces, is_bad):
        ids, rows = list(map(self.name, numbers)), self.new_rows(len(numbers))
        put = self.index.upsert if replaces else self.index.add
        rows[-1, 0] = 1e30 if is_bad else rows[-1, 0]
        if is_bad or (not replaces and self.rows.keys() & set(ids)):
            with pytest.raises(vqkit.InputError, match=r"can't square|already"):
                put(rows, ids)
        else:
            assert put(rows, ids).tolist() == ids
            self.rows.update(zip(ids, self.as_stored(rows), strict=True))

    @rule(numbers=NUMBERS, missing_ok=st.booleans())
    def remove(self, numbers, missing_ok):
        ids = list(map(self.name, numbers))
        if missing_ok or self.rows.keys() >= set(ids):
            removed = [self.rows.pop(name) for name in ids if name in self.rows]
            assert self.index.remove(ids, missing_ok) == len(removed)
        else:
            with pytest.raises(vqkit.InputError, match="nothing was removed"):
                self.index.remove(ids)

    @rule(how=st.sampled_from(["read", "map", "pickle"]))
    def save_and_load(self, how):
        self.index.save(self.path)
        if how == "pickle":
            self.index = pickle.loads(pickle.dumps(self.index))
        else:
            self.index = vqkit.load_index(self.path, mmap=how == "map")

    @rule(numbers=NUMBERS)
    def search_among(self, numbers):
        ids = list(map(self.name, numbers))
        held = [name for name in ids if name in self.rows]
        assert self.index.has(ids).tolist() == [name in self.rows for name in ids]
        found = self.index.search(POOL[:2], len(ids), only=ids)[1]
        for line in found.tolist():
            assert sorted(line[: len(held)]) == sorted(held) and set(line[len(held) :]) <= {-1}

    @invariant()
    def it_holds_the_dictionary(self):
        ids = self.index.ids.tolist()
        assert sorted(ids) == sorted(self.rows) and len(self.index) == len(ids)
        if len(ids) < 5:
            return
        rows, stored = np.array([self.rows[name] for name in ids]), self.index.get(ids)
        is_exact = "Flat" in self.index.factory
        assert np.abs(stored - rows).max() < (1e-5 if is_exact else 1.5)
        queries = stored[[0, len(ids) // 2, -1]]
        values, found = self.index.search(queries, 5)
        assert all(len(set(line)) == 5 for line in found.tolist())
        assert set(found.ravel().tolist()) <= self.rows.keys()
        if is_exact:  # each value is that of its id's row, and a row finds itself
            true = squared(queries, [self.rows[name] for name in found.ravel().tolist()])
            true = true.reshape(3, 3, 5)[range(3), range(3)]
            gaps = 2 - 2 * values if self.index.distance == "cosine" else values
            np.testing.assert_allclose(gaps, true, atol=1e-3)
            assert true[:, 0].max() < 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_an_index_behaves_like_a_dictionary(kind):
    few = settings(max_examples=8, stateful_step_count=15)
    run_state_machine_as_test(lambda: Life(kind), settings=few)
