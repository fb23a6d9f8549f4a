"""Sending rows down a tree of planes."""

import numpy as np

from vqkit.kernels.jit import kernel, unsigned
from vqkit.runtime.arrays import Array

_TOGETHER = 8  # rows that descend side by side, so that their waits for memory overlap


@kernel
def descend(rows: Array, normals: Array, offsets: Array, children: Array, labels: Array) -> None:
    """From node j, a row goes to `children[j, 1]` if `row · normals[j] > offsets[j]`.

    Otherwise it goes to `children[j, 0]`. A child c below 0 is the leaf with the label `-1 - c`.
    """
    for start in range(0, len(rows), _TOGETHER):
        stop, descending = min(start + _TOGETHER, len(rows)), True
        for i in range(start, stop):
            labels[i] = 0
        while descending:
            descending = False
            for i in range(start, stop):
                if labels[i] >= 0:
                    node, product = unsigned(labels[i]), np.float32(0)
                    for column in range(rows.shape[1]):
                        product += rows[i, column] * normals[node, column]
                    labels[i] = children[node, unsigned(product > offsets[node])]
                    descending = True
        for i in range(start, stop):
            labels[i] = -1 - labels[i]
