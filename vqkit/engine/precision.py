"""Choosing between eight bits and float32 by measurement, and making the scorer."""

import numpy as np

from vqkit import constants
from vqkit.engine.backend import Frame
from vqkit.engine.scorer import Scorer
from vqkit.engine.tiles import Tiles
from vqkit.kernels.quantize import quantize_rows
from vqkit.runtime.arrays import NOTHING, Array, read_only, row_blocks, spans, squarable_scale
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors

_NARROWEST_CODED = 12  # in fewer columns, the time isn't spent on the products
_WIDEST_CODED = 1 << 17  # in more, a dot product may overflow int32
_SMALLEST_CODED = 1 << 18  # values; in fewer, coding doesn't pay for itself
_PROBES = 128


def can_code(dim: int) -> bool:
    return _NARROWEST_CODED <= dim <= _WIDEST_CODED


def is_worth_coding(count: int, dim: int) -> bool:
    return can_code(dim) and count * dim >= _SMALLEST_CODED


def sample_rows(vectors: Vectors, run: Run) -> Array:
    """Enough random rows to tell the data's range."""
    count = min(len(vectors), max(256, min(2048, (1 << 19) // vectors.dim)))
    ids = run.child("range").rng.choice(len(vectors), count, replace=False)
    return vectors.read(np.sort(ids))


def eight_bit_frame(sample: Array, unit_centers: bool) -> Frame:
    """Working units in which the sample's widest column spans about 0 to 255."""
    low, high = sample.min(axis=0).astype(np.float64), sample.max(axis=0).astype(np.float64)
    span = float((high - low).max()) or 1.0
    if span <= 255 and (sample[:64] == np.rint(sample[:64])).all():
        # Whole numbers are coded exactly.
        scale = float(255 // span)
        room = np.floor((255 / scale - (high - low)) / 2)
        low = np.zeros_like(low) if low.min() >= 0 and high.max() * scale <= 255 else low - room
    else:
        scale = float(np.float32(min(255 / (1.2 * span), 1e38)))  # leaves room for unseen rows
        low = (low + high) / 2 - 127.5 / scale
    low = np.clip(low, -3e38, 3e38).astype(np.float32)
    origin = (sample.mean(axis=0, dtype=np.float64) - low) * scale
    return Frame(low, scale, origin.astype(np.float32), unit_centers)


def coded_scorer(vectors: Vectors, weights: Array, frame: Frame, run: Run) -> Scorer:
    """The rows in eight bits."""
    codes = _aligned_bytes(len(vectors), -(-vectors.dim // 4) * 4)
    norms, errors = np.empty(len(vectors), np.float32), np.empty(len(vectors), np.float32)

    def code_block(rows: slice) -> None:
        block, scale = read_only(vectors.read(rows, check=False)), np.float32(frame.scale)
        quantize_rows(block, frame.low, scale, frame.origin, codes[rows], norms[rows], errors[rows])
        if not np.isfinite(errors[rows].max()):
            vectors.read(rows)  # names the bad value, unless it is only very far from the others

    # Threads that fill the same huge page would both clear it, so each takes several blocks.
    blocks = row_blocks(*vectors.shape)
    stripes = spans(len(blocks), max(1, min(8, len(blocks) // 8)))
    run.map(lambda stripe: list(map(code_block, blocks[stripe])), stripes, "Reading")
    return Scorer(read_only(codes), norms, weights, frame, run, errors)


def _aligned_bytes(count: int, width: int) -> Array:
    """A table that starts on a cache line, so that a row touches as few as it can."""
    buffer = np.empty(count * width + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + count * width].reshape(count, width)


def float_frame(values: Array, unit_centers: bool, are_all: bool = False) -> Frame:
    """The space's own units, scaled by a power of two if squares might leave float32's range.

    If the values `are_all` that will be scored, they are scaled down no further than they must be.
    The other rows' squares would otherwise vanish beside one with a fill value, such as 1e30.
    """
    scale = squarable_scale(max(-float(values.min()), float(values.max())))
    if are_all and scale < 1:
        scale *= 2.0**38  # the largest stays under 1e12, which needs no scaling
    zeros = np.zeros(values.shape[1], np.float32)
    return Frame(zeros, scale, zeros, unit_centers)


def float_scorer(values: Array, weights: Array, frame: Frame, run: Run) -> Scorer:
    """The rows as they are, without a copy, unless the frame scales them."""
    with np.errstate(over="ignore"):
        scaled = values if frame.scale == 1 else values * np.float32(frame.scale)
    return Scorer(read_only(scaled), NOTHING, weights, frame, run)


def precise_enough(coded: Scorer, row_error: float, typical: float) -> Scorer | None:
    """The ladder: eight bits, or eight bits with finer centers, or None if it takes float32.

    `row_error` is the squared error of coding a row, and `typical` a row's squared distance from
    its center, both in working units. Some rows stand in for the centers.
    """
    points = coded.points(coded.all_ids()[:: -(-len(coded) // _PROBES)])
    for scorer in (coded, coded.with_fine_centers()):
        center_error = float(np.mean(scorer.table(points).slack ** 2))
        if row_error + center_error <= constants.TOLERATED_ERROR * typical:
            return scorer
    return None


def typical_distance(scorer: Scorer, k: int) -> float:
    """Roughly a row's squared distance from its center, in working units, before there are any.

    A row is about twice as far, squared, from the nearest of k random rows as from its center.
    A quantile below the median guards against tight clusters, some of which those rows will miss.
    """
    count = min(len(scorer), max(k, 32) + _PROBES)
    ids = scorer.run.child("pilot").rng.choice(len(scorer), count, replace=False).astype(np.int32)
    probes = max(1, min(_PROBES, count // 2))
    found = scorer.nearest(scorer.table(scorer.points(ids[probes:])), Tiles.of(ids[:probes]))
    return float(np.sort(found.distances())[probes * 2 // 5] / 2)
