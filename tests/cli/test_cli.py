"""The commands, as a user runs them."""

import csv
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import vqkit
from helpers import blobs, cli, cli_json, python, squared, write_vecs

ROWS, QUERIES = blobs(5000), blobs(50, seed=1)


@pytest.fixture
def files(folder):
    write_vecs("base.fvecs", ROWS), write_vecs("query.fvecs", QUERIES)
    write_vecs("truth.ivecs", np.argsort(squared(QUERIES, ROWS), axis=1)[:, :10].astype("i4"))
    return folder


def test_from_a_file_to_hits(files):
    assert cli_json("train", "base.fvecs", "-k", 32, "-o", "book.h5")["distance"] == "l2"
    assert (
        "IVF32,Flat of 5,000 rows"
        in cli("build", "base.fvecs", "--codebook", "book.h5", "-o", "index.faiss").stderr
    )
    assert (
        cli_json("search", "index.faiss", "query.fvecs", "--truth", "truth.ivecs", "--nprobe", 32)[
            "recall"
        ]
        == 1
    )
    expected = vqkit.load_index("index.faiss").search(QUERIES)[1]
    for name in ("hits.npy", "hits.ivecs"):
        cli("search", "index.faiss", "query.fvecs", "-o", name)
        assert np.array_equal(vqkit.open_vectors(name)[:], expected)
    assert cli("search", "index.faiss", "query.fvecs").stdout.splitlines()[1].split("\t")[:3] == [
        "0",
        "1",
        str(expected[0, 0]),
    ]
    book = vqkit.load_codebook("book.h5")
    for command in ("assign", "encode"):
        cli(command, "book.h5", "base.fvecs", "-o", "out.npy")
        assert np.array_equal(np.load("out.npy"), getattr(book, command)(ROWS))
    assert cli_json("train", "base.fvecs", "--init", "book.h5", "-o", "book.h5")["k"] == 32
    assert cli_json("export", "book.h5", "-o", "centers.npy")["wrote"] == "32 centers"


def test_cluster_writes_the_librarys_labels(files):
    facts = cli_json(
        "cluster", "base.fvecs", "-k", 7, "--seed", 4, "--sample", 1000, "-o", "labels.npy"
    )
    expected = vqkit.cluster(ROWS, 7, seed=4, sample=1000)
    assert np.array_equal(np.load("labels.npy"), expected.labels)
    assert (facts["distortion"], facts["sample"]) == (expected.distortion, 1000)


def test_the_iris_example(small, folder):
    pytest.importorskip("matplotlib"), pytest.importorskip("pyarrow")
    method = ["--seeder", "density-peak", "--refiner", "lloyd", "--distance", "entropy-weighted"]
    result = cli(
        "cluster",
        small / "uci" / "iris.csv",
        "-k",
        3,
        *method,
        "--label-column",
        "label",
        "--plot",
        "iris.png",
    )
    assert ["accuracy", "0.960"] in [line.split() for line in result.stdout.splitlines()]
    assert (folder / "iris.png").stat().st_size > 20_000


def test_ids_from_a_column_reach_parquet_and_stay_text_in_csv(files):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    names = [f"=SUM({i})" for i in range(5000)]
    parquet.write_table(arrow.table({"name": names, "v": list(ROWS)}), "rows.parquet")
    parquet.write_table(arrow.table({"name": ["new"], "v": [QUERIES[0]]}), "more.parquet")
    (files / "gone.txt").write_text("=SUM(1)\r\n\r\n=SUM(2)\r\n")
    cli("build", "rows.parquet", "--ids", "name", "-o", "index.faiss")
    facts = cli_json(
        "update",
        "index.faiss",
        "--add",
        "more.parquet",
        "--ids",
        "name",
        "--remove",
        "gone.txt",
        "-o",
        "index.faiss",
    )
    assert (facts["added"], facts["removed"], facts["rows"]) == (1, 2, 4999)
    (
        cli("search", "index.faiss", "query.fvecs", "-o", "hits.parquet"),
        cli("search", "index.faiss", "query.fvecs", "-o", "hits.csv"),
    )
    hits = parquet.read_table("hits.parquet")["id"].to_pylist()
    assert hits[0] == "new"
    assert [line["id"] for line in csv.DictReader((files / "hits.csv").read_text().splitlines())][
        1
    ] == "'" + hits[1]


def test_an_unreached_recall_saves_the_index_and_exits_with_1(files):
    result = cli(
        "build",
        "base.fvecs",
        "--factory",
        "IVF16,PQ2",
        "--recall",
        0.95,
        "-o",
        "index.faiss",
        status=1,
    )
    assert "would reach it" in result.stdout
    assert len(vqkit.load_index("index.faiss")) == 5000


