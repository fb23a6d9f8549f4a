"""Ids, labels and distances from `cluster` and `assign`."""

import csv

import numpy as np
import pytest
from click.testing import CliRunner

import vqkit
from helpers import blobs
from vqkit.cli import main


def run(line):
    return CliRunner().invoke(main, line.split())


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", rows := blobs(300, 4))
    (tmp_path / "ids.txt").write_text("\n".join(["=1+1", *(f"doc,{i}" for i in range(1, 300))]))
    assert run("cluster rows.npy -k 5 -o own.csv --ids ids.txt --save-codebook b.h5").exit_code == 0
    return rows


def test_cluster_writes_what_its_codebook_assigns(rows, tmp_path):
    assert run("assign b.h5 rows.npy -o again.csv --ids ids.txt").exit_code == 0
    distances, labels = vqkit.load_codebook("b.h5").nearest(rows)
    for name in ("own.csv", "again.csv"):
        lines = list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        assert [line["id"] for line in lines[:2]] == ["'=1+1", "doc,1"]
        assert [int(line["label"]) for line in lines] == labels[:, 0].tolist()
        np.testing.assert_allclose([float(line["distance"]) for line in lines], distances[:, 0])


def test_the_top_few_in_every_format(rows):
    parquet = pytest.importorskip("pyarrow.parquet", reason="needs the tables extra")
    distances, labels = vqkit.load_codebook("b.h5").nearest(rows, 3)
    for suffix in ("npy", "npz", "parquet"):
        assert run(f"assign b.h5 rows.npy --top 3 -o top.{suffix}").exit_code == 0
    table = parquet.read_table("top.parquet").to_pydict()
    assert (table["id"][:4], table["rank"][:4]) == ([0, 0, 0, 1], [1, 2, 3, 1])
    assert (table["label"], table["distance"]) == (
        labels.ravel().tolist(),
        distances.ravel().tolist(),
    )
    assert np.array_equal(np.load("top.npy"), labels)
    assert np.array_equal(np.load("top.npz")["distances"], distances)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("assign b.h5 rows.npy -o l.npy --ids ids.txt", "--ids needs an output"),
        ("assign b.h5 rows.npy -o l.csv --top 6", "has 5 centers"),
        ("cluster rows.npy -k 2 --save-codebook rows.npy", "isn't a .npy file"),
        ("cluster rows.npy -k 2 -o l.csv --ids name", "no column 'name'"),
    ],
)
def test_bad_input_names_its_cause(rows, line, message):
    result = run(line)
    assert (result.exit_code, message in result.output) == (2, True), result.output
