"""`export`: choosing the target by the path's ending."""

from __future__ import annotations

import os
from pathlib import Path

from vqkit.codebook.book import Codebook, HasCodebook, as_codebook
from vqkit.errors import InputError, reading
from vqkit.exports.centers import CENTER_WRITERS, write_centers
from vqkit.exports.faiss_index import write_empty_index
from vqkit.exports.lance import index_lance
from vqkit.runtime.index_file import IndexFile
from vqkit.runtime.keywords import public
from vqkit.runtime.output import PathLike, check_output


@public
def export(book: Codebook | HasCodebook | PathLike, path: PathLike, key: str | None = None) -> str:
    """Write a codebook in the form that the path's ending asks for.

    Args:
        book: A codebook or an index, or the path of either.
        path: A .faiss or .index file gets a trained, empty faiss index. A .npy, .fvecs or .fbin
            file gets the centers. An existing .lance dataset gets an IVF_PQ index.
        key: The Lance dataset's column of vectors, where it has several.

    Returns:
        A few words on what was written.
    """
    codebook, suffix = as_codebook(book), Path(path).suffix.lower()
    if suffix == ".lance":
        return index_lance(codebook, Path(path).expanduser(), key)
    _refuse_losing(path, book)
    if suffix in (".faiss", ".index"):
        return write_empty_index(codebook, path)
    if suffix in CENTER_WRITERS:
        return write_centers(codebook, path)
    raise InputError(
        f"can't export to {path}: its name must end in .faiss, .index,"
        f" .lance, {', '.join(CENTER_WRITERS)}"
    )


def _refuse_losing(path: PathLike, book: object) -> None:
    """An export has no rows, so it must not take the place of an index that has them."""
    target = check_output(path, [book] if isinstance(book, str | os.PathLike) else [])
    if target.exists():
        with reading(target, "readable"), IndexFile(target) as file:
            is_saved_index = file.is_ours
        if is_saved_index:
            raise InputError(
                f"can't export to {path}: it holds an index, whose rows would be lost. Choose"
                " another name, or delete it first."
            )
