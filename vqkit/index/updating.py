"""Adding, replacing and removing the rows of a filled index. Each change is all or nothing.

Whatever can fail comes first, and is undone if it does. Old rows go last.
"""

from dataclasses import replace

import numpy as np

from vqkit.codebook.layers import Layers, vector_view
from vqkit.errors import InputError
from vqkit.index.filling import searchable_rows, store_rows, within_limits
from vqkit.index.id_tables import distinct
from vqkit.index.ids import LARGEST_ID
from vqkit.index.lists import Placement, place_rows
from vqkit.index.settings import Settings
from vqkit.index.storage import (
    REGROWN_BYTES,
    Chosen,
    list_ids,
    list_sizes,
    remove_from_lists,
    remove_places,
    rewriting_lists,
    without_direct_map,
)
from vqkit.index.stored import Stored
from vqkit.runtime.arrays import Array, row_blocks, spans
from vqkit.runtime.faiss_loader import serial_faiss
from vqkit.runtime.memory import Memory, can_give_back
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.space import unit_rows
from vqkit.vectors.views import Subset
from vqkit.workers.local import BLOCK_BYTES, Workers

_FEW_ROWS = 128  # up to here, asking faiss's quantizer is quicker than preparing for a batch
_SECOND_CANDIDATES = 64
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
            with rewriting_lists(layers.core, none_added, Chosen(numbers), stored.lists_file):
                run.checkpoint()
        elif layers.id_map is None:
            remove_from_lists(layers.core, Chosen(numbers), run.threads)
        else:
            remove_places(layers, _entries(layers, numbers).numbers, run.threads)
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
    gone = _entries(layers, numbers[is_old]) if is_old.any() else None
    placement, settings = None, stored.settings
    if layers.has_lists:
        placement, settings = _decide_lists(stored, vectors, gone, run)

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
            remove_from_lists(layers.core, gone, run.threads)
    stored.settings = replace(stored.settings, spill_loss=settings.spill_loss)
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


def _entries(layers: Layers, numbers: Array) -> Chosen:
    """These rows as the core knows them: by their numbers, or by their places under an id map."""
    chosen = Chosen(numbers)
    if layers.id_map is None:
        return chosen
    return Chosen(np.flatnonzero(chosen.among(vector_view(layers.id_map))))


def _used_lists(placement: Placement) -> list[int]:
    lists = distinct(np.concatenate([part for part in placement[:2] if part is not None]))
    return list(lists[lists >= 0].tolist())


def _decide_lists(
    stored: Stored, vectors: Vectors, gone: Chosen | None, run: Run
) -> tuple[Placement, Settings]:
    core, codec, settings = stored.layers.core, stored.codec, stored.settings
    # With copies, preparing compares all pairs of centers, which takes as long as this many rows.
    if len(vectors) <= max(_FEW_ROWS, core.nlist // 2 if settings.spill else 0):
        vectors = searchable_rows(vectors, stored.layers.normalizes, run)
        rows = vectors.load(run)
        parts = run.map(lambda part: _place_few(stored, rows[part]), spans(len(rows), _FEW_ROWS))
        columns = zip(*parts, strict=True)
        placement = Placement(*(np.concatenate(c) for c in columns if c[0] is not None))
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
    return placement, settings


def _place_few(stored: Stored, rows: Array) -> Placement:
    """Like `place_rows`, without its work on all pairs of centers."""
    layers, core = stored.layers, stored.layers.core
    points = layers.transform(rows)
    wants_seconds = stored.settings.spill > 0 and core.nlist > 1
    with serial_faiss():
        near = core.quantizer.search(
            points, min(core.nlist, _SECOND_CANDIDATES * wants_seconds or 4)
        )[1]
    near = np.where(near < 0, near[:, :1].clip(0), near)
    centers = stored.codec.centers[near]
    if layers.inner_product:
        points = unit_rows(points)
        centers = unit_rows(centers.reshape(-1, core.d)).reshape(centers.shape)
    gaps, each = np.subtract(points[:, None], centers, dtype=np.float64), np.arange(len(rows))
    distances = np.vecdot(gaps, gaps)
    best = distances.argmin(axis=1)
    firsts = near[each, best].astype(np.int32)
    if not wants_seconds:
        return Placement(firsts)
    # The loss of kernels/spill.py.
    own = np.maximum(distances[each, best], 1e-30)[:, None]
    losses = distances / own + np.square(np.vecdot(gaps, gaps[each, best, None]) / own)
    losses[near == firsts[:, None]] = np.inf
    best = losses.argmin(axis=1)
    return Placement(firsts, near[each, best].astype(np.int32), losses[each, best])


def _room(stored: Stored, placement: Placement, gone: Chosen | None) -> Array:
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
