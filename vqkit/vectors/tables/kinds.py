"""What a column holds, by its Arrow type or else by its first values."""

import itertools
import numbers
import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from vqkit.errors import InputError, optional_module
from vqkit.vectors.tensors import as_array, is_tensor


class Kind(Enum):
    NUMBER = auto()
    BOOLEAN = auto()
    VECTOR = auto()
    WHOLE_VECTOR = auto()
    """Lists of whole numbers, which may be vectors, or tokens beside the real ones."""
    PACKED = auto()
    """Bytes or base64 of one length, which may be vectors of a type that nothing names."""
    UNREADABLE = auto()
    """Numbers in some form that isn't one vector a row, such as a list cut short by "..."."""
    OTHER = auto()
    BLANK = auto()


WRAPPING = (
    r"(?:np\.)?(?:float|u?int)\d*\(|array\(|tensor\(|,\s*(?:dtype|device|grad_fn)=[^)]*"
    r"""|[\[\](){},;|'"]"""
)
"""What programs print around the numbers of a vector. Python and Arrow both read this pattern."""
NO_VALUE = re.compile(r"|NA|n/a|#?N/A|#[A-Z/0]+[!?]|null|NULL|None|[-?.]|\[\]|\{\}")
"""What people and programs write in a cell that has no value."""
NUMBER = re.compile(r"[+-]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?|nan|inf|infinity)", re.I)

_FORMATTED_NUMBER = re.compile(r"[-+−(']?[$€£]?\s?\d[\d.,'\s]*\s?[%$€£)-]?")
_THOUSANDS = re.compile(r"[+-]?\d{1,3}([, ]\d{3})+([.,]\d+)?")
_WRAPPED = re.compile(r"(?:array|tensor)?[\[({].*[\])}]", re.S)
_SEVERAL_LISTS = re.compile(r"\]\s*,?\s*\[")
_STRAY_NUMBERS = re.compile(
    r"(?:array|tensor)?[\[({]+\s*(?:\d+\s*[:,]\s*)?-?\d.*\.\d.*|.*[\s;|=\[({]-?\d*\.\d[\de+-]*"
    r"|[\d.e+-]+(?:[\])}]+|[;|\t][\d.e+-]+)|\d+:-?\d\.[\de+-]+",
    re.S,
)
_BASE64 = re.compile(r"(?![0-9a-fA-F]*$)(?:[\w+/]{4}){3,}[\w+/]{2}[\w+/=]{2}")  # but no hash
_HIDDEN_NUMBERS = re.compile(r"\d\.\d+(?:e-?\d+)?,\s*-?\d+\.\d|^\\x[0-9a-f]{16}")
"""A list of decimals anywhere in a cell, such as a dict's, or bytes as PostgreSQL prints them."""
_JUDGED_TEXTS = 16  # a vector's text is long, and a few say enough


def is_missing(value: Any) -> bool:
    is_nan = isinstance(value, float) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def is_blank(cell: Any) -> bool:
    """Whether a cell says nothing of what its column holds."""
    if isinstance(cell, str):
        return bool(NO_VALUE.fullmatch(cell.strip()))
    if isinstance(cell, list | tuple):
        return not cell
    return is_missing(cell) or 0 in getattr(cell, "shape", ())


def stored_type(arrow_type: Any) -> Any:
    """The type that a tensor, a category or another extension is stored as."""
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    return arrow_type.value_type if hasattr(arrow_type, "index_type") else arrow_type


def is_list(arrow_type: Any) -> bool:
    return hasattr(arrow_type, "value_field")


def is_bfloat16_list(arrow_type: Any) -> bool:
    """Lance's extension type, whether or not Lance has registered it."""
    field = arrow_type.value_field
    return "bfloat16" in f"{field.type}{field.metadata}".lower()


def kind_of_type(arrow_type: Any) -> Kind | None:
    """None if only the values can tell."""
    types, stored = optional_module("pyarrow", "tables").types, stored_type(arrow_type)
    if types.is_floating(stored) or types.is_integer(stored) or types.is_decimal(stored):
        return Kind.NUMBER
    if is_list(stored) and (types.is_floating(stored.value_type) or is_bfloat16_list(stored)):
        return Kind.VECTOR
    if types.is_struct(stored) or types.is_map(stored):
        return Kind.UNREADABLE if re.search("float|double", str(stored)) else Kind.OTHER
    return Kind.OTHER if types.is_temporal(stored) else None


