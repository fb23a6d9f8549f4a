"""For the suite `breadth`: small and large calls of each stand-in, and of what it stands in for."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import vqkit
import vqkit.faiss
from vqkit.bench.datasets import synthetic
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss

Work = Callable[[], object]


def _trained(rows: Array, factory: str, train: Callable[[Any, Array], object]) -> Any:
    index = load_faiss().index_factory(rows.shape[1], factory)
    train(index, rows)
    return index


def pairs(count: int, dim: int, k: int) -> Iterator[tuple[str, Work, str, Work]]:
    """The name of an operation, our call, the peer's name, and its call."""
    faiss, rows = load_faiss(), synthetic(count, dim).base
    ours, theirs = (kind(dim, k) for kind in (vqkit.faiss.Kmeans, faiss.Kmeans))
    yield "Kmeans.train", partial(ours.train, rows), "faiss", partial(theirs.train, rows)
    yield "Kmeans.assign", partial(ours.assign, rows), "faiss", partial(theirs.assign, rows)

    for codes in ("Flat", f"PQ{dim // 2}x4fs"):
        make = partial(_trained, rows, f"IVF{k},{codes}")
        train = partial(make, vqkit.faiss.train)
        yield f"faiss.train IVF,{codes}", train, "faiss", partial(make, lambda i, x: i.train(x))
        add = partial(vqkit.faiss.add, train(), rows)
        yield f"faiss.add IVF,{codes}", add, "faiss", partial(train().add, rows)

    book = vqkit.train(rows, f"RQ3x{min(8, k.bit_length())}")
    encode = partial(book.to_faiss().sa_encode, rows)
    yield f"levels {book.factory}", partial(book.levels, rows), "faiss", encode

    ours, theirs = (
        importlib.import_module(name).KMeans(k, n_init=10 if count < 10_000 else 1, random_state=0)
        for name in ("vqkit.sklearn", "sklearn.cluster")
    )
    work = f"KMeans.fit, n_init={ours.n_init}"
    yield work, partial(ours.fit, rows), "scikit-learn", partial(theirs.fit, rows)
