"""What this machine's processor can do, and which of its cores a thread may use."""

import ctypes
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")

OPENMP_BINDS = hasattr(os, "sched_setaffinity") and any(map(os.environ.get, _BINDING_VARIABLES))
"""Whether OpenMP was asked to pin threads, as on many clusters. It then pins the thread that loads
it, and each thread that first enters a parallel region, to its first core."""


def has_feature(name: str) -> bool:
    """Whether the processor has a feature, by NumPy's name for it, such as "AVX2"."""
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return bool(features.get(name))


def available_threads() -> int:
    return len(usable_cores()) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> set[int]:
    """This thread's cores, with those that it had before OpenMP pinned it."""
    return os.sched_getaffinity(0) | (_openmp_cores() if OPENMP_BINDS else set())


def _openmp_cores() -> set[int]:
    from threadpoolctl import ThreadpoolController

    cores: set[int] = set()
    for controller in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        library = controller.dynlib
        for place in range(library.omp_get_num_places()):
            numbers = (ctypes.c_int * library.omp_get_place_num_procs(place))()
            library.omp_get_place_proc_ids(place, numbers)
            cores.update(numbers)
    return cores


def unpin_thread() -> None:
    """Let a new thread of ours use all cores, though the one that started it is pinned."""
    if OPENMP_BINDS:
        os.sched_setaffinity(0, usable_cores())


@contextmanager
def keeping_cores() -> Iterator[None]:
    """Undo whatever pinning OpenMP does to this thread inside the block."""
    cores = os.sched_getaffinity(0) if OPENMP_BINDS else None
    try:
        yield
    finally:
        if cores is not None:
            os.sched_setaffinity(0, cores)
