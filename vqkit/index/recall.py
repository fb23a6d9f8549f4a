"""True neighbors, and the share of them that a search finds."""

from dataclasses import dataclass

import numpy as np

from vqkit.runtime.arrays import Array, spans

TIE = 2e-6
"""Values that differ by this share of their size are equal but for rounding."""


@dataclass(frozen=True)
class Truth:
    """Each query's nearest `at` ids, and after them any that tie with the last. -2 pads a line."""

    ids: Array
    at: int

    @classmethod
    def of(cls, ids: Array, costs: Array | None, at: int, tie: float = TIE) -> "Truth":
        """From ids in order, nearest first, and their distances if those are known."""
        if costs is None:
            return cls(ids[:, :at].astype(np.int64), at)
        tied = np.abs(costs - costs[:, at - 1 : at]) <= tie * np.abs(costs[:, at - 1 : at])
        tied[:, :at] = True
        return cls(np.where(tied, ids.astype(np.int64), -2)[:, : tied.sum(axis=1).max()], at)

    def share(self, hits: Array) -> float:
        """The recall, given which entries of `ids` were hit."""
        return float(np.minimum((hits & (self.ids >= 0)).sum(axis=1), self.at).mean() / self.at)

    def recall(self, found: Array) -> float:
        return self.share(in_lines(self.ids, found[:, : self.at]))


def in_lines(values: Array, lines: Array) -> Array:
    """Whether each value is in the same line of `lines`."""
    blocks = spans(len(values), max(1, (1 << 22) // (values.shape[1] * lines.shape[1])))
    return np.concatenate(
        [(values[rows, :, None] == lines[rows, None]).any(axis=2) for rows in blocks]
    )


def repeats(ids: Array) -> Array:
    """Which hits have an id that came earlier in their line."""
    order = np.argsort(ids, axis=1, kind="stable")
    ordered, repeated = np.take_along_axis(ids, order, axis=1), np.zeros(ids.shape, bool)
    again = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
    np.put_along_axis(repeated, order[:, 1:], again, axis=1)
    return repeated
