"""A codebook's centers as a table of rows."""

from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np

from vqkit.codebook.book import Codebook
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike, replacing
from vqkit.vectors.formats.bigann import write_fbin
from vqkit.vectors.formats.texmex import write_texmex

CENTER_WRITERS: dict[str, Callable[[IO[bytes], Array], None]] = {
    ".npy": np.save,
    ".fvecs": write_texmex,
    ".fbin": write_fbin,
}


def write_centers(book: Codebook, path: PathLike) -> str:
    centers = book.require_centers()
    with replacing(path) as temporary, temporary.open("wb") as file:
        CENTER_WRITERS[Path(path).suffix.lower()](file, centers)
    units = f", in the space of {book.distance}" if book.space.arrays() else ""
    return f"{len(centers):,} centers{units}"
