"""For the suite `breadth`: each call of the library, and the peer's call that does its work."""

import importlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import vqkit
import vqkit.faiss
from vqkit.bench.datasets import synthetic
from vqkit.bench.peers import e_means, is_installed
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.vectors.space import unit_rows

Work = Callable[[], object]
Pairs = Iterator[tuple[str, Work, str, Work]]
"""The name of an operation, our call, the peer's name, and its call."""


def _trained(rows: Array, factory: str, train: Callable[[Any, Array], object]) -> Any:
    index = load_faiss().index_factory(rows.shape[1], factory)
    train(index, rows)
    return index


def _by_faiss(index: Any, rows: Array) -> None:
    index.train(rows)


def with_codebooks(count: int, dim: int, k: int) -> Pairs:
    knn, rows = load_faiss().knn, synthetic(count, dim).base
    book = vqkit.train(rows, f"IVF{k},PQ{dim // 4 if dim < 1000 else 96}")
    theirs, centers, codes = book.to_faiss(), book.require_centers(), book.encode(rows)
    yield "assign", partial(book.assign, rows), "faiss", partial(knn, rows, centers, 1)
    yield "nearest 5", partial(book.nearest, rows, 5), "faiss", partial(knn, rows, centers, 5)
    yield "encode IVF,PQ", partial(book.encode, rows), "faiss", partial(theirs.sa_encode, rows)
    yield "decode IVF,PQ", partial(book.decode, codes), "faiss", partial(theirs.sa_decode, codes)


def with_indexes(count: int, dim: int, k: int, folder: Path) -> Pairs:
    faiss, data, factory = load_faiss(), synthetic(count, dim, min(count, 2000)), f"IVF{k},Flat"
    rows, path = data.base, folder / "index.faiss"
    build = partial(vqkit.build, rows, factory)
    yield "build IVF,Flat", build, "faiss", lambda: _trained(rows, factory, _by_faiss).add(rows)
    index = build()
    for queries in (data.queries, data.queries[:1]):
        ours, theirs = (partial(one.search, queries, 10) for one in (index, index.faiss))
        yield f"search {len(queries):,}", ours, "faiss", theirs
    write = partial(faiss.write_index, index.faiss, str(folder / "plain.faiss"))
    yield "save index", partial(index.save, path), "faiss", write
    read = partial(faiss.read_index, str(path))
    yield "load index", partial(vqkit.load_index, path), "faiss", read
    twin, more = faiss.clone_index(index.faiss), rows[: count // 4]
    yield "add", partial(index.add, more), "faiss", partial(twin.add, more)


def with_kinds_of_rows(count: int, dim: int, k: int) -> Pairs:
    """Training on other types and under other distances, and scoring the result."""
    rows, peer = np.rint(synthetic(count, dim).base * 8).clip(-127, 127), "e-means, 2 epochs"

    def train_theirs(convert: Callable[[Array], Array], given: Array) -> Array:
        return e_means(convert(given), k, epochs=2)

    for kind in ("int8", "float16", "float64"):
        theirs = partial(train_theirs, partial(np.asarray, dtype=np.float32), rows.astype(kind))
        yield f"train on {kind}", partial(vqkit.train, rows.astype(kind), k), peer, theirs
    for distance in ("cosine", "inner-product", "entropy-weighted"):
        ours = partial(vqkit.train, rows, k, distance=distance)
        yield f"train, {distance}", ours, peer, partial(train_theirs, unit_rows, rows)
    result, truth = vqkit.cluster(rows, k), np.random.default_rng(0).integers(100, size=count)
    metrics = importlib.import_module("sklearn.metrics")
    for score, name in (("nmi", "normalized_mutual_info"), ("adjusted-rand", "adjusted_rand")):
        theirs = partial(getattr(metrics, f"{name}_score"), truth, result.labels)
        yield f"score {score}", partial(result.score, score, truth), "scikit-learn", theirs


def with_stand_ins(count: int, dim: int, k: int) -> Pairs:
    """The stand-ins for faiss and scikit-learn, semantic ids, and capped sizes."""
    faiss, rows = load_faiss(), synthetic(count, dim).base
    ours, theirs = (kind(dim, k) for kind in (vqkit.faiss.Kmeans, faiss.Kmeans))
    yield "Kmeans.train", partial(ours.train, rows), "faiss", partial(theirs.train, rows)
    yield "Kmeans.assign", partial(ours.assign, rows), "faiss", partial(theirs.assign, rows)

    for codes in ("Flat", f"PQ{dim // 2}x4fs"):
        make = partial(_trained, rows, f"IVF{k},{codes}")
        train = partial(make, vqkit.faiss.train)
        yield f"faiss.train IVF,{codes}", train, "faiss", partial(make, _by_faiss)
        add = partial(vqkit.faiss.add, train(), rows)
        yield f"faiss.add IVF,{codes}", add, "faiss", partial(train().add, rows)

    factory = f"RQ3x{min(8, k.bit_length())}"
    train = partial(vqkit.train, rows, factory)
    yield f"train {factory}", train, "faiss", partial(_trained, rows, factory, _by_faiss)
    book = train()
    encode = partial(book.to_faiss().sa_encode, rows)
    yield f"levels {factory}", partial(book.levels, rows), "faiss", encode

    kinds, peers = (importlib.import_module(name) for name in ("vqkit.sklearn", "sklearn.cluster"))
    starts = 10 if count < 10_000 else 1
    ours, theirs = (one.KMeans(k, n_init=starts, random_state=0) for one in (kinds, peers))
    work = f"KMeans.fit, n_init={starts}"
    yield work, partial(ours.fit, rows), "scikit-learn", partial(theirs.fit, rows)
    ours, theirs = (kind(k).partial_fit(rows) for kind in (kinds.KMeans, peers.MiniBatchKMeans))
    step, their_step = (partial(model.partial_fit, rows[:1024]) for model in (ours, theirs))
    yield "KMeans.partial_fit, 1,024 rows", step, "scikit-learn", their_step

    if count < 10_000 and is_installed("k_means_constrained"):  # more would take it hours
        cap, module = math.ceil(1.1 * count / k), importlib.import_module("k_means_constrained")
        theirs = module.KMeansConstrained(k, size_max=cap, n_init=1, random_state=0)
        capped = partial(vqkit.cluster, rows, k, max_cluster_size=cap)
        yield "cluster, capped", capped, "k-means-constrained", partial(theirs.fit, rows)
