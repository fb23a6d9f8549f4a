"""Each command's peak memory under a limit that is smaller than its input."""

from pathlib import Path

import numpy as np

from vqkit.bench.measure import brief, run_python
from vqkit.bench.peers import is_installed
from vqkit.bench.report import Row
from vqkit.errors import optional_module
from vqkit.runtime.arrays import spans
from vqkit.vectors.base import Vectors

_SHARDS = 8


def _write_shards(vectors: Vectors, folder: Path) -> None:
    """Parquet files with one row group each, and string ids."""
    arrow, parquet = (optional_module(name, "tables") for name in ("pyarrow", "pyarrow.parquet"))
    folder.mkdir()
    for number, rows in enumerate(spans(len(vectors), -(-len(vectors) // _SHARDS))):
        lists = arrow.FixedSizeListArray.from_arrays(vectors.read(rows).ravel(), vectors.dim)
        names = np.char.add("doc-", np.arange(rows.start, rows.stop).astype(str))
        table = arrow.table({"name": names, "vector": lists})
        parquet.write_table(table, folder / f"part-{number}.parquet", use_dictionary=False)


def command_peaks(vectors: Vectors, k: int, memory: str, threads: int, folder: Path) -> list[Row]:
    """`vectors` are those of one .npy file. They are also tried as Parquet, if pyarrow is there."""
    sources: dict[str, tuple[Path, list[str]]] = {".npy": (vectors.files()[0], [])}
    if is_installed("pyarrow"):
        _write_shards(vectors, folder / "shards")
        sources["Parquet"] = folder / "shards", ["--ids", "name"]
    book, out, table = folder / "book.h5", folder / "out.npy", []
    factory = f"IVF{k},PQ{np.gcd(vectors.dim, 32)}"
    for name, (data, ids) in sources.items():
        commands = {
            "train": [data, "--factory", factory, "-o", book],
            "cluster": [data, "-k", k, "-o", out],
            "assign": [book, data, "-o", out],
            "encode": [book, data, "-o", out],
            "build": [data, "--codebook", book, *ids, "-o", folder / "index.faiss"],
        }
        for command, arguments in commands.items():
            limits = "--memory", memory, "--threads", threads
            seconds, peak, _ = run_python(["-m", "vqkit", command, *arguments, *limits])
            figures = {"seconds": brief(seconds), "peak MB": round(peak / 1e6)}
            table.append({"input": name, "command": command, **figures})
    return table
