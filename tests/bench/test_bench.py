"""The benchmark's measures, downloads and suites."""

import hashlib
import http.server
import io
import json
import operator
import threading

import faiss
import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.cluster import KMeans

import vqkit
from helpers import blobs, recall, table
from vqkit.bench import labelled
from vqkit.bench.__main__ import main
from vqkit.bench.datasets import DOWNLOADS, load_dataset
from vqkit.bench.download import cache_folder, download
from vqkit.bench.measure import rows_read
from vqkit.bench.settings import Settings
from vqkit.bench.suites import switching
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


def test_sift1m_is_downloaded_once_and_resumed(mirror, monkeypatch):
    (files, requests), image, rows = mirror, io.BytesIO(), blobs(500)
    with h5py.File(image, "w") as file:
        file.update(train=rows, test=rows[:9], neighbors=faiss.knn(rows[:9], rows, 10)[1])
    files.update({"sift-128-euclidean.hdf5": image.getvalue(), "drop": True})
    known = len(image.getvalue()), hashlib.sha256(image.getvalue()).hexdigest()
    monkeypatch.setitem(DOWNLOADS, "sift1m", (*DOWNLOADS["sift1m"][:2], *known))
    with pytest.raises(vqkit.InputError, match="Run again"):
        load_dataset("sift1m")
    for _ in range(2):
        data = load_dataset("sift1m")
        assert (np.array_equal(data.base, rows), len(data.queries)) == (True, 9)
    assert requests == [0, len(image.getvalue()) // 2 - 1]


@pytest.mark.parametrize(("size", "fault"), [(9, "8 bytes, not 9"), (8, "SHA-256")])
def test_a_download_that_isnt_the_published_file_is_deleted(mirror, size, fault):
    mirror[0]["rows.bin"] = b"a page.."
    with pytest.raises(vqkit.InputError, match=fault):
        download("https://example.org/rows.bin", "rows.bin", size, hashlib.sha256(b"x").hexdigest())
    assert list(cache_folder().iterdir()) == []


def test_the_known_totals_are_those_of_the_papers_sets(small):
    for name, (*shape, total) in labelled.TOTALS.items():
        if path := next(small.rglob(f"{name}.npz"), None):
            with np.load(path) as file:
                assert [*file["shape"], file["data"].sum()] == [*shape, total]
        else:
            rows = table(small, name)[0]
            assert [*rows.shape, round(np.abs(rows).sum())] == [*shape, total]


def test_the_papers_sets_are_downloaded_checked_and_repaired(mirror, monkeypatch):
    mirror[0].update(
        {
            "pendigits.tra": b" 47,100, 8\n",
            "pendigits.tes": b"  0, 89, 2\n  1, 1, 2\n",
            "sparse_tr23.txt": b"3 4\n2 0 6 1 1 \n1 0 2 \n1 3 1 \n",
            "tr23_correct.txt": b"1 1 0 \n0 0 1 \n",
            "sparse_re1.txt": b"3 4\n2 0 6 1 1 \n1 0 2 \n1 3 1 \n",
            "re1_correct.txt": b"1 0 0\n"
            + b"0 0 0\n" * 15
            + b"0 1 0\n"
            + b"0 0 0\n" * 3
            + b"0 1 0\n",
        }
    )
    with pytest.raises(vqkit.InputError, match="isn't the published set"):
        labelled.load_table(Settings(), "pendigits")
    totals = {"pendigits": (3, 2, 238), "tr23": (3, 4, 10), "re1": (3, 4, 10)}
    monkeypatch.setattr(labelled, "TOTALS", totals)
    assert labelled.load_documents(Settings(), "re1")[1].tolist() == [0, 16, 20]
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


@pytest.fixture
def quick(folder, monkeypatch):
    """Runs a suite in its quick mode, and gives a function that finds a table by its title."""
    for module in ("matplotlib", "pyarrow", "global_kmeans_pp"):
        pytest.importorskip(module)
    monkeypatch.setenv("VQKIT_DATA", str(folder))

    def run(*arguments):
        record = bench(*arguments)
        cells = [
            cell for rows in record["tables"].values() for row in rows for cell in row.values()
        ]
        assert all(np.isfinite(cell) for cell in cells if isinstance(cell, float))

        def titled(words):
            (rows,) = (rows for title, rows in record["tables"].items() if words in title)
            return rows

        titled.record = record
        return titled

    return run


def column(rows, figure, *keys):
    """One figure of a table, by the values of its key columns."""
    return {operator.itemgetter(*keys)(row): row[figure] for row in rows if figure in row}


def test_the_robustness_suite_finds_no_kind_behind_the_peers(quick, small):
    titled = quick("robustness", "--data", small)
    assert 0.5 < max(column(titled("zoo"), "× the error", "data").values()) <= 1.02
    assert min(column(titled("Exact"), "% of labels that faiss shares", "data").values()) > 50
    assert max(column(titled("awkward"), "% above faiss", "data").values()) < 3
    assert max(column(titled("Small sets"), "most % above", "data").values()) < 0.5


def test_filling_many_lists_loses_next_to_no_recall(quick):
    lost = column(quick("filling")("PQ32"), "most recall@10 lost by placing", "k")
    assert lost == {3000: pytest.approx(0, abs=0.002)}


def test_switching_a_mechanism_off_shows_what_it_is_worth(quick):
    before = dict(vars(vqkit.constants))
    titled = quick("mechanisms", "--only", "relocation", "--only", "eight bits")
    worth = column(titled("zoo"), "most % more error", "without")
    assert worth["relocation"] > 1 > worth["eight bits"]
    assert vars(vqkit.constants) == before


def test_the_papers_methods_have_the_error_of_their_other_implementations(quick, small):
    titled = quick("methods", "--data", small)
    excess = column(titled("other implementations"), "% more error", "method", "data")
    assert excess.pop(("bisecting", "synthetic")) < 3
    assert excess == pytest.approx(dict.fromkeys(excess, 0), abs=0.01) and len(excess) == 4
    assert set(column(titled("Seeding"), "how", "seeder").values()) == {"exact"}


def test_the_global_suite_finds_global_k_means_best(quick, small):
    titled = quick("global", "--data", small)
    above = column(titled("Means over k"), "% above the least error", "data", "method")
    errors = column(titled.record["runs"], "squared error", "data", "method", "k")
    for name in ("segmentation", "mfeat_pixel", "pendigits"):
        assert 0 <= above[name, "global"] <= above[name, "fast-global"] < 5
        rows = table(small, name)[0][:200]
        theirs = KMeans(4, n_init=10, random_state=0).fit(rows).inertia_
        assert errors[name, "global", 4] == pytest.approx(theirs, rel=0.03)
        assert errors[name, "global", 4] < errors[name, "global", 3]


def test_the_density_peak_suite_bears_out_the_paper(quick, small):
    titled = quick("density-peak", "--data", small)
    accuracy = column(titled("Means over the runs"), "accuracy", "data", "method")
    for name, expected in {"iris": 0.96, "wine": 0.927, "synthetic": 1}.items():
        assert accuracy[name, "the paper's"] == expected
        assert max(accuracy[name, "k-means"], accuracy[name, "plain density peaks"]) < expected
    weights = np.array(column(titled("weights"), "weights", "data")["synthetic"].split(), float)
    assert weights.sum() == pytest.approx(1, abs=1e-3) and weights[2:].sum() < 0.01  # the noise
    assert sorted(seed["row"] // 50 for seed in titled("Iris seeds")) == [0, 1, 2]  # one a class


def test_the_label_move_suite_finds_moves_ahead_of_lloyd(quick, small):
    titled = quick("label-move", "--data", small)
    curves = {row.pop("method"): list(row.values()) for row in titled("after each pass")}
    assert all(curve == sorted(curve, reverse=True) for curve in curves.values())
    means = column(titled("after 20 passes"), "mean", "method")
    assert means == pytest.approx({name: curve[-1] for name, curve in curves.items()}, rel=1e-3)
    entropy = {row.pop("method"): list(row.values()) for row in titled("Entropy")}
    for method in ("method 1", "method 2"):
        assert curves[method][2] < curves["Lloyd"][2]
        assert np.mean(entropy[method]) < np.mean(entropy["Lloyd"])
    assert all(0 < values[-1] < values[0] < 1 for values in entropy.values())


def test_the_index_suite_finds_faiss_quality_and_the_recall_asked_for(quick):
    titled = quick("index")
    ours, theirs = (
        column(titled("quantizers"), figure, "work")
        for figure in ("held-out error", "faiss's error")
    )
    assert all(ours[work] < 1.05 * theirs[work] for work in theirs)
    assert ours["train OPQ2,PQ2"] < 0.9 * ours["train PQ2"]
    (built,), (tuned,) = titled("building"), titled("recall=0.95")
    assert built["recall@10"] > built["faiss's recall"] - 0.03
    assert tuned["on the real queries"] > 0.93
    read = column(titled("rows read at"), "rows read", "lists")
    assert read["vqkit, spill=0.5"] < read["vqkit"] < 1.1 * read["faiss, l2"]


def test_the_search_suite_races_at_one_recall(quick):
    titled = quick("search", "--only", "by-hand", "--only", "hnsw", "--only", "scann")
    assert {row["recall"] for row in titled("queries a second")} == {0.95}
    assert {"faiss by hand", "faiss HNSW"} <= {row["peer"] for row in titled("as a multiple")}
    for row in titled("as they were built"):
        assert row["real recall"] == pytest.approx(row["reported recall"], abs=0.02)


def test_the_scale_suite_keeps_its_limit_and_faiss_quality(quick):
    titled = quick("scale")
    error = column(titled("whole process"), "distortion", "refiner", "rows", "k")
    default, bisecting = (
        [error[refiner, 20_000, k] for k in (16, 32)] for refiner in ("neighbor-move", "bisecting")
    )
    assert default[1] < bisecting[1] < default[0] < bisecting[0]
    peaks = column(titled("A tenth"), "peak MB", "input", "command")
    assert len(peaks) == 10 and all(20 < peak < 1000 for peak in peaks.values())
    (traffic,), (quality,) = titled("What a pass sends"), titled("Held-out distortion")
    assert 4 <= traffic["bytes a row"] < 8  # a label, and never the row's 32 bytes
    assert quality["vqkit"] < 1.005 * quality["faiss"]


def test_the_breadth_suite_times_each_operation_at_its_peers_quality(quick):
    lines = quick("breadth")("worst ratios")
    wanted = {
        "train",
        "assign",
        "encode IVF,PQ",
        "add",
        "search 1",
        "read and check",
        "vqkit train",
    }
    assert wanted <= {line["operation"] for line in lines}
    excess = column(lines, "% more error", "operation", "case")
    assert len(excess) >= 2 and max(excess.values()) < 2
    for line in lines:  # whatever the times are, the ratio must be the right way up
        ratio = line["peer's seconds"] / line["seconds"]
        assert line["× faster"] == pytest.approx(ratio, rel=0.02)


def test_the_serving_suite_times_each_change_and_finds_that_filters_keep_recall(quick):
    tables = quick("serving").record["tables"]
    filters = [rows for title, rows in tables.items() if title.startswith("Filters")]
    for whole, *filtered in filters:
        assert min(row["recall@10"] for row in filtered) > whole["recall@10"] - 0.02 > 0.8
    changes = [column(rows, "ms", "work") for rows in tables.values() if rows not in filters]
    assert (len(filters), len(changes)) == (2, 3)
    assert all(ms[work] > 0 for ms in changes for work in ("add 1", "remove 20", "load, mapped"))


def test_the_switching_suite_finds_the_peers_quality(quick):
    titled = quick("switching", "--threads", 1)
    for part, most in {"faiss.Kmeans": 0.5, "scikit-learn": 1, "semantic": 2}.items():
        assert max(line.get("% more error", -100) for line in titled(part)) < most
    for line in titled("training and adding") + titled("each kind"):
        assert line["recall"] > line["faiss's recall"] - 0.02
    assert all(line["largest"] == line["cap"] for line in titled("at most 1.1"))
    assert max(line["% more error"] for line in titled("at most 1.1")) < 10
    collisions = column(titled("semantic"), "collisions", "work")
    assert collisions["levels"] > collisions["levels, unique"] == 0


@pytest.mark.parametrize("dim", [16, 96, 128, 384, 784])
def test_faiss_takes_each_of_the_twenty_factory_strings(dim):
    factories = {switching.factory_for(pattern, dim, 512) for pattern in switching.FACTORIES}
    assert len([faiss.index_factory(dim, factory) for factory in factories]) == 20
