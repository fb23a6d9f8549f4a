"""Which of a file's tables the caller wants."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vqkit.errors import InputError, unknown

Role = Literal["base", "query", "groundtruth"]

_ANN_BENCHMARKS_NAMES = {"base": "train", "query": "test", "groundtruth": "neighbors"}


@dataclass(frozen=True)
class Request:
    key: str | None = None
    role: Role = "base"
    """Which part of a benchmark set to take when there is no key."""
    side_columns: tuple[str, ...] = ()
    """Columns that the caller takes as ids or labels, so that they aren't features."""

    def choose(self, path: Path, kind: str, candidates: Iterable[str]) -> str:
        """The table that the key names, or the only one there is."""
        names = list(candidates)
        if self.key is not None:
            return find_name(path, kind, self.key, names)
        if {"train", "test"} <= set(names) and _ANN_BENCHMARKS_NAMES[self.role] in names:
            return _ANN_BENCHMARKS_NAMES[self.role]
        if len(names) == 1:
            return names[0]
        if not names:
            raise InputError(f"{path} has no {kind} of vectors: none is rows by columns of numbers")
        raise InputError(
            f"{path} has several {kind}s of vectors: {', '.join(names)}."
            " Choose one with key= (--key)."
        )


def find_name(path: Path, kind: str, wanted: str, names: Iterable[str]) -> str:
    """The name that is `wanted`, or the only one that is but for case and spacing."""
    names = list(names)
    alike = [name for name in names if name.strip().lower() == wanted.strip(" /").lower()]
    if wanted in names or len(alike) == 1:
        return wanted if wanted in names else alike[0]
    raise unknown(f"{kind} in {path}", wanted, names)
