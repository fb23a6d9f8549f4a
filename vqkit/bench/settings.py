"""What the command line asked of a suite, and what the suite made no use of."""

import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from vqkit.registry.plugins import installed
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.processor import available_threads


@dataclass(frozen=True)
class Settings:
    data: tuple[str, ...] = ()
    key: str | None = None
    label_column: str | None = None
    ks: tuple[int, ...] = ()
    distance: str | None = None
    seeders: tuple[str, ...] = ()
    refiners: tuple[str, ...] = ()
    plugins: tuple[Path, ...] = ()
    seeds: int | None = None
    only: tuple[str, ...] = ()
    threads: int | None = None
    memory: str | None = None
    quick: bool = False
    read: set[str] = field(default_factory=set)
    """The names of the settings that have been looked at."""
    parts: set[str] = field(default_factory=set)
    """The parts that `wants` has been asked about."""

    def __getattribute__(self, name: str) -> Any:
        super().__getattribute__("read").add(name)
        return super().__getattribute__(name)

    @property
    def k(self) -> int | None:
        """For a suite that is run once for each -k."""
        return self.ks[0] if self.ks else None

    @property
    def thread_count(self) -> int:
        return self.threads or available_threads()

    def runs(self, usual: int) -> range:
        return range(self.seeds or (2 if self.quick else usual))

    def wants(self, part: str) -> bool:
        self.parts.add(part)
        return not self.only or any(text in part for text in self.only)

    def asked_methods(self, seeder: str, refiner: str) -> dict[str, tuple[str, str]]:
        """The seeder and refiner of each method that was asked for, by its name in a table.

        One that was given alone goes with the `seeder` or `refiner` here. If none was named, the
        methods are those that the plugin files offer.
        """
        seeders, refiners = self.seeders, self.refiners
        if seeders and refiners:
            pairs = list(itertools.product(seeders, refiners))
            methods = {f"{one}, {other}": (one, other) for one, other in pairs}
        else:
            if not seeders and not refiners:
                seeders, refiners = self._offered("seeder"), self._offered("refiner")
            methods = {name: (name, refiner) for name in seeders}
            methods |= {name: (seeder, name) for name in refiners}
        for one, other in methods.values():  # a wrong name is refused before any long work
            installed().resolve("seeder", one), installed().resolve("refiner", other)
        return methods

    def _offered(self, kind: str) -> tuple[str, ...]:
        files = {path.stem for path in self.plugins}
        entries = (e for e in installed().entries if e.kind == kind and e.package in files)
        return tuple(f"{entry.package}/{entry.name}" for entry in entries)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """With the plugin files loaded, and every library held to the same threads."""
        for path in self.plugins:
            installed().add_file(path)
        load_faiss()
        with suppress(ImportError):  # its thread pools must be loaded before they can be limited
            import sklearn.cluster  # noqa: F401
        with threadpool_limits(self.thread_count), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="sklearn")
            yield
