"""The benchmark's measures, downloads and suites."""

import http.server
import io
import json
import threading

import faiss
import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import vqkit
from helpers import blobs, recall
from vqkit.bench import labelled
from vqkit.bench.__main__ import main
from vqkit.bench.datasets import load_dataset
from vqkit.bench.measure import rows_read
from vqkit.bench.settings import Settings
from vqkit.index.recall import Truth


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server for the files put in it. It drops its first connection half-way."""
    files, requests = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            body = files[self.path.rpartition("/")[2]][start:]
            requests.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if files.pop("drop", None) else body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("VQKIT_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("VQKIT_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield files, requests
        server.shutdown()


def test_sift1m_is_downloaded_once_and_resumed(mirror):
    (files, requests), image, rows = mirror, io.BytesIO(), blobs(500)
    with h5py.File(image, "w") as file:
        file.update(train=rows, test=rows[:9], neighbors=faiss.knn(rows[:9], rows, 10)[1])
    files.update({"sift-128-euclidean.hdf5": image.getvalue(), "drop": True})
    with pytest.raises(vqkit.InputError, match="Run again"):
        load_dataset("sift1m")
    for _ in range(2):
        data = load_dataset("sift1m")
        assert (np.array_equal(data.base, rows), len(data.queries)) == (True, 9)
    assert requests == [0, len(image.getvalue()) // 2 - 1]


def test_the_papers_sets_are_downloaded(mirror):
    mirror[0].update(
        {
            "pendigits.tra": b" 47,100, 8\n",
            "pendigits.tes": b"  0, 89, 2\n  1, 1, 2\n",
            "sparse_tr23.txt": b"3 4\n2 0 6 1 1 \n1 0 2 \n1 3 1 \n",
            "tr23_correct.txt": b"1 1 0 \n0 0 1 \n",
        }
    )
    rows, classes = labelled.load_table(Settings(), "pendigits")
    assert (rows.tolist(), classes.tolist()) == ([[47, 100], [0, 89], [1, 1]], [8, 2, 2])
    rows, classes = labelled.load_documents(Settings(), "tr23")
    assert classes.tolist() == [0, 0, 1]
    assert rows[0] @ rows[1] == pytest.approx(
        6 * np.log(1.5) / np.hypot(6 * np.log(1.5), np.log(3)), abs=1e-5
    )


def test_rows_read_is_what_faiss_reads():
    rows, queries = blobs(5000), blobs(300, seed=1)
    index, true = faiss.index_factory(16, "IVF64,Flat"), faiss.knn(queries, rows, 10)[1]
    index.train(rows), index.add(rows)
    index.nprobe = 2
    faiss.cvar.indexIVF_stats.reset()
    reached = recall(index.search(queries, 10)[1], true)
    found = rows_read(
        index.quantizer.reconstruct_n(),
        index.quantizer.assign(rows, 1),
        queries,
        Truth(true, 10),
        reached,
    )
    assert found == pytest.approx(faiss.cvar.indexIVF_stats.ndis / 300, rel=1e-3)


def bench(*arguments):
    result = CliRunner().invoke(
        main, [*map(str, arguments), "--quick", "--json"], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_the_race_judges_by_distortion_and_rows_read(folder):
    attempts, _, (verdict,) = bench("--only", "e-means")["tables"].values()
    ours, theirs = (next(a for a in attempts if a["method"] == name) for name in ("vqkit", "faiss"))
    assert ours["held-out distortion"] < theirs["held-out distortion"]
    assert verdict["reaches faiss quality"] == (ours["rows read"] <= 1.02 * theirs["rows read"])


@pytest.mark.parametrize(
    "suite",
    ["robustness", "methods", "global", "density-peak", "label-move", "index", "scale", "breadth"],
)
def test_each_suite_runs_in_its_quick_mode(suite, folder, monkeypatch, request):
    for module in ("matplotlib", "pyarrow", "global_kmeans_pp"):
        pytest.importorskip(module)
    monkeypatch.setenv("VQKIT_DATA", str(folder))
    data = (
        []
        if suite in ("index", "scale", "breadth")
        else ["--data", request.getfixturevalue("small")]
    )
    tables = bench(suite, *data)["tables"]
    assert tables
    assert all(
        np.isfinite(value)
        for rows in tables.values()
        for row in rows
        for value in row.values()
        if isinstance(value, float)
    )
