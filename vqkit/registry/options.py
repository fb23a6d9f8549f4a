"""A plugin's options: declaring them, reading them from text, and checking them."""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar, cast

from vqkit.contracts import Refiner, Seeder
from vqkit.errors import InputError, unknown

Value = TypeVar("Value")
Resolve = Callable[[str, str], Any]

_NESTED = {Seeder: "seeder", Refiner: "refiner"}
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false"}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def option(default: Value, help: str, least: float = -math.inf, most: float = math.inf) -> Value:
    """A dataclass field with a line of help and, for a number, its range."""
    return dataclasses.field(default=default, metadata={"help": help, "range": (least, most)})


def fields_of(plugin: Any) -> list[dataclasses.Field[Any]]:
    fields = dataclasses.fields(plugin) if dataclasses.is_dataclass(plugin) else ()
    return [field for field in fields if field.init]


def split_spec(spec: str) -> tuple[str, dict[str, str]]:
    """The name and the options in "name:a=1,inner=(other:b=2,c=3)"."""
    name, _, rest = spec.partition(":")
    items, depth = [""], 0
    for character in rest:
        depth += {"(": 1, ")": -1}.get(character, 0)
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    pairs = [item.partition("=") for item in items if item.strip()]
    options = {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs}
    if depth or len(options) < len(pairs) or not all(options.values()):
        raise InputError(
            f"can't read {spec!r}. Write name:option=value,option=value, each option once."
        )
    return name.strip(), {k: v[1:-1] if v[0] + v[-1] == "()" else v for k, v in options.items()}


def construct(name: str, plugin: type, texts: dict[str, str], resolve: Resolve) -> Any:
    """The plugin with options that were given as text."""
    fields = {field.name: field for field in fields_of(plugin)}
    hints = typing.get_type_hints(plugin) if texts else {}
    values = {}
    for key, text in texts.items():
        if key not in fields:
            raise unknown(f"option of {name}", key, fields)
        values[key] = _from_text(f"the option {key} of {name}", text, hints[key], resolve)
    for key, field in fields.items():
        if key not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"{name} needs the option {key}: write {name}:{key}=VALUE")
    return plugin(**values)


def _from_text(what: str, text: str, hint: Any, resolve: Resolve) -> Any:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    kinds = typing.get_args(hint) if is_union else (hint,)
    for kind in kinds:
        if kind in _NESTED:
            return resolve(_NESTED[kind], text)
    if types.NoneType in kinds and text.lower() == "none":
        return None
    if typing.get_origin(kinds[0]) is typing.Literal:
        choices = {str(choice): choice for choice in typing.get_args(kinds[0])}
        if text not in choices:
            raise unknown(f"value for {what}", text, choices)
        return choices[text]
    try:
        return _BOOLEANS[text.lower()] if kinds[0] is bool else kinds[0](text)
    except (KeyError, ValueError, TypeError):
        wanted = _TYPE_NAMES.get(kinds[0], kinds[0])
        raise InputError(f"{what} must be {wanted}, not {text!r}") from None


def check_ranges(name: str, plugin: Any) -> None:
    for field in fields_of(plugin):
        value = getattr(plugin, field.name)
        least, most = field.metadata.get("range", (-math.inf, math.inf))
        if str(field.type).startswith(("int", "<class 'int'")) and isinstance(value, float):
            raise InputError(
                f"the option {field.name} of {name} must be a whole number, not {value}"
            )
        if isinstance(value, numbers.Real) and not least <= cast(float, value) <= most:
            allowed = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
            raise InputError(f"the option {field.name} of {name} must be {allowed}, not {value}")
