"""The commands `build`, `update` and `search`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

import vqkit
from vqkit.cli.flags import (
    data_argument,
    data_options,
    k_or_factory,
    output_option,
    training_options,
)
from vqkit.cli.opening import open_data, refuse_table_name
from vqkit.cli.reporting import report, stopwatch

_ids_option = click.option(
    "--ids",
    metavar="COLUMN|FILE",
    help="The rows' ids: a column, or a .npy or .txt file. By default, their numbers.",
)


def _index_facts(index: "vqkit.Index", output: str) -> dict[str, Any]:
    sizes = index.list_sizes
    return {
        "factory": index.factory,
        "distance": index.distance,
        "rows": len(index),
        "copies": index.faiss.ntotal - len(index) or None,
        "largest_list": None if sizes is None else int(sizes.max()),
        "file_bytes": Path(output).expanduser().stat().st_size,
        "nprobe": index.nprobe,
    }


@click.command()
@data_argument
@output_option("The faiss index to write.")
@click.option(
    "--codebook", metavar="FILE", help="Use this codebook or, with --factory, its centers."
)
@click.option("--factory", metavar="SPEC", help='Such as "IVF4096,PQ16". By default one is chosen.')
@click.option("-k", type=int, help="The number of lists, with codes chosen by --max-size.")
@_ids_option
@click.option(
    "--max-size", metavar="SIZE", help="Choose codes that keep the index within this size."
)
@click.option(
    "--on-disk",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Keep the lists on disk: by default in OUTPUT.ivfdata.",
)
@click.option(
    "--spill",
    default=0.0,
    metavar="SHARE",
    help="Also store this share of the rows in a second list.",
)
@click.option("--max-list-size", type=int, metavar="ROWS", help="A hard cap on each list.")
@click.option(
    "--recall", type=float, help="Store the least nprobe that reaches this, or exit with 1."
)
@click.option(
    "--recall-at", default=10, show_default=True, help="The number of neighbors that recall counts."
)
@click.option("--queries", metavar="DATA", help="Measure recall on these, not on held-out rows.")
@training_options
@data_options
def build(
    data: tuple[str, ...],
    output: str,
    k: int | None,
    factory: str | None,
    on_disk: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Build a faiss index of DATA."""
    from vqkit.runtime.output import check_output

    wanted = k_or_factory(k, factory)
    refuse_table_name(output, "an index", ".faiss")
    seconds = stopwatch()
    target = check_output(
        output, filter(None, [options["codebook"], options["queries"], options["init"]])
    )
    vectors = open_data(data, options, [output], options["ids"])
    index = vqkit.build(
        vectors,
        wanted,
        on_disk=target.parent if on_disk == "" else on_disk,
        **options,
    )
    index.save(output)
    tuning = index.tuning
    assert tuning is not None
    measured = {
        "k_factor": tuning.k_factor,
        "recall": tuning.recall,
        "recall_at": tuning.recall_at,
        "queries": tuning.queries,
    }
    report(
        {
            **_index_facts(index, output),
            **measured,
            "advice": tuning.advice,
            "seconds": seconds(),
            "output": output,
        },
        as_json,
    )
    sys.exit(not tuning.reached)


@click.command()
@click.argument("index_path", metavar="INDEX")
@click.option("--add", multiple=True, metavar="DATA", help="Rows to add.")
@_ids_option
@click.option(
    "--remove",
    metavar="FILE|ID,ID",
    help="Ids to remove, before adding: a .npy or .txt file, or a list.",
)
@output_option("The new index. It may be INDEX itself.")
@data_options
def update(
    index_path: str,
    add: tuple[str, ...],
    ids: str | None,
    remove: str | None,
    output: str,
    as_json: bool,
    seed: int,
    **options: Any,
) -> None:
    """Add rows to an index, or remove them."""
    import numpy as np

    from vqkit.runtime.output import check_output
    from vqkit.vectors.values import integers_if_plain, is_values_file

    if not add and (remove is None or ids is not None):
        raise vqkit.InputError("give --add DATA, --remove IDS or both. --ids goes with --add.")
    refuse_table_name(output, "an index", ".faiss")
    check_output(output, filter(None, [remove]))
    seconds = stopwatch()
    index = vqkit.load_index(index_path, options["memory"])
    removed = None
    added = None
    if remove is not None:
        is_file = is_values_file(remove) or os.path.isfile(remove)  # noqa: PTH113 (Path fails on a long list)
        listed = np.array([name.strip() for name in remove.split(",")], object)
        removed = index.remove(Path(remove) if is_file else integers_if_plain(listed))
    if add:
        added = len(index.add(open_data(add, options, [output], ids), ids, **options))
    index.save(output)
    report(
        {
            "removed": removed,
            "added": added,
            **_index_facts(index, output),
            "seconds": seconds(),
            "output": output,
        },
        as_json,
    )


@click.command()
@click.argument("index_path", metavar="INDEX")
@click.argument("queries", nargs=-1, required=True)
@click.option("-k", "--top-k", "top_k", default=10, show_default=True, help="Hits for each query.")
@click.option("--nprobe", type=int, help="Lists to read. By default, as saved in the index.")
@output_option(
    "Write the hits: .npy or .ivecs (ids), .npz, .csv, .tsv or .parquet.", required=False
)
@click.option("--truth", metavar="FILE", help="True neighbors, to measure recall against.")
@data_options
def search(
    index_path: str,
    queries: tuple[str, ...],
    top_k: int,
    nprobe: int | None,
    output: str | None,
    truth: str | None,
    key: str | None,
    as_json: bool,
    seed: int,
    **options: Any,
) -> None:
    """Find the nearest rows of QUERIES. Without -o or --truth, print them."""
    from vqkit.cli import hits
    from vqkit.index.recall import read_truth

    vectors = vqkit.open_vectors(list(queries), key, role="query")
    true = None if truth is None else read_truth(truth, len(vectors), top_k)
    if output is not None:
        hits.check_hits_path(output, [index_path, *vectors.files(), *filter(None, [truth])])
    index = vqkit.load_index(index_path, options["memory"])
    seconds = stopwatch()
    values, ids = index.search(vectors, top_k, nprobe, **options)
    facts: dict[str, Any] = {"distance": index.distance, "queries": len(vectors), "top_k": top_k}
    facts |= {
        "nprobe": None
        if index.list_sizes is None
        else min(nprobe or index.nprobe or 1, len(index.list_sizes)),
        "seconds": seconds(),
    }
    if true is not None:
        facts["recall"] = true.recall(hits.integer_ids(ids, "--truth"))
    if output is not None:
        hits.write_hits(output, values, ids)
    elif true is None and not as_json:
        hits.write_table(sys.stdout, values, ids, "\t")
        return
    elif true is None:
        found = [
            [None if abs(value) == float("inf") else value for value in line]
            for line in values.tolist()
        ]
        facts |= {"ids": ids.tolist(), "values": found}
    report({**facts, "output": output}, as_json)
