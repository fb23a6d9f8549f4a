"""Sizes, limits and refusals. The peaks themselves are measured by the benchmarks."""

import re

import h5py
import numpy as np
import pytest
from hypothesis import given, strategies as st

import vqkit
from helpers import blobs, cli
from vqkit.runtime import memory


@pytest.fixture
def huge(tmp_path):
    """A sparse file of 40 million rows, which no test may read."""
    path = tmp_path / "huge.fbin"
    with path.open("wb") as file:
        file.write(np.array([40_000_000, 512], "<u4").tobytes())
        file.truncate(8 + 40_000_000 * 512 * 4)
    return path


def test_sizes_are_read_as_people_write_them():
    assert [memory.parse_size("", size) for size in ("2GB", "1.5 gib", "300M", 1000, 2e9)] == [
        2e9,
        1.5 * 2**30,
        3e8,
        1000,
        2e9,
    ]


@given(st.integers(1, 10**14))
def test_a_printed_size_is_enough(size):
    assert size - 1 <= memory.parse_size("", memory.format_size(size)) <= 1.11 * size + 1


def test_a_limit_shrinks_the_sample_and_a_refusal_names_one_that_works():
    rows = blobs(60_000, 64)
    with pytest.raises(vqkit.InputError, match="limit is 100MB") as refusal:
        vqkit.train(rows, 256, memory="100MB")
    enough = re.search(r'memory="(.*?)"', str(refusal.value))[1]
    assert 16 * 256 <= vqkit.train(rows, 256, memory=enough).provenance["sample"] < 10_000


def test_an_index_that_doesnt_fit_is_refused_at_once(huge):
    with pytest.raises(vqkit.InputError, match=r"needs 8\d.*GB.*on_disk"):
        vqkit.build(huge, memory="2GB")


def test_without_a_limit_the_available_memory_decides(huge, monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 2_000_000_000)
    with pytest.raises(vqkit.InputError, match=r"--memory 1\.8GB"):
        vqkit.train(huge, 65_536)


@pytest.mark.parametrize("kind", ["h5", "parquet", "txt"])
def test_string_ids_that_dont_fit_are_refused_before_all_are_read(tmp_path, monkeypatch, kind):
    rows = blobs(60_000, 2)
    names = [f"{row:0{300 * (row > 17_000)}}x" for row in range(60_000)]  # the first are short
    data, ids = tmp_path / f"rows.{kind}", "name"
    if kind == "h5":
        with h5py.File(data, "w") as file:
            file["rows"], file["name"] = rows, names
    elif kind == "parquet":
        table = pytest.importorskip("pyarrow").table({"rows": list(rows), "name": names})
        pytest.importorskip("pyarrow.parquet").write_table(table, data)
    else:
        data.write_text("\n".join(names))
        data, ids = rows, data
    assert len(vqkit.build(data, "Flat", memory="470MB")) == 60_000
    for whole in ("join_values", "read_values"):
        monkeypatch.setattr(f"vqkit.vectors.values.{whole}", pytest.fail)
    with pytest.raises(vqkit.InputError, match=r"reading 60,000 ids.*limit is 470MB"):
        vqkit.build(data, "Flat", ids=ids, memory="470MB")


def test_class_labels_count_against_the_limit(huge):
    result = cli("cluster", huge, "-k", 4, "--label-column", "c.npy", "--memory", "1GB", status=2)
    assert "reading 40,000,000 labels" in result.stderr


def test_weights_count_against_the_limit(huge):
    weights = np.broadcast_to(np.float32(1), 40_000_000)
    with pytest.raises(vqkit.InputError, match="reading 40,000,000 weights"):
        vqkit.train(huge, 16, weights=weights, memory="1GB")


def test_labels_that_dont_fit_must_stream(huge):
    with pytest.raises(vqkit.InputError, match="out="):
        vqkit.cluster(huge, 16, memory="500MB")


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used"),
    [
        ("0::/job", "", "memory.max", "anon"),
        ("4:memory:/job", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_containers_limit_counts(tmp_path, line, folder, limit, used):
    (tmp_path / "cgroup").write_text(line)
    for group, value in ((tmp_path / folder, "max"), (tmp_path / folder / "job", "1000")):
        group.mkdir(exist_ok=True)
        (
            (group / limit).write_text(value + "\n"),
            (group / "memory.stat").write_text(f"{used} 300\nfile 600\n"),
        )
    assert memory._container_headroom(tmp_path, tmp_path / "cgroup") == [700]
