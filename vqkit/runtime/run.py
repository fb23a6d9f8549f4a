"""One job's random generator, threads, memory limit and progress bars."""

from __future__ import annotations

import copy
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from vqkit.errors import whole_number
from vqkit.runtime.memory import Memory
from vqkit.runtime.processor import available_threads, unpin_thread

Item = TypeVar("Item")
Value = TypeVar("Value")

# Waking a thread takes about as long as this many simple operations.
_WORK_PER_TASK = 200_000
_MOST_WORK_PER_TASK = 2e8  # so that Ctrl-C is seen soon


class _Stopped(BaseException):
    """Ends a task early because the job is being abandoned."""


class _Threads(threading.local):
    in_task = False


class _Shared:
    """What a run has in common with its children. A small call never starts the pool."""

    def __init__(self, threads: int) -> None:
        self.thread, self.stopped, self._threads = _Threads(), False, threads
        self._pool: ThreadPoolExecutor | None = None

    def submit(self, task: Callable[[], None]) -> Future[None]:
        self._pool = self._pool or ThreadPoolExecutor(self._threads - 1, "vqkit", unpin_thread)
        return self._pool.submit(task)

    def stop(self) -> None:
        self.stopped = True
        if self._pool is not None:
            self._pool.shutdown()


class Run:
    """The generator, thread pool and progress reporting of one job. Use it in a `with` block."""

    def __init__(
        self,
        seed: int = 0,
        threads: int | None = None,
        memory: int | str | None = None,
        progress: bool = False,
    ) -> None:
        self.seed = whole_number("seed", seed, least=0)
        self.threads = available_threads() if threads is None else whole_number("threads", threads)
        self.memory = Memory(memory)
        self._progress = progress
        self._keys: tuple[int, ...] = ()
        self._shared = _Shared(self.threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._shared.stop()

    @cached_property
    def rng(self) -> np.random.Generator:
        """This run's generator. Tasks in `map` must each take their own from `child`."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=self._keys))

    def child(self, key: int | str) -> Run:
        """A run on the same threads, whose generator depends only on the seed and the keys."""
        child = copy.copy(self)
        child.__dict__.pop("rng", None)
        child._keys = (*self._keys, zlib.crc32(key.encode()) if isinstance(key, str) else int(key))
        return child

    def quiet(self) -> Run:
        """This run without progress bars, for a step of work that has a bar of its own."""
        quiet = copy.copy(self)
        quiet._progress = False
        return quiet

    @property
    def _in_task(self) -> bool:
        return self._shared.thread.in_task

    def checkpoint(self) -> None:
        """Call this now and then in a long task, so that Ctrl-C can end it."""
        if self._shared.stopped:
            raise _Stopped

    def map(
        self, task: Callable[[Item], Value], items: Sequence[Item], title: str | None = None
    ) -> list[Value]:
        """`[task(item) for item in items]` on the threads. Inside another `map` it runs inline."""
        if len(items) < 2 or self._in_task:
            return [self._step(task, item) for item in items]
        results: list[Any] = [None] * len(items)
        failures: dict[int, Exception] = {}
        waiting = iter(range(len(items)))

        def drain(advance: Callable[[], object]) -> None:
            self._shared.thread.in_task = True
            try:
                for index in waiting:
                    try:
                        results[index] = task(items[index])
                    except Exception as error:
                        failures[index] = error
                    if failures or self._shared.stopped:
                        return
                    advance()
            finally:
                self._shared.thread.in_task = False

        with self.progress(title, len(items)) as advance:
            futures = []
            with suppress(RuntimeError):  # no pool takes work once the main thread has ended
                for _ in range(min(self.threads, len(items)) - 1):
                    futures.append(self._shared.submit(partial(drain, advance)))
            try:
                drain(advance)
            except BaseException:  # no task may still run while the caller undoes the work
                self._shared.stop()
                raise
            for future in futures:
                if not future.cancel():
                    future.result()
        self.checkpoint()
        if failures:
            raise failures[min(failures)]  # the same one with any number of threads
        return results

    def _step(self, task: Callable[[Item], Value], item: Item) -> Value:
        self.checkpoint()
        return task(item)

    def split(self, count: int, work: float, per_thread: int = 1) -> list[slice]:
        """Slices of range(count) for threads to share `work` operations.

        They depend on the number of threads, so use them only where no result depends on the cut.
        """
        if work < 2 * _WORK_PER_TASK:
            return [slice(0, count)]
        most = 1 if self._in_task or self.threads == 1 else self.threads * per_thread
        shared = min(most, int(work / _WORK_PER_TASK))
        parts = max(1, min(count, max(shared, int(work / _MOST_WORK_PER_TASK))))
        return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]

    @contextmanager
    def progress(self, title: str | None, steps: int) -> Iterator[Callable[[], object]]:
        """A progress bar that appears on long work. Call what it yields after each step."""
        is_shown = self._progress and hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
        if not is_shown or title is None or self._in_task:
            yield lambda: None
            return
        from tqdm import tqdm

        bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
        with tqdm(desc=title, total=steps, delay=0.5, leave=False, bar_format=bar_format) as bar:
            yield bar.update
