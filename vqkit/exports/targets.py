"""`export`: choosing the target by the path's ending."""

from __future__ import annotations

from pathlib import Path

from vqkit.codebook.book import Codebook, HasCodebook, as_codebook
from vqkit.errors import InputError
from vqkit.exports.centers import CENTER_WRITERS, write_centers
from vqkit.exports.faiss_index import write_empty_index
from vqkit.exports.lance import index_lance
from vqkit.runtime.keywords import public
from vqkit.runtime.output import PathLike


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
    book = as_codebook(book)
    suffix = Path(path).suffix.lower()
    if suffix == ".lance":
        return index_lance(book, Path(path).expanduser(), key)
    if suffix in (".faiss", ".index"):
        return write_empty_index(book, path)
    if suffix in CENTER_WRITERS:
        return write_centers(book, path)
    raise InputError(
        f"can't export to {path}: its name must end in .faiss, .index,"
        f" .lance, {', '.join(CENTER_WRITERS)}"
    )
