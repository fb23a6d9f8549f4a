"""The indexes that a build weighs. They come in ladders, from the longest codes to the shortest."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from vqkit.codebook.codes.base import Codes
from vqkit.codebook.codes.flat import FlatCodes
from vqkit.codebook.codes.product import ProductCodes
from vqkit.codebook.codes.scalar import LARGEST_HALF, ScalarCodes
from vqkit.codebook.factory import Factory
from vqkit.index.wishes import Wishes
from vqkit.training.projection import Projections
from vqkit.training.sampling import asked_rows

Ladder = list[Factory]

_SUBVECTOR_WIDTHS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_KEPT_VARIANCES, _FINE_VARIANCES = (0.96, 0.92, 0.87, 0.8), (0.997, 0.985, 0.96)
_PROJECTED_DIMS = range(24, 4097)  # fewer save nothing, and more take too long to decompose
_MOST_FAST_SUBVECTORS = 2048  # fast scan sums in 16 bits, which leaves each of these 32 steps
_MOST_ROTATED_SUBVECTORS = 64  # with more, OPQ trains for long and gains little


def _product(dim: int, width: int, codes: ProductCodes) -> Factory:
    """These codes with sub-vectors of this width, after padding if that doesn't divide `dim`."""
    subvectors = -(-dim // width)
    width = -(-dim // subvectors)
    padded = {"projection": "Pad", "width": subvectors * width} if subvectors * width > dim else {}
    return Factory(codes=replace(codes, subvectors=subvectors), **padded)  # type: ignore[arg-type]


def _projected(kind: str, width: int, subvectors: int, codes: ProductCodes) -> Factory:
    return Factory(codes=replace(codes, subvectors=subvectors), projection=kind, width=width)


def _distinct(factories: list[Factory]) -> Ladder:
    fit = (
        f
        for f in factories
        if not f.codes.fast_scan or f.codes.code_bytes(0) * 2 <= _MOST_FAST_SUBVECTORS
    )
    return list(dict.fromkeys(fit))


def _power_of_two(most: float) -> int:
    return 1 << max(0, int(most).bit_length() - 1)


def most_lists(count: float) -> int:
    """That a chosen index has: a center needs some rows to be trained on."""
    return _power_of_two(count / 16)


def _training_rows(wishes: Wishes) -> int:
    job = wishes.job
    count = len(job.vectors) if job.weights is None else int(np.count_nonzero(job.weights))
    count -= 0 if job.held_out is None else len(job.held_out)
    return min(count, asked_rows(job.options.sample, count) or count)


def list_counts(wishes: Wishes, distinct_rows: float) -> tuple[int, int, int]:
    """The fewest lists to consider, the number to try first, and the most."""
    if wishes.lists:
        return wishes.lists, wishes.lists, wishes.lists
    count, trained = len(wishes.job.vectors), _power_of_two(_training_rows(wishes) / 2)
    fewest, most = 1, min(most_lists(distinct_rows), trained)
    if wishes.max_list_size:  # full lists would push many rows far away
        most = max(most, min(most_lists(count), trained))
        fewest = min(2 * _power_of_two(1.3 * count / wishes.max_list_size), most)
    # About 1.5√n: fast scan reads rows so quickly that it likes fewer lists than Flat codes do.
    return fewest, min(max(_power_of_two(2.1 * count**0.5), fewest), most), most


class Candidates:
    def __init__(self, wishes: Wishes, magnitude: float, projections: Projections) -> None:
        self._dim, self._rows, self._projections = wishes.dim, _training_rows(wishes), projections
        # Rows that are added later need room too, and tiny values lose their digits.
        self._fits_halves = 1e-2 < magnitude < LARGEST_HALF / 16

    @cached_property
    def _kept_variances(self) -> dict[int, float]:
        """For each narrower width that is worth a matrix product."""
        if self._dim not in _PROJECTED_DIMS or self._rows < 8 * self._dim:
            return {}
        widths = range(8, int(0.76 * self._dim) + 1, 8)
        return {width: self._projections.kept_variance(width) for width in widths}

    def _narrowed(self, shares: tuple[float, ...]) -> Iterator[int]:
        """For each share of the variance, the fewest columns that keep it."""
        for share in shares:
            enough = [width for width, kept in self._kept_variances.items() if kept >= share]
            yield from enough[:1]

    def fast_scan(self, residual: bool, refined: bool) -> list[Ladder]:
        """Without re-ranking the codes must be finer, and may have more columns than the rows."""
        if self._rows < 16:
            return []
        codes, dim = ProductCodes(1, 4, True, residual), self._dim
        ladders = [
            [_projected("PCAR", w, w // 2, codes) for w in self._narrowed(_KEPT_VARIANCES)],
            [_product(dim, width, codes) for width in _SUBVECTOR_WIDTHS],
            [_projected("PCAR", w, w, codes) for w in self._narrowed(_FINE_VARIANCES)],
            [_product(dim, 1, codes)],
        ]
        if not refined and dim in _PROJECTED_DIMS:
            # The errors of a frame's columns partly cancel, as in an oversampled signal.
            widths = (dim * eighths // 8 // 2 * 2 for eighths in (14, 12, 10, 8))
            ladders.append([_projected("RR", width, width, codes) for width in widths])
        return [_distinct(ladder) for ladder in ladders]

    def usual_fast_scan(self) -> Factory | None:
        """Residual codes with four bits for two columns, or the longest that fast scan takes."""
        return next((ladder[0] for ladder in self.fast_scan(True, True)[1:2] if ladder), None)

    def scalar(self) -> list[Codes]:
        return [ScalarCodes(bits) for bits in (16, 8, 6, 4) if bits < 16 or self._fits_halves]

    def refines(self, exact: bool) -> list[Codes | None]:
        return [FlatCodes()] if exact else [FlatCodes(), *self.scalar(), None]

    def compact(self) -> list[Ladder]:
        """Eight-bit PQ, which is slow to search, but gets the most out of few bytes."""
        dim = self._dim
        widths = np.unique(np.rint(np.geomspace(1, dim, 2 * dim.bit_length()))).astype(int).tolist()
        if self._rows < 256:
            return [[_product(dim, w, ProductCodes(1, 4)) for w in widths]] * (self._rows >= 16)
        plain = _distinct([_product(dim, width, ProductCodes(1)) for width in widths])
        counts = [f.codes.code_bytes(dim) for f in plain if dim in _PROJECTED_DIMS]
        rotated = [
            _projected("OPQ", min(4, -(-dim // count)) * count, count, ProductCodes(1))
            for count in counts
            if count <= min(_MOST_ROTATED_SUBVECTORS, dim // 2)
        ]
        return [plain, rotated]
