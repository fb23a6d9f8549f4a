"""Training PQ tables, and OPQ's rotation."""

import numpy as np

from vqkit.codebook.codes.base import ordinary_rows
from vqkit.codebook.codes.product_coder import ProductCoder
from vqkit.codebook.codes.residual_coder import serial_blas
from vqkit.codebook.codes.trainer import Trainer
from vqkit.kernels.product import move_to_means, seed_subvectors, sum_by_code
from vqkit.runtime.arrays import NOTHING, Array, read_only, spans, squarable_scale
from vqkit.runtime.run import Run
from vqkit.vectors.space import lengths

_PASSES = 4  # for each of many small problems, whose errors average out
_SEEDING_ROWS = 32  # for each center
_ROTATION_ROWS = 1 << 14
_TRIAL_STEPS, _STEPS = 5, 24
_CLEAR_GAIN = 0.01  # more than chance gives


def without_far_rows(points: Array, weights: Array | None, k: int) -> tuple[Array, Array | None]:
    """The points to train fast-scan tables on, or any by plain passes, and their weights.

    Fast scan rounds all distances to 256 steps, which one far center would stretch. And plain
    passes would let a far row drag a center away from all its other rows.
    """
    kept = ordinary_rows(points)
    if kept.all() or np.count_nonzero(kept) < k:
        return points, weights
    return points[kept], None if weights is None else weights[kept]


