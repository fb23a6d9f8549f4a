"""What an index's file keeps, and what is refused: damage, and the work of plain faiss."""

import copy
import pickle
import shutil

import faiss
import numpy as np
import pytest
from small_indexes import KINDS, MORE, NAMES, ROWS, contents, small_index

import vqkit
from helpers import ROOT, blobs
from vqkit.runtime import index_file

RELEASED = ROOT / "tests" / "data" / "released"


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("name", sorted(path.stem for path in RELEASED.glob("*.faiss")))
def test_a_released_index_opens_whole_and_goes_on_living(folder, name, mmap):
    shutil.copytree(RELEASED, folder, dirs_exist_ok=True)
    expected, index = np.load("expected.npz"), vqkit.load_index(f"{name}.faiss", mmap=mmap)
    rows = expected["rows"] + (3000 if name == "far-on-disk" else 0)
    assert (len(index), index.codebook) == (300 if name == "far-on-disk" else 295, None)
    for _ in range(2):
        values, ids = index.search(rows[::15], 5)
        np.testing.assert_allclose(values, expected[f"{name} values"], rtol=1e-4, atol=1e-4)
        assert np.mean(ids.astype(str) == expected[f"{name} ids"]) > 0.95  # codes may tie
        index.save(f"{name}.faiss")
        index = vqkit.load_index(f"{name}.faiss")
    last = index.ids[-1:]
    index.upsert(rows[:1], last)
    assert last[0] in index.search(rows[:1], 20)[1]


def test_a_released_codebook_of_fast_scan_codes_keeps_its_meaning():
    book, expected = (
        vqkit.load_codebook(RELEASED / "fast-scan.h5"),
        np.load(RELEASED / "expected.npz"),
    )
    assert np.array_equal(book.encode(expected["rows"]), expected["codes"])
    np.testing.assert_allclose(book.decode(expected["codes"]), expected["decoded"], atol=1e-5)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :]


