"""Stand-ins for faiss and scikit-learn, semantic ids and capped sizes, beside their peers."""

import importlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import vqkit
import vqkit.faiss
from vqkit.bench.datasets import Dataset, default_lists, load_dataset, synthetic
from vqkit.bench.measure import brief, held_out_distortion, timed
from vqkit.bench.peers import is_installed
from vqkit.bench.report import Report, Row
from vqkit.bench.settings import Settings
from vqkit.bench.zoo import KINDS
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.faiss_loader import load_faiss

# After faiss's "Guidelines to choose an index". k is the number of lists, and m of sub-vectors.
FACTORIES = (
    *("IVF{k},Flat", "IVF{k}_HNSW32,Flat", "IVF{k},SQ8", "IVF{k},SQ4", "IVF{k},RaBitQ"),
    *("IVF{k},PQ{m}", "IVF{k},PQ{m}np", "IVF{k},PQ{m4}x4fs", "IVF{k},PQ{m4}x4fs,RFlat"),
    *("IVF{k},PQ{m4}x4fsr,Refine(SQ8)", "OPQ{m}_{m4},IVF{k},PQ{m}", "OPQ{m},PQ{m}"),
    *("OPQ{m2}_{m4},IVF{k}_HNSW32,PQ{m2}x4fsr", "PCAR{m4},IVF{k},SQ8", "IDMap,IVF{k},PQ{m2}x4"),
    *("IMI2x{half_bits},PQ{m}np", "IVF{k},RQ4x8_Nqint8", "PQ{m}np", "PQ{m4}x4fs", "HNSW32,SQ8"),
)
_TIMED_FACTORIES = ("IVF{k},Flat", "IVF{k},PQ{m}", "IVF{k},PQ{m}np", "IVF{k},PQ{m4}x4fs,RFlat")
_SOME_ROWS = 100_000  # where faiss would take minutes for each line with all rows
_NPROBE = 16
_CONSTRAINED_ROWS, _CONSTRAINED_K = 10_000, 32  # k-means-constrained takes seconds for these
_CROWDED_KINDS, _CROWDED_K = ("a bell in 3-D", "uneven blobs", "towns", "lognormal"), 128


def run(settings: Settings, report: Report) -> None:
    if settings.data:
        data = load_dataset(settings.data[0], settings.key, settings.distance)
    else:
        data = synthetic(*((3000, 16, 1000) if settings.quick else (_SOME_ROWS, 96)))
    report.name = f"switching-{data.name}"
    k = settings.k or 1 << (default_lists(len(data.base)).bit_length() - 1)
    some = data
    if len(data.base) > _SOME_ROWS:
        ids = np.random.default_rng(0).choice(len(data.base), _SOME_ROWS, replace=False)
        some = replace(data, base=data.base[ids], given_truth=None)
    parts: dict[str, tuple[str, Callable[[Dataset, int, Settings], Iterator[Row]], Dataset]] = {
        "kmeans": ("vqkit.faiss.Kmeans beside faiss.Kmeans", _kmeans, some),
        "estimator": ("vqkit.sklearn.KMeans beside scikit-learn", _estimator, some),
        "filling": ("training and adding, beside the index's own methods", _filling, data),
        "factories": (f"recall@10 at nprobe = {_NPROBE} of each kind of index", _factories, some),
        "semantic": ("semantic ids, beside faiss's ResidualQuantizer", _semantic_ids, some),
        "capped": ("clusters of at most 1.1 times the mean size", _capped, data),
    }
    for part, (title, measure, given) in parts.items():
        if settings.wants(part):
            table = []
            for line in measure(given, k if given is data else min(k, 512), settings):
                report.working(", ".join(map(str, line.values())))
                table.append(line)
            report.table(f"{given}: {title}", table)


def _beside(ours: Callable[[], Any], theirs: Callable[[], Any]) -> tuple[Row, Any, Any]:
    """The times, and both results. Our first call is a warm-up, and the peer's work is long."""
    ours()
    (seconds, found), (their_seconds, expected) = timed(ours, 3, 2), timed(theirs, 3, 1)
    times = {"seconds": brief(seconds), "peer's seconds": brief(their_seconds)}
    return {**times, "× faster": brief(their_seconds / seconds)}, found, expected


def _excess(ours: float, theirs: float) -> Row:
    return {"% more error": round(100 * float(ours / theirs - 1), 2)}


def _kmeans(data: Dataset, k: int, settings: Settings) -> Iterator[Row]:
    def centroids(kind: Any, niter: int) -> Array:
        model = kind(data.base.shape[1], k, niter=niter, spherical=data.distance == "cosine")
        model.train(data.base)
        return np.asarray(model.centroids)

    for niter in (4, 25, 100):  # ColBERT's, faiss's and SemDeDup's
        kinds = vqkit.faiss.Kmeans, load_faiss().Kmeans
        times, *found = _beside(*(partial(centroids, kind, niter) for kind in kinds))
        errors = (held_out_distortion(data.queries, centers) for centers in found)
        yield {"k": k, "niter": niter, **times, **_excess(*errors)}


def _estimator(data: Dataset, k: int, settings: Settings) -> Iterator[Row]:
    if not is_installed("sklearn"):
        return
    ours, theirs = (importlib.import_module(name) for name in ("vqkit.sklearn", "sklearn.cluster"))
    k = min(k, 64)

    def fit(kind: Any) -> Any:
        return kind(k, random_state=0).fit(data.base)

    def in_batches(kind: Any) -> Any:
        model = kind(k, random_state=0)
        for rows in spans(len(data.base), 1024):
            model.partial_fit(data.base[rows])
        return model

    for name, work, peer in (
        ("fit", fit, theirs.KMeans),
        ("partial_fit, 1,024 rows a call", in_batches, theirs.MiniBatchKMeans),
    ):
        times, *models = _beside(partial(work, ours.KMeans), partial(work, peer))
        errors = (held_out_distortion(data.queries, model.cluster_centers_) for model in models)
        yield {"method": name, "k": k, "peer": peer.__name__, **times, **_excess(*errors)}


