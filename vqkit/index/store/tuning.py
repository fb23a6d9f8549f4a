"""What a build measured. An index keeps it."""

from dataclasses import dataclass
from typing import NamedTuple


class CurvePoint(NamedTuple):
    nprobe: int
    recall: float


class Alternative(NamedTuple):
    """An index that the build weighed and didn't make. Its figures are estimates from a sample."""

    factory: str
    spill: float
    size: int
    """In bytes."""
    recall: float
    speed: float
    """Its queries a second, as a multiple of the built index's."""


@dataclass(frozen=True)
class Tuning:
    """What the build measured."""

    recall: float
    recall_at: int
    queries: int
    nprobe: int | None
    k_factor: float | None
    """How many times more hits are re-ranked than faiss is asked for."""
    target: float | None
    advice: str | None = None
    """What would reach the target, if this index doesn't."""
    measured_on: str = "rows of the index"
    """"the given queries", "held-out rows", or "rows of the index" that training may have seen."""
    curve: tuple[CurvePoint, ...] = ()
    """The recall at several values of `nprobe`."""
    alternatives: tuple[Alternative, ...] = ()
    """The next best choices, if the build chose the index."""

    def __post_init__(self) -> None:  # JSON gives lists back
        object.__setattr__(self, "curve", tuple(CurvePoint(*point) for point in self.curve))
        others = tuple(Alternative(*other) for other in self.alternatives)
        object.__setattr__(self, "alternatives", others)

    @property
    def reached(self) -> bool:
        return self.target is None or self.recall >= self.target
