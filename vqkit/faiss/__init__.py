"""vqkit for programs that call faiss: `Kmeans`, and `train` and `add` for an index of their own.

Every other name is faiss's, so `import vqkit.faiss as faiss` switches a whole program.
"""

from typing import Any

from vqkit.faiss.adding import add
from vqkit.faiss.kmeans import Kmeans
from vqkit.faiss.training import train
from vqkit.runtime.faiss_loader import load_faiss

__all__ = ["Kmeans", "add", "train"]


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(load_faiss(), name)
