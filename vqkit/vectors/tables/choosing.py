"""The one rule for which of a table's columns make its rows. docs/inputs.md explains it."""

import re
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from vqkit.errors import ColumnWarning, InputError
from vqkit.vectors.request import (
    Request,
    find_column,
    key_advice,
    key_columns,
    key_for,
    listed,
    match_columns,
    natural_order,
)
from vqkit.vectors.tables.cells import Features
from vqkit.vectors.tables.kinds import Kind, vector_words
from vqkit.vectors.tables.table import Table
from vqkit.vectors.tensors import as_array

ID_NAME = r"(?i:(.*[ _.-])?ids?)|.*[a-z](Id|ID)"
SIDE_NAME = re.compile(
    rf"(?i:|unnamed: ?[\d.]+|(.*[ _.-])?(index|labels?|class|target|category|cluster))|{ID_NAME}"
)
_PACKED_KEY = re.compile(r"(.+):(float(?:16|32|64)|u?int8)")
_NUMBERS, _VECTORS = (Kind.NUMBER, Kind.BOOLEAN), (Kind.VECTOR, Kind.WHOLE_VECTOR)
_SHORTEST_RUN = 3  # x1 and x2 are as likely two features among others
_SHORT_LIST = 8  # fewer floats are as likely a place or a box as an embedding
_TELLING_ROWS = 8  # fewer values are whole, rising or distinct by chance


def choose_features(table: Table, request: Request) -> Features:
    if request.key is not None:
        return _by_key(table, request.key, request.columns)
    matched = match_columns(request.columns, table.names) if table.has_header else []
    if any(matched):
        if missing := [n for n, match in zip(request.columns, matched, strict=True) if not match]:
            raise InputError(
                f"{table.name} lacks the columns {listed(missing)}, which the codebook or the"
                " first file has. If they have other names, list all in order in key= (--key)."
            )
        return Features(tuple(filter(None, matched)))
    asked = {find_column(table.name, name, table.names) for name in request.side_columns}
    features = _Rule(table, asked).features()
    is_named = table.has_header and not features.are_vectors
    if is_named and _are_words(request.columns) and _are_words(features.names):
        raise InputError(
            f"{table.name} has the columns {listed(features.names)}, but the codebook or the first"
            f" file has {listed(request.columns)}. To take them in their place, give"
            f" {key_advice(key_for(features.names, table.names))}."
        )
    if is_named and request.like is not None and not request.columns:
        _require_order(table, features.names)
    return features


def _require_order(table: Table, names: Sequence[str]) -> None:
    """A codebook without names goes by place, and sorting as text puts emb_10 before emb_2."""
    is_run = len({re.sub(r"\d+", "#", name) for name in names}) == 1
    if is_run and list(names) != sorted(names, key=natural_order):
        raise InputError(
            f"{table.name} has its numbered columns out of order: {listed(names)}. The codebook has"
            " no names to match them to. Sort them by number, or take them as they are with"
            f" {key_advice(key_for(names, table.names))}."
        )


def _are_words(names: Sequence[str]) -> bool:
    """pandas numbers the columns of a bare array, and such names say nothing."""
    return not all(map(str.isdecimal, names))


def _by_key(table: Table, key: str, remembered: Sequence[str]) -> Features:
    if key not in table.names and (packed := _PACKED_KEY.fullmatch(key)):
        return Features((find_column(table.name, packed[1], table.names),), True, packed[2])
    names = key_columns(table.name, key, table.names)
    kinds = {name: table.kind(name) for name in names}
    if len(names) == 1 and kinds[names[0]] in _VECTORS:
        return Features(tuple(names), are_vectors=True)
    for name, kind in kinds.items():
        if kind in _VECTORS:
            raise InputError(f"the column {name!r} of {table.name} holds vectors: give it alone")
        if kind in (Kind.PACKED, Kind.UNREADABLE):
            raise InputError(_unreadable(table, name, kind))
        if kind is Kind.OTHER and not str(table.head(name)[:1]).strip("['-]").isdecimal():
            raise InputError(f"the column {name!r} of {table.name} doesn't hold numbers")
    matched = match_columns(remembered, names) if table.has_header else []
    are_the_same = len(matched) == len(names) and all(matched)
    return Features(tuple(filter(None, matched) if are_the_same else names))


