"""Adding, replacing and removing the rows of a filled index. Each change is all or nothing.

Whatever can fail comes first, and is undone if it does. Old rows go last.
"""

from dataclasses import replace

import numpy as np

from vqkit.codebook.layers import vector_view
from vqkit.errors import InputError
from vqkit.index.filling import searchable_rows, store_rows
from vqkit.index.ids import LARGEST_ID
from vqkit.index.placing import FEW_ROWS, Placement, place_few, place_rows, within_limits
from vqkit.index.store.flat import remove_places
from vqkit.index.store.id_filter import IdFilter, core_ids
from vqkit.index.store.id_tables import distinct
from vqkit.index.store.lists import (
    REGROWN_BYTES,
    list_ids,
    list_sizes,
    remove_and_renumber,
    remove_from_lists,
    rewriting_lists,
    without_direct_map,
)
from vqkit.index.store.stored import Stored
from vqkit.runtime.arrays import Array, row_blocks
from vqkit.runtime.faiss_loader import serial_faiss
from vqkit.runtime.memory import Memory, can_give_back
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.views import Subset
from vqkit.workers.local import BLOCK_BYTES, Workers

_NO_NUMBERS = np.empty(0, np.int64)


def remove_rows(stored: Stored, ids: Array, missing_ok: bool, run: Run) -> int:
    _prepare(stored, run)
    _require_room(stored, 64 * len(ids), f"removing {len(ids):,} rows from the index", run.memory)
    numbers = stored.numbers(ids)
    if not missing_ok and (numbers < 0).any():
        raise InputError(
            f"the id {ids[numbers < 0].tolist()[0]!r} isn't in the index, so nothing was removed"
        )
    numbers, layers = distinct(numbers[numbers >= 0]), stored.layers
    if len(numbers) == 0:
        return 0
    with without_direct_map(layers):
        if stored.lists_file is not None:
            none_added = np.zeros(layers.core.nlist, np.int64)
            with rewriting_lists(layers.core, none_added, IdFilter(numbers), stored.lists_file):
                run.checkpoint()
        elif layers.id_map is None:
            remove_from_lists(layers.core, IdFilter(numbers), run.threads)
        else:
            remove_places(layers, core_ids(layers, numbers), run.threads)
    stored.note_change(_NO_NUMBERS, [], numbers)
    return len(numbers)


def put_rows(
    stored: Stored, vectors: Vectors, ids: Array | None, may_replace: bool, run: Run
) -> Array:
    """Store rows under these ids, or under new ones, and return the ids."""
    _prepare(stored, run)
    _require_memory(stored, vectors, run)
    layers, count = stored.layers, len(vectors)
    numbers, is_old, names = _number_rows(stored, count, ids, may_replace)
    gone = IdFilter(core_ids(layers, numbers[is_old])) if is_old.any() else None
    placement, spill_loss = None, stored.settings.spill_loss
    if layers.has_lists:
        placement, spill_loss = _decide_lists(stored, vectors, gone, run)

    id_map, in_lists = layers.id_map, numbers
    if id_map is not None:
        in_lists = np.arange(id_map.size(), id_map.size() + count)
    elif gone is not None and stored.lists_file is None:
        in_lists = ~numbers  # until the old rows with these numbers have gone
    with without_direct_map(layers):
        workers = Workers(run)
        store_rows(
            layers, stored.codec, vectors, in_lists, placement, workers, stored.lists_file, gone
        )
        if id_map is not None:
            id_map.resize(id_map.size() + count)
            vector_view(id_map)[-count:] = numbers
        if gone is not None and id_map is not None:
            remove_places(layers, gone.numbers, run.threads)
        elif gone is not None and stored.lists_file is None:
            remove_and_renumber(layers.core, gone, run.threads)
    stored.settings = replace(stored.settings, spill_loss=spill_loss)
    stored.note_change(numbers[~is_old], names, _NO_NUMBERS)
    return numbers if stored.names is None else stored.names.at(numbers)


def _prepare(stored: Stored, run: Run) -> None:
    run.checkpoint()
    stored.rows()
    stored.codec  # noqa: B018 (it refuses an index that can't be updated)
    stored.unmap(run.memory)


def _require_memory(stored: Stored, vectors: Vectors, run: Run) -> None:
    layers, count, memory = stored.layers, len(vectors), run.memory
    entries = count * (1 + stored.settings.spill)
    size = entries * (layers.core.code_size * (stored.lists_file is None) + 56)
    size += count * (0 if layers.exact is None else layers.exact.code_size)
    size += min(3 * BLOCK_BYTES, 16 * count * vectors.dim)
    if memory.limit is not None:
        size += max(layers.flat_bytes)  # a store that outgrows its room is copied
        if layers.has_lists:
            regrown = min(1, 2 * entries / layers.core.nlist) * layers.list_bytes
            size += min(regrown, 2 * REGROWN_BYTES) if can_give_back() else regrown
            size += 16 * layers.core.nlist * layers.core.d
    _require_room(stored, size, f"adding {count:,} rows to the index", memory)


