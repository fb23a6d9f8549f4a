"""Changes to an index in memory: all or nothing, among threads, and beside plain faiss."""

import copy
import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import numpy as np
import pytest
from small_indexes import MORE, NAMES, ROWS, contents, small_index

import vqkit
from helpers import blobs
from vqkit.codebook.layers import Layers
from vqkit.index.store.id_tables import NumberSet
from vqkit.index.store.lists import list_ids
from vqkit.runtime.faiss_loader import serial_faiss
from vqkit.runtime.locks import ReadWriteLock

CHANGES = {
    "add": lambda index: index.add(MORE[:3], NAMES[600:603]),
    "upsert": lambda index: index.upsert(MORE[:3], NAMES[599:602]),
    "remove": lambda index: index.remove(NAMES[:3]),
}


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["re-ranked", "no lists", "copies"])
def test_ctrl_c_anywhere_in_a_change_leaves_all_of_it_or_nothing(kind, change):
    index, outcomes = small_index(kind), []
    before = contents(index)
    CHANGES[change](index)
    after = contents(index)
    for line in itertools.count(0, 7):
        index, lines = small_index(kind), itertools.count()

        def trace(frame, event, _, lines=lines, line=line):
            if "vqkit/index/" not in frame.f_code.co_filename:
                return None
            if event == "line" and next(lines) == line:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.001)
            return trace

        try:
            sys.settrace(trace), threading.settrace(trace)
            CHANGES[change](index)
            sys.settrace(None)
            if next(lines) <= line:
                break
            time.sleep(0.3)  # the signal is on its way
        except KeyboardInterrupt:
            outcomes.append(contents(index))
        finally:
            sys.settrace(None), threading.settrace(None)
    assert before in outcomes and after in outcomes
    assert all(outcome in (before, after) for outcome in outcomes)


@pytest.mark.parametrize("kind", ["copies", "re-ranked", "on disk"])
def test_any_mix_of_calls_from_threads_is_safe(folder, kind):
    index = small_index(kind, strings=False)

    def work(turn):
        rows = MORE[10 * turn : 10 * turn + 10]
        ids = index.add(rows)
        index.remove([turn]), index.upsert(rows[:1], [100 + turn])
        assert np.abs(index.get(ids) - rows).max() < 1
        assert index.search(rows, 3)[1].min() >= 0
        if turn % 8 == 0:
            index.save("index.faiss")
        return ids

    with ThreadPoolExecutor(4) as pool:
        given = np.concatenate(list(pool.map(work, range(40))))
    assert sorted(given) == list(range(600, 1000))
    assert index.ids.tolist() == list(range(40, 1000))
    assert len(vqkit.load_index("index.faiss")) > 600


