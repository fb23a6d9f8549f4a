"""`build`: from rows to a filled, tuned index."""

import numbers
import sys
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vqkit.arrays import Array
from vqkit.codebook.book import Codebook, as_codebook
from vqkit.codebook.factory import Factory
from vqkit.codebook.to_faiss import make_parts
from vqkit.errors import InputError, RecallWarning, whole_number
from vqkit.index.choosing import choose_factory, default_lists
from vqkit.index.disk import new_lists_file
from vqkit.index.file import Stored
from vqkit.index.filling import add_rows, require_searchable
from vqkit.index.ids import checked_ids
from vqkit.index.index import Index
from vqkit.index.lists import require_room
from vqkit.index.settings import Settings
from vqkit.index.tuning import Tuner
from vqkit.job import Job
from vqkit.job_options import Options
from vqkit.memory import format_size, parse_size
from vqkit.output import PathLike
from vqkit.training import train_layout
from vqkit.vectors.opening import Data, open_vectors
from vqkit.vectors.values import row_values, side_columns, text_bytes
from vqkit.workers import BLOCK_BYTES

_QUERIES_FOR_A_TARGET, _QUERIES_BY_DEFAULT = 2000, 200
_MOST_QUERIES, _MOST_NEIGHBORS = 10_000, 200_000  # beyond these, queries are thinned out


def build(
    data: Data,
    factory: str | int | None = None,
    codebook: Codebook | PathLike | None = None,
    ids: Any = None,
    max_size: int | str | None = None,
    on_disk: PathLike | bool | None = None,
    spill: float = 0.0,
    max_list_size: int | None = None,
    recall: float | None = None,
    recall_at: int = 10,
    queries: Data = None,
    **options: Any,
) -> Index:
    """Train what is missing, fill a faiss index with the rows, and set its `nprobe`.

    `factory` is a faiss factory string or a number of lists; without it, one is chosen to fit
    `max_size`. A `codebook` is used as it is, or gives its centers to the factory string. `ids`
    are integers or strings, or name a column or a file of them. `spill` is the share of rows also
    stored in a second list. `recall` is a target for recall@`recall_at`, on held-out rows or on
    `queries`. `on_disk` keeps the lists in a file. The other options are those of `train`.
    """
    asked = Options.of(options)
    book = None if codebook is None else as_codebook(codebook)
    _check_numbers(spill, recall, recall_at, max_list_size)
    if book is not None and asked.init is not None:
        raise InputError("codebook doesn't go with init")
    vectors = open_vectors(data, asked.key, side_columns=side_columns(ids, asked.weights))
    count = len(vectors)
    with Job(vectors, asked, book) as job:
        needs_lists = bool(spill or max_list_size or on_disk)
        layout = _layout(job, factory, book, max_size, spill, needs_lists)
        settings = Settings(
            str(layout),
            job.distance,
            spill=float(spill),
            max_list_size=max_list_size and min(int(max_list_size), 1 << 38),
        )
        size = layout.index_bytes(count, job.space.output_dim(vectors.dim), spill)
        _check_layout(job, layout, settings, bool(on_disk))
        lists_file = new_lists_file(on_disk, size) if on_disk else None
        require_memory = partial(_require_memory, job, layout, settings, 0 if on_disk else size)
        require_memory(0)
        if asked.progress:
            print(
                f"Building {layout} of {count:,} rows, {job.distance}: about {format_size(size)}",
                file=sys.stderr,
                flush=True,
            )
        given = (
            None if ids is None else checked_ids(row_values(vectors, ids, "ids", job.run.memory))
        )
        names = given if given is not None and given.dtype == object else None
        if names is not None:
            require_memory(text_bytes(count, sum(map(len, names))))
        numbered = np.arange(count) if given is None or names is not None else given
        job.load_if_small()
        own_rows, probes = _choose_queries(job, layout, queries, recall, recall_at)
        require_searchable(probes, vectors.name)

        if book is None or book.layout != layout:
            book = train_layout(job, layout, book if book and book.centers is not None else None)
        parts = make_parts(book)
        if not parts.has_lists or parts.exact is not None:
            parts = replace(parts, ids=np.empty(0, np.int64))
        filled = add_rows(
            parts, settings, job.vectors, numbered, job.workers, lists_file, book.codec
        )
        parts = filled.parts.frozen()
        tuner = Tuner(
            parts.assemble(),
            job.vectors,
            numbered,
            filled.placement,
            probes,
            own_rows,
            recall_at,
            job.workers,
        )
        tuning = tuner.tune(recall)
    if tuning.nprobe is not None:
        parts.core.nprobe = tuning.nprobe
    if lists_file is not None:
        lists_file.publish_if_new(parts.core)
    if not tuning.reached:
        message = (
            f"{layout} reaches a recall@{tuning.recall_at} of {tuning.recall:.3f},"
            f" not {recall}. {tuning.advice}"
        )
        warnings.warn(message, RecallWarning, stacklevel=2)
    index = replace(parts, k_factor=tuning.k_factor or parts.k_factor).assemble()
    return Index(Stored(index, filled.settings, names, lists_file), book, tuning)


