"""The commands that work on a saved index: `update`, `search`, `get` and `ids`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

import vqkit
from vqkit.cli.flags import data_options, ids_option, json_option, output_option
from vqkit.cli.index_facts import index_facts
from vqkit.cli.opening import open_data, refuse_table_name
from vqkit.cli.reporting import report, stopwatch

_index_argument = click.argument("index_path", metavar="INDEX")
_id_column_option = click.option(
    "--id-column",
    metavar="NAME",
    help="The column to take from a table of ids. By default, its only one or the one named id.",
)


def _named_ids(text: str, column: str | None) -> "vqkit.Array":
    """The ids in a file of that name, or else those between the commas."""
    import numpy as np

    from vqkit.vectors.id_files import read_ids
    from vqkit.vectors.values import integers_if_plain

    if os.path.exists(os.path.expanduser(text)):  # noqa: PTH110, PTH111 (Path fails on a long list)
        return read_ids(text, column)
    return integers_if_plain(np.array([name.strip() for name in text.split(",")], object))


def _ids_in(index: "vqkit.Index", text: str, column: str | None) -> "vqkit.Array":
    """The same, but a mistyped name of a file must not pass for an id that the index lacks."""
    from vqkit.vectors.opening import is_readable
    from vqkit.vectors.values import is_values_file

    names_a_file = "," not in text and (is_values_file(text) or is_readable(Path(text)))
    if names_a_file and not Path(text).expanduser().exists() and text not in index:
        raise vqkit.InputError(f"{text} doesn't exist, and isn't an id in the index")
    return _named_ids(text, column)


@click.command()
@_index_argument
@click.option("--add", multiple=True, metavar="DATA", help="Rows to add.")
@click.option(
    "--upsert",
    multiple=True,
    is_flag=False,
    flag_value="",
    metavar="[DATA]",
    help="Rows to add, or to replace those with their ids. Alone, it lets --add do so.",
)
@ids_option
@click.option("--remove", metavar="FILE|ID,ID", help="Ids to remove first: a file, or a list.")
@_id_column_option
@click.option("--missing-ok", is_flag=True, help="Pass over ids to remove that the index lacks.")
@output_option("The new index. It may be INDEX itself.")
@data_options
def update(
    index_path: str,
    add: tuple[str, ...],
    upsert: tuple[str, ...],
    ids: str | None,
    remove: str | None,
    id_column: str | None,
    missing_ok: bool,
    output: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Add, replace or remove rows of an index."""
    from vqkit.index.store.saving import sole_writer
    from vqkit.runtime.output import check_output

    data = (*add, *filter(None, upsert))
    if not data and (remove is None or upsert):
        raise vqkit.InputError("give --add DATA, --upsert DATA or --remove IDS")
    if add and any(upsert):
        raise vqkit.InputError("give the rows to --add or to --upsert, not to both")
    refuse_table_name(output, "an index", ".faiss")
    check_output(output, filter(None, [remove]))
    seconds, facts = stopwatch(), {}
    with sole_writer(output):  # from before it is read, so that two updates both apply
        index = vqkit.load_index(index_path, options["memory"])
        vectors = open_data(data, options, [output], ids, like=index) if data else None
        if remove is not None:
            listed = _ids_in(index, remove, id_column or (None if data else ids))
            facts["removed"] = index.remove(
                listed, missing_ok, threads=options["threads"], memory=options["memory"]
            )
        if vectors is not None:
            before, put = len(index), index.upsert if upsert else index.add
            put(vectors, ids, **options)  # type: ignore[arg-type]
            facts["added"] = len(index) - before
            facts |= {"replaced": len(vectors) - facts["added"]} if upsert else {}
        index.save(output)
        described = index_facts(index, output) | {"outgrown": index.outgrown}
    report({**facts, **described, "seconds": seconds(), "output": output}, as_json)