def test_readers_run_side_by_side():
    lock, both = ReadWriteLock(), threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda _: lock.read(both.wait), range(2))) == [0, 1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("loaded", [False, True])
def test_a_forked_worker_searches_and_changes_on_disk_lists(folder, loaded):
    index = vqkit.build(ROWS, 8, on_disk=folder)
    if loaded:
        index.save("index.faiss")
        index = vqkit.load_index("index.faiss")
    expected, inside, go_on = contents(index), threading.Event(), threading.Event()
    reader = threading.Thread(target=index._lock.read, args=(lambda: (inside.set(), go_on.wait()),))
    reader.start(), inside.wait()
    if (child := os.fork()) == 0:
        try:
            os._exit(contents(index) != expected or index.remove([5]) != 1)
        finally:
            os._exit(2)
    go_on.set(), reader.join()
    assert os.waitpid(child, 0)[1] == 0
    index.save("parent.faiss")
    assert contents(vqkit.load_index("parent.faiss")) == expected


def test_a_string_is_an_id_and_only_a_path_names_a_file(folder):
    Path("toc.txt").write_text("b\nc\n")
    index = vqkit.build(ROWS[:4], "Flat", ids=["toc.txt", "b", "c", "d"])
    assert (index.remove("toc.txt"), index.ids.tolist()) == (1, ["b", "c", "d"])
    assert (index.remove(Path("toc.txt")), index.ids.tolist()) == (2, ["d"])


def test_membership_never_raises():
    numbered, named = small_index("flat lists", False), small_index("flat lists")
    odd = [None, -1, 2.5, 2**70, "", "x", (1,), b"\xff", 600]
    assert not any(value in index for value in odd for index in (numbered, named))
    assert np.int32(5) in numbered and NAMES[5] in named and "5" not in numbered
    with pytest.raises(vqkit.InputError, match="the id 600 isn't in"):
        numbered.get([1, 600])


@pytest.mark.parametrize("kind", ["flat lists", "re-ranked", "on disk", "fast scan without lists"])
def test_an_index_can_be_emptied_and_filled_again(folder, kind):
    index = small_index(kind)
    index.remove(index.ids), index.save("index.faiss")
    index = vqkit.load_index("index.faiss")
    assert (len(index), index.outgrown, index.search(MORE[:1], 2)[1].tolist()) == (
        0,
        None,
        [[-1, -1]],
    )
    index.add(MORE, NAMES[:400])
    assert index.search(MORE[7], 1)[1].tolist() == [[NAMES[7]]]


@pytest.mark.parametrize("map_type", [faiss.DirectMap.Array, faiss.DirectMap.Hashtable])
@pytest.mark.parametrize("kind", ["flat lists", "fast scan"])
def test_a_direct_map_stays_right(kind, map_type):
    index = vqkit.build(ROWS, codebook=small_index(kind).codebook)
    index.faiss.set_direct_map_type(map_type)
    index.add(MORE), index.remove(range(0, 900, 3)), index.upsert(MORE[:1], [1])
    np.testing.assert_array_equal(index.faiss.reconstruct_batch(index.ids), index.get(index.ids))


@pytest.mark.parametrize(
    "factory",
    [
        *("IDMap2,Flat", "IDMap2,IVF4,Flat", "IDMap,IVF4,PQ4x4np,Refine(SQ8)", "IDMap,PQ7x4fs"),
        *("IDMap,PCA6,IVF4,PQ6x4fs,Refine(SQfp16)", "IVF16(PQ4x4fs,RFlat),PQ8x4fsr"),
    ],
)
def test_a_plain_faiss_index_is_updated_as_faiss_itself_would_fill_it(folder, factory):
    width = 7 if "PQ7" in factory else 8
    rows, more = (np.ascontiguousarray(part[:, :width]) for part in (ROWS, MORE))

    def filled(rows, ids):
        index = faiss.clone_index(trained)
        if isinstance(index, faiss.IndexIDMap):
            index.index.add(rows), faiss.copy_array_to_vector(ids, index.id_map)
            index.ntotal = len(ids)
        else:
            index.add_with_ids(rows, ids)
        return index

    trained, ids = faiss.index_factory(width, factory), np.arange(1000) * 3
    trained.train(rows)
    faiss.write_index(filled(rows, ids[:600]), "index.faiss")
    index = vqkit.load_index("index.faiss")
    index.add(more[:399], ids[600:999]), index.remove(ids[:100]), index.add(more[399], ids[999:])
    index.save("index.faiss")
    ours, theirs = faiss.read_index("index.faiss"), filled(np.vstack([rows, more])[100:], ids[100:])
    assert (type(ours), ours.ntotal) == (type(theirs), 900)
    assert np.isclose(ours.search(more, 1)[0], theirs.search(more, 1)[0], atol=1e-3).mean() > 0.97
    if factory == "IDMap2,Flat":
        np.testing.assert_array_equal(index.faiss.reconstruct(2997), more[-1])


@pytest.mark.parametrize("factory", ["Flat", "HNSW8", "IDMap,HNSW8", "IVF4,PQ4x4np,RFlat"])
def test_an_index_that_cant_be_updated_is_refused_before_any_change(folder, factory):
    theirs = faiss.index_factory(8, factory)
    theirs.train(ROWS)
    theirs.add_with_ids(ROWS, np.arange(600)) if "IDMap" in factory else theirs.add(ROWS)
    faiss.write_index(theirs, "index.faiss")
    index = vqkit.load_index("index.faiss", mmap=True)
    for change in (lambda: index.add(MORE), lambda: index.remove([1])):
        with pytest.raises(vqkit.InputError, match="can't update it"):
            change()
    assert np.array_equal(index.search(MORE, 3)[1], theirs.search(MORE, 3)[1])
    np.testing.assert_array_equal(index.get([5]), ROWS[5:6])


def test_rows_that_the_cap_would_hide_are_refused():
    index = vqkit.build(blobs(3000, 8), "IVF32,Flat", max_list_size=200)
    before, topic = contents(index), blobs(1000, 8, centers=1, spread=0.1, seed=3)
    with pytest.raises(vqkit.InputError, match=r"couldn't be found again.*Build the index again"):
        index.add(topic)
    assert contents(index) == before
    index.nprobe = 5
    ids = index.add(topic[:250])
    assert index.list_sizes.max() == 200
    assert np.array_equal(index.search(topic[:250], 1)[1][:, 0], ids)
    index.upsert(topic[:250], ids)  # the old rows make room for the new


@pytest.mark.parametrize(
    ("kind", "value"), [("flat lists", 1e30), ("no lists", 1e30), ("capped", 1e-25)]
)
def test_a_row_that_could_never_be_found_is_refused_wherever_it_is(kind, value):
    index, rows = small_index(kind, strings=False), MORE.copy()
    rows[300] = value
    for call in (lambda: index.add(rows), lambda: vqkit.build(rows, codebook=index.codebook)):
        with pytest.raises(vqkit.InputError, match="can't square"):
            call()
    assert len(index) == index.faiss.ntotal or kind == "capped"


def test_ids_for_no_rows_are_refused():
    index = small_index("flat lists", strings=False)
    assert len(index.add(MORE[:0])) == len(index.upsert(MORE[:0], [])) == 0
    with pytest.raises(vqkit.InputError, match="0 rows, but there are 2 ids"):
        index.upsert(MORE[:0], [1, 2])


def test_automatic_ids_end_at_the_largest():
    index = vqkit.build(ROWS[:2], "Flat", ids=[0, 2**63 - 3])
    with pytest.raises(vqkit.InputError, match=r"would pass 2\^63 - 2"):
        index.add(MORE[:2])
    assert index.add(MORE[0]).tolist() == [2**63 - 2]


@pytest.mark.parametrize("distance", ["l2", "inner-product"])
def test_rows_added_singly_go_where_a_batch_would(distance):
    built = vqkit.build(ROWS, "IVF8,Flat", spill=1, distance=distance)
    lists = []
    for size in (1, 400):
        index = vqkit.build(ROWS, codebook=built.codebook, spill=1)
        for start in range(0, 400, size):
            index.add(MORE[start : start + size])
        held = list_ids(Layers.of(index.faiss).core)
        lists.append({(number, row) for number, ids in enumerate(held) for row in ids.tolist()})
    assert len(lists[0] ^ lists[1]) <= 4 and len(lists[0]) > 1900


@pytest.mark.parametrize("kind", ["fast scan", "re-ranked", "capped"])
def test_one_rows_add_works_in_place_and_touches_only_its_own_lists(kind, monkeypatch):
    index, asked = small_index(kind), []
    inside, size_of = index.faiss, faiss.InvertedLists.list_size
    monkeypatch.setattr(
        faiss.InvertedLists, "list_size", lambda lists, j: (asked.append(j), size_of(lists, j))[1]
    )
    index.add(MORE[0], ["new"])
    assert index.faiss is inside and 1 <= len(set(asked)) <= 2


@pytest.mark.parametrize(
    ("options", "added", "reason"),
    [
        ({}, blobs(9000, 8, seed=4), None),
        ({}, blobs(16_000, 8, seed=4), "4.2 times the 5,000"),
        ({}, blobs(5000, 8, centers=1, spread=0.05), "crowd into few lists"),
        ({"max_list_size": 200}, blobs(900, 8, seed=4), "92% of the room"),
    ],
)
def test_an_index_says_when_it_is_outgrown(options, added, reason):
    index = vqkit.build(blobs(5000, 8), "IVF32,Flat", **options)
    assert index.outgrown is None
    index.nprobe = 32
    index.add(added)
    assert index.outgrown is None if reason is None else reason in index.outgrown


@pytest.mark.parametrize("as_given", [np.asarray, np.ndarray.tolist])
@pytest.mark.parametrize("name", ["toc.txt", 7000])
def test_one_flat_row_takes_its_id_by_itself(folder, name, as_given):
    Path("toc.txt").write_text("another\n")
    index = small_index("flat lists", strings=isinstance(name, str))
    assert index.add(as_given(MORE[0]), name).tolist() == [name]
    assert index.upsert(as_given(MORE[1]), name).tolist() == [name]
    assert len(index) == 601 and np.allclose(index.get(name), MORE[1], atol=1e-5)


@pytest.mark.parametrize("spacing", [1, 2**40])
@pytest.mark.parametrize("codes", ["Flat", "PQ8x4fs"])
def test_a_removal_on_threads_leaves_what_faiss_leaves(codes, spacing, monkeypatch):
    ids = np.arange(600) * spacing
    index = vqkit.build(ROWS, f"IVF8,{codes}", ids=ids)
    twin, lists = copy.deepcopy(index), list_ids(Layers.of(index.faiss).core)
    gone = np.unique(np.r_[ids[::3], lists[0]])  # one list is emptied
    monkeypatch.setattr("vqkit.runtime.run._WORK_PER_TASK", 10)
    monkeypatch.setattr("vqkit.index.store.lists._SHORT_LIST_ROWS", 0)
    for some in (gone, np.setdiff1d(ids, gone)[:50]):
        with serial_faiss():
            assert index.remove(some, threads=3) == twin.faiss.remove_ids(some)
        assert contents(index)[:2] == contents(twin)[:2]
        assert np.array_equal(index.search(MORE, 5)[0], twin.search(MORE, 5)[0])


def test_a_batch_with_copies_is_placed_as_its_rows_are_without_comparing_all_centers(monkeypatch):
    index = vqkit.build(blobs(3000, 8), "IVF300,Flat", spill=1.0)
    twin = copy.deepcopy(index)
    monkeypatch.delattr("vqkit.index.updating.place_rows")
    index.add(MORE[:150]), twin.add(MORE[:75]), twin.add(MORE[75:150])
    assert index.list_sizes.tolist() == twin.list_sizes.tolist()
    assert index.list_sizes.sum() > 6200


@pytest.mark.parametrize("count", [1, 2, 512, 513, 3000])
def test_many_integer_ids_are_looked_up_as_numpy_would(count):
    held = np.sort(np.random.default_rng(count).choice(np.arange(5, 4000), count, replace=False))
    asked = np.random.default_rng(0).permutation(4100)
    assert np.array_equal(NumberSet(held).holds(asked), np.isin(asked, held))
