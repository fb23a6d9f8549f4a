"""What the caller asked of an index, and whether a given one would keep to it."""

from dataclasses import dataclass

from vqkit.codebook.factory import Factory
from vqkit.codebook.to_faiss import transform_bytes
from vqkit.errors import InputError
from vqkit.runtime.index_file import piece_checksum_bytes
from vqkit.runtime.memory import format_size
from vqkit.runtime.output import PathLike
from vqkit.training.job import Job
from vqkit.workers.local import BLOCK_BYTES

DEFAULT_RECALL = 0.9
SPILLS = (0.0, 0.25, 0.5, 0.75, 1.0)
"""The shares among which `spill="auto"` chooses."""
_SMALL_PARTS = 6000  # bytes: the record, the tuning and a codebook without its tables


@dataclass(frozen=True)
class Wishes:
    job: Job
    recall: float | None
    max_size: int | None
    spills: tuple[float, ...]
    """The shares of copies to choose among."""
    lists: int | None
    """Their number, if that is fixed."""
    max_list_size: int | None
    on_disk: PathLike | bool | None
    stored_id_bytes: int = 0
    held_id_bytes: int = 0
    """What string ids take in the file, and in memory."""
    has_offset: bool = False
    """Whether the index may have to move rows nearer to the origin."""

    @property
    def target(self) -> float:
        return self.recall or DEFAULT_RECALL

    @property
    def dim(self) -> int:
        return self.job.space.output_dim(self.job.vectors.dim)

    def size_of(self, factory: Factory, spill: float) -> int:
        """The bytes of all of an index's files, a little rounded up."""
        space, dim, lists = self.job.space, self.dim, factory.lists
        size = factory.index_bytes(len(self.job.vectors), dim, spill)
        size += transform_bytes(space, self.job.vectors.dim, self.has_offset)
        # The codebook is stored too. Of the tables that faiss holds, it keeps compressed blanks.
        blanks = 4 * dim * (lists + factory.core_dim(dim) * bool(factory.projection))
        blanks += factory.codes.table_bytes(factory.core_dim(dim))
        size += blanks // 200 + 64 * factory.core_dim(dim) * bool(factory.router)
        size += sum(len(name.encode(errors="replace")) + 4 for name in self.job.columns)
        size += piece_checksum_bytes(size)
        # It needs centers of its own if faiss's are scaled, shifted or rotated.
        own_centers = space.unit_centers or self.has_offset or bool(factory.projection)
        size += lists * (4 + 4 * dim * own_centers) + 16 * dim
        return size + _SMALL_PARTS + self.stored_id_bytes

    def fits(self, factory: Factory, spill: float) -> bool:
        return self.max_size is None or self.size_of(factory, spill) <= self.max_size

    def size_text(self, factory: Factory, spill: float) -> str:
        ids = f", {format_size(self.stored_id_bytes)} of it for the ids"
        return format_size(self.size_of(factory, spill)) + ids * bool(self.stored_id_bytes)

    def require_size(self, factory: Factory, spill: float) -> None:
        if not self.fits(factory, spill):
            raise InputError(
                f"{factory} takes {self.size_text(factory, spill)},"
                f" more than max_size = {format_size(self.max_size or 0)}"
            )

    def _memory(self, factory: Factory, spill: float) -> int:
        count, dim = self.job.vectors.shape
        held = count * (40 + 48 * bool(spill or self.max_list_size)) + self.held_id_bytes
        held += 0 if self.on_disk else factory.index_bytes(count, self.dim, spill)
        return held + min(3 * BLOCK_BYTES, 16 * count * dim) + 32 * factory.lists * dim

    def has_memory(self, factory: Factory, spill: float) -> bool:
        """Only a stated limit counts, so that no choice depends on what else the machine runs."""
        memory = self.job.run.memory
        return memory.limit is None or memory.has_room(self._memory(factory, spill))

    def require_memory(self, factory: Factory, spill: float) -> None:
        remedy = (
            "Choose shorter codes with max_size (--max-size), or keep the lists on"
            " disk with on_disk (--on-disk)"
        )
        work = f"building {factory} of {len(self.job.vectors):,} rows"
        self.job.run.memory.require(
            self._memory(factory, spill), work, None if self.on_disk else remedy
        )
