"""The options that `cluster`, `train` and `build` have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from vqkit.errors import InputError, whole_number

if TYPE_CHECKING:  # the command line reads the defaults before it loads anything heavy
    from vqkit.contracts import Distance, Refiner, Seeder
    from vqkit.training.result import Init
    from vqkit.vectors.values import RowValues

DEFAULT_SEEDER, DEFAULT_REFINER = "hierarchical", "neighbor-move"


@dataclass(frozen=True)
class Options:
    """runtime/keywords.py explains each."""

    seeder: str | Seeder = DEFAULT_SEEDER
    refiner: str | Refiner = DEFAULT_REFINER
    distance: str | Distance | None = None
    max_cluster_size: int | None = None
    weights: RowValues | None = None
    init: Init | None = None
    sample: int | str | None = None
    full_passes: int = 0
    seed: int = 0
    key: str | None = None
    threads: int | None = None
    memory: int | str | None = None
    ray: str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        whole_number("full_passes", self.full_passes, least=0)
        if self.max_cluster_size is not None:
            whole_number("max_cluster_size", self.max_cluster_size)
        if isinstance(self.sample, str) and self.sample != "all":
            raise InputError(f'sample must be a number of rows or "all", not {self.sample!r}')
        if not isinstance(self.sample, str | None):
            whole_number("sample", self.sample)

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Options:
        """The options among a public function's arguments."""
        return cls(**{f.name: arguments[f.name] for f in fields(cls) if f.name in arguments})
