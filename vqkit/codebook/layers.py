"""A stock faiss index, taken apart into the layers that vqkit fills and searches."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss


def vector_view(vector: Any) -> Array:
    """A faiss vector as an array that shares its memory, until the vector is resized."""
    faiss = load_faiss()
    if vector.size() == 0:
        return np.asarray(faiss.vector_to_array(vector))
    return np.asarray(faiss.rev_swig_ptr(vector.data(), vector.size()))


@dataclass(frozen=True)
class Layers:
    """From the inside out: codes, perhaps exact rows to re-rank with, transforms, and ids."""

    core: Any
    transforms: tuple[Any, ...] = ()
    exact: Any = None
    ids: Array | None = None
    """The id of each row, for a core that numbers its rows in order."""
    fast_scan: bool = False
    """Whether the core is, or is to become, a fast-scan index."""
    k_factor: float = 4.0
    owner: Any = None
    """The loaded index that owns these layers' memory."""

    @classmethod
    def of(cls, index: Any, with_ids: bool = True) -> "Layers":
        """The layers of an index. Copying its ids can be skipped where they won't be used."""
        faiss = load_faiss()
        fields: dict[str, Any] = {}
        core = faiss.downcast_index(index)
        if isinstance(core, faiss.IndexIDMap):
            fields["ids"] = faiss.vector_to_array(core.id_map) if with_ids else None
            core = faiss.downcast_index(core.index)
        if isinstance(core, faiss.IndexPreTransform):
            chain = (core.chain.at(i) for i in range(core.chain.size()))
            fields["transforms"] = tuple(map(faiss.downcast_VectorTransform, chain))
            core = faiss.downcast_index(core.index)
        if isinstance(core, faiss.IndexRefine):
            fields.update(exact=faiss.downcast_index(core.refine_index), k_factor=core.k_factor)
            core = faiss.downcast_index(core.base_index)
        fast_scan = isinstance(core, faiss.IndexIVFPQFastScan | faiss.IndexPQFastScan)
        return cls(core, fast_scan=fast_scan, owner=index, **fields)

    @property
    def has_lists(self) -> bool:
        return isinstance(self.core, load_faiss().IndexIVF)

    @property
    def inner_product(self) -> bool:
        return bool(self.core.metric_type == load_faiss().METRIC_INNER_PRODUCT)

    @property
    def is_fillable(self) -> bool:
        """Whether vqkit can code rows for these layers, and give each its id."""
        faiss, core = load_faiss(), self.core
        if not self.has_lists:
            return isinstance(core, faiss.IndexFlatCodes) and self.ids is not None
        norms = np.linalg.norm(core.quantizer.reconstruct_n(0, core.nlist), axis=1)
        return bool(
            type(core)
            in (
                faiss.IndexIVFFlat,
                faiss.IndexIVFPQ,
                faiss.IndexIVFScalarQuantizer,
                faiss.IndexIVFResidualQuantizer,
                faiss.IndexIVFRaBitQ,
            )
            and core.direct_map.no()
            and (self.exact is None or self.ids is not None)
            and (not self.inner_product or np.allclose(norms, norms[0]))
        )

    def only_transforms(self) -> "Layers":
        """The transforms around an empty exact index."""
        return Layers(
            load_faiss().IndexFlat(self.core.d, self.core.metric_type),
            self.transforms,
            owner=self.owner,
        )

    def assemble(self) -> Any:
        """The layers as one index, which shares their memory and keeps them alive."""
        faiss, index = load_faiss(), self.core
        if self.exact is not None:
            index = faiss.IndexRefine(index, self.exact)
            index.k_factor = self.k_factor
        if self.transforms:
            index = faiss.IndexPreTransform(self.transforms[-1], index)
            for transform in self.transforms[-2::-1]:
                index.prepend_transform(transform)
        if self.ids is not None:
            count, index.ntotal = index.ntotal, 0  # IndexIDMap only wraps an empty index
            wrapped, index = index, faiss.IndexIDMap(index)
            wrapped.ntotal = index.ntotal = count
            faiss.copy_array_to_vector(self.ids, index.id_map)
        if self.owner is not None and self.owner is not index:
            faiss.add_to_referenced_objects(index, self.owner)
        return index

    def transform(self, rows: Array) -> Array:
        """Raw float32 rows as the core sees them."""
        with serial_faiss():
            for transform in self.transforms:
                rows = transform.apply(rows)
        return rows

    def frozen(self) -> "Layers":
        """With a fast-scan core, if one is wanted. Such a core can't be given rows by list."""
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

    def thawed(self) -> "Layers":
        """With a plain PQ core in place of a fast-scan one."""
        faiss, fast = load_faiss(), self.core
        if not isinstance(fast, faiss.IndexIVFPQFastScan | faiss.IndexPQFastScan):
            return self
        if self.has_lists:
            core = faiss.IndexIVFPQ(fast.quantizer, fast.d, fast.nlist, fast.M, 4, fast.metric_type)
            _own_quantizer(core, fast)
            core.by_residual = fast.by_residual
            for number in range(fast.nlist):
                if size := fast.invlists.list_size(number):
                    codes = _unpack_blocks(fast, fast.invlists.get_codes(number), size)
                    core.invlists.add_entries(
                        number, size, fast.invlists.get_ids(number), faiss.swig_ptr(codes)
                    )
        else:
            core = faiss.IndexPQ(fast.d, fast.M, 4, fast.metric_type)
            if fast.ntotal:
                faiss.copy_array_to_vector(
                    _unpack_blocks(fast, fast.codes.data(), fast.ntotal).ravel(), core.codes
                )
        core.pq, core.ntotal, core.is_trained = fast.pq, fast.ntotal, True
        return replace(self, core=core)


def _own_quantizer(index: Any, source: Any) -> None:
    """Give an IVF index its own copy of another's centers, so that the other can be freed."""
    quantizer = load_faiss().clone_index(source.quantizer)
    quantizer.this.disown()
    index.quantizer, index.own_fields, index.nprobe = quantizer, True, source.nprobe
    index.referenced_objects = []


def _unpack_blocks(index: Any, pointer: Any, count: int) -> Array:
    """Flat PQ codes from fast-scan blocks."""
    faiss, packer = load_faiss(), index.get_CodePacker()
    blocks = faiss.rev_swig_ptr(pointer, -(-count // packer.nvec) * packer.block_size).reshape(
        -1, packer.block_size
    )
    codes = np.zeros((len(blocks) * packer.nvec, packer.code_size), np.uint8)
    for number, block in enumerate(blocks):
        packer.unpack_all(faiss.swig_ptr(block), faiss.swig_ptr(codes[number * packer.nvec :]))
    return codes[:count]
