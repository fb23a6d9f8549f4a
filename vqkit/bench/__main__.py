"""The benchmark's command line."""

import ast
import importlib
import itertools
import os
from pathlib import Path
from typing import Any

import click

from vqkit.cli.flags import json_option
from vqkit.cli.running import plain_faults
from vqkit.errors import InputError

SUITES = {
    path.stem.strip("_").replace("_", "-"): path
    for path in sorted(Path(__file__).with_name("suites").glob("[!_]*.py"))
}


_TAKE_METHODS = {"compare", "methods", "global", "density-peak", "label-move"}
# These make one table of all their sets, or of all their k. Any other suite runs once for each.
_TAKE_ALL_DATA = {"methods", "global", "density-peak", "label-move", "breadth", "robustness"}
_TAKE_ALL_KS = {"methods", "global", "density-peak", "label-move", "breadth"}


def _summary(suite: Path) -> str:
    """The first line of a suite's docstring. Importing the suite would load BLAS too early."""
    return (ast.get_docstring(ast.parse(suite.read_bytes())) or "").splitlines()[0]


@click.command(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nSuites:\n"
    + "\n".join(f"  {name:14}{_summary(path)}" for name, path in SUITES.items()),
)
@click.argument("suite", required=False, type=click.Choice(list(SUITES)), metavar="[SUITE]")
@click.option(
    "--data",
    multiple=True,
    help="A file, a folder or a name: sift1m, yfcc10m, or a set that bench/make_datasets.py made."
    " Repeat it for several.",
)
@click.option("--key", help="The dataset, array or columns to read, where a file has several.")
@click.option("--label-column", help="The known classes. By default, a column named like label.")
@click.option(
    "-k", "ks", multiple=True, type=click.IntRange(1), help="The number of centers. Repeat it."
)
@click.option("--distance", help="By default the file's, else l2.")
@click.option(
    "--seeder",
    "seeders",
    multiple=True,
    help="A seeder to compare, or to add to a paper's tables. Repeat it.",
)
@click.option("--refiner", "refiners", multiple=True, help="Likewise, a refiner.")
@click.option("--plugin", "plugins", multiple=True, type=Path, help="A Python file of plugins.")
@click.option(
    "--seeds", type=click.IntRange(1), help="Runs of each method: 10, or as in the paper."
)
@click.option("--only", multiple=True, help="Run only the parts or peers whose name has this text.")
@click.option(
    "--threads", type=click.IntRange(1), help="For every contestant. By default, all cores."
)
@click.option("--memory", help="The limit for the suite scale: 4GB by default.")
@click.option("--quick", is_flag=True, help="A small version, to check that the suite runs.")
@click.option(
    "-o",
    "--out",
    type=Path,
    default=Path("vqkit-bench"),
    show_default=True,
    help="The folder for JSON and plots.",
)
@json_option
def main(suite: str | None, out: Path, as_json: bool, **options: Any) -> None:
    """Measure vqkit. With no arguments, it races faiss on a built-in synthetic set."""
    # Peers get their best BLAS kernel. This must come before any BLAS is loaded.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    from vqkit.bench.report import Report
    from vqkit.bench.settings import Settings

    has_methods = options["seeders"] or options["refiners"] or options["plugins"]
    suite = suite or ("compare" if has_methods else "race")
    given = Settings(**options)
    with plain_faults(), given.applied():
        if has_methods and suite not in _TAKE_METHODS:
            raise InputError(
                f"the suite {suite} takes no --seeder, --refiner or --plugin. These do:"
                f" {', '.join(sorted(_TAKE_METHODS))}."
            )
        report = Report(suite, out, given.thread_count, as_json)
        module = importlib.import_module(f"vqkit.bench.suites.{SUITES[suite].stem}")
        cases, read, parts = _cases(suite, options), {"threads", "plugins"}, set[str]()
        for data, ks in cases:
            named = [*(Path(name).name for name in data), *(f"k = {k}" for k in ks)]
            with report.case(", ".join(named) if len(cases) > 1 else ""):
                case: dict[str, Any] = {"data": data, "ks": ks, "read": read, "parts": parts}
                module.run(Settings(**options | case), report)
        report.finish()
        _warn_of_unused(suite, options, read, parts)


def _cases(suite: str, options: dict[str, Any]) -> list[tuple[tuple[str, ...], tuple[int, ...]]]:
    """The data and the k of each run of the suite."""

    def each(values: tuple[Any, ...], together: bool) -> list[tuple[Any, ...]]:
        return [values] if together or not values else [(value,) for value in dict.fromkeys(values)]

    return list(
        itertools.product(
            each(options["data"], suite in _TAKE_ALL_DATA),
            each(options["ks"], suite in _TAKE_ALL_KS),
        )
    )


def _warn_of_unused(suite: str, options: dict[str, Any], read: set[str], parts: set[str]) -> None:
    for option in main.params:
        if option.name and options.get(option.name) and option.name not in read:
            click.echo(f"warning: this run of {suite} made no use of {option.opts[-1]}", err=True)
    for text in options["only"]:
        if parts and not any(text in part for part in parts):
            names = ", ".join(sorted(parts))
            click.echo(f"warning: --only {text} matches none of these: {names}", err=True)


if __name__ == "__main__":
    main()
