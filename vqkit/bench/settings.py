"""What the command line asked of a suite."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits

from vqkit.registry.plugins import installed
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.processor import available_threads


@dataclass(frozen=True)
class Settings:
    data: tuple[str, ...] = ()
    key: str | None = None
    k: int | None = None
    distance: str | None = None
    seeders: tuple[str, ...] = ()
    refiners: tuple[str, ...] = ()
    plugins: tuple[Path, ...] = ()
    seeds: int | None = None
    only: tuple[str, ...] = ()
    threads: int | None = None
    memory: str | None = None
    quick: bool = False

    @property
    def thread_count(self) -> int:
        return self.threads or available_threads()

    def runs(self, usual: int) -> range:
        return range(self.seeds or (2 if self.quick else usual))

    def wants(self, part: str) -> bool:
        return not self.only or any(text in part for text in self.only)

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
