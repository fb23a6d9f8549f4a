"""Finds plugins, and turns "name:option=value" into an object."""

import functools
import importlib.metadata
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import pluggy

from vqkit import hookspecs
from vqkit.contracts import Refiner, Seeder
from vqkit.errors import InputError, PluginError, PluginWarning, unknown
from vqkit.registry.options import check_ranges, construct, fields_of, split_spec

KINDS = {"seeder": "seed", "refiner": "refine", "distance": "fit", "score": "score"}
"""Each kind of plugin, and the method that makes one."""

_HOOKS = {
    "vqkit_seeders": ["seeder"],
    "vqkit_refiners": ["refiner"],
    "vqkit_metrics": ["distance", "score"],
}


@dataclass(frozen=True)
class Entry:
    kind: str
    name: str
    package: str
    plugin: type

    @property
    def help(self) -> str:
        return inspect.cleandoc(self.plugin.__doc__ or "")


class Registry:
    """The installed plugins. One that fails to load costs a warning and nothing else."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        for point in importlib.metadata.entry_points(group="vqkit"):
            package = point.dist.name if point.dist else point.name
            try:
                self.add(point.load(), package)
            except (Exception, SystemExit) as error:
                message = f"the plugin {package} was skipped: {type(error).__name__}: {error}"
                warnings.warn(message, PluginWarning, stacklevel=2)

    def add(self, module: object, package: str) -> None:
        """Register all that a module's hooks offer, or nothing."""
        manager, entries = pluggy.PluginManager("vqkit"), []
        manager.add_hookspecs(hookspecs)
        manager.register(module, package)
        manager.check_pending()
        for hook, kinds in _HOOKS.items():
            for offered in getattr(manager.hook, hook)():
                if not isinstance(offered, Mapping):
                    raise PluginError(f"{hook} must return a mapping from names to classes")
                for name, plugin in offered.items():
                    kind = next((kind for kind in kinds if hasattr(plugin, KINDS[kind])), None)
                    if kind is None or not (isinstance(plugin, type) and is_dataclass(plugin)):
                        methods = " or ".join(KINDS[kind] for kind in kinds)
                        raise PluginError(f"{name!r} must be a dataclass with the method {methods}")
                    entries.append(Entry(kind, str(name), package, plugin))
        if not entries:
            raise PluginError(
                f"it offers nothing. Mark one of {', '.join(_HOOKS)} with @vqkit.hookimpl."
            )
        self.entries += entries

    def add_file(self, path: Path) -> None:
        """Register a Python file, as the package named like it."""
        name = f"vqkit_plugin_{path.stem}"
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None or not path.is_file():
            raise InputError(f"{path} isn't a Python file")
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
            self.add(module, path.stem)
        except Exception as error:
            raise PluginError(f"can't load {path}: {type(error).__name__}: {error}") from error

    def find(self, kind: str, name: str) -> Entry:
        entries = [entry for entry in self.entries if entry.kind == kind]
        found = [
            e for e in entries if name.lower() in (e.name.lower(), f"{e.package}/{e.name}".lower())
        ]
        if not found:
            raise unknown(kind, name, {entry.name for entry in entries})
        if len(found) > 1:
            choices = " or ".join(sorted(f"{entry.package}/{entry.name}" for entry in found))
            raise InputError(f"several packages have the {kind} {name!r}. Ask for {choices}.")
        return found[0]

    def resolve(self, kind: str, spec: Any) -> Any:
        """The plugin for "name", "package/name" or "name:option=value". An object is itself."""
        if isinstance(spec, str):
            name, texts = split_spec(spec)
            spec = construct(name, self.find(kind, name).plugin, texts, self.resolve)
        elif isinstance(spec, type) or not hasattr(spec, KINDS[kind]):
            raise InputError(
                f"a {kind} is a name, or an object with a {KINDS[kind]} method, not {spec!r}"
            )
        check_ranges(self.name_of(spec), spec)
        return spec

    def name_of(self, plugin: object) -> str:
        for entry in self.entries:
            if type(plugin) is entry.plugin:
                clashes = (
                    sum((e.kind, e.name) == (entry.kind, entry.name) for e in self.entries) > 1
                )
                return f"{entry.package}/{entry.name}" if clashes else entry.name
        return type(plugin).__name__

    def describe(self, plugin: object, defaults: bool = False) -> str:
        """The text that `resolve` reads as this plugin, with or without its default options."""
        changed = [
            f"{field.name}={self.format_value(value, defaults)}"
            for field in fields_of(plugin)
            if ((value := getattr(plugin, field.name)) is not None and defaults)
            or repr(value) != repr(field.default)
        ]
        return self.name_of(plugin) + (":" + ",".join(changed) if changed else "")

    def format_value(self, value: object, defaults: bool = False) -> str:
        if isinstance(value, Seeder | Refiner):
            return f"({self.describe(value, defaults)})"
        if isinstance(value, bool) or value is None:
            return str(value).lower()
        return str(value) if isinstance(value, int | float | str) else type(value).__name__


@functools.cache
def installed() -> Registry:
    """The registry that names given to the library are looked up in."""
    return Registry()
