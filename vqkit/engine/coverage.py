"""Adding centers one at a time, while tracking each row's distance to the nearest."""

import numpy as np

from vqkit.engine.backend import Backend
from vqkit.engine.bounds import check_numbers
from vqkit.engine.scorer import Scorer
from vqkit.errors import InputError
from vqkit.kernels.cover import cover_rows
from vqkit.kernels.lanes import LANES
from vqkit.runtime.arrays import Array, spans

_BLOCK = 1024  # rows whose error is summed together, so that a draw searches only one block


class Coverage:
    """How far each row is from the rows chosen so far."""

    def __init__(self, scorer: Backend, most_trials: int) -> None:
        self._scorer, self._ids = scorer, np.arange(len(scorer), dtype=np.int32)
        padded = -(-len(scorer) // _BLOCK) * _BLOCK
        self._weights = np.zeros(padded, np.float32)
        self._weights[: len(scorer)] = scorer.weights_of(self._ids)
        self._distances = np.full(padded, 1e37, np.float32)
        self._trials = np.zeros((most_trials, padded), np.float32)
        self._block_errors = self._weights.reshape(-1, _BLOCK).sum(axis=1, dtype=np.float64)

    def draw(self, shares: Array) -> Array:
        """The rows at these shares of the running sum of weighted squared distances."""
        ends = np.cumsum(self._block_errors)
        if ends[-1] == 0:  # every row is a copy of a chosen one
            return (shares * len(self._ids)).astype(np.int64)
        blocks = np.searchsorted(ends, shares * ends[-1], "right").clip(max=len(ends) - 1)
        errors = (
            self._distances.reshape(-1, _BLOCK)[blocks].astype(np.float64)
            * self._weights.reshape(-1, _BLOCK)[blocks]
        )
        running = np.cumsum(errors, axis=1)
        within = 1 - (ends[blocks] - shares * ends[-1]) / self._block_errors[blocks]
        places = (running <= within[:, None] * running[:, -1:]).sum(axis=1).clip(max=_BLOCK - 1)
        return np.asarray((blocks * _BLOCK + places).clip(max=len(self._ids) - 1))

    def add_best(self, rows: Array) -> int:
        """Choose the one of these rows that leaves the least error, and return it."""
        rows = np.asarray(rows)
        check_numbers("row numbers", rows, len(self._ids))
        if not 0 < len(rows) <= len(self._trials):
            raise InputError(f"there must be 1 to {len(self._trials)} rows to try, not {len(rows)}")
        scorer, blocks = self._scorer, spans(len(self._ids), _BLOCK)
        table, errors = scorer.table(scorer.points(rows)), np.empty((len(blocks), len(rows)))

        def cover(part: slice) -> None:
            ids = self._ids[blocks[part.start].start : blocks[part.stop - 1].stop]
            if not isinstance(scorer, Scorer):
                span = slice(part.start * _BLOCK, part.stop * _BLOCK)
                trials = self._trials[: len(rows), span]
                found = scorer.distances(table, ids).T
                np.minimum(found, self._distances[ids], out=trials[:, : len(ids)])
                weighted = (trials * self._weights[span]).reshape(len(rows), -1, _BLOCK)
                errors[part] = weighted.sum(axis=2, dtype=np.float64).T
                return
            cover_rows(
                scorer.values,
                scorer.norms,
                ids,
                table.values,
                table.terms,
                self._weights.reshape(-1, LANES),
                self._distances.reshape(-1, LANES),
                self._trials.reshape(len(self._trials), -1, LANES),
                _BLOCK,
                errors[part],
            )

        scorer.run.map(
            cover, scorer.run.split(len(blocks), len(scorer) * scorer.cost(len(rows)) / 2)
        )
        best = int(errors.sum(axis=0).argmin())
        self._distances[:], self._block_errors = self._trials[best], errors[:, best]
        return int(rows[best])
