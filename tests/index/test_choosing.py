"""Choosing the fastest index for a recall and a size."""

import re
from dataclasses import replace

import faiss
import numpy as np
import pytest

import vqkit
from helpers import blobs, cli, cli_json, recall, unit
from vqkit.codebook.factory import Factory
from vqkit.codebook.layers import Layers
from vqkit.index.measuring.tuner import Tuner
from vqkit.index.measuring.work import query_time
from vqkit.index.store.lists import list_sizes

# Like embeddings, they vary along few of their directions.
MIX = np.random.default_rng(0).normal(size=(12, 48)).astype("f4")
QUERIES, ROWS = np.split(blobs(8400, 12, spread=1) @ MIX + blobs(8400, 48, 1, 0.3), [400])
DISTANCES, TRUE = faiss.knn(QUERIES, ROWS, 10)


def files_size(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def modelled_time(index):
    layers = Layers.of(index.faiss)
    probes = layers.core.quantizer.search(layers.transform(QUERIES), index.nprobe)[1]
    rows, hits = (
        list_sizes(layers.core)[probes].sum(axis=1).mean(),
        10 * (index.tuning.k_factor or 1),
    )
    return query_time(Factory.parse(index.factory), ROWS.shape, True, index.nprobe, rows, hits)


def test_the_default_is_fast_scan_with_exact_distances_in_plain_faiss(tmp_path):
    index = vqkit.build(ROWS)
    assert re.fullmatch(r"PCAR\d+,IVF.*x4fs,RFlat", index.factory)
    assert (index.tuning.target, index.tuning.reached) == (0.9, True)
    index.save(tmp_path / "index.faiss")
    values, ids = faiss.read_index(str(tmp_path / "index.faiss")).search(QUERIES, 10)
    assert np.array_equal(ids, index.search(QUERIES)[1])
    np.testing.assert_allclose(values, np.square(ROWS[ids] - QUERIES[:, None]).sum(2), rtol=1e-4)
    assert recall(ids, TRUE) == pytest.approx(index.tuning.recall, abs=0.02)
    assert modelled_time(index) < 0.9 * modelled_time(vqkit.build(ROWS, "IVF256,Flat", recall=0.9))
    assert vqkit.load_index(tmp_path / "index.faiss").tuning == index.tuning
    assert any(other.spill for other in index.tuning.alternatives)
    assert all(Factory.parse(other.factory) for other in index.tuning.alternatives)


@pytest.mark.parametrize("spill", [0, 0.5])
def test_asking_for_fewer_hits_gives_the_first_of_the_tuned_ones(spill):
    index = vqkit.build(ROWS, "IVF32,PQ12x4fs,RFlat", recall=0.9, spill=spill)
    for queries, only in ((QUERIES, None), (QUERIES[7], None), (QUERIES, range(6000))):
        ten, one = (index.search(queries, k, only=only) for k in (10, 1))
        assert all(np.array_equal(a[:, :1], b) for a, b in zip(ten, one, strict=True))
    assert recall(index.search(QUERIES, 1)[1], TRUE[:, :1]) > 0.9


def test_the_best_of_the_indexes_that_fell_short_is_kept(monkeypatch):
    tune, shortfalls = Tuner.tune, {}

    def ever_worse(tuner, target):
        shortfall = shortfalls.setdefault(tuner._factory, 0.01 * (1 + len(shortfalls)))
        return replace(tune(tuner, target), recall=target - shortfall, advice="")

    monkeypatch.setattr(Tuner, "tune", ever_worse)
    monkeypatch.setattr("vqkit.index.making._TRIES", 2)
    with pytest.warns(vqkit.RecallWarning, match="0.890"):
        index = vqkit.build(ROWS[:4200], 16)
    assert len(shortfalls) == 2 and index.factory == str(next(iter(shortfalls)))


def test_threads_change_no_byte_of_a_chosen_index(tmp_path):
    for threads in (1, 3):
        options = {"spill": "auto", "max_size": "1MB", "distance": "cosine", "threads": threads}
        vqkit.build(ROWS, **options).save(tmp_path / f"{threads}.faiss")
    assert (tmp_path / "1.faiss").read_bytes() == (tmp_path / "3.faiss").read_bytes()


def test_more_room_never_gives_a_slower_index(tmp_path):
    times = []
    for size in (330_000, 800_000, 10**9):
        index = vqkit.build(ROWS, max_size=size)
        index.save(tmp_path / "index.faiss")
        assert files_size(tmp_path) <= size and index.tuning.reached
        times.append(modelled_time(index))
        (tmp_path / "index.faiss").unlink()
    assert times[0] >= 0.93 * times[1] and times[1] >= 0.93 * times[2]


@pytest.mark.filterwarnings("ignore::vqkit.RecallWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"ids": [f"{i:060}" for i in range(8000)]},
        {"on_disk": True, "spill": 0.5, "distance": "entropy-weighted"},
    ],
)
def test_all_files_together_fit_max_size(tmp_path, options):
    index = vqkit.build(np.abs(ROWS) + 500, max_size="900KB", **options)
    index.save(tmp_path / "index.faiss")
    assert 450_000 < files_size(tmp_path) <= 900_000


