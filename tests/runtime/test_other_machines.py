"""Settings and systems that differ from this one's. Windows is simulated."""

import os
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import vqkit
from helpers import blobs, python
from vqkit.runtime import faiss_loader

CORES_OF_EACH_THREAD = """
import os, threading
cores = os.sched_getaffinity(0)
{first}
import numpy as np
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss
from vqkit.runtime.run import Run
load_faiss()
assert Run().threads == len(cores)
both, rows = threading.Barrier(2), np.ones((50, 4), "f4")

def task(_):
    both.wait()
    with serial_faiss() as faiss:
        faiss.knn(rows, rows, 1)
    return os.sched_getaffinity(0) == cores

with Run(threads=2) as run:
    print(sum(run.map(task, [0, 1])))
"""


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", str)(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("setting", "first", "free_threads"),
    [({"OMP_PROC_BIND": "true"}, "", 2), ({"OMP_PLACES": "threads"}, "import faiss", 1)],
)
def test_openmp_doesnt_pin_our_threads(setting, first, free_threads):
    """A caller that loads faiss by itself stays pinned, as it asked."""
    done = python("-c", CORES_OF_EACH_THREAD.format(first=first), **setting)
    assert int(done.stdout) == free_threads


def test_kernels_compile_though_the_users_own_code_doesnt(tmp_path):
    script = """
import numba, numpy as np
from vqkit.kernels.jit import kernel
from vqkit.kernels.lanes import splat, store

@kernel
def fill(out):
    store(out, 0, splat(np.float32(np.arange(4).sum())))

fill(out := np.zeros(16, "f4"))
assert (out == 6).all() and numba.njit(fill.py_func) is fill.py_func
"""
    (tmp_path / "script.py").write_text(script)
    python(tmp_path / "script.py", NUMBA_DISABLE_JIT="1")


def test_a_thread_count_for_the_whole_process_is_put_back_by_the_last_to_leave(monkeypatch):
    counts = [8]
    faiss = SimpleNamespace(
        omp_get_max_threads=lambda: counts[-1], omp_set_num_threads=counts.append
    )
    monkeypatch.setattr(faiss_loader, "load_faiss", lambda: faiss)
    monkeypatch.setattr(faiss_loader, "_THREAD_COUNT", faiss_loader._SharedThreadCount())
    entered, may_leave = threading.Event(), threading.Event()

    def stay_longer():
        with faiss_loader.serial_faiss():
            entered.set()
            may_leave.wait()

    with faiss_loader.serial_faiss():
        (other := threading.Thread(target=stay_longer)).start()
        entered.wait()
    while_one_is_inside = counts[-1]
    may_leave.set(), other.join()
    assert (while_one_is_inside, counts[-1]) == (1, 8)


def deny(*_, **__):
    raise PermissionError(13, "Access is denied")


def test_a_mapped_result_that_cant_be_replaced_is_named(folder, monkeypatch):
    book = vqkit.train(blobs(100), 4)
    labels = np.array(book.assign(blobs(100), "labels.npy"))
    monkeypatch.setattr(Path, "replace", deny)
    with pytest.raises(vqkit.InputError, match=r"labels\.npy.*in use"):
        book.assign(blobs(50), "labels.npy")
    assert [path.name for path in folder.iterdir()] == ["labels.npy"]
    assert np.array_equal(np.load("labels.npy"), labels)


def test_a_system_without_linuxs_calls_gives_the_same_centers(folder, monkeypatch):
    np.save("rows.npy", blobs(500))
    expected = vqkit.cluster("rows.npy", 4).centers
    for name in ("sched_getaffinity", "sched_setaffinity", "posix_fadvise"):
        monkeypatch.delattr(os, name, raising=False)
    assert np.array_equal(vqkit.cluster("rows.npy", 4).centers, expected)
