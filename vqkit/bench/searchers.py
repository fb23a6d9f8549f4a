"""The indexes that the suite `search` races. Those that take long to build are kept on disk."""

import hashlib
import importlib.metadata
import importlib.util
import json
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import vqkit
from vqkit.bench.datasets import Dataset
from vqkit.bench.download import cache_folder
from vqkit.codebook.factory import Factory
from vqkit.codebook.layers import Layers
from vqkit.faiss import add, train
from vqkit.index.measuring.work import count_work, microseconds
from vqkit.index.store.lists import list_sizes
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss

HITS = 10
Search = Callable[[Array], Array]
"""From a batch of queries, or from one flat query, to the ids that are found."""

_LINKS, _BUILD_EFFORT = 24, 100  # of HNSW
_RE_RANKED = (20, 30, 40, 60, 100, 160)  # hits
_KEPT_FROM = 20_000  # rows; smaller indexes are built again each time


@dataclass(frozen=True)
class Searcher:
    name: str
    setup: str
    build_seconds: float | None
    """Processor time, of all threads together."""
    most_effort: int
    variants: Sequence[int]
    """The values of a second setting, such as the hits to re-rank."""
    search: Callable[[int, int], Search]
    """For an effort, such as the lists to read, and a variant."""
    usual_effort: int | None = None
    model: Callable[[int, int], tuple[float, float]] | None = None
    """Likewise, the microseconds that the chooser's model expects in a batch and alone."""

    def measured(self, effort: int, variant: int) -> "Searcher":
        """Without its index, whose memory the next one needs."""
        expected = None if self.model is None else self.model(effort, variant)
        return replace(self, search=_gone, model=None if expected is None else lambda *_: expected)


def _gone(effort: int, variant: int) -> Search:
    raise RuntimeError("this index has been measured and freed")


def _model(
    factory: str, index: Any, data: Dataset, nprobe: int, hits: float
) -> tuple[float, float]:
    layers = Layers.of(index, with_ids=False)
    rows = float(layers.core.ntotal)
    if layers.has_lists:
        probes = layers.core.quantizer.search(layers.transform(data.queries[:500]), nprobe)[1]
        rows = float(list_sizes(layers.core)[probes].sum(axis=1).mean())
    shape, by_l2 = (len(data.base), data.base.shape[1]), not layers.inner_product
    return microseconds(count_work(Factory.parse(factory), shape, by_l2, nprobe, rows, hits))


def _metric(data: Dataset) -> int:
    faiss = load_faiss()
    return int(faiss.METRIC_INNER_PRODUCT if data.distance == "cosine" else faiss.METRIC_L2)


def list_counts(data: Dataset, multiples: Sequence[float]) -> list[int]:
    """The powers of two nearest to these multiples of √n."""
    return [1 << round(float(np.log2(times * len(data.base) ** 0.5))) for times in multiples]