def kind_of_values(values: Sequence[Any]) -> Kind:
    """From a column's first values that aren't blank."""
    if not values:
        return Kind.BLANK
    first = values[0]
    if all(isinstance(value, bool | np.bool_) for value in values):
        return Kind.BOOLEAN
    if _mostly([isinstance(value, numbers.Number) for value in values]):
        return Kind.NUMBER
    if isinstance(first, bytes | bytearray | memoryview):
        return _packed([value for value in values if isinstance(value, type(first))])
    if isinstance(first, list | tuple | np.ndarray) or is_tensor(first):
        return _kind_of_lists(values[:_JUDGED_TEXTS])
    if isinstance(first, dict) or hasattr(first, "toarray"):
        holds_numbers = not isinstance(first, dict) or _HIDDEN_NUMBERS.search(str(first))
        return Kind.UNREADABLE if holds_numbers else Kind.OTHER
    texts = [value.strip() for value in values if isinstance(value, str)]
    kind = kind_of_texts(texts)
    # Where a column could have been typed, digits were kept as text on purpose.
    return Kind.OTHER if kind is Kind.NUMBER and "." not in "".join(texts) else kind


def kind_of_texts(texts: Sequence[str]) -> Kind:
    """A few bad cells don't change a column's kind: they are errors, when it is read."""
    some = list(itertools.islice(itertools.filterfalse(NO_VALUE.fullmatch, texts), _JUDGED_TEXTS))
    if not some:
        return Kind.BLANK
    if all(map(NUMBER.fullmatch, some)):
        return Kind.NUMBER
    texts = list(itertools.filterfalse(NO_VALUE.fullmatch, texts))
    lists = [words for words in map(vector_words, some) if words]
    if 2 * len(lists) >= len(some) and not all(map(_THOUSANDS.fullmatch, some)):
        is_whole = all(word.lstrip("+-").isdecimal() for words in lists for word in words)
        return _whole_lists(lists) if is_whole else Kind.VECTOR
    if _mostly([NUMBER.fullmatch(text) or _FORMATTED_NUMBER.fullmatch(text) for text in texts]):
        return Kind.NUMBER
    if _mostly([text.lower() in ("true", "false") for text in texts]):
        return Kind.BOOLEAN
    if _mostly([_STRAY_NUMBERS.fullmatch(text) or _HIDDEN_NUMBERS.search(text) for text in some]):
        return Kind.UNREADABLE
    return _packed(some) if all(map(_BASE64.fullmatch, some)) else Kind.OTHER


def vector_words(text: str) -> list[str]:
    """The numbers in a text such as "[0.1, 0.2]", "{1,2}" or "0.1|0.2". Other text has none."""
    if NUMBER.fullmatch(text) or _SEVERAL_LISTS.search(text):
        return []
    if _WRAPPED.fullmatch(text):
        words = re.sub(WRAPPING, " ", text).split()
        is_enough = len(words) > 1 or (text[0] == "[" and "." in text)
    else:
        # Two or three bare numbers are as likely a decimal comma, a date or a telephone number.
        separator = next((mark for mark in "|;," if mark in text), None)
        words = [word.strip() for word in text.split(separator)]
        fewest = 2 if text.count(".") >= len(words) else 3 if separator or "." in text else 8
        is_enough = len(words) >= fewest and not (separator != "," and "," in text)
    return words if is_enough and all(map(NUMBER.fullmatch, words)) else []


def _kind_of_lists(cells: Sequence[Any]) -> Kind:
    try:
        arrays = [as_array(cell) for cell in cells]
    except InputError:
        return Kind.UNREADABLE if _HIDDEN_NUMBERS.search(str(cells[0])) else Kind.OTHER
    filled = [array for array in arrays if array.ndim]
    if not filled:
        return Kind.OTHER
    numeric = [array for array in filled if array.dtype.kind == "f"]
    if 2 * len(numeric) > len(filled):  # one with a word in it is an error when it is read
        filled = numeric
    if filled[0].dtype.kind not in "fiub":
        texts = [str(value) for value in filled[0].flat]
        return Kind.VECTOR if all(map(NUMBER.fullmatch, texts)) and "." in texts[0] else Kind.OTHER
    if any(array.size > array.shape[-1] for array in filled):
        return Kind.UNREADABLE
    is_whole = all(array.dtype.kind != "f" for array in filled)
    return _whole_lists([array.ravel() for array in filled]) if is_whole else Kind.VECTOR


def _whole_lists(lists: Sequence[Any]) -> Kind:
    return Kind.WHOLE_VECTOR if len(set(map(len, lists))) == 1 else Kind.UNREADABLE


def _packed(cells: Sequence[Any]) -> Kind:
    is_even = len(set(map(len, cells))) == 1 and len(cells[0]) >= 8
    return Kind.PACKED if is_even else Kind.OTHER


def _mostly(answers: Sequence[Any]) -> bool:
    return 2 * sum(map(bool, answers)) >= len(answers)