def test_inspect_turns_drift_into_a_status(files):
    pytest.importorskip("matplotlib")
    cli("train", "base.fvecs", "-k", 32, "-o", "book.h5")
    np.save("fresh.npy", blobs(2000, seed=3)), np.save("drifted.npy", blobs(2000, seed=3) + 1)
    assert "neighbor-move" in cli("inspect", "book.h5", "--plot", "book.png").stdout
    assert not cli_json("inspect", "book.h5", "--data", "fresh.npy", "--check")["drifted"]
    assert (
        "have drifted"
        in cli(
            "inspect",
            "book.h5",
            "--data",
            "drifted.npy",
            "--check",
            "--plot",
            "drift.png",
            status=1,
        ).stdout
    )


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ("train base.fvecs -k 9000 -o book.h5", "5,000 rows, too few for k = 9,000"),
        ("train none.fvecs -k 9 -o book.h5", "doesn't exist"),
        ("train cut.fvecs -k 9 -o book.h5", "truncated"),
        ("train base.fvecs -k 9 -o no/book.h5", "folder no doesn't exist"),
        ("train base.fvecs -k 9 -o query.fvecs", "isn't a .fvecs file"),
        ("build base.fvecs -o nan.npy", "End its name in .faiss"),
        ("cluster nan.npy -k 9 -o nan.npy", "also an input"),
        ("update base.fvecs --remove gone.txt -o gone.txt", "also an input"),
        ("build base.fvecs --codebook x --sample few -o index.faiss", "sample must be"),
        ("train base.fvecs -k 9 --seeder randm -o book.h5", "Did you mean 'random'"),
        ("cluster nan.npy -k 9 --sample 100 -o labels.npy", "nan.npy, row 4999"),
        ("build nan.npy --on-disk -o index.faiss", "nan.npy, row 4999"),
        ("assign base.fvecs base.fvecs -o labels.npy", "also an input|not a vqkit codebook"),
        ("build --on-disk base.fvecs query.fvecs -o index.faiss", "would replace base.fvecs"),
        ("cluster base.fvecs --init nan.npy -o nan.npy", "also an input"),
        ("cluster base.fvecs -k 2 -o labels.bin", "must end in .npy"),
        ("search base.fvecs query.fvecs", "not a faiss index"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(files, arguments, fault):
    (files / "cut.fvecs").write_bytes((files / "base.fvecs").read_bytes()[:-3])
    np.save("nan.npy", np.vstack([ROWS[:-1], np.full((1, 16), np.nan)]))
    (files / "gone.txt").write_text("1")
    before = set(files.iterdir())
    result = cli(*arguments.split(), status=2)
    assert any(text in result.stderr for text in fault.split("|"))
    assert set(files.iterdir()) == before


@pytest.mark.parametrize(
    "command",
    [
        "train base.fvecs -k 250 -o old",
        "build base.fvecs --factory IVF8,Flat -o old",
        "cluster base.fvecs -k 4 -o old",
    ],
)
def test_a_full_disk_leaves_the_earlier_file(files, command):
    cli(*command.split())
    before = {path: path.read_bytes() for path in files.iterdir()}
    done = subprocess.run(
        [sys.executable, "-B", "-m", "vqkit", *command.split(), "--seed", "1"],
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
    )
    assert (done.returncode, "can't write old" in done.stderr) == (2, True)
    assert {path: path.read_bytes() for path in files.iterdir()} == before


def test_ctrl_c_stops_a_long_job_and_leaves_nothing(folder):
    np.save("rows.npy", np.random.default_rng(0).standard_normal((1_000_000, 32), "f4"))
    vqkit.train(blobs(20_000, 32), init=blobs(20_000, 32), refiner="none").save("book.h5")
    job = subprocess.Popen(
        [sys.executable, "-m", "vqkit", "assign", "book.h5", "rows.npy", "-o", "labels.npy"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while not list(folder.glob(".partial*")) and job.poll() is None:
        time.sleep(0.01)
    time.sleep(0.5)
    job.send_signal(signal.SIGINT)
    assert job.wait(30) in (130, -signal.SIGINT)  # a shell shows both as 130
    assert sorted(path.name for path in folder.iterdir()) == ["book.h5", "rows.npy"]


def test_help_loads_nothing_heavy():
    imports = python("-X", "importtime", "-m", "vqkit", "--help").stderr
    assert not [name for name in ("numpy", "numba", "faiss", "h5py") if name in imports]