def _kept(
    data: Dataset,
    name: str,
    build: Callable[[], Any],
    save: Callable[[Any, Path], None],
    load: Callable[[Path], Any],
) -> tuple[Any, float]:
    """An index and the processor seconds that it took, from an earlier run if there was one."""
    digest = hashlib.sha256(data.base[:: -(-len(data.base) // 1000)].tobytes()).hexdigest()[:12]
    folder = cache_folder() / "peer-indexes" / f"{data.name}-{data.distance}-{digest}-{name}"
    if (record := folder / "build.json").exists():
        return load(folder), float(json.loads(record.read_text())["seconds"])
    start = time.process_time()
    index = build()
    seconds = time.process_time() - start
    if len(data.base) >= _KEPT_FROM:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        save(index, folder)
        record.write_text(json.dumps({"seconds": seconds}))  # last, so it marks a whole index
    return index, seconds


def ours(data: Dataset, name: str, **options: Any) -> tuple[Searcher, vqkit.Index]:
    start = time.process_time()
    index = vqkit.build(data.base, distance=data.distance, **options)
    seconds, sizes = time.process_time() - start, index.list_sizes

    def search(nprobe: int, _: int) -> Search:
        if sizes is not None:
            index.nprobe = nprobe
        return lambda queries: index.search(queries, HITS, threads=1)[1]

    copies = 0 if sizes is None else sizes.sum() / len(index) - 1
    setup = f"{index.factory}" + f", {copies:.0%} copies" * bool(copies)
    assert index.tuning is not None
    hits = HITS * (1 + bool(copies)) * (index.tuning.k_factor or 1)

    def model(nprobe: int, _: int) -> tuple[float, float]:
        return _model(str(index.factory), index.faiss, data, nprobe, hits)

    most = 1 if sizes is None else len(sizes)
    return Searcher(name, setup, seconds, most, [0], search, index.nprobe, model), index


def plain(index: Any, hits: int = HITS) -> Search:
    return lambda queries: index.search(queries.reshape(-1, index.d), hits)[1]


def by_hand(data: Dataset) -> Iterator[Searcher]:
    """faiss's own advice: four bits for two columns, and exact re-ranking. vqkit trains them."""
    faiss, dim = load_faiss(), data.base.shape[1]
    exact = faiss.IndexFlat(dim, _metric(data))
    exact.add(data.base)
    for place, lists in enumerate(list_counts(data, (1, 2, 4))):
        # Under L2 each probed list needs a table for residuals, so they do best with few lists.
        for codes in ("fsr",) if data.distance == "cosine" else ("fs", "fsr")[: 1 + (place == 0)]:
            factory = f"IVF{lists},PQ{dim // 2 if dim % 2 == 0 else dim}x4{codes}"
            core = faiss.index_factory(dim, factory, _metric(data))
            train(core, data.base)
            add(core, data.base)
            index = faiss.IndexRefine(core, exact)

            def search(nprobe: int, hits: int, core: Any = core, index: Any = index) -> Search:
                core.nprobe, index.k_factor = nprobe, hits / HITS
                return plain(index)

            setup = f"{factory},RFlat"
            model = partial(_model, setup, index, data)
            yield Searcher("faiss by hand", setup, None, lists, _RE_RANKED, search, None, model)


def hnsw(data: Dataset) -> Iterator[Searcher]:
    faiss = load_faiss()

    def build() -> Any:
        index = faiss.IndexHNSWFlat(data.base.shape[1], _LINKS, _metric(data))
        index.hnsw.efConstruction = _BUILD_EFFORT
        index.add(data.base)
        return index

    index, seconds = _kept(
        data,
        f"hnsw{_LINKS}-{faiss.__version__}",
        build,
        lambda index, folder: faiss.write_index(index, str(folder / "index.faiss")),
        lambda folder: faiss.read_index(str(folder / "index.faiss")),
    )

    def search(effort: int, _: int) -> Search:
        index.hnsw.efSearch = effort
        return plain(index)

    yield Searcher(
        "faiss HNSW",
        f"HNSW{_LINKS}, efConstruction {_BUILD_EFFORT}",
        seconds,
        4096,
        [0],
        search,
        64,
    )


def scann(data: Dataset) -> Iterator[Searcher]:
    """As its documentation advises, with SOAR and anisotropic codes where it has them."""
    if importlib.util.find_spec("scann") is None:
        return
    library, cosine = importlib.import_module("scann").scann_ops_pybind, data.distance == "cosine"
    for leaves in list_counts(data, (1, 2)):

        def build(leaves: int = leaves) -> Any:
            soar = {"soar_lambda": 1.5, "overretrieve_factor": 2.0} if cosine else {}
            plan = library.builder(data.base, HITS, "dot_product" if cosine else "squared_l2")
            plan = plan.tree(leaves, 1, 250_000, spherical=cosine, quantize_centroids=True, **soar)
            plan = plan.score_ah(2, anisotropic_quantization_threshold=0.2 if cosine else np.nan)
            return plan.reorder(100).set_n_training_threads(1).build()

        index, seconds = _kept(
            data,
            f"scann{leaves}-{importlib.metadata.version('scann')}",
            build,
            lambda index, folder: index.serialize(str(folder)),
            lambda folder: library.load_searcher(str(folder)),
        )

        def search(effort: int, hits: int, index: Any = index) -> Search:
            def find(queries: Array) -> Any:
                method = index.search if queries.ndim == 1 else index.search_batched
                return method(queries, HITS, hits, effort)[0]

            return find

        setup = f"{leaves} leaves" + ", SOAR" * cosine
        yield Searcher("ScaNN", setup, seconds, leaves, _RE_RANKED, search)


PEERS = {"by-hand": by_hand, "hnsw": hnsw, "scann": scann}
