"""A stock faiss index, taken apart into the layers that vqkit fills and searches."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss
from vqkit.runtime.memory import Memory

_STRING_IDS_MARK = int.from_bytes(b"vqkitids", "little")
# A table this large is read from main memory, which takes longer than computing a list's part of
# it for sub-vectors this narrow.
_LARGE_TABLE_BYTES, _NARROW_SUBVECTOR = 1 << 27, 4


def vector_view(vector: Any) -> Array:
    """A faiss vector as an array that shares its memory, until the vector is resized."""
    faiss = load_faiss()
    if vector.size() == 0:
        return np.asarray(faiss.vector_to_array(vector))
    return np.asarray(faiss.rev_swig_ptr(vector.data(), vector.size()))


def disk_lists(core: Any) -> Any:
    """The core's lists if they are on disk, or else None. On Windows faiss has no such class."""
    faiss = load_faiss()
    if not isinstance(core, faiss.IndexIVF):
        return None
    lists = faiss.downcast_InvertedLists(core.invlists)
    return lists if isinstance(lists, getattr(faiss, "OnDiskInvertedLists", ())) else None


@dataclass(frozen=True)
class Layers:
    """An index as faiss nests it: ids, transforms, re-ranking, a projection, and the codes."""

    core: Any
    transforms: tuple[Any, ...] = ()
    exact: Any = None
    """What hits are re-ranked by: an index without lists, which holds each row once."""
    ids: Array | None = None
    """The id of each row, for a core that numbers its rows in order."""
    fast_scan: bool = False
    """Whether the core is, or is to become, a fast-scan index."""
    k_factor: float = 4.0
    owner: Any = None
    """The loaded index that owns these layers' memory."""
    projection: tuple[Any, ...] = ()
    """Transforms that the core's rows go through, and those of `exact` don't."""
    string_ids: bool = False
    """Whether faiss's ids stand for strings. This leaves a mark that plain faiss writes again
    without heeding it: a value in the unused direct map or, without lists, an empty transform."""
    wrappers: tuple[Any, ...] = ()
    """The owner's indexes around the core, from the outside in."""

    @classmethod
    def of(cls, index: Any, with_ids: bool = True) -> "Layers":
        """The layers of an index. Copying its ids can be skipped where they won't be used."""
        faiss = load_faiss()
        fields: dict[str, Any] = {}
        core, wrappers = faiss.downcast_index(index), []

        def inside(inner: Any) -> Any:
            wrappers.append(core)
            return faiss.downcast_index(inner)

        if isinstance(core, faiss.IndexIDMap):
            fields["ids"] = faiss.vector_to_array(core.id_map) if with_ids else None
            core = inside(core.index)
            if isinstance(core, faiss.IndexPreTransform) and not transforms_of(core):
                fields["string_ids"], core = True, inside(core.index)
        if isinstance(core, faiss.IndexPreTransform):
            fields["transforms"], core = transforms_of(core), inside(core.index)
        if isinstance(core, faiss.IndexRefine):
            fields.update(exact=faiss.downcast_index(core.refine_index), k_factor=core.k_factor)
            core = inside(core.base_index)
            if isinstance(core, faiss.IndexPreTransform):
                fields["projection"], core = transforms_of(core), inside(core.index)
        if isinstance(core, faiss.IndexIVF):
            unused = core.direct_map.array
            fields["string_ids"] = unused.size() == 1 and unused.at(0) == _STRING_IDS_MARK
        if isinstance(core, faiss.IndexIVFPQFastScan):
            core.fine_quantizer = core.pq  # faiss leaves it unset in a copy, and crashes decoding
        fast_scan = isinstance(core, faiss.IndexIVFPQFastScan | faiss.IndexPQFastScan)
        return cls(core, fast_scan=fast_scan, owner=index, wrappers=tuple(wrappers), **fields)

    @property
    def has_lists(self) -> bool:
        return isinstance(self.core, load_faiss().IndexIVF)

    @property
    def inner_product(self) -> bool:
        return bool(self.core.metric_type == load_faiss().METRIC_INNER_PRODUCT)

    @property
    def normalizes(self) -> bool:
        return any(
            isinstance(step, load_faiss().NormalizationTransform) for step in self.transforms
        )

    @property
    def id_map(self) -> Any:
        """The owner's own vector of ids, if its core numbers the rows in order."""
        return getattr(self.wrappers[0], "id_map", None) if self.wrappers else None

    @property
    def is_fillable(self) -> bool:
        """Whether vqkit can code rows for an index that it didn't build, and give each its id."""
        faiss, core, has_map = load_faiss(), self.core, self.id_map is not None
        if self.exact is not None and not (
            has_map and isinstance(self.exact, faiss.IndexFlatCodes)
        ):
            return False
        if not self.owner.is_trained or (self.fast_scan and core.bbs != 32):
            return False
        if not self.has_lists:
            return has_map and (self.fast_scan or isinstance(core, faiss.IndexFlatCodes))
        kinds = (
            *(faiss.IndexIVFFlat, faiss.IndexIVFPQ, faiss.IndexIVFPQFastScan),
            *(faiss.IndexIVFScalarQuantizer, faiss.IndexIVFResidualQuantizer, faiss.IndexIVFRaBitQ),
        )
        if type(core) not in kinds or (has_map and disk_lists(core) is not None):
            return False
        if not self.inner_product:
            return bool(core.metric_type == faiss.METRIC_L2)
        norms = np.linalg.norm(core.quantizer.reconstruct_n(0, core.nlist), axis=1)
        return bool(np.allclose(norms, norms[0]))

    def assemble(self) -> Any:
        """The layers as one index, which shares their memory and keeps them alive."""
        faiss, index = load_faiss(), _transformed(self.core, self.projection)
        if self.exact is not None:  # faiss compares the counts, which differ by the copies
            entries, index.ntotal = index.ntotal, self.exact.ntotal
            base, index = index, faiss.IndexRefine(index, self.exact)
            base.ntotal, index.k_factor = entries, self.k_factor
        index = _transformed(index, self.transforms)
        if self.string_ids and self.has_lists:
            self.mark_lists()
        elif self.string_ids:
            index = faiss.IndexPreTransform(index)
        if self.ids is not None:
            count, index.ntotal = index.ntotal, 0  # IndexIDMap only wraps an empty index
            wrapped, index = index, faiss.IndexIDMap(index)
            wrapped.ntotal, index.ntotal = count, len(self.ids)
            faiss.copy_array_to_vector(self.ids, index.id_map)
        if self.owner is not None and self.owner is not index:
            faiss.add_to_referenced_objects(index, self.owner)
        return index

    def mark_lists(self) -> None:
        """Leave the mark of string ids in a core with lists."""
        direct_map = self.core.direct_map
        if direct_map.type != direct_map.Array and direct_map.array.size() == 0:
            direct_map.array.push_back(_STRING_IDS_MARK)

    def recount(self) -> None:
        """Tell the owner's wrappers how many rows they hold, after the stores have changed."""
        faiss, count = load_faiss(), self.core.ntotal
        for wrapper in reversed(self.wrappers):
            if isinstance(wrapper, faiss.IndexRefine):
                count = self.exact.ntotal
            elif isinstance(wrapper, faiss.IndexIDMap):
                count = wrapper.id_map.size()
            wrapper.ntotal = count
            if isinstance(wrapper, faiss.IndexIDMap2):
                wrapper.construct_rev_map()

    def outer(self, rows: Array) -> Array:
        """Raw float32 rows as `exact` sees them."""
        return _applied(self.transforms, rows)

    def transform(self, rows: Array) -> Array:
        """Raw float32 rows as the core sees them."""
        return _applied(self.transforms + self.projection, rows)

    def frozen(self) -> "Layers":
        """With a fast-scan core in place of a plain PQ one, if that is wanted."""
        faiss = load_faiss()
        if not self.fast_scan or not isinstance(self.core, faiss.IndexIVFPQ | faiss.IndexPQ):
            return self
        with serial_faiss():
            if self.has_lists:
                core = faiss.IndexIVFPQFastScan(self.core)
                _own_quantizer(core, self.core)
                core.orig_invlists = None
            else:
                core = faiss.IndexPQFastScan(self.core)
                core.orig_codes = None
        return replace(self, core=core)

    @property
    def list_bytes(self) -> int:
        """The memory that the lists take."""
        in_memory = self.has_lists and disk_lists(self.core) is None
        return int(self.core.ntotal * (self.core.code_size + 8)) if in_memory else 0

    @property
    def flat_bytes(self) -> list[int]:
        """The memory of each store that is one piece, and so is copied whole when it grows."""
        stores = [self.exact, None if self.has_lists else self.core]
        sizes = [s.ntotal * getattr(s, "code_size", 4 * s.d) for s in stores if s is not None]
        return [*sizes, 0 if self.id_map is None else 8 * self.id_map.size()]

    @property
    def held_bytes(self) -> int:
        """The memory that the index takes now, with faiss's own tables."""
        core = self.core
        centers = core.nlist * (4 * core.d + 200) if self.has_lists else 0
        return int(self.list_bytes + sum(self.flat_bytes) + centers + self.held_table_bytes)

    @property
    def held_table_bytes(self) -> int:
        return int(self.core.precomputed_table.nbytes()) if self.table_bytes else 0

    @property
    def unshared_bytes(self) -> int:
        """What faiss copies even from a mapped file: an id map, and fast-scan codes."""
        codes = self.list_bytes if self.has_lists else self.flat_bytes[-2]
        return self.flat_bytes[-1] + codes * self.fast_scan

    @property
    def table_bytes(self) -> int:
        """The size of the table by which faiss speeds up residual PQ codes under L2."""
        core = self.core
        if not hasattr(core, "precompute_table") or not core.by_residual or self.inner_product:
            return 0
        return int(4 * core.nlist * core.pq.M * core.pq.ksub)

    def precompute(self, memory: Memory) -> None:
        """Make that table, if it helps and leaves as much room as it takes."""
        size = self.table_bytes
        if not size or self.core.precomputed_table.size():
            return
        is_narrow = not self.fast_scan and self.core.pq.dsub <= _NARROW_SUBVECTOR
        if is_narrow and size >= _LARGE_TABLE_BYTES:
            return
        if memory.has_room(2 * size + (0 if memory.limit is None else self.held_bytes)):
            with serial_faiss():
                self.core.precompute_table()

    def drop_table(self) -> None:
        if self.table_bytes:
            self.core.use_precomputed_table = 0
            self.core.precomputed_table.resize(0)


def transforms_of(index: Any) -> tuple[Any, ...]:
    """A pre-transform's steps, in order."""
    steps = (index.chain.at(i) for i in range(index.chain.size()))
    return tuple(map(load_faiss().downcast_VectorTransform, steps))


def _transformed(index: Any, transforms: tuple[Any, ...]) -> Any:
    if transforms:
        index = load_faiss().IndexPreTransform(transforms[-1], index)
        for transform in transforms[-2::-1]:
            index.prepend_transform(transform)
    return index


def _applied(transforms: tuple[Any, ...], rows: Array) -> Array:
    with serial_faiss():
        for transform in transforms:
            rows = transform.apply(rows)
    return rows


def _own_quantizer(index: Any, source: Any) -> None:
    """Give an IVF index its own copy of another's centers, so that the other can be freed."""
    quantizer = load_faiss().clone_index(source.quantizer)
    quantizer.this.disown()
    index.quantizer, index.own_fields, index.nprobe = quantizer, True, source.nprobe
    index.referenced_objects = []
