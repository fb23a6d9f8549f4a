"""`build`: from rows to a filled, tuned index."""

import numbers
import sys
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from vqkit.codebook.book import Codebook, as_codebook
from vqkit.codebook.codec import codec_of
from vqkit.codebook.codes.flat import FlatCodes
from vqkit.codebook.factory import Factory
from vqkit.codebook.to_faiss import make_layers
from vqkit.contracts import Distance, Refiner, Seeder
from vqkit.errors import InputError, RecallWarning, whole_number
from vqkit.index.choosing import choose_factory, default_lists
from vqkit.index.disk import new_lists_file
from vqkit.index.filling import add_rows, require_searchable
from vqkit.index.ids import checked_ids
from vqkit.index.index import Index
from vqkit.index.lists import require_room
from vqkit.index.settings import Settings
from vqkit.index.stored import Stored
from vqkit.index.tuning import Tuner
from vqkit.runtime.arrays import Array
from vqkit.runtime.keywords import public
from vqkit.runtime.memory import format_size, parse_size
from vqkit.runtime.output import PathLike
from vqkit.training.entry import train_factory
from vqkit.training.job import Job
from vqkit.training.options import DEFAULT_REFINER, DEFAULT_SEEDER, Options
from vqkit.training.result import Init
from vqkit.vectors.opening import Data, open_vectors
from vqkit.vectors.values import RowValues, row_values, side_columns, text_bytes
from vqkit.workers.local import BLOCK_BYTES

_QUERIES_FOR_A_TARGET, _QUERIES_BY_DEFAULT = 2000, 200
_MOST_QUERIES, _MOST_NEIGHBORS = 10_000, 200_000  # beyond these, queries are thinned out


