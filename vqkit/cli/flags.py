"""The arguments and options that commands share."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import click

from vqkit.errors import InputError
from vqkit.training.options import DEFAULT_REFINER, DEFAULT_SEEDER

Command = TypeVar("Command", bound=Callable[..., Any])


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
seed_option = click.option(
    "--seed", default=0, show_default=True, help="The same seed gives the same result."
)
ids_option = click.option(
    "--ids",
    metavar="COLUMN|FILE",
    help="The rows' ids: a column, or a .npy or .txt file. By default, their numbers.",
)
data_argument = click.argument("data", nargs=-1, required=True)
data_options = stacked(
    click.option(
        "--key", help="The split, dataset, array or columns to read, if there are several."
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
        default=DEFAULT_SEEDER,
        show_default=True,
        metavar="PLUGIN",
        help="The method that makes the first centers: NAME[:OPTION=VALUE,...]. See vqkit plugins.",
    ),
    click.option(
        "--refiner",
        default=DEFAULT_REFINER,
        show_default=True,
        metavar="PLUGIN",
        help="The method that improves the first centers, given in the same way.",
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
    seed_option,
    ray_option,
)


def output_option(help: str, required: bool = True) -> Callable[[Command], Command]:
    return click.option("-o", "--output", required=required, metavar="FILE", help=help)


def k_or_factory(k: int | None, factory: str | None) -> int | str | None:
    if k is not None and factory is not None:
        raise InputError("give -k or --factory, not both")
    return k if factory is None else factory
