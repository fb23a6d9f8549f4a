"""A suite's tables and plots: printed as they come, and saved."""

import importlib.metadata
import importlib.util
import json
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from threadpoolctl import threadpool_info

from vqkit.cli.plots import panels
from vqkit.cli.reporting import show
from vqkit.errors import InputError
from vqkit.kernels.tile import VERSION
from vqkit.runtime.output import replacing

Row = dict[str, Any]


def _machine(threads: int) -> dict[str, Any]:
    from llvmlite.binding import get_host_cpu_name

    blas = [
        pool
        for pool in threadpool_info()
        if pool["user_api"] == "blas" and "faiss" in pool["filepath"]
    ]
    return {
        "processor": f"{platform.machine()} {get_host_cpu_name()}",
        "threads": threads,
        "vqkit kernel": VERSION,
        "faiss BLAS kernel": blas[0].get("architecture") if blas else None,
        **{name: importlib.metadata.version(name) for name in ("vqkit", "numba")},
        "faiss": importlib.import_module("faiss").__version__,
    }


def _cell(value: Any) -> str:
    if isinstance(value, float) and abs(value) >= 1000:
        return f"{value:,.0f}" if abs(value) < 1e10 else f"{value:.4g}"
    return "" if value is None else show(value)


class Report:
    def __init__(self, suite: str, folder: Path, threads: int, as_json: bool) -> None:
        self.name, self._folder, self._as_json = suite, folder, as_json
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"can't make the folder {folder}: {error.strerror}") from error
        self._record: dict[str, Any] = {"suite": suite, "machine": _machine(threads), "tables": {}}
        self._written: list[Path] = []
        self._case = ""
        self.say(", ".join(f"{name} {value}" for name, value in self._record["machine"].items()))

    @contextmanager
    def case(self, label: str) -> Iterator[None]:
        """One of several runs of a suite. Its label, if any, marks its tables and plots."""
        name, self._case = self.name, label
        yield
        if label:  # a suite may name the report after its one case
            self.name, self._case = name, ""

    def _labelled(self, title: str) -> str:
        return f"[{self._case}] {title}" if self._case else title

    def say(self, text: str) -> None:
        click.echo(text, err=self._as_json)

    def working(self, text: str) -> None:
        click.echo(f"  {text}", err=True)

    def keep(self, name: str, value: Any) -> None:
        """Something for the JSON file alone."""
        self._record[self._labelled(name)] = value

    def table(self, title: str, rows: list[Row]) -> None:
        if not rows:
            return
        title = self._labelled(title)
        self._record["tables"][title] = rows
        names = list(dict.fromkeys(name for row in rows for name in row))
        lines = [names, *([_cell(row.get(name)) for name in names] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        is_text = [any(isinstance(row.get(name), str) for row in rows) for name in names]
        self.say(f"\n{title}")
        for line in (lines[0], ["-" * width for width in widths], *lines[1:]):
            cells = zip(line, widths, is_text, strict=True)
            self.say(
                "  ".join(
                    cell.ljust(width) if left else cell.rjust(width) for cell, width, left in cells
                ).rstrip()
            )

    def _path(self, ending: str) -> Path:
        self._written.append(self._folder / re.sub(r"[^\w.+-]+", "-", self.name + ending))
        return self._written[-1]

    def plot(
        self,
        name: str,
        draw: Callable[[list[Any]], None],
        columns: int = 1,
        lines: int = 1,
        width: float = 5,
    ) -> None:
        if importlib.util.find_spec("matplotlib") is None:
            self.working('no plot: it needs the plot extra (pip install ".[plot]")')
            return
        ending = "".join(f"-{part}" for part in (self._case.replace(" = ", ""), name) if part)
        with panels(self._path(f"{ending}.png"), columns, lines, width) as axes:
            draw(axes)

    def finish(self) -> None:
        text = json.dumps(self._record, indent=1)
        with replacing(self._path(".json")) as temporary:
            temporary.write_text(text + "\n")
        self.say(f"\nWrote {', '.join(map(str, self._written))}")
        if self._as_json:
            click.echo(text)
