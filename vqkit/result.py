"""What `cluster` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vqkit.arrays import Array
from vqkit.codebook.book import Codebook
from vqkit.errors import InputError
from vqkit.guard import checked_score
from vqkit.registry import installed
from vqkit.vectors.values import as_values, class_numbers


@dataclass(frozen=True, eq=False, repr=False)
class Clustering:
    """A label for every row, and the clusters that they make."""

    labels: Array
    centers: Array
    """Each cluster's mean in the data's own units; at unit length for cosine and inner product."""
    sizes: Array
    """The number of rows in each cluster."""
    distortion: float
    """The mean squared distance from a row to its label's center, in the distance's space."""
    history: list[float]
    """The distortion of the training rows in each pass."""
    details: Mapping[str, Any]
    codebook: Codebook

    def score(self, name: Any, truth: Any = None) -> float:
        """A score, by name or as an object. `truth` holds each row's class, of any type."""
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
