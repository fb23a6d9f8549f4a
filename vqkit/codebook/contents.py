"""What a codebook holds. It is plain data, which the file and the faiss form are made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vqkit.codebook.codes.base import Tables
from vqkit.codebook.factory import Factory
from vqkit.codebook.statistics import Statistics
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.space import Space


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    distance: str
    """The distance that it was trained under."""
    dim: int
    """The width of the rows that it takes."""
    space: Space
    """The map from rows to the points that the centers lie among."""
    parsed_factory: Factory
    centers: Array | None = None
    """(k, d) float32, in the space, before any rotation. None without an IVF part."""
    offset: Array | None = None
    """Subtracted before coding and searching, where data lies far from the origin."""
    center_length: float = 1.0
    """Unit centers are scaled to this length before residuals are taken."""
    rotation: Array | None = None
    """The matrix A of the factory string's transform. A point x becomes `x @ A.T`."""
    dropped_mean: Array | None = None
    """What a transform to fewer columns loses of the rows' mean. Decoding adds it back."""
    parallel_error: float | None = None
    """If set, an index's PQ codes are anisotropic: their error along each row is kept near this."""
    ranked_by_l2: bool = False
    """Whether a cosine index ranks its codes by L2 distance, which gives the same true order."""
    tables: Tables = field(default_factory=dict)
    """The tables of its codes, router and re-ranking, by their names in the file."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """How it was made: the plugins, the seed, the rows and the sample."""
    statistics: Statistics = field(default_factory=Statistics)
    """What it remembers of its training rows."""

    @property
    def factory(self) -> str:
        """The faiss factory string of the index that it makes."""
        return str(self.parsed_factory)

    def require_centers(self) -> Array:
        """The centers, or an InputError if it has none."""
        if self.centers is None:
            raise InputError(f"this codebook, {self.factory}, has no IVF centers")
        return self.centers