@pytest.mark.parametrize("strings", [False, True])
def test_any_flipped_bit_or_cut_is_refused(folder, strings):
    index, path = small_index("re-ranked", strings), folder / "index.faiss"
    index.save(path)
    data, own_part = path.read_bytes(), len(faiss.serialize_index(index.faiss))
    places = [*range(40), *range(40, len(data), 397), *range(len(data) - 40, len(data))]
    cuts = [0, 100, own_part // 2, own_part, own_part + 1, len(data) - 200, len(data) - 1]
    for damaged in [*(flipped(data, p) for p in places), *(data[:c] for c in cuts), data + b"\n"]:
        path.write_bytes(damaged)
        with pytest.raises(vqkit.InputError, match="damaged"):
            vqkit.load_index(path)


@pytest.mark.parametrize("kind", ["flat lists", "on disk"])
def test_what_a_mapped_load_leaves_unread_is_checked_before_it_is_written_again(folder, kind):
    vqkit.build(blobs(40_000, 8), 8, on_disk=kind == "on disk" and folder).save("index.faiss")
    path = max(folder.glob("index.faiss*"), key=lambda path: path.stat().st_size)
    path.write_bytes(flipped(path.read_bytes(), 4200))  # between the pages of the fingerprint
    index = vqkit.load_index("index.faiss", mmap=True)
    for call in (
        *(index.check, lambda: index.save("new.faiss"), lambda: index.add(MORE)),
        *(lambda: pickle.dumps(index), lambda: vqkit.load_index("index.faiss")),
    ):
        with pytest.raises(vqkit.InputError, match=r"damaged.*checksum"):
            call()


@pytest.mark.parametrize("has_pread", [True, False])
@pytest.mark.parametrize("kind", ["flat lists", "fast scan", "no lists"])
def test_faiss_is_given_no_piece_before_it_is_checked(folder, kind, has_pread, monkeypatch):
    monkeypatch.setattr(index_file, "_LEAST_PIECE", 1000)
    if not has_pread:
        monkeypatch.delattr("os.pread", raising=False)
    (index := small_index(kind)).save(path := folder / "index.faiss")
    assert contents(vqkit.load_index(path)) == contents(index)
    data, own_part = path.read_bytes(), len(faiss.serialize_index(index.faiss))
    with index_file.IndexFile(path) as file:
        start, stop = file.record()["parts"]["faiss_checksums"]
    assert 8 < stop - start <= index_file.piece_checksum_bytes(own_part)
    for place in (*range(40, own_part - 8, 499), own_part - 8, start):
        # As a count, this would have faiss fail in its own words.
        path.write_bytes(data[:place] + b"\x7f" * 8 + data[place + 8 :])
        with pytest.raises(vqkit.InputError, match="fails its checksum"):
            vqkit.load_index(path)


def test_missing_or_swapped_lists_are_refused(folder):
    small_index("on disk").save("a.faiss")
    vqkit.build(MORE, 4, on_disk=True).save("b.faiss")
    (folder / "b.faiss.ivfdata").replace("a.faiss.ivfdata")
    for name, fault in (("a.faiss", "lists of another index"), ("b.faiss", "isn't beside it")):
        with pytest.raises(vqkit.InputError, match=fault):
            vqkit.load_index(name, mmap=True)


@pytest.mark.parametrize("kind", ["flat lists", "re-ranked", "no lists", "capped"])
def test_string_ids_that_plain_faiss_dropped_are_missed(folder, kind):
    index = small_index(kind)
    index.save("index.faiss")
    for theirs in (faiss.read_index("index.faiss"), index.faiss):
        faiss.write_index(theirs, "again.faiss")
        with pytest.raises(vqkit.InputError, match=r"had string ids.*plain faiss"):
            vqkit.load_index("again.faiss")
    faiss.write_index(small_index(kind, strings=False).faiss, "again.faiss")
    assert vqkit.load_index("again.faiss").ids.tolist() == list(range(600))


def test_a_released_index_that_plain_faiss_wrote_again_is_missed_too(folder):
    shutil.copytree(RELEASED, folder, dirs_exist_ok=True)
    faiss.write_index(faiss.read_index("strings-copies.faiss"), "strings-copies.faiss")
    with pytest.raises(vqkit.InputError, match="had string ids"):
        vqkit.load_index("strings-copies.faiss")


def test_rows_that_plain_faiss_merges_have_no_strings_but_its_removals_count(folder):
    index, other = small_index("flat lists"), small_index("flat lists")
    other.faiss.remove_ids(np.arange(10, 600))
    assert other.ids.tolist() == NAMES[:10]
    index.faiss.merge_from(other.faiss, 0)
    for call in (lambda: index.save("index.faiss"), lambda: index.search(MORE[0])):
        with pytest.raises(vqkit.InputError, match="plain faiss has added or merged"):
            call()
    assert not list(folder.iterdir())


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickle_or_a_copy_works_and_is_independent(folder, kind):
    index = small_index(kind)
    before = contents(index)
    for twin in (pickle.loads(pickle.dumps(index)), copy.deepcopy(index), copy.copy(index)):
        assert contents(twin) == before and twin.tuning == index.tuning
        twin.remove(NAMES[:300])
        if twin.nprobe:
            twin.nprobe = 7
            assert faiss.extract_index_ivf(twin.faiss).nprobe == 7 != index.nprobe
    twin.save("twin.faiss")
    assert contents(vqkit.load_index("twin.faiss")) == contents(twin)
    assert contents(index) == before


@pytest.mark.parametrize(
    ("factory", "distance"),
    [("IVF8,PQ4x4", "l2"), ("OPQ4,IVF8,PQ4x4", "cosine"), ("IVF8,SQ8", "entropy-weighted")],
)
def test_an_index_keeps_its_codebook_and_tuning(folder, factory, distance):
    built = vqkit.build(ROWS, factory, distance=distance)
    built.save("index.faiss"), built.codebook.save("built.h5")
    loaded = vqkit.load_index("index.faiss", mmap=True)
    loaded.add(MORE), loaded.save("later.bin")
    for book in (loaded.codebook, vqkit.load_codebook("later.bin")):
        book.save("kept.h5")
        assert (folder / "kept.h5").read_bytes() == (folder / "built.h5").read_bytes()
    assert vqkit.load_index("later.bin").tuning == built.tuning
    for given in (loaded, "later.bin"):
        assert vqkit.inspect(given, MORE * [9, 1, 1, 1, 1, 1, 1, 1] + 3).drifted
        assert vqkit.export(given, "centers.npy").startswith("8 centers")
        again = vqkit.train(ROWS, 8, init=given, refiner="none")
        assert np.mean(again.assign(ROWS) == built.codebook.assign(ROWS)) > 0.9


def test_an_index_without_a_codebook_says_so():
    path = RELEASED / "strings-copies.faiss"
    for given in (path, vqkit.load_index(path)):
        with pytest.raises(vqkit.InputError, match="holds no codebook"):
            vqkit.train(ROWS[:, :4], 4, init=given)


def test_the_codebook_adds_little_to_the_file(folder):
    index = vqkit.build(blobs(600, 256), "IVF64,PQ4x4", ids=NAMES[:600])
    index.save("index.faiss")
    extra = (folder / "index.faiss").stat().st_size - len(faiss.serialize_index(index.faiss))
    assert extra < 4 * 64 * 256 / 3  # a third of the centers, which it must not repeat


@pytest.mark.parametrize("mmap", [False, True])
def test_any_string_comes_back(folder, mmap):
    names = ["a\0", "a", "line\nbreak", "\udcff", "😀", "-1", " ", "toc.txt"]
    vqkit.build(ROWS[:8], "Flat", ids=names).save("index.faiss")
    index = vqkit.load_index("index.faiss", mmap=mmap)
    assert index.search(ROWS[:8], 9)[1][:, [0, 8]].tolist() == [[name, -1] for name in names]
    assert index.remove("a\0") == 1 and index.ids.tolist() == names[1:]


def test_faiss_can_clone_an_index_far_from_the_origin():
    index = vqkit.build(ROWS + 3000, "IVF8,Flat")
    assert index.codebook.offset is not None
    found = faiss.clone_index(index.faiss).search(MORE + 3000, 3)[1]
    assert np.array_equal(found, index.search(MORE + 3000, 3)[1])
    np.testing.assert_allclose(index.get([1, 2]), ROWS[1:3] + 3000, atol=1e-3)


def test_a_code_is_faiss_own_without_the_rows_to_re_rank_by():
    book = vqkit.train(ROWS, "IVF4,PQ4,RFlat")
    ours, theirs = book.encode(MORE), book.to_faiss().sa_encode(MORE)
    assert (ours.shape[1], theirs.shape[1]) == (5, 5 + 4 * 8)
    assert np.mean(ours == theirs[:, :5]) > 0.99
