"""What vqkit knows about an index that faiss has no place for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    factory: str | None = None
    """None for an index that vqkit didn't write."""
    distance: str = "l2"
    rows: int = 0
    """Not counting copies."""
    next_id: int = 0
    spill: float = 0.0
    spill_loss: float | None = None
    """The highest loss of a copy made by the build."""
    max_list_size: int | None = None
    parallel_error: float | None = None
    ranked_by_l2: bool = False
    """As in the codebook, which adding and searching needn't open."""
    recall_at: int = 1
    """The number of hits that its search was tuned for, where that is known."""
    built_rows: int | None = None
    """The rows that it was built with. Format 1 didn't keep them."""
    built_imbalance: float = 1.0
    """How uneven its lists were then."""
