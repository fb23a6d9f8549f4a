"""Running the same tasks on a Ray cluster, whose workers read their own blocks."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from vqkit.errors import InputError, optional_module
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.output import collect
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors, Selection, Vectors
from vqkit.vectors.sparse import SparseVectors
from vqkit.vectors.views import Subset
from vqkit.workers.local import Value, Workers, cut

_RETRIES = 5
_RESULT_BYTES = 1 << 27  # about the most that one task returns


def _run_task(task: Callable[..., Any], vectors: Vectors, rows: Selection, *per_row: Any) -> Any:
    with Run(threads=1) as run:
        try:
            return task(Subset(vectors, rows).held(run), run, *per_row)
        except InputError as error:
            return error  # to be raised as it is, and not retried


def _excerpt(vectors: Vectors, rows: Selection) -> Vectors:
    if vectors.sparse is None:
        return ArrayVectors(vectors.read(rows), vectors.name)
    return SparseVectors(vectors.sparse.take(rows), vectors.name)


class RayWorkers(Workers):
    """Ray schedules and retries the tasks. Only their order of merging is ours."""

    def __init__(self, run: Run, address: str) -> None:
        super().__init__(run)
        self._ray = optional_module("ray", "ray")
        self._connected_here = not self._ray.is_initialized()
        if self._connected_here:
            try:
                self._ray.init(address, log_to_driver=False, logging_level="ERROR")
            except (ConnectionError, ValueError) as error:
                raise InputError(f"can't reach a Ray cluster at {address!r}: {error}") from error
        self._remote = self._ray.remote(num_cpus=1, max_retries=_RETRIES)(_run_task)

    def map_blocks(
        self,
        task: Callable[..., Value],
        vectors: Vectors,
        blocks: Sequence[slice],
        title: str,
        *per_row: Any,
    ) -> Iterator[Value]:
        return self._in_order(task, vectors, [(rows, cut(per_row, rows)) for rows in blocks], title)

    def take(self, vectors: Vectors, ids: Array | None) -> Vectors:
        if not vectors.portable:
            return super().take(vectors, ids)
        ids = np.arange(len(vectors)) if ids is None else ids
        self.run.memory.require(4 * len(ids) * vectors.dim, f"a sample of {len(ids):,} rows")
        stretches = spans(len(vectors), max(1, _RESULT_BYTES // (4 * vectors.dim)))
        cuts = np.searchsorted(ids, [rows.stop for rows in stretches])
        parts = [part for part in np.split(ids, cuts) if len(part)]
        jobs = [(part, ()) for part in parts]
        blocks = self._in_order(Vectors.load, vectors, jobs, "Sampling")
        sample = collect(blocks, (len(ids), vectors.dim), np.float32, None)
        return ArrayVectors(sample, vectors.name)

    def _in_order(
        self,
        task: Callable[..., Value],
        vectors: Vectors,
        jobs: Sequence[tuple[Selection, Sequence[Any]]],
        title: str,
    ) -> Iterator[Value]:
        shared_task = self._ray.put(task)
        shared_vectors = self._ray.put(vectors) if vectors.portable else None
        window = max(2, 2 * int(self._ray.cluster_resources().get("CPU", 1)))
        pending: deque[Any] = deque()
        try:
            with self.run.progress(title, len(jobs)) as advance:
                for rows, per_row in jobs:
                    source, selection = shared_vectors, rows
                    if source is None:  # rows that only this process has travel with the task
                        source = _excerpt(vectors, rows)
                        selection = slice(0, len(source))
                    pending.append(self._remote.remote(shared_task, source, selection, *per_row))
                    if len(pending) >= window:
                        yield self._result(pending.popleft())
                        advance()
                while pending:
                    yield self._result(pending.popleft())
                    advance()
        finally:
            for reference in pending if self._ray.is_initialized() else ():
                self._ray.cancel(reference)

    def _result(self, reference: Any) -> Any:
        faults = self._ray.exceptions
        try:
            result = self._ray.get(reference)
        except faults.RayError as error:
            # What a task raises itself comes wrapped, as does the loss of one of its arguments.
            if not isinstance(getattr(error, "cause", error), faults.RayError):
                raise
            raise InputError(
                f"Ray couldn't finish a task in up to {_RETRIES + 1} tries: {error}"
            ) from error
        if isinstance(result, InputError):
            raise result
        return result

    def __exit__(self, *_: object) -> None:
        if self._connected_here:
            self._ray.shutdown()
