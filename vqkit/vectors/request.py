"""What the caller wants from an input, and finding it by name."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol

from vqkit.errors import InputError, unknown

Role = Literal["base", "query", "groundtruth"]

_ANN_BENCHMARKS_NAMES = {"base": "train", "query": "test", "groundtruth": "neighbors"}
_RANGE = re.compile(r"\s*(\d+)\s*-\s*(\d+)\s*")
_MOST_LISTED = 8


class HasColumns(Protocol):
    """Such as a codebook or an index."""

    @property
    def columns(self) -> tuple[str, ...]: ...


class _Named(NamedTuple):
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Request:
    key: str | None = None
    role: Role = "base"
    """Which part of a benchmark set to take when there is no key."""
    side_columns: tuple[str, ...] = ()
    """Columns that the caller takes as ids or labels, so that they aren't features."""
    like: HasColumns | None = None
    flat_is_row: bool = False
    """Whether a flat array is one row. For training it could as well be one column."""
    threads: int = 1
    """For parsing text."""
    holds_ids: bool = False
    """Whether the file is one of ids, which needn't have any numbers."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The features of a codebook or of an earlier shard, which a table must match by name."""
        return () if self.like is None else self.like.columns

    def after(self, names: tuple[str, ...]) -> "Request":
        """The request for what follows a shard or a batch with these features."""
        return replace(self, like=_Named(names)) if names and not self.columns else self

    def choose(self, source: object, kind: str, candidates: Iterable[str]) -> str:
        """The array that the key names, or the only one there is."""
        names = list(candidates)
        if self.key is not None:
            return find_name(source, kind, self.key, names)
        if {"train", "test"} <= set(names) and _ANN_BENCHMARKS_NAMES[self.role] in names:
            return _ANN_BENCHMARKS_NAMES[self.role]
        if len(names) == 1:
            return names[0]
        if not names:
            raise InputError(
                f"{source} has no {kind} of vectors: none is rows by columns of numbers"
            )
        raise InputError(
            f"{source} has several {kind}s of vectors: {listed(names)}."
            f" Choose one, as with {key_advice(names[0])}."
        )


def key_advice(key: str) -> str:
    return f'key="{key}" (--key)'


def listed(names: Sequence[str]) -> str:
    """Names for a message. Of many, only the first few."""
    rest = len(names) - _MOST_LISTED
    return ", ".join(map(repr, names[:_MOST_LISTED])) + (f" and {rest:,} more" if rest > 0 else "")


def natural_order(name: object) -> list[Any]:
    """A sort key that puts part-2 before part-10."""
    parts = re.split(r"(\d+)", str(name))
    return [[int(part) if i % 2 else part for i, part in enumerate(parts)], str(name)]


def plain_name(name: str) -> str:
    """A name without its letter case and spacing."""
    return re.sub(r"[\s_]+", " ", name.lower()).strip(" /")


def find_name(source: object, kind: str, wanted: str, names: Iterable[str]) -> str:
    """The name that is `wanted`, or the only one that is but for case and spacing."""
    names = list(names)
    if wanted in names:
        return wanted
    if len(alike := [name for name in names if plain_name(name) == plain_name(wanted)]) == 1:
        return alike[0]
    raise unknown(f"{kind} in {source}", wanted, names)


def find_column(source: object, wanted: str, names: Sequence[str]) -> str:
    """The column with this name or, failing that, with this number, counted from 1."""
    if wanted.strip().isdecimal() and wanted not in names:
        if not 1 <= int(wanted) <= len(names):
            raise InputError(f"{source} has the columns 1 to {len(names):,}, and no {wanted}")
        return names[int(wanted) - 1]
    return find_name(source, "column", wanted, names)


def key_columns(source: object, key: str, names: Sequence[str]) -> list[str]:
    """The columns that a key lists: by name, number, range or pattern."""
    chosen: list[str] = []
    for part in [key] if key in names else key.split(","):
        span = None if part in names else _RANGE.fullmatch(part)
        if span and int(span[1]) <= int(span[2]):
            numbers = range(int(span[1]), int(span[2]) + 1)
            chosen += [find_column(source, str(number), names) for number in numbers]
        elif "*" in part and (matching := fnmatch.filter(names, part.strip())):
            chosen += matching
        else:
            chosen.append(find_column(source, part, names))
    return list(dict.fromkeys(chosen))


def key_for(chosen: Sequence[str], names: Sequence[str]) -> str:
    """A short key that lists these columns."""
    are_plain = all(name and not name.isdecimal() and "," not in name for name in chosen)
    if are_plain and len(chosen) <= _MOST_LISTED:
        return ",".join(chosen)
    places = {name: str(place) for place, name in enumerate(names, 1)}
    spans: list[list[str]] = []
    for name in chosen:
        # A number in a key is a name before it is a place.
        word = name if name.isdecimal() or places[name] in places else places[name]
        last = spans[-1][-1] if spans else ""
        if last.isdecimal() and word == str(int(last) + 1):
            spans[-1][1:] = [word]
        else:
            spans.append([word])
    return ",".join("-".join(span) for span in spans)


def match_columns(wanted: Sequence[str], names: Sequence[str]) -> list[str | None]:
    """For each wanted column, the one among `names` that has its name, if there is one."""
    exact, alike = set(names), {plain_name(name): name for name in names}
    return [name if name in exact else alike.get(plain_name(name)) for name in wanted]
