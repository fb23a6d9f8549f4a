"""What the commands say about an index: its size, its recall, and its speed on this machine."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vqkit.errors import InputError

if TYPE_CHECKING:
    from vqkit.index.index import Index

_MOST_QUERIES, _ENOUGH_SECONDS = 2048, 0.05


def index_facts(index: Index, path: str) -> dict[str, Any]:
    sizes = index.list_sizes
    return {
        "factory": index.factory,
        "distance": index.distance,
        "rows": len(index),
        "copies": None if sizes is None else int(sizes.sum()) - len(index) or None,
        "largest_list": None if sizes is None else int(sizes.max()),
        "file_bytes": Path(path).expanduser().stat().st_size,
        "nprobe": index.nprobe,
    }


def _queries_a_second(index: Index, k: int) -> int | None:
    """On one core, for a batch of the index's own rows. It is timed, so it is never stored."""
    with suppress(InputError):  # faiss can't decode every kind of code
        ids = index.ids
        queries, count = index.get(ids[:: -(-len(ids) // _MOST_QUERIES) or 1]), 4
        while len(queries):
            start = time.perf_counter()
            index.search(queries[:count], k, threads=1)
            if (seconds := time.perf_counter() - start) > _ENOUGH_SECONDS or count >= len(queries):
                return int(float(f"{len(queries[:count]) / seconds:.2g}"))
            count *= 8
    return None


def tuning_facts(index: Index) -> dict[str, Any]:
    if (tuning := index.tuning) is None:
        return {"queries_a_second": _queries_a_second(index, 10)}
    return {
        "k_factor": tuning.k_factor,
        "recall": tuning.recall,
        "recall_at": tuning.recall_at,
        "queries": tuning.queries,
        "measured_on": tuning.measured_on,
        "queries_a_second": _queries_a_second(index, tuning.recall_at),
        "advice": tuning.advice,
        "curve": [point._asdict() for point in tuning.curve],
        "alternatives": [other._asdict() for other in tuning.alternatives],
    }


def show_choices(facts: dict[str, Any]) -> None:
    """Print the two tables among an index's facts."""
    from vqkit.runtime.memory import format_size

    if curve := facts.get("curve"):
        click.echo("\nnprobe  " + "  ".join(f"{point['nprobe']:>6,}" for point in curve))
        click.echo("recall  " + "  ".join(f"{point['recall']:6.4f}" for point in curve))
    if others := facts.get("alternatives"):
        width = max(len(other["factory"]) for other in others)
        click.echo("\nOther choices, as estimated on a sample. Speed is relative to this index.")
        click.echo(f"{'factory':{width}}  spill      size  recall  speed")
        for other in others:
            click.echo(
                f"{other['factory']:{width}}  {other['spill']:5g}  {format_size(other['size']):>8}"
                f"  {other['recall']:6.3f}  {other['speed']:4.2f}×"
            )
