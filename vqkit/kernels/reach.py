"""Looking for a row's nearest center among the neighbors of the one that it has."""

from vqkit.kernels.jit import kernel, unsigned
from vqkit.kernels.means import squared_distance
from vqkit.runtime.arrays import Array

_NEAR_TIE = 0.04  # of a squared distance


@kernel
def measure_gaps(means: Array, lists: Array, gaps: Array) -> None:
    """gaps[g, j] = the squared distance between the centers `lists[g, 0]` and `lists[g, j]`."""
    for group in range(len(lists)):
        for slot in range(lists.shape[1]):
            gaps[group, slot] = squared_distance(means[lists[group, 0]], means[lists[group, slot]])


@kernel
def count_within(gaps: Array, labels: Array, reaches: Array, counts: Array) -> None:
    """counts[i] = how many of `gaps[labels[i]]` are at most `reaches[i]`."""
    for i in range(len(labels)):
        label, count = unsigned(labels[i]), 0
        for slot in range(gaps.shape[1]):
            count += gaps[label, slot] <= reaches[i]
        counts[i] = count


@kernel
def break_near_ties(
    values: Array,
    ids: Array,
    means: Array,
    firsts: Array,
    labels: Array,
    rivals: Array,
    first_distances: Array,
    rival_distances: Array,
) -> None:
    """Where a scan found two centers about as near, choose by the means, which aren't rounded."""
    for i in range(len(ids)):
        if abs(first_distances[i] - rival_distances[i]) < _NEAR_TIE * first_distances[i]:
            row, first, rival = values[unsigned(ids[i])], firsts[i], rivals[i]
            stays = squared_distance(means[first], row) <= squared_distance(means[rival], row)
            labels[i] = first if stays else rival
