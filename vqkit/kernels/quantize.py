"""Turning rows and centers into the forms that the primitive scores."""

import numpy as np

from vqkit.kernels.jit import helper, kernel, unsigned
from vqkit.kernels.tile import BUNDLE, FINE_LEVELS, MOST_CODE_SUM
from vqkit.runtime.arrays import Array

# Adding 2^23 rounds a float32 to a whole number, which is then its lowest bits.
_ROUNDER = np.float32(2**23)
_ZERO_BITS, _TOP_BITS = np.array([2**23, 2**23 + 255], np.float32).view(np.int32)


@kernel
def quantize_rows(
    rows: Array,
    low: Array,
    scale: np.float32,
    origin: Array,
    codes: Array,
    norms: Array,
    errors: Array,
) -> None:
    """Code `(rows - low) * scale` as uint8, with each code's squared distance from `origin`.

    A row's squared coding error is not finite if one of its values isn't.
    """
    for i in range(len(rows)):
        error, norm = np.float32(0), np.float32(0)
        for column in range(rows.shape[1]):
            value = (rows[i, column] - low[column]) * scale
            bits = np.float32(value + _ROUNDER).view(np.int32)
            bits = min(max(bits, _ZERO_BITS), _TOP_BITS)
            codes[i, column] = bits
            code = np.int32(bits).view(np.float32) - _ROUNDER
            error += (value - code) * (value - code)
            norm += (code - origin[column]) * (code - origin[column])
        for column in range(rows.shape[1], codes.shape[1]):
            codes[i, column] = 0
        norms[i], errors[i] = norm, error


@helper
def center_of(mean: Array, pole: Array, radius: float, center: Array) -> None:
    """The mean itself or, with a radius, the nearest point on the sphere around `pole`."""
    length = np.float32(0)
    if radius > 0:
        for column in range(len(mean)):
            length += np.float32(mean[column] - pole[column]) ** 2
    if length > 0:
        stretch = np.float32(radius / np.sqrt(length))
        for column in range(len(mean)):
            center[column] = pole[column] + (mean[column] - pole[column]) * stretch
    else:
        for column in range(len(mean)):
            center[column] = mean[column]


@helper
def _largest_sum(center: Array, sums: Array) -> np.float32:
    """The largest sum of values of one sign among those that the primitive adds in an int16."""
    quarter = len(center) // BUNDLE
    top = np.int32(0)  # magnitudes order as their bits do, and an integer maximum vectorizes
    for column in range(quarter):
        net = size = np.float32(0)
        for part in range(BUNDLE):
            value = center[unsigned(part * quarter + column)]
            net, size = net + value, size + abs(value)
        sums[0, column], sums[1, column] = net, size
    for pair in range(quarter // 2):
        left, right = unsigned(2 * pair), unsigned(2 * pair + 1)
        twice = abs(sums[0, left] + sums[0, right]) + sums[1, left] + sums[1, right]
        top = max(top, np.float32(twice * np.float32(0.5)).view(np.int32))
    return np.int32(top).view(np.float32)


@kernel
def quantize_centers(
    means: Array, pole: Array, radius: float, origin: Array, fine: bool, codes: Array, terms: Array
) -> None:
    """Code each center as `origin + step * int8`, with a step of its own.

    Two terms give exact distances to the coded center. So the coding error, which is the third,
    is multiplied by a row's distance from that center, and not by its larger one from the origin.
    """
    quarter = -(-codes.shape[1] // (4 * BUNDLE)) * 4
    padded, sums = np.empty(BUNDLE * quarter, np.float32), np.empty((2, quarter), np.float32)
    center = padded[: means.shape[1]]
    for column in range(len(center), len(padded)):
        padded[column] = 0
    levels = np.float32(MOST_CODE_SUM - BUNDLE)  # each of the eight codes may round up by a half
    for j in range(len(means)):
        center_of(means[j], pole, radius, center)
        top = np.int32(0)
        for column in range(len(center)):
            center[column] -= origin[column]
            top = max(top, np.float32(abs(center[column])).view(np.int32))
        if fine:
            step = np.int32(top).view(np.float32) / np.float32(FINE_LEVELS)
        else:
            step = _largest_sum(padded, sums) / levels
        step = max(step, np.float32(1e-8))
        per_step = np.float32(1) / step
        norm = along_origin = error = np.float32(0)
        for column in range(len(center)):
            code = np.rint(center[column] * per_step)
            codes[j, column] = np.int32(code)
            norm += code * code
            error += (center[column] * per_step - code) ** 2
            along_origin += code * origin[column]
        terms[j, 0] = -2 * step
        terms[j, 1] = step * step * norm + 2 * step * along_origin
        terms[j, 2] = step * np.sqrt(error)


@kernel
def write_centers(
    means: Array,
    pole: Array,
    radius: float,
    origin: Array | None,
    fine: bool,
    centers: Array,
    terms: Array,
) -> None:
    """The centers for these means: eight-bit codes relative to `origin`, or else float32."""
    if origin is None:
        for j in range(len(means)):
            center_of(means[j], pole, radius, centers[j])
    if origin is not None:  # numba compiles only the branch that is taken
        quantize_centers(means, pole, radius, origin, fine, centers, terms)
