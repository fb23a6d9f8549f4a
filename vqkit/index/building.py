"""`build`: from rows to a filled, tuned index."""

from __future__ import annotations

import numbers
import warnings
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from vqkit.codebook.book import Codebook, as_codebook
from vqkit.codebook.factory import Factory
from vqkit.contracts import Distance, Refiner, Seeder
from vqkit.errors import InputError, RecallWarning, whole_number
from vqkit.index.choosing.candidates import most_lists
from vqkit.index.ids import checked_ids
from vqkit.index.index import Index
from vqkit.index.making import Maker
from vqkit.index.measuring.survey import Survey, survey_rows
from vqkit.index.placing import require_room
from vqkit.index.store.disk import new_lists_file
from vqkit.index.store.id_tables import Names, stored_bytes
from vqkit.index.store.stored import Stored
from vqkit.index.wishes import SPILLS, Wishes
from vqkit.runtime.keywords import public
from vqkit.runtime.memory import parse_size
from vqkit.runtime.output import PathLike
from vqkit.training.coarse import checked_k
from vqkit.training.job import Job
from vqkit.training.options import DEFAULT_REFINER, DEFAULT_SEEDER, Options
from vqkit.training.quantizer import check_factory
from vqkit.training.result import Init
from vqkit.vectors.opening import Data, open_vectors
from vqkit.vectors.values import RowValues, row_values, side_columns, text_bytes

_FEWEST_ROWS_FOR_LISTS = 4096  # so few are read in about the time that finding lists takes