@click.command()
@_index_argument
@click.argument("queries", nargs=-1, required=True)
@click.option("-k", "--top-k", default=10, show_default=True, help="Hits for each query.")
@click.option("--nprobe", type=int, help="Lists to read. By default, as saved in the index.")
@click.option("--only", metavar="FILE|ID,ID", help="Search among these ids: a file, or a list.")
@_id_column_option
@click.option(
    "--query-ids", metavar="COLUMN|FILE", help="Name the queries by these, not by their numbers."
)
@output_option(
    "Write the hits: .npy or .ivecs (ids), .npz, .csv, .tsv or .parquet.", required=False
)
@click.option("--truth", metavar="FILE", help="True neighbors, to measure recall against.")
@click.option("--mmap", is_flag=True, help="Map the index, without reading or checking all of it.")
@data_options
def search(
    index_path: str,
    queries: tuple[str, ...],
    top_k: int,
    nprobe: int | None,
    only: str | None,
    id_column: str | None,
    query_ids: str | None,
    output: str | None,
    truth: str | None,
    mmap: bool,
    key: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Find the nearest rows of QUERIES. Without -o or --truth, print them."""
    from vqkit.cli import hits
    from vqkit.runtime.memory import Memory
    from vqkit.vectors.values import row_values, side_columns

    index = vqkit.load_index(index_path, options["memory"], mmap=mmap)
    vectors = vqkit.open_vectors(
        list(queries), key, role="query", side_columns=side_columns(query_ids), like=index
    )
    if output is not None:
        inputs: list[Any] = [index_path, *vectors.files(), *filter(None, [truth, only, query_ids])]
        hits.check_hits_path(output, inputs, query_ids is not None)
    names = None
    if query_ids is not None:
        names = row_values(vectors, query_ids, "query ids", Memory(options["memory"]))
    true = None if truth is None else hits.TrueNeighbors(truth, len(vectors), top_k)
    among = None if only is None else _ids_in(index, only, id_column)
    seconds = stopwatch()
    values, ids = index.search(vectors, top_k, nprobe, only=among, **options)
    facts: dict[str, Any] = {"distance": index.distance, "queries": len(vectors), "top_k": top_k}
    took, sizes = seconds(), index.list_sizes
    read = None if sizes is None else min(nprobe or index.nprobe or 1, len(sizes))
    facts |= {"nprobe": read, "seconds": took}
    if true is not None:
        facts["recall"] = true.recall(index, ids)
    if output is not None:
        hits.write_hits(output, values, ids, names)
    elif true is None and not as_json:
        hits.print_hits(values, ids, names)
        return
    elif true is None:
        found = [
            [None if abs(value) == float("inf") else value for value in line]
            for line in values.tolist()
        ]
        facts |= {"query_ids": None if names is None else hits.plain_values(names)}
        facts |= {"ids": ids.tolist(), "values": found}
    report({**facts, "output": output}, as_json)


@click.command()
@_index_argument
@click.argument("ids", metavar="FILE|ID,ID")
@_id_column_option
@output_option("The .npy file to write.")
@json_option
def get(index_path: str, ids: str, id_column: str | None, output: str, as_json: bool) -> None:
    """Write the stored rows that have these ids."""
    from vqkit.runtime.output import check_npy_output, collect

    check_npy_output(output, [index_path, ids])
    index = vqkit.load_index(index_path, mmap=True)
    index.check()
    rows = index.get(_ids_in(index, ids, id_column))
    collect([rows], rows.shape, rows.dtype, output)
    report({"rows": len(rows), "dim": index.dim, "output": output}, as_json)


@click.command("ids")
@_index_argument
@click.option(
    "--has", metavar="FILE|ID,ID", help="Print only these, and exit with 1 if any is missing."
)
@_id_column_option
@json_option
def list_ids(index_path: str, has: str | None, id_column: str | None, as_json: bool) -> None:
    """Print the ids of an index's rows, one a line."""
    index = vqkit.load_index(index_path, mmap=True)
    index.check()
    if has is None:
        held, is_whole = index.ids.tolist(), True
    else:
        asked = _named_ids(has, id_column)
        held = asked[index.has(asked)].tolist()
        is_whole = len(held) == len(asked)
    if as_json:
        report({"ids": held}, as_json)
    else:
        sys.stdout.writelines(f"{name}\n" for name in held)
    sys.exit(not is_whole)
