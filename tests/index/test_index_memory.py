"""A memory limit counts the loaded index and faiss's own tables."""

import pickle
import re

import numpy as np
import pytest
from small_indexes import MORE, ROWS

import vqkit
from helpers import blobs
from vqkit.codebook.codec import codec_of
from vqkit.codebook.layers import Layers
from vqkit.index.store import lists
from vqkit.runtime.memory import RESERVE

WIDE = blobs(1100, 32)


def table_of(index):
    return Layers.of(index.faiss).held_table_bytes


@pytest.fixture(scope="module")
def book():
    """Its precomputed table takes 17 MB, and its index under 1 MB."""
    return vqkit.train(WIDE, "IVF512,PQ32", refiner="none")


def test_the_precomputed_table_is_made_only_where_it_fits(book, folder):
    roomy, tight = (vqkit.build(WIDE, codebook=book, memory=limit) for limit in (None, "470MB"))
    assert (table_of(roomy), table_of(tight)) == (512 * 32 * 1024, 0)
    roomy.save("index.faiss")
    loaded = vqkit.load_index("index.faiss"), vqkit.load_index("index.faiss", "470MB")
    assert list(map(table_of, loaded)) == [table_of(roomy), 0]
    np.testing.assert_allclose(*(index.search(WIDE[:50])[0] for index in loaded), atol=1e-3)
    with pytest.raises(vqkit.InputError, match="holding the index"):
        loaded[0].search(WIDE[:50], memory="460MB")
    loaded[0].add(WIDE[:50], memory="460MB")
    assert table_of(loaded[0]) == 0 and loaded[0].search(WIDE[:1], 2)[1].max() == 1100


def test_a_large_table_for_narrow_subvectors_is_never_made(book, monkeypatch):
    monkeypatch.setattr("vqkit.codebook.layers._LARGE_TABLE_BYTES", 1)
    assert table_of(vqkit.build(WIDE, codebook=book)) == 0
    assert table_of(vqkit.build(WIDE, "IVF4,PQ4x4")) == 4 * 4 * 16 * 4


def test_what_codes_rows_in_a_ray_task_has_no_table(book):
    for codec in (codec_of(book), pickle.loads(pickle.dumps(codec_of(book)))):
        assert codec.layers.held_table_bytes == 0


def test_a_change_counts_the_loaded_index_and_names_a_limit_that_works(folder):
    vqkit.build(blobs(40_000, 32), "Flat").save("index.faiss")  # 5 MB
    with pytest.raises(vqkit.InputError, match="mmap=True"):
        vqkit.load_index("index.faiss", RESERVE + 4_000_000)
    mapped = vqkit.load_index("index.faiss", RESERVE + 4_000_000, mmap=True)
    assert mapped.search(WIDE[:1], memory=RESERVE + 4_000_000)[1].min() >= 0
    index = vqkit.load_index("index.faiss", RESERVE + 8_000_000)
    with pytest.raises(vqkit.InputError, match="adding 1 rows") as refusal:
        index.add(WIDE[:1], memory=RESERVE + 8_000_000)
    assert index.add(WIDE[:1], memory=re.search('memory="(.*?)"', str(refusal.value))[1]) == 40_000


def test_the_old_room_of_lists_that_grow_is_given_back(folder, monkeypatch):
    vqkit.build(ROWS, "IVF8,Flat").save("index.faiss")
    index, calls = vqkit.load_index("index.faiss"), []
    monkeypatch.setattr(lists, "REGROWN_BYTES", 7000)
    monkeypatch.setattr(lists, "give_back", lambda: calls.append(1))
    ids = index.add(MORE)
    assert len(calls) == 4 and np.array_equal(index.get(ids), MORE)