def test_ids_that_alone_pass_max_size_are_named_as_the_cause():
    with pytest.raises(vqkit.InputError, match="512KB of it for the ids"):
        vqkit.build(ROWS, ids=[f"{i:060}" for i in range(8000)], max_size="300KB")


def test_too_small_a_size_names_about_the_least_that_would_do():
    with pytest.warns(vqkit.RecallWarning, match="max_size=") as caught:
        vqkit.build(ROWS, max_size="150KB", recall=0.9)
    size = 1000 * float(re.search(r'max_size="([\d.]+)KB', str(caught[0].message))[1])
    assert vqkit.build(ROWS, max_size=size, recall=0.9).tuning.reached
    assert size < 0.14 * ROWS.nbytes  # SQ4 lists would take 0.17


def test_the_advised_size_does_though_a_smaller_one_had_fewer_lists():
    rows = blobs(5000, 23, 30) * np.random.default_rng(0).lognormal(0, 0.5, (5000, 1))
    options = {"distance": "inner-product", "recall": 0.95}
    with pytest.warns(vqkit.RecallWarning, match="max_size=") as caught:
        vqkit.build(rows, max_size="90KB", **options)
    size = re.search(r'max_size="(.*?)"', str(caught[0].message))[1]
    assert vqkit.build(rows, max_size=size, **options).tuning.reached


@pytest.mark.filterwarnings("ignore::vqkit.RecallWarning")
def test_the_size_that_a_refusal_names_is_accepted(tmp_path):
    rows = ROWS[:5000, :1]
    with pytest.raises(vqkit.InputError, match="The smallest") as caught:
        vqkit.build(rows, max_size="10KB")
    size = 1000 * float(re.search(r"takes ([\d.]+)KB", str(caught.value))[1])
    vqkit.build(rows, max_size=size).save(tmp_path / "index.faiss")
    assert files_size(tmp_path) <= size


def test_lists_on_disk_keep_exact_distances(tmp_path):
    index = vqkit.build(ROWS, on_disk=tmp_path, recall=0.95)
    assert index.factory.endswith(",Flat") and index.tuning.reached


@pytest.mark.parametrize("factory", [None, "IVF128,Flat"])
def test_auto_makes_copies_where_they_pay_and_returns_each_id_once(factory):
    rows = unit(blobs(8000, 64, 400, 1.2))
    index = vqkit.build(rows, factory, spill="auto", distance="cosine", recall=0.95)
    assert index.list_sizes.sum() > len(index) == 8000
    assert all(len(set(line)) == 10 for line in index.search(rows[:200])[1].tolist())


def test_given_centers_and_a_cap_are_kept():
    book = vqkit.train(ROWS, 20)
    assert np.array_equal(vqkit.build(ROWS, codebook=book).codebook.centers, book.centers)
    assert vqkit.build(ROWS, max_list_size=70).list_sizes.max() <= 70


def test_build_and_inspect_say_what_was_built(folder):
    np.save("rows.npy", ROWS)
    built = cli_json("build", "rows.npy", "--spill", "auto", "-o", "i.faiss", "--plot", "a.svg")
    seen = cli_json("inspect", "i.faiss", "--plot", "b.svg")
    for name in ("recall", "measured_on", "file_bytes", "curve", "alternatives"):
        assert built[name] == seen[name] and built[name]
    assert min(built["queries_a_second"], seen["queries_a_second"]) > 0
    assert {"nprobe": built["nprobe"], "recall": built["recall"]} in built["curve"]
    assert all("recall@10" in (folder / name).read_text() for name in ("a.svg", "b.svg"))
    assert built["alternatives"][0]["factory"] in cli("inspect", "i.faiss").stdout
    assert "auto" in cli("build", "rows.npy", "--spill", "x", "-o", "j.faiss", status=2).output
