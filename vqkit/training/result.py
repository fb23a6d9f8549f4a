"""What `cluster` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from vqkit.codebook.book import Codebook, HasCodebook
from vqkit.contracts import Score
from vqkit.errors import InputError
from vqkit.registry.guard import checked_score
from vqkit.registry.plugins import installed
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike
from vqkit.vectors.values import as_values, class_numbers


@dataclass(frozen=True, eq=False, repr=False)
class Clustering:
    """A label for every row, and the clusters that they make.

    Attributes:
        labels: Each row's cluster, int32 of shape (rows,).
        centers: float32 of shape (k, columns), in the data's own units. They have length 1 under
            cosine and inner product.
        sizes: The number of rows in each cluster, of shape (k,).
        distortion: The mean squared distance from a row to its center, in the distance's space.
        history: The distortion of the training rows in each pass.
        details: Whatever else the seeder and the refiner report, by name.
        codebook: The same centers as a `Codebook`, to label other rows or to build an index.
    """

    labels: Array
    centers: Array
    sizes: Array
    distortion: float
    history: list[float]
    details: Mapping[str, Any]
    codebook: Codebook

    def score(self, name: str | Score, truth: ArrayLike | None = None) -> float:
        """Judge the clusters.

        Args:
            name: A score such as "nmi" or "imbalance", by name or as an object.
            truth: Each row's known class, of any type and of shape (rows,), if the score needs it.

        Returns:
            The score's value.
        """
        score = installed().resolve("score", name)
        classes = None
        if truth is not None:
            values = as_values(truth)
            if values.shape != self.labels.shape:
                raise InputError(
                    f"there are {len(self.labels):,} rows, but the truth has"
                    f" the shape {values.shape}"
                )
            classes = class_numbers(values)
        return checked_score(score, score.score(self, classes))

    def __repr__(self) -> str:
        return (
            f"<Clustering of {len(self.labels):,} rows, k = {len(self.centers):,},"
            f" distortion {self.distortion:.6g}>"
        )


Init = ArrayLike | Codebook | HasCodebook | PathLike
"""What training can continue from."""
