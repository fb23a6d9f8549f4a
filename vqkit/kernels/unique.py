"""Giving each point a path of residual centers that no other point has.

A hash table counts the points under each start of a path. That start is full once it has as many
as `room[level]`, the number of ways to finish it. A key stands for a point's root (its list, if
there are lists) and its picks so far. Two starts with one 64-bit key would only seem fuller than
they are, so no path is ever given twice.
"""

from typing import NamedTuple

import numpy as np

from vqkit.kernels.beam import follow_path
from vqkit.kernels.jit import helper, kernel
from vqkit.kernels.least import insert_sorted
from vqkit.runtime.arrays import Array


class Taken(NamedTuple):
    keys: Array
    """uint64, a power of two of them."""
    counts: Array
    """0 marks a free slot."""
    room: Array
    """For each level. It is 0 where there are too few points to fill a start."""


@helper
def _with_pick(key: np.uint64, pick: int) -> np.uint64:
    mixed = (key ^ np.uint64(pick + 1)) * np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / the golden ratio
    return mixed ^ (mixed >> np.uint64(32))


@helper
def _key_of(root: int, path: Array) -> np.uint64:
    key = _with_pick(np.uint64(0), root)
    for pick in path:
        key = _with_pick(key, pick)
    return key


@helper
def _slot_of(taken: Taken, key: np.uint64) -> np.int64:
    slot = np.int64(key & np.uint64(len(taken.keys) - 1))
    while taken.counts[slot] and taken.keys[slot] != key:
        slot = (slot + 1) & (len(taken.keys) - 1)
    return slot


@helper
def _is_full(taken: Taken, key: np.uint64, level: int) -> bool:
    return bool(0 < taken.room[level] <= taken.counts[_slot_of(taken, key)])


@helper
def _take(taken: Taken, root: int, path: Array) -> bool:
    """Take a whole path, if it is free."""
    if _is_full(taken, _key_of(root, path), len(path) - 1):
        return False
    for level in range(len(path)):
        if taken.room[level]:
            key = _key_of(root, path[: level + 1])
            slot = _slot_of(taken, key)
            taken.keys[slot] = key
            taken.counts[slot] += 1
    return True


@kernel
def take_paths(taken: Taken, roots: Array, paths: Array, order: Array, refused: Array) -> None:
    """Let the points take their paths in this order, and mark those that come too late."""
    for i in order:
        refused[i] = not _take(taken, roots[i], paths[i])


@kernel
def take_next_best(
    taken: Taken,
    roots: Array,
    choices: Array,
    points: Array,
    centers: Array,
    starts: Array,
    width: int,
    paths: Array,
) -> None:
    """Give each point the first free path of its `choices`, or else search for one.

    The search is a beam of this width that passes over full starts. So it always ends on a free
    path, and takes no longer for the thousandth copy of a point than for the hundredth.
    """
    levels, residual = paths.shape[1], np.empty(points.shape[1], np.float32)
    beams = np.zeros((2, width, levels), np.int32)
    least, pairs = np.empty(width, np.float64), np.empty(width, np.int64)
    for i in range(len(points)):
        choice = 0
        while choice < choices.shape[1] and not _take(taken, roots[i], choices[i, choice]):
            choice += 1
        for level in range(levels if choice == choices.shape[1] else 0):
            beam, extended = beams[level % 2], beams[1 - level % 2]
            filled = 1 if level == 0 else np.count_nonzero(least < np.inf)
            least[:] = np.inf
            for place in range(filled):
                follow_path(points[i], centers, beam[place, :level], residual)
                key = _key_of(roots[i], beam[place, :level])
                for pick in range(starts[level], starts[level + 1]):
                    center, error = centers[pick], np.float32(0)
                    for column in range(len(center)):
                        error += (residual[column] - center[column]) ** 2
                    cost = min(np.float64(error), 1e300)  # an overflow must still be a choice
                    if cost < least[-1] and not _is_full(taken, _with_pick(key, pick), level):
                        insert_sorted(least, pairs, cost, pick * width + place)
            for place in range(np.count_nonzero(least < np.inf)):
                for earlier in range(level):
                    extended[place, earlier] = beam[pairs[place] % width, earlier]
                extended[place, level] = pairs[place] // width
        path = choices[i, choice] if choice < choices.shape[1] else beams[levels % 2, 0]
        _take(taken, roots[i], path)
        for level in range(levels):
            paths[i, level] = path[level]
