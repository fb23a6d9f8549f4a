"""`inspect`: how well a codebook fits some rows, and whether they have drifted from its own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vqkit.codebook.book import Codebook, HasCodebook, as_codebook
from vqkit.codebook.codec import codec_of
from vqkit.codebook.statistics import Statistics
from vqkit.runtime.arrays import Array
from vqkit.runtime.keywords import public
from vqkit.runtime.output import PathLike
from vqkit.training.job import Job
from vqkit.training.options import Options
from vqkit.training.passes import label_all, quick_placer
from vqkit.vectors.opening import Data

ERROR_LIMIT = 1.15
"""Rows have drifted if their error is this many times the expected one,"""
SHIFT_LIMIT = 0.15
"""or if this share of them, beyond chance, would have to change lists to match the old shares."""

_CODED_ROWS = 4096
_DENSE_VALUES = 1 << 24  # of sparse rows, whose sample is made dense


@dataclass(frozen=True)
class Inspection:
    """How some rows compare with a codebook's training rows, as `inspect` returns it."""

    rows: int
    sizes: Array | None
    """The rows in each list."""
    distortion: float | None
    code_error: float | None
    error_ratio: float | None
    """The distortion, or without lists the coding error, over what training led to expect."""
    list_shift: float | None
    """The share of the rows, beyond chance, that lie in other lists than the training rows."""
    reasons: list[str]
    """Why the rows count as drifted. Empty if they don't."""

    @property
    def drifted(self) -> bool:
        """Whether the codebook should be trained again for these rows."""
        return bool(self.reasons)

    @property
    def verdict(self) -> str:
        """A sentence that says whether the rows have drifted, and why."""
        if self.drifted:
            return (
                f"These rows have drifted: {', and '.join(self.reasons)}. Train again,"
                " with --init to keep the numbering."
            )
        if self.error_ratio is None:
            return "This codebook learned nothing that rows could drift from."
        return "These rows are like the training rows."


def _doubt(old: Statistics) -> float:
    """The factor by which the expected error may be too low. At 256 rows a center it is 1.008.

    Leaving a row out undoes its pull on its center, but not on which rows were grouped. With few
    columns that second gain is about as large as the first, so the first is allowed once more.
    """
    if not (old.distortion and old.expected_distortion):
        return 1.0
    return old.expected_distortion / old.distortion


def _list_shift(sizes: Array, trained: Array, rng: np.random.Generator) -> float:
    """The total variation between two lists of shares, less what sampling alone would give."""

    def variation(one: Array, other: Array) -> float:
        return float(np.abs(one / one.sum() - other / other.sum()).sum() / 2)

    shares = trained / trained.sum()
    chance = [
        variation(rng.multinomial(sizes.sum(), shares), rng.multinomial(trained.sum(), shares))
        for _ in range(20)
    ]
    return float(np.sqrt(max(0.0, variation(sizes, trained) ** 2 - (1.2 * max(chance)) ** 2)))


@public
def inspect(
    book: Codebook | HasCodebook | PathLike,
    data: Data,
    *,
    seed: int = 0,
    key: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Inspection:
    """Compare rows with those that a codebook was trained on, to see whether they have drifted.

    Args:
        book: A codebook or an index, or the path of either.

    Returns:
        The rows' list sizes and error, with `drifted` and a `verdict` in words.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(4000, 8))
        >>> book = vqkit.train(rows[:2000], 16)
        >>> vqkit.inspect(book, rows[2000:]).drifted, vqkit.inspect(book, rows + 2).drifted
        (False, True)
    """
    asked = Options.among(locals())
    book = as_codebook(book)
    sizes = distortion = code_error = ratio = shift = None
    old, reasons = book.statistics, []
    with Job(data, asked, book) as job:
        count = _CODED_ROWS if job.vectors.sparse is None else _DENSE_VALUES // job.vectors.dim
        _, sample, _ = job.sample(min(count, _CODED_ROWS), "inspection")
        rows = sample.load(job.run)
        points = book.space.apply(rows)
        if old.code_error is not None:
            decoded = codec_of(book).decode(codec_of(book).standalone_codes(sample, job.run), book)
            errors = np.square(points - decoded, dtype=np.float64).sum(axis=1)
            code_error, expected = float(errors.mean()), old.code_error
        if book.centers is not None:
            _, sums, sizes, _ = label_all(job, quick_placer(job, book.centers))
            distortion, expected = sums.distortion(book.centers), old.expected_distortion or 0.0
            gaps = points - book.centers[book.assign(rows)]
            errors = np.square(gaps, dtype=np.float64).sum(axis=1)
            shift = None if old.sizes is None else _list_shift(sizes, old.sizes, job.run.rng)
    error = code_error if distortion is None else distortion
    if error is not None:
        is_exact = error <= 1e-12 * np.square(points, dtype=np.float64).mean()
        ratio = 1.0 if is_exact else np.inf
        ratio = error / expected if expected else ratio
        noise = errors.std() / max(errors.mean(), 1e-300) / np.sqrt(len(job.vectors))
        if ratio > ERROR_LIMIT * _doubt(old) + 2 * noise:
            reasons.append(f"their error is {ratio:.2f} times that expected from training")
    if shift is not None and shift > SHIFT_LIMIT:
        reasons.append(f"{shift:.0%} of them fall in other lists than the training rows did")
    return Inspection(len(job.vectors), sizes, distortion, code_error, ratio, shift, reasons)