def _check_numbers(spill: Any, recall: Any, recall_at: Any, max_list_size: Any) -> None:
    if not (isinstance(spill, numbers.Real) and 0 <= float(spill) <= 1):
        raise InputError(f"spill must be a share from 0 to 1, not {spill!r}")
    if recall is not None and not (isinstance(recall, numbers.Real) and 0 < float(recall) <= 1):
        raise InputError(f"recall must be above 0 and at most 1, not {recall!r}")
    if whole_number("recall_at", recall_at) > 1000:
        raise InputError(f"recall_at can be 1,000 at most, not {recall_at:,}")
    if max_list_size is not None:
        whole_number("max_list_size", max_list_size)


def _layout(
    job: Job,
    factory: str | int | None,
    book: Codebook | None,
    max_size: int | str | None,
    spill: float,
    needs_lists: bool,
) -> Factory:
    count, dim = len(job.vectors), job.space.output_dim(job.vectors.dim)
    limit = None if max_size is None else parse_size("max_size", max_size)
    if isinstance(factory, str):
        layout = Factory.parse(factory)
    elif book is not None and factory is None and (limit is None or book.layout.codec != "Flat"):
        layout = book.layout
    else:
        lists = None if factory is None else whole_number("the number of lists", factory)
        fixed = book.centers if book else job.given_centers
        lists = (
            lists
            or (None if fixed is None else len(fixed))
            or (default_lists(count) if needs_lists else None)
        )
        layout = choose_factory(count, dim, limit, spill, lists)
    if book is not None and layout.lists != book.layout.lists:
        raise InputError(
            f"{layout} has {layout.lists:,} lists, but the codebook,"
            f" {book.factory}, has {book.layout.lists:,}"
        )
    if limit is not None and (size := layout.index_bytes(count, dim, spill)) > limit:
        raise InputError(
            f"{layout} takes {format_size(size)}, more than max_size = {format_size(limit)}"
        )
    return layout


def _check_layout(job: Job, layout: Factory, settings: Settings, on_disk: bool) -> None:
    """Refuse, before any work, options that don't go together."""
    count, cap = len(job.vectors), settings.max_list_size
    for name, value in {"spill": settings.spill, "max_list_size": cap, "on_disk": on_disk}.items():
        if value and not layout.lists:
            raise InputError(f"{name} needs inverted lists, but {layout} has no IVF part")
    if settings.spill and layout.refined:
        raise InputError("spill doesn't go with RFlat, which can't hold a row twice")
    if on_disk and (layout.fast_scan or layout.refined):
        raise InputError(
            f"faiss can't keep {layout} on disk: fast-scan codes and RFlat's rows stay in memory"
        )
    if cap:
        require_room(count, cap * layout.lists, cap, layout.lists)


def _require_memory(
    job: Job, layout: Factory, settings: Settings, size: int, id_bytes: int
) -> None:
    """`size` is that of the index if it is held in memory, or else 0."""
    count, per_row = len(job.vectors), 40 + 48 * bool(settings.spill or settings.max_list_size)
    held = count * per_row + size * (1 + layout.fast_scan) + id_bytes
    working = (
        min(3 * BLOCK_BYTES, 16 * count * job.vectors.dim) + 32 * layout.lists * job.vectors.dim
    )
    remedy = (
        "Choose shorter codes with max_size (--max-size), or keep the lists on"
        " disk with on_disk (--on-disk)"
    )
    work = f"building {layout} of {count:,} rows"
    job.run.memory.require(held + working, work, remedy if size else None)


def _choose_queries(
    job: Job, layout: Factory, queries: Data, recall: float | None, recall_at: int
) -> tuple[Array | None, Array]:
    """The rows to measure with, and their numbers if they are the data's own."""
    most = min(_MOST_QUERIES, _MOST_NEIGHBORS // recall_at)
    if queries is not None:
        try:
            given = open_vectors(queries, role="query")
        except InputError:  # the key is the data's, but may choose among the queries' columns too
            given = open_vectors(queries, job.options.key, role="query")
        given.require_dim(job.vectors.dim, job.vectors.name)
        if len(given) == 0:
            raise InputError(f"{given.name} has no queries")
        step = -(-len(given) // most)
        return None, job.workers.take(given, np.arange(0, len(given), step)).load(job.run)
    count = len(job.vectors)
    size = min(
        _QUERIES_FOR_A_TARGET if recall else _QUERIES_BY_DEFAULT,
        max(count // 20, min(count, 100)),
        most,
    )
    own_rows = np.sort(job.run.child("queries").rng.choice(count, size, replace=False))
    # A center leans toward the rows that it was trained on, which would flatter the recall.
    if recall and job.weights is None and count >= max(20 * size, 4 * layout.lists, 1024):
        job.held_out = own_rows
    return own_rows if count > 1 else None, job.workers.take(job.vectors, own_rows).load(job.run)
