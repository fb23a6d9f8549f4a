"""A save is one atomic commit, whoever else is writing and wherever it is stopped."""

import errno
import io
import itertools
import os
import shutil
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import faiss
import numpy as np
import psutil
import pytest
from small_indexes import MORE, NAMES, ROWS, contents, files_in, small_index

import vqkit
from helpers import ROOT
from vqkit.cli.serving import update

STEPS = {
    "open",
    "write",
    "flush",
    "truncate",
    "fsync",
    "replace",
    "link",
    "unlink",
    "posix_fallocate",
}


@contextmanager
def at_each_step(act, every_write=True):
    """Call `act` around each of our calls that opens, writes, syncs, renames or deletes."""
    writes = itertools.count()

    def watch(frame, event, function):
        if event in ("c_call", "c_return") and function.__name__ in STEPS:
            owner = function.__self__
            is_io = isinstance(owner, io.BufferedRandom | io.BufferedWriter) or owner in (
                sys.modules[os.name],
                sys.modules["_io"],
            )
            if frame.f_code.co_name == "write" and not every_write and next(writes) % 40 > 1:
                return  # faiss's part takes dozens of writes, which are all alike
            while frame is not None and "filelock" not in frame.f_code.co_filename:
                frame = frame.f_back
            if is_io and frame is None:
                act(event == "c_call")

    sys.setprofile(watch), threading.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None), threading.setprofile(None)


def run_update(add="more.npy", ids="ids.txt", remove=NAMES[7], path="live/index.faiss"):
    options = {"key": None, "threads": 1, "memory": None, "progress": False}
    update.callback(path, (add,), (), ids, remove, None, False, path, True, **options)


@pytest.fixture(params=["flat lists", "on disk", "released"])
def live(request, folder):
    """A folder with an index in it, and beside it rows to add."""
    live = folder / "live"
    live.mkdir()
    width = 8
    if request.param == "released":
        width, name = 4, "strings-on-disk.faiss"
        for path in (ROOT / "tests/data/released").glob(f"{name}*"):
            shutil.copy(
                path,
                live
                / (
                    path.name if ".ivfdata" in path.name else path.name.replace(name, "index.faiss")
                ),
            )
    else:
        small_index(request.param).save(live / "index.faiss")
    np.save("more.npy", MORE[:9, :width])
    Path("ids.txt").write_text("\n".join(NAMES[600:609]), encoding="utf-8")
    return live


def seen(folder):
    index = vqkit.load_index(folder / "index.faiss")
    return tuple(index.ids), index.get(index.ids).tobytes()