def _require_room(stored: Stored, size: float, work: str, memory: Memory) -> None:
    """A limit counts the index too. faiss's precomputed table goes before the work is refused."""
    if memory.limit is None:
        memory.require(size, work)
        return
    held, table = stored.held_bytes(looks_up=True), stored.layers.held_table_bytes
    memory.require(size + held - table, work)
    if not memory.has_room(size + held):
        stored.layers.drop_table()
    memory.reserve(stored.held_bytes(looks_up=True), work)


def _number_rows(
    stored: Stored, count: int, ids: Array | None, may_replace: bool
) -> tuple[Array, Array, list[str]]:
    """The rows' numbers, which of those are in use, and the strings of the others."""
    first = stored.settings.next_id
    if ids is None:
        if stored.names is not None:
            raise InputError("this index has string ids, so new rows need theirs")
        if first + count - 1 > LARGEST_ID:
            raise InputError(
                f"the index has had the id {first - 1}, so the next ones would pass 2^63 - 2."
                " Give the new rows ids."
            )
        return first + np.arange(count), np.zeros(count, bool), []
    numbers = stored.numbers(ids)
    is_old = numbers >= 0
    if not may_replace and is_old.any():
        raise InputError(
            f"the id {ids[is_old].tolist()[0]!r} is already in the index. To replace its row, use"
            " upsert (--upsert)."
        )
    if stored.names is None:
        return ids, is_old, []
    names = list(map(str, ids[~is_old].tolist()))
    numbers[~is_old] = len(stored.names) + np.arange(len(names))
    return numbers, is_old, names


def _used_lists(placement: Placement) -> list[int]:
    lists = distinct(np.concatenate([part for part in placement[:2] if part is not None]))
    return list(lists[lists >= 0].tolist())


def _decide_lists(
    stored: Stored, vectors: Vectors, gone: IdFilter | None, run: Run
) -> tuple[Placement, float | None]:
    """The new rows' lists, and the index's `spill_loss` with them."""
    core, codec, settings = stored.layers.core, stored.codec, stored.settings
    # With copies, preparing compares all pairs of centers, which takes as long as this many rows.
    if len(vectors) <= max(FEW_ROWS, core.nlist // 2 if settings.spill else 0):
        vectors = searchable_rows(vectors, stored.layers.normalizes, run)
        placement = place_few(codec, vectors.load(run), settings.spill > 0, run)
    else:
        placement = place_rows(codec, vectors, settings.spill > 0, Workers(run))
    nearest, copies = placement.firsts.copy(), core.ntotal - settings.rows
    if gone is not None:  # the old rows' copies are taken to be as many as their share
        leaving = len(gone.numbers)
        copies -= round(copies * leaving / settings.rows)
        settings = replace(settings, rows=settings.rows - leaving)
    room = None if settings.max_list_size is None else _room(stored, placement, gone)
    placement, settings = within_limits(placement, settings, copies, room, codec, vectors, run)
    if len(moved := np.flatnonzero(placement.firsts != nearest)):
        _require_findable(stored, Subset(vectors, moved), placement.firsts[moved])
    return placement, settings.spill_loss


def _room(stored: Stored, placement: Placement, gone: IdFilter | None) -> Array:
    """Each list's room under the cap. The others are asked only if the chosen ones lack it."""
    core, cap = stored.layers.core, stored.settings.max_list_size or 0
    needed, room = np.bincount(placement.firsts, minlength=core.nlist), np.zeros(core.nlist, int)
    for lists in (_used_lists(placement), list(range(core.nlist))):
        sizes = list_sizes(core, lists)
        if gone is not None:
            sizes -= [np.count_nonzero(gone.among(ids)) for ids in list_ids(core, lists)]
        room[lists] = np.maximum(cap - sizes, 0)
        if (needed <= room).all():
            break
    return room


def _require_findable(stored: Stored, moved: Vectors, lists: Array) -> None:
    """Refuse rows that the cap has pushed out of the lists that their own vector would read."""
    layers, core, lost = stored.layers, stored.layers.core, 0
    for rows in row_blocks(len(moved), moved.dim + 3 * core.nprobe):
        with serial_faiss():
            probed = core.quantizer.search(layers.transform(moved.read(rows)), core.nprobe)[1]
        lost += int((probed != lists[rows, None]).all(axis=1).sum())
    if lost:
        raise InputError(
            f"{lost:,} of the new rows couldn't be found again, so nothing was changed: the"
            f" {core.nprobe} lists that a query near them reads would pass max_list_size ="
            f" {stored.settings.max_list_size:,}. Build the index again with these rows, so that"
            " they get lists of their own, or with a larger max_list_size. A higher nprobe would"
            " also let them go to farther lists."
        )