def factory_for(pattern: str, dim: int, k: int) -> str:
    m = max(
        count for count in range(1, max(2, dim // 8 + 1)) if dim % (4 * count) == 0 or count == 1
    )
    return pattern.format(k=k, m=m, m2=2 * m, m4=4 * m, half_bits=-(-k.bit_length() // 2))


def _index_beside_faiss(data: Dataset, factory: str, settings: Settings) -> Row:
    faiss, rows = load_faiss(), data.base

    def by_us() -> Any:
        index = faiss.index_factory(rows.shape[1], factory)
        vqkit.faiss.train(index, rows, threads=settings.threads)
        vqkit.faiss.add(index, rows, threads=settings.threads)
        return index

    def by_faiss() -> Any:
        index = faiss.index_factory(rows.shape[1], factory)
        index.train(rows)
        index.add_with_ids(rows, np.arange(len(rows))) if "IDMap" in factory else index.add(rows)
        return index

    def recall(index: Any) -> float:
        if (lists := faiss.try_extract_index_ivf(index)) is not None:
            lists.nprobe = _NPROBE
        return round(data.truth.recall(index.search(data.queries, data.truth.at)[1]), 4)

    times, ours, theirs = _beside(by_us, by_faiss)
    return {"factory": factory, **times, "recall": recall(ours), "faiss's recall": recall(theirs)}


def _filling(data: Dataset, k: int, settings: Settings) -> Iterator[Row]:
    for pattern in _TIMED_FACTORIES[:: 3 if settings.quick else 1]:
        yield _index_beside_faiss(data, factory_for(pattern, data.base.shape[1], k), settings)


def _factories(data: Dataset, k: int, settings: Settings) -> Iterator[Row]:
    for pattern in FACTORIES[2:4] if settings.quick else FACTORIES:
        yield _index_beside_faiss(data, factory_for(pattern, data.base.shape[1], k), settings)


def _semantic_ids(data: Dataset, k: int, settings: Settings) -> Iterator[Row]:
    faiss, rows, queries = load_faiss(), data.base, data.queries
    factory, threads = "RQ1x5_2x4" if settings.quick else "RQ3x8", settings.threads

    def by_faiss() -> Any:
        index = faiss.index_factory(rows.shape[1], factory)
        index.train(rows)
        return index

    def error(decoded: Array) -> float:
        return float(np.square(decoded - queries).sum(axis=1).mean(dtype=np.float64))

    def use(ids: Array) -> Row:
        found = book.level_use(ids)
        # A center starves if it has under a twentieth of an even share.
        starved = max(np.mean(sizes < sizes.mean() / 20) for sizes in found.sizes)
        return {"collisions": found.collisions, "% starved, worst level": brief(100 * starved, 2)}

    train = partial(vqkit.train, rows, factory, distance="l2", threads=threads)
    times, book, index = _beside(train, by_faiss)
    decoded = book.decode(book.encode(queries)), index.sa_decode(index.sa_encode(queries))
    yield {"work": f"train {factory}", **times, **_excess(*map(error, decoded))}
    levels = partial(book.levels, rows, threads=threads)
    times, ids, codes = _beside(levels, partial(index.sa_encode, rows))
    yield {"work": "levels", **times, **use(ids)}
    bits = faiss.vector_to_array(index.rq.nbits).astype(np.int32)
    yield {"work": "faiss's codes", **use(faiss.unpack_bitstrings(codes, bits))}
    levels(unique=True)  # a warm-up
    seconds, ids = timed(partial(levels, unique=True), 3, 2)
    yield {"work": "levels, unique", "seconds": brief(seconds), **use(ids)}


def _capped(data: Dataset, k: int, settings: Settings) -> Iterator[Row]:
    def beside(peer: str, rows: Array, k: int, distortion: Callable[[int], float]) -> Row:
        cap = math.ceil(1.1 * len(rows) / k)
        ours = partial(cluster, rows, k, max_cluster_size=cap)
        times, result, theirs = _beside(ours, partial(distortion, cap))
        sizes = {"rows": len(rows), "k": k, "cap": cap, "largest": int(result.sizes.max())}
        return {"peer": peer, **sizes, **times, **_excess(result.distortion, theirs)}

    def uncapped(rows: Array, k: int, cap: int) -> float:
        return cluster(rows, k).distortion

    cluster = partial(vqkit.cluster, threads=settings.threads)
    yield beside("vqkit without the cap", data.base, k, partial(uncapped, data.base, k))
    for name in () if settings.quick else _CROWDED_KINDS:
        rows = KINDS[name].rows()
        free = partial(uncapped, rows, _CROWDED_K)
        yield beside(f"vqkit without the cap, on synthetic {name}", rows, _CROWDED_K, free)
    if is_installed("k_means_constrained"):
        peer = importlib.import_module("k_means_constrained").KMeansConstrained
        rows = data.base[:: -(-len(data.base) // (500 if settings.quick else _CONSTRAINED_ROWS))]
        few = min(k, _CONSTRAINED_K)

        def constrained(cap: int) -> float:
            return float(
                peer(few, size_max=cap, n_init=1, random_state=0).fit(rows).inertia_
            ) / len(rows)

        yield beside("k-means-constrained, one start", np.ascontiguousarray(rows), few, constrained)