def lay_out(files, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, data in files:
        (folder / name).write_bytes(data)
    return folder


class Disk:
    """What a kill or a power cut could leave of a folder.

    A power cut keeps only the bytes that were synced, and any of the changes to names that weren't.
    """

    def __init__(self, folder):
        self.folder, self.held, self.outcomes = folder, {}, set()
        self.names = self.look()
        self.synced = {inode: self.read(inode) for inode in self.names.values()}

    def look(self):
        names = {p.name: p.stat().st_ino for p in self.folder.iterdir() if p.suffix != ".lock"}
        for name, inode in names.items():  # held open, so that no other file gets its number
            if inode not in self.held:
                self.held[inode] = os.open(self.folder / name, os.O_RDONLY)
        return names

    def read(self, inode):
        return os.pread(self.held[inode], 1 << 20, 0)

    def note_sync(self, descriptor):
        status, names = os.fstat(descriptor), self.look()
        if stat.S_ISDIR(status.st_mode):
            self.names = names
        else:
            self.synced[status.st_ino] = self.read(status.st_ino)

    def after_power_cut(self):
        now = self.look()
        choices = [{(n, self.names.get(n)), (n, now.get(n))} for n in {*now, *self.names}]
        return {
            frozenset((name, self.synced.get(inode, b"")) for name, inode in names if inode)
            for names in itertools.product(*choices)
        }

    def stop_here(self, _):
        self.outcomes |= self.after_power_cut()
        self.outcomes.add(
            frozenset((name, self.read(inode)) for name, inode in self.look().items())
        )


@pytest.mark.skipif(os.name != "posix", reason="the model is of POSIX's syncs")
def test_a_kill_or_power_cut_at_any_step_leaves_the_old_index_or_the_new(live, folder, monkeypatch):
    old, disk = seen(live), Disk(live)
    monkeypatch.setattr(os, "fsync", disk.note_sync)
    with at_each_step(disk.stop_here):
        run_update()
    new, kept = seen(live), disk.after_power_cut()
    for descriptor in disk.held.values():
        os.close(descriptor)
    monkeypatch.setattr(os, "fsync", int)
    assert old != new and len(disk.outcomes) >= 5
    assert {seen(lay_out(files, folder / "left")) for files in disk.outcomes} == {old, new}
    assert {seen(lay_out(files, folder / "left")) for files in kept} == {new}
    for files in disk.outcomes:  # nothing that is left stands in the next save's way
        index = vqkit.load_index(lay_out(files, folder / "left") / "index.faiss")
        index.save("left/index.faiss")
        assert not list(folder.glob("left/.index.faiss*"))


@pytest.mark.parametrize(
    ("live", "fault"),
    [("flat lists", KeyboardInterrupt), ("on disk", KeyboardInterrupt), ("released", OSError)],
    indirect=["live"],
)
def test_a_fault_at_any_step_of_a_save_leaves_one_index_whole(live, folder, fault, monkeypatch):
    monkeypatch.setattr(os, "fsync", abs)  # only for speed
    monkeypatch.setitem(globals(), "STEPS", STEPS | {"abs"})
    files, old, outcomes = [(p.name, p.read_bytes()) for p in live.iterdir()], seen(live), set()
    for step in itertools.count():
        index = vqkit.load_index(lay_out(files, live) / "index.faiss")
        index.remove(NAMES[7])
        steps = itertools.count()

        def fail(is_before, steps=steps, step=step):
            if (is_before or fault is KeyboardInterrupt) and next(steps) == step:
                raise fault(errno.ENOSPC, "No space left on device")

        with suppress(KeyboardInterrupt, vqkit.InputError), at_each_step(fail, every_write=False):
            index.save(live / "index.faiss")
        outcomes.add(seen(live))
        index.save(live / "index.faiss")  # the index in memory is unharmed
        new = seen(live)
        if next(steps) <= step:
            break
    assert outcomes == {old, new} and NAMES[7] not in new[0] and step > 8


@pytest.mark.parametrize("kind", ["flat lists", "on disk"])
def test_updates_of_one_file_at_once_all_apply(folder, kind):
    small_index(kind).save("index.faiss")
    for writer in range(3):
        np.save(f"{writer}.npy", MORE[writer : writer + 1])
        Path(f"{writer}.txt").write_text(f"new {writer}")
    with ThreadPoolExecutor(3) as pool:
        done = [
            pool.submit(run_update, f"{n}.npy", f"{n}.txt", NAMES[n], "index.faiss")
            for n in range(3)
        ]
        while not all(future.done() for future in done):  # a reader never meets half of a save
            assert len(vqkit.load_index("index.faiss")) == 600
    assert [future.result() for future in done] == [None] * 3
    assert set(vqkit.load_index("index.faiss").ids) == {*NAMES[3:600], "new 0", "new 1", "new 2"}


def test_a_save_that_would_lose_another_writers_change_is_refused(folder):
    small_index("flat lists").save("index.faiss")
    first, second = vqkit.load_index("index.faiss"), vqkit.load_index("index.faiss")
    first.upsert(MORE[:1], NAMES[:1]), second.remove(NAMES[1])
    first.save("index.faiss"), first.save("index.faiss")
    with pytest.raises(vqkit.InputError, match="another writer has changed it"):
        second.save("index.faiss")
    assert contents(vqkit.load_index("index.faiss")) == contents(first)
    assert files_in(folder) == ["index.faiss"]


def test_no_save_harms_another_saved_index(folder):
    built = [vqkit.build(rows, "IVF4,Flat", on_disk="lists.ivfdata") for rows in (ROWS, MORE)]
    for index, name in zip(built, ("v1.faiss", "v2.faiss"), strict=True):
        index.save(name)
    built[0].save("twin.faiss")
    shutil.copy("v1.faiss", "backup.faiss")  # it names the same lists
    expected = contents(built[0])
    built[0].remove([1])
    built[0].save("v1.faiss")
    assert [len(vqkit.load_index(name)) for name in ("v1.faiss", "v2.faiss")] == [599, 400]
    for name in ("twin.faiss", "backup.faiss"):
        assert contents(vqkit.load_index(name)) == expected


def test_saving_over_an_index_removes_its_side_files(live):
    reader = vqkit.load_index(live / "index.faiss", mmap=True)
    ids = reader.ids
    before = reader.get(ids)
    run_update()
    on_disk = reader._stored.lists_file is not None
    assert files_in(live) == ["index.faiss", "index.faiss.ivfdata"][: 1 + on_disk]
    small_index("no lists", strings=False).save(live / "index.faiss")
    assert files_in(live) == ["index.faiss"]
    assert np.array_equal(reader.get(ids), before)


def test_rebuilt_lists_keep_the_name_that_was_asked_for(folder):
    for rows in (ROWS, MORE):
        vqkit.build(rows, "IVF4,Flat", on_disk="lists.ivfdata").save("index.faiss")
        assert files_in(folder) == ["index.faiss", "lists.ivfdata"]
    theirs = faiss.read_index("index.faiss", faiss.IO_FLAG_ONDISK_SAME_DIR)
    assert theirs.search(MORE[5:6], 1)[1].tolist() == [[5]]


def test_threads_may_save_one_index_under_several_names(folder):
    index, names = small_index("on disk"), [f"{number}.faiss" for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(index.save, names))
    for name in names:
        assert f"{name}.ivfdata".encode() in Path(name).read_bytes()[:2000]
        assert len(vqkit.load_index(name)) == 600


def test_faiss_without_on_disk_lists_as_on_windows(folder, monkeypatch):
    small_index("on disk").save("disk.faiss")
    monkeypatch.delattr(faiss, "OnDiskInvertedLists")
    vqkit.build(ROWS, "IVF4,Flat").save("index.faiss")
    for mmap in (False, True):
        assert vqkit.load_index("index.faiss", mmap=mmap).add(MORE)[0] == 600
    for call in (
        lambda: vqkit.load_index("disk.faiss"),
        lambda: vqkit.build(ROWS, 4, on_disk=True),
    ):
        with pytest.raises(vqkit.InputError, match="on-disk lists, which faiss lacks here"):
            call()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's list of mapped files")
@pytest.mark.parametrize("kind", ["flat lists", "re-ranked", "no lists"])
def test_a_file_in_use_cant_be_renamed_over_as_on_windows(folder, monkeypatch, kind):
    rename, process = os.replace, psutil.Process()

    def rename_unless_in_use(source, target):
        used = Path("/proc/self/maps").read_text() + str(process.open_files())
        if str(source) in used or str(target) in used:
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        rename(source, target)

    monkeypatch.setattr(os, "replace", rename_unless_in_use)
    small_index(kind).save("index.faiss")
    plain = vqkit.load_index("index.faiss")
    for removed in ([], NAMES[:2]):
        mapped = vqkit.load_index("index.faiss", mmap=True)
        assert mapped.codebook is not None and mapped.search(MORE[0], 1)[1][0, 0] in plain
        if removed:
            mapped.remove(removed)
        mapped.save("index.faiss")
    reader, writer = (vqkit.load_index("index.faiss", mmap=mmap) for mmap in (True, False))
    with pytest.raises(
        vqkit.InputError, match="Windows can't replace a file that a process has open"
    ):
        writer.save("index.faiss")
    assert (len(reader), files_in(folder)) == (598, ["index.faiss"])
