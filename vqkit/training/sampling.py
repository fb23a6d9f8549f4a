"""Which rows to train on."""

import numpy as np

from vqkit import constants
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.memory import Memory
from vqkit.vectors.csr import Csr

MAX_K = 1 << 24
MAX_TRAINING_ROWS = 1 << 30  # the kernels number rows with int32
_FEWEST_ROWS_PER_CENTER = 16  # a memory limit that allows fewer is refused
_AMPLE_ROWS = 1 << 13  # a mean of so many leaves 0.01% more error than that of all
_CHEAP_VALUES, _MOST_CHEAP_ROWS = 1 << 22, 1 << 16  # a pass over so many takes milliseconds
_SPARSE_CENTER_BYTES = 48  # for each column, in all the forms that a center has at once


def table_bytes(k: int, dim: int) -> int:
    """The memory for centers in all their forms, and their neighbor lists."""
    return k * (64 * dim + 4 * min(k, 1024) + 200)


def asked_rows(sample: int | str | None, count: int) -> int | None:
    """The number of rows that `sample=` asks for, if it is given."""
    if sample is None:
        return None
    return count if sample == "all" else int(sample)


def _wanted_rows(count: int, k: int, dim: int, sample: int | str | None) -> int:
    if sample is None:
        # Few centers get more rows each, while that costs only milliseconds.
        cheap = min(max(_CHEAP_VALUES // dim, _AMPLE_ROWS), _AMPLE_ROWS * k, _MOST_CHEAP_ROWS)
        size = max(constants.ROWS_PER_CENTER * k, cheap)
        size = count if count <= 1.25 * size else min(size, MAX_TRAINING_ROWS)
    else:
        size = min(count, asked_rows(sample, count) or count)
        if size < k:
            raise InputError(f"a sample of {size:,} rows is too small for k = {k:,} centers")
        if size > MAX_TRAINING_ROWS:
            raise InputError(f"a sample can have {MAX_TRAINING_ROWS:,} rows at most, not {size:,}")
    return size


def sparse_sample_size(
    rows: Csr, k: int, sample: int | str | None, memory: Memory, stays_sparse: bool
) -> int:
    """How many sparse rows to train on: all of them, unless a plugin will make them dense.

    A sample would meet most columns too seldom to tell their means.
    """
    size = _wanted_rows(len(rows), k, rows.dim, sample or ("all" if stays_sparse else None))
    # The rows, their values at length 1 or shifted, and a copy of the sample with its index.
    row_bytes = rows.nbytes * (1.5 + 2 * size / len(rows) * (size < len(rows))) + 128 * size
    work = f"training {k:,} centers of {rows.dim:,} columns on {size:,} sparse rows"
    remedy = "Or use fewer centers or columns"
    memory.require(row_bytes + k * (_SPARSE_CENTER_BYTES * rows.dim + 4 * k), work, remedy)
    return size


def sample_size(count: int, k: int, dim: int, sample: int | str | None, memory: Memory) -> int:
    """How many rows to train on. It depends on these arguments alone, not on the machine."""
    size = _wanted_rows(count, k, dim, sample)
    # Within a limit there must be room for float32 rows, in case eight bits aren't enough.
    row_bytes = (dim if memory.limit is None else 5 * dim) + 128
    if sample is None and memory.limit is not None:
        fitting = (memory.room() - table_bytes(k, dim)) // row_bytes
        size = min(size, max(fitting, _FEWEST_ROWS_PER_CENTER * k))
    remedy = None if sample is None else "Or ask for a smaller sample"
    work = f"training {k:,} centers on {size:,} rows"
    memory.require(size * row_bytes + table_bytes(k, dim), work, remedy)
    return size


def draw_sample(
    count: int, size: int, weights: Array | None, rng: np.random.Generator
) -> tuple[Array | None, Array | None]:
    """Ascending row numbers from the whole input, or None for all, and the weights they get.

    Weighted rows are drawn by priority (Duffield, Lund and Thorup, 2007), so a heavy row is never
    missed and the sample's weights stay unbiased. Rows without weight are never drawn.
    """
    if weights is None:
        if size >= count:
            return None, None
        return np.sort(rng.choice(count, size, replace=False, shuffle=False)), None
    if size >= np.count_nonzero(weights):
        ids = None if weights.all() else np.flatnonzero(weights)
        return ids, weights if ids is None else weights[ids]
    priorities = weights / (1 - rng.random(count))
    order = np.argpartition(-priorities, size)
    ids = np.sort(order[:size])
    return ids, np.maximum(weights[ids], np.float32(priorities[order[size]]))


def is_worth_checking(count: int, dim: int, size: int) -> bool:
    """Whether to look at all rows for far ones, though only `size` of them are trained on.

    A look costs about a tenth of training on a row, and half a gigabyte takes well under a second.
    """
    return count <= 8 * size or count * dim <= 1 << 27


def with_far_rows(
    ids: Array,
    weights: Array | None,
    distortion: float,
    far_ids: Array,
    stakes: Array,
    all_weights: Array,
    least: int,
    rng: np.random.Generator,
) -> tuple[Array, Array] | None:
    """The sample with the far rows drawn again, by their error, unless they matter too little.

    The weights stay unbiased. The size stays the same, and the far rows get up to a quarter of it,
    or `least` rows.
    """
    total = all_weights.sum(dtype=np.float64)
    weights = np.full(len(ids), total / len(ids)) if weights is None else weights.astype(np.float64)
    far_errors = all_weights[far_ids] * stakes
    _, in_sample, in_far = np.intersect1d(ids, far_ids, assume_unique=True, return_indices=True)
    # About the standard error with which the sample tells what the far rows have at stake.
    lacking = np.square(np.delete(far_errors, in_far)).sum() * len(all_weights) / len(ids)
    overstated = weights[in_sample] * stakes[in_far] - far_errors[in_far]
    blur = np.sqrt(lacking + np.square(overstated).sum())
    if blur <= constants.MOST_BLUR * distortion * total:
        return None
    unit = far_errors.max()
    drawn, errors = draw_sample(len(far_ids), max(least, len(ids) // 4), far_errors / unit, rng)
    assert errors is not None
    drawn = np.arange(len(far_ids)) if drawn is None else drawn
    near = np.delete(np.arange(len(ids)), in_sample)
    kept, near_weights = draw_sample(
        len(near), max(least, len(ids) - len(drawn)), weights[near], rng
    )
    assert near_weights is not None
    ids = np.concatenate([ids[near if kept is None else near[kept]], far_ids[drawn]])
    weights = np.concatenate([near_weights, errors * unit / stakes[drawn]])
    order = np.argsort(ids)
    return ids[order], weights[order].astype(np.float32)