@public
def build(
    data: Data,
    factory: str | int | None = None,
    codebook: Codebook | PathLike | None = None,
    ids: RowValues | None = None,
    max_size: int | str | None = None,
    on_disk: PathLike | bool | None = None,
    spill: float = 0.0,
    max_list_size: int | None = None,
    recall: float | None = None,
    recall_at: int = 10,
    queries: Data | None = None,
    *,
    seeder: str | Seeder = DEFAULT_SEEDER,
    refiner: str | Refiner = DEFAULT_REFINER,
    distance: str | Distance | None = None,
    weights: RowValues | None = None,
    init: Init | None = None,
    sample: int | Literal["all"] | None = None,
    full_passes: int = 0,
    seed: int = 0,
    key: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Index:
    """Train what is missing, fill a faiss index with the rows, and set its `nprobe`.

    Args:
        factory: A faiss factory string such as "IVF4096,PQ16", or a number of lists (nlist).
            Without a string, the codes are chosen to fit `max_size`.
        codebook: A codebook or its path. It is used as it is, or gives its centers to `factory`.
        ids: An integer or a string for each row, or the name of a column or a file of them. By
            default the rows are numbered from 0.
        max_size: A limit on the index's size, in bytes or as text such as "500MB".
        on_disk: Keeps the lists in a file: True, a folder to work in, or the file's name.
        spill: The share of the rows, from 0 to 1, that are also stored in a second list (SOAR).
        max_list_size: A hard cap on the rows in each list.
        recall: The recall to reach. The least `nprobe` that does is stored in the index.
        recall_at: The number of true neighbors that recall counts.
        queries: Rows of shape (queries, columns) to measure recall on, in place of held-out rows.

    Returns:
        The filled index. Its `tuning` holds what was measured.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(2000, 8))
        >>> index = vqkit.build(rows, "IVF16,Flat")
        >>> index.search(rows[:3], 1)[1].tolist()
        [[0], [1], [2]]
    """
    asked = Options.among(locals())
    book = None if codebook is None else as_codebook(codebook)
    _check_numbers(spill, recall, recall_at, max_list_size)
    if book is not None and asked.init is not None:
        raise InputError("codebook doesn't go with init")
    vectors = open_vectors(data, asked.key, side_columns=side_columns(ids, asked.weights))
    count = len(vectors)
    with Job(vectors, asked, book) as job:
        needs_lists = bool(spill or max_list_size or on_disk)
        parsed = _choose(job, factory, book, max_size, spill, needs_lists)
        settings = Settings(
            str(parsed),
            job.distance,
            spill=float(spill),
            max_list_size=max_list_size and min(int(max_list_size), 1 << 38),
        )
        size = parsed.index_bytes(count, job.space.output_dim(vectors.dim), spill)
        _check_combination(job, parsed, settings, bool(on_disk))
        lists_file = new_lists_file(on_disk, size) if on_disk else None
        require_memory = partial(_require_memory, job, parsed, settings, 0 if on_disk else size)
        require_memory(0)
        if asked.progress:
            print(
                f"Building {parsed} of {count:,} rows, {job.distance}: about {format_size(size)}",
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
        own_rows, probes = _choose_queries(job, parsed, queries, recall, recall_at)
        require_searchable(probes, vectors.name)

        if book is None or book.parsed_factory != parsed:
            book = train_factory(job, parsed, book if book and book.centers is not None else None)
        layers = make_layers(book)
        if not layers.has_lists or layers.exact is not None:
            layers = replace(layers, ids=np.empty(0, np.int64))
        filled = add_rows(
            layers, settings, job.vectors, numbered, job.workers, lists_file, codec_of(book)
        )
        layers = filled.layers.frozen()
        tuner = Tuner(
            layers.assemble(),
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
        layers.core.nprobe = tuning.nprobe
    if lists_file is not None:
        lists_file.publish_if_new(layers.core)
    if not tuning.reached:
        message = (
            f"{parsed} reaches a recall@{tuning.recall_at} of {tuning.recall:.3f},"
            f" not {recall}. {tuning.advice}"
        )
        warnings.warn(message, RecallWarning, stacklevel=2)
    index = replace(layers, k_factor=tuning.k_factor or layers.k_factor).assemble()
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


def _choose(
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
        parsed = Factory.parse(factory)
    elif (
        book is not None
        and factory is None
        and (limit is None or book.parsed_factory.codes != FlatCodes())
    ):
        parsed = book.parsed_factory
    else:
        lists = None if factory is None else whole_number("the number of lists", factory)
        fixed = book.centers if book else job.given_centers
        lists = (
            lists
            or (None if fixed is None else len(fixed))
            or (default_lists(count) if needs_lists else None)
        )
        parsed = choose_factory(count, dim, limit, spill, lists)
    if book is not None and parsed.lists != book.parsed_factory.lists:
        raise InputError(
            f"{parsed} has {parsed.lists:,} lists, but the codebook,"
            f" {book.factory}, has {book.parsed_factory.lists:,}"
        )
    if limit is not None and (size := parsed.index_bytes(count, dim, spill)) > limit:
        raise InputError(
            f"{parsed} takes {format_size(size)}, more than max_size = {format_size(limit)}"
        )
    return parsed


def _check_combination(job: Job, parsed: Factory, settings: Settings, on_disk: bool) -> None:
    """Refuse, before any work, options that don't go together."""
    count, cap = len(job.vectors), settings.max_list_size
    for name, value in {"spill": settings.spill, "max_list_size": cap, "on_disk": on_disk}.items():
        if value and not parsed.lists:
            raise InputError(f"{name} needs inverted lists, but {parsed} has no IVF part")
    if settings.spill and parsed.refined:
        raise InputError("spill doesn't go with RFlat, which can't hold a row twice")
    if on_disk and (parsed.codes.fast_scan or parsed.refined):
        raise InputError(
            f"faiss can't keep {parsed} on disk: fast-scan codes and RFlat's rows stay in memory"
        )
    if cap:
        require_room(count, cap * parsed.lists, cap, parsed.lists)


def _require_memory(
    job: Job, parsed: Factory, settings: Settings, size: int, id_bytes: int
) -> None:
    """`size` is that of the index if it is held in memory, or else 0."""
    count, per_row = len(job.vectors), 40 + 48 * bool(settings.spill or settings.max_list_size)
    held = count * per_row + size * (1 + parsed.codes.fast_scan) + id_bytes
    working = (
        min(3 * BLOCK_BYTES, 16 * count * job.vectors.dim) + 32 * parsed.lists * job.vectors.dim
    )
    remedy = (
        "Choose shorter codes with max_size (--max-size), or keep the lists on"
        " disk with on_disk (--on-disk)"
    )
    work = f"building {parsed} of {count:,} rows"
    job.run.memory.require(held + working, work, remedy if size else None)


def _choose_queries(
    job: Job, parsed: Factory, queries: Data | None, recall: float | None, recall_at: int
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
    if recall and job.weights is None and count >= max(20 * size, 4 * parsed.lists, 1024):
        job.held_out = own_rows
    return own_rows if count > 1 else None, job.workers.take(job.vectors, own_rows).load(job.run)