@public
def build(
    data: Data,
    factory: str | int | None = None,
    codebook: Codebook | PathLike | None = None,
    ids: RowValues | None = None,
    max_size: int | str | None = None,
    on_disk: PathLike | bool | None = None,
    spill: float | Literal["auto"] = 0.0,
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
    """Build a stock faiss index: by default, the fastest that reaches `recall` within `max_size`.

    Args:
        factory: A faiss factory string such as "IVF4096,PQ16", or a number of lists (nlist).
            Without a string, the lists, codes and re-ranking are chosen by trials on a sample.
        codebook: A codebook or its path. It is used as it is, or gives its centers to `factory`.
        ids: An integer or a string for each row, or the name of a column or a file of them. By
            default the rows are numbered from 0.
        max_size: A limit on all of the index's files together, in bytes or as text such as
            "500MB". Without one, a chosen index returns exact distances.
        on_disk: Keeps the lists in a file: True, a folder to work in, or the file's name.
        spill: The share of the rows, from 0 to 1, that are also stored in a second list (SOAR).
            "auto" chooses the share that searches fastest. Plain faiss may return both copies.
        max_list_size: A hard cap on the rows in each list.
        recall: The recall to reach. It is 0.9 for a chosen index if none is given. The settings
            that reach it soonest are stored in the index.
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
    vectors = open_vectors(
        data,
        asked.key,
        side_columns=side_columns(ids, asked.weights),
        like=book,
        threads=asked.threads,
    )
    with Job(vectors, asked, book) as job:
        wishes = Wishes(
            job,
            None if recall is None else float(recall),
            None if max_size is None else parse_size("max_size", max_size),
            SPILLS if spill == "auto" else (float(spill),),
            _fixed_lists(job, factory, book),
            max_list_size and min(int(max_list_size), 1 << 38),
            on_disk,
        )
        given = (
            None if ids is None else checked_ids(row_values(vectors, ids, "ids", job.run.memory))
        )
        names = given.tolist() if given is not None and given.dtype == object else None
        if names is not None:
            held = text_bytes(len(names), sum(map(len, names)))
            wishes = replace(wishes, stored_id_bytes=stored_bytes(names), held_id_bytes=held)
        named = _named_factory(wishes, factory, book)
        _check_wishes(wishes, named, book)

        job.load_if_small()
        # Rows that a given codebook was trained on can't be held out any more.
        centers = max(wishes.lists or 0, named.lists if named else 0, 256) * (book is None)
        survey = survey_rows(job, queries, recall_at, centers)
        wishes = replace(wishes, has_offset=_may_lie_far(job, survey, book))
        numbered = np.arange(len(vectors)) if given is None or names is not None else given
        maker = Maker(job, survey, wishes, numbered)
        made = maker.chosen(book) if named is None else maker.named(named, book)
    index, settings, lists_file, book, tuning = made
    stored = Stored(index, settings, Names(names) if names else None, lists_file, book, tuning)
    if lists_file is not None:
        lists_file.publish_if_new(stored.layers.core)
    if not tuning.reached:
        message = (
            f"{book.factory} reaches a recall@{tuning.recall_at} of {tuning.recall:.3f},"
            f" not {tuning.target}. {tuning.advice}"
        )
        warnings.warn(message, RecallWarning, stacklevel=3)
    return Index(stored)


def _check_numbers(spill: Any, recall: Any, recall_at: Any, max_list_size: Any) -> None:
    is_share = isinstance(spill, numbers.Real) and 0 <= float(spill) <= 1
    if not (is_share or (isinstance(spill, str) and spill == "auto")):
        raise InputError(f'spill must be a share from 0 to 1, or "auto", not {spill!r}')
    if recall is not None and not (isinstance(recall, numbers.Real) and 0 < float(recall) <= 1):
        raise InputError(f"recall must be above 0 and at most 1, not {recall!r}")
    if whole_number("recall_at", recall_at) > 1000:
        raise InputError(f"recall_at can be 1,000 at most, not {recall_at:,}")
    if max_list_size is not None:
        whole_number("max_list_size", max_list_size)


def _fixed_lists(job: Job, factory: str | int | None, book: Codebook | None) -> int | None:
    if factory is not None and not isinstance(factory, str):
        return whole_number("the number of lists", factory)
    centers = book.centers if book else job.given_centers
    return None if centers is None else len(centers)


def _named_factory(
    wishes: Wishes, factory: str | int | None, book: Codebook | None
) -> Factory | None:
    """The index to build, unless there is one to choose."""
    if isinstance(factory, str):
        return Factory.parse(factory)
    if book is not None:
        own = book.parsed_factory
        return own if factory is None and (own != Factory(own.lists) or not own.lists) else None
    needs_lists = wishes.lists or wishes.spills[0] or wishes.max_list_size or wishes.on_disk
    is_small = len(wishes.job.vectors) < _FEWEST_ROWS_FOR_LISTS
    return Factory() if is_small and not needs_lists and wishes.fits(Factory(), 0) else None


def _check_wishes(wishes: Wishes, named: Factory | None, book: Codebook | None) -> None:
    """Refuse, before any work, what can't be built."""
    job, cap, spill = wishes.job, wishes.max_list_size, wishes.spills[0]
    count = len(job.vectors)
    lists = wishes.lists or most_lists(count) if named is None else named.lists
    if book is not None and lists != book.parsed_factory.lists:
        raise InputError(
            f"{named or 'the index'} has {lists:,} lists, but the codebook,"
            f" {book.factory}, has {book.parsed_factory.lists:,}"
        )
    if named is not None:
        needing_lists = {"spill": spill, "max_list_size": cap, "on_disk": wishes.on_disk}
        for name, value in needing_lists.items():
            if value and not lists:
                raise InputError(f"{name} needs inverted lists, but {named} has no IVF part")
        if wishes.on_disk and (named.codes.fast_scan or named.refined):
            raise InputError(
                f"faiss can't keep {named} on disk: fast-scan codes and the rows for re-ranking"
                " stay in memory"
            )
        wishes.require_size(named, spill)
        wishes.require_memory(named, spill)
        if book is None:
            check_factory(job, named)
    elif wishes.max_size is None:
        wishes.require_memory(Factory(wishes.lists or 1), spill)
    if book is None and lists and (named or wishes.lists):
        checked_k(job, lists)
    if cap:
        require_room(count, cap * lists, cap, lists)
    if wishes.on_disk:
        new_lists_file(wishes.on_disk, 0 if named is None else wishes.size_of(named, spill))


def _may_lie_far(job: Job, survey: Survey, book: Codebook | None) -> bool:
    """Whether the rows are so far from the origin, for their spacing, that faiss blurs them."""
    if book is not None or job.space.unit_centers:
        return book is not None and book.offset is not None
    mean = survey.points.mean(axis=0, dtype=np.float64)
    return bool(mean @ mean > 50 * np.median(survey.costs[:, survey.at - 1]))
