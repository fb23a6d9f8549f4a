"""The benchmark's command line."""

import ast
import importlib
import os
from pathlib import Path
from typing import Any

import click

from vqkit.cli.flags import json_option
from vqkit.cli.running import plain_faults

SUITES = {
    path.stem.strip("_").replace("_", "-"): path
    for path in sorted(Path(__file__).with_name("suites").glob("[!_]*.py"))
}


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
    help="A file, a folder or a name: sift1m, yfcc10m, or a set that bench/make_datasets.py made.",
)
@click.option("--key", help="The dataset, array or columns to read, where a file has several.")
@click.option("-k", type=click.IntRange(1), help="The number of centers.")
@click.option("--distance", help="By default the file's, else l2.")
@click.option("--seeder", "seeders", multiple=True, help="A seeder to compare. Repeat it.")
@click.option("--refiner", "refiners", multiple=True, help="A refiner to compare. Repeat it.")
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

    settings = Settings(**options)
    suite = suite or (
        "compare" if settings.seeders or settings.refiners or settings.plugins else "race"
    )
    with plain_faults(), settings.applied():
        report = Report(suite, out, settings.thread_count, as_json)
        importlib.import_module(f"vqkit.bench.suites.{SUITES[suite].stem}").run(settings, report)
        report.finish()


if __name__ == "__main__":
    main()
