"""The commands that work on a saved index."""

import csv
from pathlib import Path

import numpy as np
import pytest

import vqkit
from helpers import blobs, cli, cli_json, squared

ROWS, QUERIES = blobs(1000, 8), blobs(20, 8, seed=1)
NAMES = np.array([f"doc-{row}" for row in range(1000)])
TRUE = np.argsort(squared(QUERIES, ROWS), axis=1)[:, :10]


@pytest.fixture
def files(folder):
    vqkit.build(ROWS, "IVF8,Flat", ids=NAMES).save("index.faiss")
    np.save("queries.npy", QUERIES)
    return folder


def run(command, status=0):
    return cli_json(*command.split(), status=status)


def test_update_takes_rows_and_ids_from_tables(files):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    day = arrow.table({"name": ["doc-1", "new"], "v": list(QUERIES[:2])})
    parquet.write_table(day, "day.parquet")
    adding = "update index.faiss --add day.parquet --ids name -o index.faiss"
    assert "--upsert" in cli(*adding.split(), status=2).stderr
    for flags in ("--upsert day.parquet", "--add day.parquet --upsert"):
        facts = run(f"update index.faiss {flags} --ids name -o new.faiss")
        assert (facts["added"], facts["replaced"], facts["rows"]) == (1, 1, 1001)
    run("get new.faiss day.parquet --id-column name -o rows.npy")
    assert np.array_equal(np.load("rows.npy"), QUERIES[:2])
    removal = "update index.faiss --remove day.parquet --ids name -o index.faiss"
    assert "'new' isn't in" in cli(*removal.split(), status=2).stderr
    assert run(f"{removal} --missing-ok")["removed"] == 1
    mistyped = "update index.faiss --remove dya.parquet --missing-ok -o index.faiss"
    assert "doesn't exist" in cli(*mistyped.split(), status=2).stderr


def test_ids_lists_them_and_says_which_it_has(files):
    assert cli("ids", "index.faiss").stdout.split() == NAMES.tolist()
    assert run("ids index.faiss --has doc-3,doc-4") == {"ids": ["doc-3", "doc-4"]}
    assert run("ids index.faiss --has doc-3,other", status=1) == {"ids": ["doc-3"]}


def test_hits_are_filtered_and_carry_the_queries_ids(files):
    Path("asked.txt").write_text("\n".join(f"=q{query}" for query in range(20)))
    search = "search index.faiss queries.npy --query-ids asked.txt --only doc-5,doc-9 --mmap"
    run(f"{search} -o hits.csv"), run(f"{search} -o hits.npz")
    hits = list(csv.DictReader(Path("hits.csv").read_text().splitlines()))
    assert (len(hits), hits[-1]["query"]) == (40, "'=q19")
    assert {hit["id"] for hit in hits} == {"doc-5", "doc-9"}
    assert np.load("hits.npz")["queries"].tolist() == run(search)["query_ids"]
    assert "no place" in cli(*search.split(), "-o", "hits.npy", status=2).stderr


@pytest.mark.parametrize("truth", [TRUE, NAMES[TRUE]], ids=["row numbers", "ids"])
def test_truth_works_with_string_ids(files, truth):
    np.save("truth.npy", truth)
    search = "search index.faiss queries.npy --truth truth.npy --nprobe 8"
    assert run(search)["recall"] == 1
    run(f"update index.faiss --remove {NAMES[TRUE[0, 0]]} -o index.faiss")
    assert run(search)["recall"] == pytest.approx(1 - np.mean(TRUE[0, 0] == TRUE))


def test_an_index_stands_where_a_codebook_does(files):
    np.save("many.npy", blobs(4000, 8, seed=2) + 2)
    Path("many.txt").write_text("\n".join(f"more-{row}" for row in range(4000)))
    facts = run("inspect index.faiss")
    assert (facts["rows"], facts["k"], "outgrown" in facts) == (1000, 8, False)
    assert facts["recall"] == vqkit.load_index("index.faiss").tuning.recall
    drift = run("inspect index.faiss --data many.npy --check", status=1)
    assert drift["drifted"] and drift["index_largest_list"] == facts["largest_list"]
    assert run("export index.faiss -o centers.npy")["wrote"] == "8 centers"
    assert run("train many.npy --init index.faiss -o book.h5")["k"] == 8
    run("update index.faiss --add many.npy --ids many.txt -o index.faiss")
    assert "5.0 times the 1,000" in run("inspect index.faiss")["outgrown"]


def test_inspect_checks_every_byte(files):
    data = bytearray(Path("index.faiss").read_bytes())
    data[5000] ^= 1
    Path("index.faiss").write_bytes(data)
    assert "fails its checksum" in cli("inspect", "index.faiss", status=2).stderr
