"""Train vector-quantization codebooks, and build faiss indexes with them.

Start with one of these, and see its own help:

    cluster(data, k)    Divide rows into k clusters. Returns a `Clustering`, with each row's label.
    train(data, k)      Learn centers to keep and apply to other rows. Returns a `Codebook`.
    build(data)         Make a faiss index for nearest-neighbor search. Returns an `Index`.

`load_codebook` and `load_index` open what was saved, and `open_vectors` shows how an input is read.
Most other names are for writing plugins.
"""

import lazy_loader

# The names are listed in __init__.pyi. Each loads at its first use, so this import is quick.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# `from vqkit import *` must not hide the real faiss or scikit-learn.
__all__ = [name for name in _names if name not in ("faiss", "sklearn", "testing")]
