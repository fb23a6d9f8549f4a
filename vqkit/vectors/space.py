"""The squared-L2 space that a distance turns rows into."""

from dataclasses import dataclass, replace

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array, row_products
from vqkit.runtime.faiss_loader import times_transposed
from vqkit.vectors.base import Vectors
from vqkit.vectors.sparse import SparseVectors
from vqkit.vectors.views import Transformed


def lengths(rows: Array) -> Array:
    """Each row's Euclidean length, as float64. Right also where its square overflows float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        squares: Array = row_products(rows, rows).astype(np.float64)
        extreme = ~((squares > 1e-30) & (squares < 1e37))
        if extreme.any():
            squares[extreme] = np.square(rows[extreme], dtype=np.float64).sum(axis=1)
    return np.sqrt(squares, out=squares)


def unit_rows(rows: Array) -> Array:
    """The rows at length 1, as float32. Zero rows stay zero."""
    length = lengths(rows)[:, None]
    length[length == 0] = 1
    ordinary = ((length > 1e-30) & (length < 1e30)).all()
    scaled = rows * (1 / length).astype(rows.dtype) if ordinary else rows / length
    return np.asarray(scaled, np.float32)


@dataclass(frozen=True, eq=False)
class Space:
    """Plain data that maps a row x to `((x - shift) * scale) @ matrix.T`, then to unit length.

    Every step is optional. Clusters are found by squared L2 distance in the result.
    """

    shift: Array | None = None
    scale: Array | None = None
    matrix: Array | None = None
    normalize: bool = False
    unit_centers: bool = False
    """Whether centers are kept at length 1."""
    inner_product: bool = False
    """Whether an index ranks rows by inner product, and not by L2 distance."""

    def __post_init__(self) -> None:
        for name, values in self.arrays().items():
            object.__setattr__(self, name, np.ascontiguousarray(values, np.float32))

    def arrays(self) -> dict[str, Array]:
        """The steps of the affine map that are present, by name."""
        steps = {"shift": self.shift, "scale": self.scale, "matrix": self.matrix}
        return {name: values for name, values in steps.items() if values is not None}

    def check(self, dim: int) -> None:
        """Refuse a space that doesn't fit rows of this width."""
        for name, values in self.arrays().items():
            shape = (max(1, len(values)), dim) if name == "matrix" else (dim,)
            if values.shape != shape or not np.isfinite(values).all():
                raise InputError(
                    f"the {name}, of shape {values.shape}, isn't finite of shape {shape}"
                )
        if self.inner_product and not self.unit_centers:
            raise InputError("search is by inner product, but centers don't have unit length")

    def output_dim(self, dim: int) -> int:
        """The width that rows of `dim` columns have in this space."""
        return dim if self.matrix is None else len(self.matrix)

    def apply(self, rows: Array) -> Array:
        """Float32 rows in this space. The input is never changed."""
        if self.shift is not None:
            rows = rows - self.shift
        if self.scale is not None:
            rows = rows * self.scale
        if self.matrix is not None:
            rows = times_transposed(rows, self.matrix)
        return unit_rows(rows) if self.normalize else rows

    def restore(self, points: Array) -> Array:
        """Points of this space in the data's units.

        What the map dropped, such as length, stays lost.
        """
        if self.matrix is not None:
            points = times_transposed(points, np.linalg.pinv(self.matrix))
        if self.scale is not None:
            points = np.divide(points, self.scale, out=np.zeros_like(points), where=self.scale != 0)
        return points if self.shift is None else points + self.shift

    def for_labels(self) -> "Space":
        """The space in which rows are labelled. With unit centers only their direction counts."""
        return replace(self, normalize=True) if self.unit_centers and not self.normalize else self

    def view(self, vectors: Vectors) -> Vectors:
        """The vectors in this space, still read lazily."""
        if not self.normalize and not self.arrays():
            return vectors
        if not self.arrays() and vectors.sparse is not None:
            return SparseVectors(vectors.sparse.unit, vectors.name)
        return Transformed(vectors, self.apply, self.output_dim(vectors.dim))