def train_product(
    points: Array, subvectors: int, k: int, weights: Array | None, trainer: Trainer, run: Run
) -> Array:
    """Tables of shape (subvectors, k, width)."""
    if trainer.quick_passes:
        return train_together(points, subvectors, k, weights, trainer.quick_passes, run)
    columns = spans(points.shape[1], points.shape[1] // subvectors)
    trainer = trainer.with_passes(_PASSES)

    def train_part(part: int) -> Array:
        return trainer.centers(points[:, columns[part]], k, weights, run.child(part))

    return np.stack(run.map(train_part, range(subvectors), "Training PQ"))


def train_together(
    points: Array, subvectors: int, k: int, weights: Array | None, passes: int, run: Run
) -> Array:
    """The same tables by k-means++ and Lloyd's passes, for all sub-vectors at once.

    With 16 centers each, setting up hundreds of problems would take longer than solving them.
    """
    points = read_only(np.ascontiguousarray(points))
    weights = NOTHING if weights is None else weights
    tables = np.empty((subvectors, k, points.shape[1] // subvectors), np.float32)
    draws = run.child("seeds").rng.random((subvectors, k))
    seed_subvectors(points[: _SEEDING_ROWS * k], draws, tables)
    # Where those rows had too few distinct values, as sparse ones do, the last centers repeat.
    if (repeats := (tables[:, -1] == tables[:, -2]).all(axis=1)).any():
        columns, again = np.repeat(repeats, tables.shape[2]), tables[repeats]
        seed_subvectors(read_only(points.compress(columns, axis=1)), draws[repeats], again)
        tables[repeats] = again
    for _ in range(passes):
        move_to_means(points, weights, ProductCoder(tables).all_labels(points, run), tables)
    return tables


def product_error(points: Array, tables: Array, run: Run) -> float:
    """The mean squared error of coding these points."""
    coder = ProductCoder(tables)
    return float(np.mean(lengths(points - coder.points(coder.all_labels(points, run))) ** 2))


def train_rotated_product(
    points: Array,
    held_out: Array,
    subvectors: int,
    k: int,
    weights: Array | None,
    trainer: Trainer,
    run: Run,
) -> tuple[Array, Array]:
    """OPQ's rotation and tables (Ge and colleagues, 2013). `points` are in random order.

    The rotation is kept only if it beats plain PQ on the held-out points.
    """
    plain = train_product(points, subvectors, k, weights, trainer, run)
    tried = slice(max(_ROTATION_ROWS, 16 * points.shape[1]))
    scaled = points[tried] - points[tried].mean(axis=0, dtype=np.float64).astype(np.float32)
    scaled *= np.float32(squarable_scale(np.abs(scaled).max(), always=True))
    with serial_blas():
        rotation = _alternate(
            scaled, NOTHING if weights is None else weights[tried], subvectors, k, run
        )
        points, turned = _rotate(points, rotation, run), _rotate(held_out, rotation, run)
    tables = train_product(points, subvectors, k, weights, trainer, run)
    if product_error(turned, tables, run) < (1 - _CLEAR_GAIN) * product_error(held_out, plain, run):
        return rotation, tables
    return np.eye(points.shape[1], dtype=np.float32), plain


def _rotate(points: Array, rotation: Array, run: Run) -> Array:
    rotated = np.empty_like(points)
    run.map(
        lambda rows: np.matmul(points[rows], rotation.T, out=rotated[rows]),
        spans(len(points), 2048),
    )
    return rotated


def _balanced_axes(points: Array, subvectors: int) -> Array:
    """The principal axes, dealt so that the sub-vectors' products of variances are alike."""
    centered = (points - points.mean(axis=0)).astype(np.float64)
    variances, axes = np.linalg.eigh(centered.T @ centered)
    logs = np.log(variances.clip(max(variances[-1], 1e-300) * 1e-9))
    dealt, loads = [], np.zeros(subvectors)
    for hand in np.arange(len(logs))[::-1].reshape(-1, subvectors):
        dealt.append(hand[np.argsort(np.argsort(loads, kind="stable"))])
        loads += logs[dealt[-1]]
    return np.ascontiguousarray(axes.T[np.array(dealt).T.ravel()], np.float32)


class _Alternation:
    """Steps that fit the tables to the rotated rows, and the rotation to the decoded ones."""

    def __init__(
        self, points: Array, weights: Array, rotation: Array, subvectors: int, k: int
    ) -> None:
        self._points, self._weights = read_only(points), weights
        self.rotation, self.error = rotation, np.inf
        self.tables = (points[:k] @ rotation.T).reshape(k, subvectors, -1).transpose(1, 0, 2)

    def step(self, run: Run, turn: bool) -> None:
        subvectors, k, width = self.tables.shape
        labels = ProductCoder(self.tables).all_labels(
            _rotate(self._points, self.rotation, run), run
        )
        sums = np.zeros((subvectors, k, subvectors * width), np.float32)
        masses = np.zeros((subvectors, k))
        run.map(
            lambda p: sum_by_code(self._points, self._weights, labels, p, sums[p], masses[p]),
            range(subvectors),
        )

        def refit() -> Array:
            axes = self.rotation.reshape(subvectors, width, -1).transpose(0, 2, 1)
            means = sums @ axes / masses.clip(1e-30)[..., None]
            return np.where(masses[..., None] > 0, means, self.tables).astype(np.float32)

        if turn:
            # The decoded rows' products with the rows are all that Procrustes's solution needs.
            products = (refit().transpose(0, 2, 1) @ sums).reshape(subvectors * width, -1)
            left, _, right = np.linalg.svd(products.astype(np.float64))
            self.rotation = (left @ right).astype(np.float32)
        self.tables = refit()
        # Up to the rows' own squared length, which is the same for every rotation.
        self.error = -float((masses * np.vecdot(self.tables, self.tables)).sum())


def _alternate(points: Array, weights: Array, subvectors: int, k: int, run: Run) -> Array:
    """The better of two rotations: from the columns as they are, and from the principal axes."""
    starts = np.eye(points.shape[1], dtype=np.float32), _balanced_axes(points, subvectors)
    trials = [_Alternation(points, weights, start, subvectors, k) for start in starts]
    with run.progress("Rotating", _STEPS) as advance:
        for step in range(_STEPS):
            if step == _TRIAL_STEPS:
                trials = [min(trials, key=lambda trial: trial.error)]
            for trial in trials:
                trial.step(run, turn=step > 0)
            advance()
    return trials[0].rotation
