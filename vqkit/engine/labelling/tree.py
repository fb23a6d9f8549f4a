"""Labelling rows by the splits that made the clusters, in time that grows with log k."""

from dataclasses import dataclass

import numpy as np

from vqkit.kernels.descent import descend
from vqkit.kernels.sparse import descend_rows
from vqkit.runtime.arrays import Array, middle_of, row_blocks, row_products, spans
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.space import unit_rows


@dataclass(frozen=True, eq=False)
class Tree:
    """Splits in two. A row starts at split 0, and takes the side whose center is nearer."""

    centers: Array
    """Each split's two centers, of shape (splits, 2, columns), in the space of the rows."""
    children: Array
    """For each side, of shape (splits, 2): a later split, or `-1 - label` for a cluster."""

    def is_sound(self, k: int, dim: int) -> bool:
        """Whether every row must end in one of k clusters."""
        centers, children = np.asarray(self.centers), np.asarray(self.children)
        count = len(children)
        return bool(
            (centers.shape, children.shape) == ((count, 2, dim), (count, 2))
            and count > 0
            and children.dtype.kind == "i"
            and np.isfinite(centers).all()
            and ((children < 0) | (children > np.arange(count)[:, None])).all()
            and -k <= children.min() <= children.max() < count
        )


class Descent:
    """A tree as the planes between its splits' centers."""

    def __init__(self, tree: Tree) -> None:
        left, right = np.asarray(tree.centers, np.float64).transpose(1, 0, 2)
        self._origin = middle_of(left).astype(np.float32)  # products lose digits far from it
        self._normals = unit_rows(right - left)
        self._offsets = row_products((left + right) / 2 - self._origin, self._normals).astype("f4")
        self._children = np.ascontiguousarray(tree.children, np.int32)

    def labels(self, vectors: Vectors, run: Run) -> Array:
        labels = np.empty(len(vectors), np.int32)
        if vectors.sparse is not None:
            offsets = self._offsets + np.einsum("jd,d->j", self._normals, self._origin, dtype="f8")
            arrays, planes = vectors.sparse.arrays, (self._normals, offsets, self._children)
            parts = spans(len(vectors), 1 << 14)
            run.map(lambda rows: descend_rows(arrays, rows.start, *planes, labels[rows]), parts)
            return labels

        def label_block(rows: slice) -> None:
            shifted = vectors.read(rows, check=False) - self._origin
            descend(shifted, self._normals, self._offsets, self._children, labels[rows])

        run.map(label_block, row_blocks(*vectors.shape))
        return labels
