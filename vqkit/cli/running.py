"""What every command shares: its options, its report, and how it ends on a fault."""

import json
import logging
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from vqkit.errors import InputError

Command = TypeVar("Command", bound=Callable[..., Any])


@contextmanager
def plain_faults() -> Iterator[None]:
    """Turn bad input into one plain message and the exit status 2."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that partial files go
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
        try:
            yield
        except InputError as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(2)
        except MemoryError:
            click.echo("error: out of memory. Pass --memory to work within a limit.", err=True)
            sys.exit(2)
        except KeyboardInterrupt:
            click.echo("stopped", err=True)
            sys.exit(130)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        with plain_faults():
            return super().invoke(ctx)


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _progress_unless_quiet(_context: click.Context, _option: click.Parameter, quiet: bool) -> bool:
    logging.getLogger("vqkit").setLevel(logging.ERROR if quiet else logging.NOTSET)
    return not quiet


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
ray_option = click.option(
    "--ray", metavar="ADDRESS", help="Run on the Ray cluster at this address, or at auto."
)
data_argument = click.argument("data", nargs=-1, required=True)
data_options = stacked(
    click.option("--key", help="The dataset, array or columns to read, where a file has several."),
    click.option(
        "--seed", default=0, show_default=True, help="The same seed gives the same result."
    ),
    click.option("--threads", type=int, help="By default, all cores."),
    click.option("--memory", metavar="SIZE", help="A limit on resident memory, such as 2GB."),
    click.option(
        "-q",
        "--quiet",
        "progress",
        is_flag=True,
        callback=_progress_unless_quiet,
        help="Show no progress.",
    ),
    json_option,
)
training_options = stacked(
    click.option(
        "--seeder",
        default="hierarchical",
        show_default=True,
        metavar="PLUGIN",
        help="NAME or NAME:OPTION=VALUE,... See vqkit plugins.",
    ),
    click.option(
        "--refiner", default="neighbor-move", show_default=True, metavar="PLUGIN", help="Likewise."
    ),
    click.option(
        "--distance",
        metavar="PLUGIN",
        help="l2, cosine, inner-product... By default the codebook's, else the file's, else l2.",
    ),
    click.option(
        "--weights",
        metavar="COLUMN|FILE",
        help="A weight for each row: a column, or a .npy or .txt file.",
    ),
    click.option(
        "--init", metavar="FILE", help="Continue from this codebook, or this file of centers."
    ),
    click.option(
        "--sample",
        metavar="ROWS|all",
        callback=lambda _, __, text: int(text) if text and text.isdecimal() else text,
        help="Rows to train on. By default 256 a center.",
    ),
    click.option(
        "--full-passes", default=0, help="Passes over all rows after training on the sample."
    ),
    ray_option,
)


def output_option(help: str, required: bool = True) -> Callable[[Command], Command]:
    return click.option("-o", "--output", required=required, metavar="FILE", help=help)


def stopwatch() -> Callable[[], float]:
    start = time.perf_counter()
    return lambda: round(time.perf_counter() - start, 3)


def show(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def report(facts: dict[str, Any], as_json: bool) -> None:
    """Print the facts that aren't None. The mapping under "scores" is listed to three decimals."""
    facts = {name: value for name, value in facts.items() if value is not None}
    if as_json:
        click.echo(json.dumps(facts))
        return
    lines: dict[str, str] = {}
    for name, value in facts.items():
        if isinstance(value, dict):
            lines.update(
                {
                    n: f"{v:.3f}" if name == "scores" else show(v)
                    for n, v in value.items()
                    if n not in facts
                }
            )
        elif not isinstance(value, list):
            lines[name] = f"{value:.4f}" if name == "recall" else show(value)
    width = max(map(len, lines))
    for name, text in lines.items():
        click.echo(f"{name.replace('_', ' '):{width}}  {text}")
