"""For the suite `breadth`: each command as a whole process, beside a script that does its work."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import vqkit
from vqkit.bench.datasets import synthetic
from vqkit.bench.peers import is_installed

_K = 256
_CAPPED_ROWS, _CAPPED_K = 10_000, 32  # k-means-constrained would take hours for many more


class Command(NamedTuple):
    name: str
    arguments: list[object]
    script: str
    """It finds the rows in `x`, the working folder in `folder`, and a file to write in `out`."""
    peer: str = "a faiss script"

    def peer_arguments(self, folder: Path) -> list[object]:
        rows = folder / ("queries.npy" if self.name == "search" else "rows.npy")
        start = "import numpy, sys; x, folder, out = numpy.load(sys.argv[1]), *sys.argv[2:]"
        faiss = "import faiss; " if "faiss" in self.script else ""
        return ["-c", f"{faiss}{start}; {self.script}", rows, folder, folder / "theirs"]


def commands(count: int, folder: Path) -> Iterator[Command]:
    """The commands for so many synthetic rows. Later ones read what earlier ones wrote."""
    rows, queries, book, index, residual, out = (
        folder / name
        for name in ("rows.npy", "queries.npy", "book.h5", "index.faiss", "rq.h5", "out.npy")
    )
    data = synthetic(count, 128, 1000)
    np.save(rows, data.base)
    np.save(queries, data.queries)
    trained = "i = faiss.index_factory(128, '{}'); i.train(x); "
    loaded = "i = faiss.read_index(folder + '/{}.faiss'); "

    kmeans = f"m = faiss.Kmeans(128, {_K}, niter=25); m.train(x); "
    yield Command("train", [rows, "-k", _K, "-o", book], kmeans + "numpy.save(out, m.centroids)")
    script = kmeans + "numpy.save(out, m.assign(x)[1])"
    yield Command("cluster", [rows, "-k", _K, "-o", out], script)
    for name, top in (("assign", 1), ("assign --top 5", 5)):
        script = f"numpy.save(out, faiss.knn(x, x[:{_K}], {top})[1])"
        yield Command(name, [book, rows, "-o", out], script)

    script = trained.format(f"IVF{_K},Flat") + "i.add(x); faiss.write_index(i, out)"
    yield Command("build", [rows, "--factory", f"IVF{_K},Flat", "-o", index], script)
    script = loaded.format("index") + "numpy.save(out, i.search(x, 10)[1])"
    yield Command("search", [index, queries, "-o", out], script)
    script = loaded.format("index") + "i.add(x); faiss.write_index(i, out)"
    yield Command("update", [index, "--add", rows, "-o", folder / "more.faiss"], script)

    script = trained.format("RQ3x8") + "faiss.write_index(i, out)"
    yield Command("train --factory RQ3x8", [rows, "-o", residual], script)
    vqkit.export(residual, folder / "rq.faiss")
    for name in ("levels", "levels --unique"):  # faiss's ids aren't unique
        script = loaded.format("rq") + "numpy.save(out, i.sa_encode(x))"
        yield Command(name, [residual, rows, "-o", out], script)

    if count <= _CAPPED_ROWS and is_installed("k_means_constrained"):
        cap = 11 * count // (10 * _CAPPED_K)
        script = (
            "from k_means_constrained import KMeansConstrained as K; "
            f"m = K({_CAPPED_K}, size_max={cap}, n_init=1, random_state=0); "
            "numpy.save(out, m.fit_predict(x))"
        )
        name, arguments = f"cluster --max-cluster-size {cap}", [rows, "-k", _CAPPED_K, "-o", out]
        yield Command(name, arguments, script, "a k-means-constrained script")
