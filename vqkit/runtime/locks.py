"""Sharing one changing object among threads, safely under Ctrl-C and across a fork."""

import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class ReadWriteLock:
    """Lets readers run side by side, and a writer alone. A waiting writer holds off new readers.

    Each reader holds a plain lock of its own, in a `with` block. A count of readers would stay
    wrong for good if Ctrl-C came between counting and `try`.
    """

    def __init__(self) -> None:
        self._reset()
        _LOCKS.add(weakref.ref(self, _LOCKS.discard))

    def _reset(self) -> None:
        self._gate = threading.RLock()
        self._readers: set[Any] = set()

    def read(
        self, work: Callable[Arguments, Value], *args: Arguments.args, **keywords: Arguments.kwargs
    ) -> Value:
        with (mine := threading.Lock()):
            with self._gate:
                self._readers.add(mine)
            try:
                return work(*args, **keywords)
            finally:
                self._readers.discard(mine)

    def write(self, work: Callable[[], Value], stop: Callable[[], object] = lambda: None) -> Value:
        """Run `work` alone, and where no signal can break it off halfway.

        Python raises a signal's exception in the main thread, between any two steps. So there the
        work goes to another thread. On Ctrl-C, `stop` asks it to give up where that is safe.
        """
        if threading.current_thread() is not threading.main_thread():
            return self._alone(work)
        outcome: Future[Value] = Future()

        def settle() -> None:
            try:
                outcome.set_result(self._alone(work))
            except BaseException as error:
                outcome.set_exception(error)

        worker = threading.Thread(target=settle, name="vqkit-change")
        try:
            worker.start()
        except RuntimeError:  # no thread starts while Python exits
            return self._alone(work)
        try:
            worker.join()
        except BaseException:
            stop()
            outcome.exception()
            raise
        return outcome.result()

    def _alone(self, work: Callable[[], Value]) -> Value:
        with self._gate:
            for reader in self._readers.copy():
                with reader:
                    self._readers.discard(reader)
            return work()


_LOCKS: set[weakref.ref[ReadWriteLock]] = set()  # a WeakSet can't be read while threads add to it
_HELD_FOR_FORK = threading.local()


def _living() -> list[ReadWriteLock]:
    return sorted(filter(None, (lock() for lock in _LOCKS.copy())), key=id)


def _before_fork() -> None:
    """Wait for changes to end, or the child would get half of one."""
    _HELD_FOR_FORK.locks = held = []
    for lock in _living():
        lock._gate.acquire()
        held.append(lock)


def _in_parent() -> None:
    while _HELD_FOR_FORK.locks:
        _HELD_FOR_FORK.locks.pop()._gate.release()


def _in_child() -> None:
    _HELD_FOR_FORK.locks = []
    for lock in _living():
        lock._reset()  # the threads that were reading don't exist here


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
