"""The options that `cluster`, `train` and `build` have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from vqkit.errors import InputError, unknown, whole_number

DEFAULT_SEEDER, DEFAULT_REFINER = "hierarchical", "neighbor-move"
ROW_OPTIONS = ("key", "threads", "memory", "ray", "progress")
"""Those that also apply where nothing is trained."""


def require_known(options: dict[str, Any], names: Sequence[str]) -> None:
    for name in options.keys() - names:
        raise unknown("option", name, names)


@dataclass(frozen=True)
class Options:
    """docs/reference.md explains each."""

    seeder: Any = DEFAULT_SEEDER
    refiner: Any = DEFAULT_REFINER
    distance: Any = None
    weights: Any = None
    init: Any = None
    sample: int | str | None = None
    seed: int = 0
    threads: int | None = None
    memory: int | str | None = None
    key: str | None = None
    full_passes: int = 0
    ray: str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        whole_number("full_passes", self.full_passes, least=0)
        if isinstance(self.sample, str) and self.sample != "all":
            raise InputError(f'sample must be a number of rows or "all", not {self.sample!r}')
        if not isinstance(self.sample, str | None):
            whole_number("sample", self.sample)

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Options":
        require_known(options, [field.name for field in fields(cls)])
        return cls(**options)
