"""A codebook as a trained, empty faiss index."""

from vqkit.codebook.book import Codebook
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.output import PathLike, replacing


def write_empty_index(book: Codebook, path: PathLike) -> str:
    with replacing(path) as temporary:
        temporary.write_bytes(load_faiss().serialize_index(book.to_faiss()).data)
    return f"a trained, empty {book.factory} index"