def _unreadable(table: Table, name: str, kind: Kind) -> str:
    if kind is Kind.PACKED:
        return (
            f"the column {name!r} of {table.name} holds bytes of an unknown type. If they are"
            f" vectors, name their type, as with {key_advice(f'{name}:float32')}."
        )
    return (
        f"the column {name!r} of {table.name} holds numbers that vqkit can't read as one vector a"
        f" row, such as {str(next(iter(table.head(name)), ''))[:60]!r}. Save vectors whole, as"
        " plain lists of one length."
    )


class _Rule:
    """Vectors win over numbers, and a numbered run of columns over the others."""

    def __init__(self, table: Table, asked: set[str]) -> None:
        self._table = table
        names = [name for name in table.names if name not in asked]
        self._kinds = {name: table.kind(name) for name in names}
        self._sides = {
            name for name in names if name in table.known_ids or SIDE_NAME.fullmatch(name.strip())
        }
        self._numbers = self._of_kind(*_NUMBERS)

    def _of_kind(self, *kinds: Kind) -> list[str]:
        return [n for n, kind in self._kinds.items() if kind in kinds and n not in self._sides]

    def features(self) -> Features:
        floats = [name for name, kind in self._kinds.items() if kind is Kind.VECTOR]
        whole = self._of_kind(Kind.WHOLE_VECTOR)
        if len(floats) == 1 and whole and (width := self._width(floats[0])) < _SHORT_LIST:
            floats += [name for name in whole if self._width(name) > width]
        if vectors := floats or whole:
            return self._vector_column(vectors)
        chosen = (run := self._run()) or self._loose_numbers()
        taken = set(chosen)
        left_out = [n for n, kind in self._kinds.items() if n not in taken and kind != Kind.BLANK]
        are_words = left_out == ["1"] and not self._table.has_header  # as in any file of words
        if left_out and not are_words:
            warnings.warn(
                f"{self._table.name}: left out of the features: {listed(left_out)}."
                " To choose the features yourself, list them in key= (--key).",
                ColumnWarning,
                stacklevel=2,
            )
        return Features(tuple(chosen), blank=() if run else tuple(self._of_kind(Kind.BLANK)))

    def _refuse(self, cause: str, *choices: Sequence[str]) -> NoReturn:
        keys = [key_advice(key_for(names, self._table.names)) for names in choices if names]
        advice = f" Say which columns to take: {' or '.join(keys)}." if keys else ""
        raise InputError(f"{self._table.name} {cause}.{advice}")

    def _vector_column(self, names: list[str]) -> Features:
        if len(names) > 1:
            self._refuse(
                f"has several columns of vectors: {listed(names)}", *([n] for n in names[:3])
            )
        if len(self._numbers) > 2 and self._width(names[0]) < len(self._numbers):
            cause = f"has short lists in {names[0]!r}, beside more columns of numbers"
            self._refuse(cause, names, self._run() or self._numbers)
        return Features(tuple(names), are_vectors=True)

    def _width(self, name: str) -> int:
        """The length of a column's first vector."""
        cell = next(iter(self._table.head(name)), ())
        return len(vector_words(cell.strip())) if isinstance(cell, str) else as_array(cell).size

    def _run(self) -> list[str]:
        """The columns whose names differ only in a number, such as emb_0 to emb_63."""
        if not self._table.has_header:
            return []
        stems = {}
        for name in self._kinds:
            # A repeated name becomes "emb (2)" in `distinct_names`, and "emb.1" in pandas.
            once = re.sub(r" \(\d+\)$|\.\d+$", "", name)
            stems[name] = re.sub(r"\d+(\.\d+)?", "#", (once if once in stems else name).lower())
        groups: dict[str, list[str]] = {}
        for name in self._numbers:
            groups.setdefault(stems[name], []).append(name)
        runs = [names for names in groups.values() if len(names) >= _SHORTEST_RUN]
        if not runs:
            return []
        others = len(self._numbers) - len(runs[0])
        if len(runs) == 1 and len(runs[0]) >= others:
            # A column of the run that holds text is an error when it is read.
            return [n for n in stems if stems[n] == stems[runs[0][0]] and n not in self._sides]
        if runs == [self._numbers[first :: len(runs)] for first in range(len(runs))]:
            return self._numbers  # one run of points, as in x1, y1, x2, y2
        firsts = listed([run[0] for run in runs])
        self._refuse(f"has numbered columns from {firsts} among others", *runs[:2], self._numbers)

    def _loose_numbers(self) -> list[str]:
        table = self._table
        heads = {name: table.head(name) for name in self._numbers}
        whole = [n for n in heads if self._kinds[n] is Kind.NUMBER and _are_whole(heads[n])]
        has_decimals = any(self._kinds[n] is Kind.NUMBER and n not in whole for n in heads)
        is_certain = table.has_header and has_decimals
        numbering = {name for name in whole if is_certain and _counts_up(heads[name])}
        chosen = [name for name in heads if name not in numbering]
        whole = [name for name in whole if name not in numbering]

        for name in self._of_kind(Kind.UNREADABLE, Kind.PACKED)[:1]:
            others = f" To leave it out, give {key_advice(key_for(chosen, table.names))}."
            raise InputError(_unreadable(table, name, self._kinds[name]) + others * bool(chosen))
        if not chosen:
            self._refuse(f"has no columns of features. It has {listed(table.names)}")
        if len(chosen) == 1 and whole and (texts := self._of_kind(Kind.OTHER, Kind.BLANK)):
            cause = f"has no vectors in {listed(texts)}, and only whole numbers in {chosen[0]!r}"
            self._refuse(cause, chosen)
        for name in self._sides:
            is_measure = name.lower().endswith("index") and self._kinds[name] is Kind.NUMBER
            if is_measure and any(value % 1 for value in table.head(name)):
                both = [n for n in table.names if n in chosen or n == name]
                self._refuse(f"has decimals in {name!r}, which is named like an id", chosen, both)
        if len(chosen) > 1 and (doubted := self._doubted(chosen, whole, heads, has_decimals)):
            without = [name for name in chosen if name not in doubted]
            cause = f"has whole numbers in the column {listed(doubted)}, like ids or labels"
            self._refuse(cause, without, chosen)
        return chosen

    def _doubted(
        self, chosen: list[str], whole: list[str], heads: dict[str, list[Any]], has_decimals: bool
    ) -> list[str]:
        """Columns of whole numbers that may be features, and may as well be ids or classes."""
        edges = {chosen[0], chosen[-1]}
        stand_out = has_decimals and edges.issuperset(whole)
        if not self._table.has_header:
            return [n for n in whole if n in edges and (stand_out or _counts_up(heads[n]))]
        rising = [name for name in whole if _rises(heads[name])]
        return [
            name
            for name in whole
            if name.lower().endswith(("id", "label"))
            or (name in rising and len(rising) < len(chosen))
            or (stand_out and _are_ids_or_classes(heads[name]))
        ]


def _are_whole(values: list[Any]) -> bool:
    if all(isinstance(value, int | np.integer) for value in values):
        return bool(values)
    are_varied = len(values) >= _TELLING_ROWS and len(set(values)) > 1
    return are_varied and all(isinstance(v, int | float) and v % 1 == 0 for v in values)


def _counts_up(values: list[Any]) -> bool:
    return len(values) > 4 and bool((np.diff(values) == 1).all())


def _rises(values: list[Any]) -> bool:
    return len(values) >= _TELLING_ROWS and values == sorted(set(values))


def _are_ids_or_classes(values: list[Any]) -> bool:
    """Whether no value repeats, or all are class numbers, which begin at -1, 0 or 1."""
    distinct = set(values)
    are_classes = abs(min(distinct)) <= 1 and max(distinct) - min(distinct) < 2 * len(distinct)
    return len(values) >= _TELLING_ROWS and (len(distinct) == len(values) or are_classes)
