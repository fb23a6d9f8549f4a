"""A codebook inside an index's file, without the large tables that faiss's part holds already."""

import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqkit.codebook.contents import Contents
from vqkit.codebook.layers import Layers, vector_view
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.index_file import IndexFile

NO_CODEBOOK = "holds no codebook, since plain faiss or vqkit 0.1 wrote it. Build it again."


def _faiss_tables(layers: Layers) -> dict[str, Array]:
    """The index's trained tables, flat, by names that stay the same when it is read again."""
    core, tables = layers.core, {}
    if layers.has_lists:
        tables["centers"] = core.quantizer.reconstruct_n(0, core.nlist).ravel()
    if hasattr(core, "pq"):
        tables["pq"] = vector_view(core.pq.centroids)
    if hasattr(core, "rq"):
        tables["rq"] = vector_view(core.rq.codebooks)
    for number, step in enumerate(layers.transforms + layers.projection):
        if hasattr(step, "A"):
            tables[f"transform {number}"] = vector_view(step.A)
    return tables


def _own_tables(book: Contents) -> dict[str, Array]:
    fields = {**vars(book), "matrix": book.space.matrix, **book.tables}
    return {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}


def _with_tables(book: Contents, tables: dict[str, Array]) -> Contents:
    fields = {name: table for name, table in tables.items() if name in vars(book)}
    return replace(
        book,
        space=replace(book.space, matrix=tables.get("matrix", book.space.matrix)),
        tables={name: tables.get(name, table) for name, table in book.tables.items()},
        **fields,  # type: ignore[arg-type]
    )


def packed_codebook(book: Contents, layers: Layers) -> bytes:
    """A line of JSON that names the shared tables, then the codebook's file with zeros in them."""
    from vqkit.codebook.file import codebook_image  # h5py is slow to load

    own, theirs = _own_tables(book), _faiss_tables(layers)
    shared = {
        name: source
        for name, table in own.items()
        for source, values in theirs.items()
        if np.array_equal(table.ravel(), values)
    }
    blank = _with_tables(book, {name: np.zeros_like(own[name]) for name in shared})
    return zlib.compress(json.dumps(shared).encode() + b"\n" + codebook_image(blank))


def unpacked_codebook(data: bytes, layers: Layers) -> Contents:
    from vqkit.codebook.file import read_codebook

    line, _, image = zlib.decompress(data).partition(b"\n")
    book = read_codebook("the index's codebook", image)
    own, theirs = _own_tables(book), _faiss_tables(layers)
    shared = json.loads(line).items()
    return _with_tables(book, {n: theirs[s].reshape(own[n].shape).copy() for n, s in shared})


def codebook_in(path: Path) -> Contents:
    """The codebook of the index at `path`."""
    with IndexFile(path) as file, file.refusing_damage():
        file.check()
        if (data := file.parts(mapped=True).get("codebook")) is None:
            raise InputError(f"{path} {NO_CODEBOOK}")
        index = file.read_faiss(mapped=True)
        return unpacked_codebook(data.tobytes(), Layers.of(index, with_ids=False))
