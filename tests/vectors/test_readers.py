"""Every format, as one file or many, whole or damaged."""

import contextlib
import gzip
import io
import json
import pickle
from functools import cache, partial
from unittest.mock import Mock

import h5py
import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st

import vqkit
from helpers import blobs, write_vecs
from vectors.advice import advised_keys

ROWS = np.rint(blobs(300, 6) * 10 + 60).clip(0, 127)


def write_bin(path, rows):
    path.write_bytes(np.array(rows.shape, "<u4").tobytes() + rows.tobytes())


def write_hdf5(path, rows, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("group/vectors", data=rows, **options)
        file["labels"] = np.arange(len(rows))


def write_parquet(path, rows, fixed=False, **columns):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    lists = arrow.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    lists = lists if fixed else lists.cast(arrow.list_(lists.type.value_type))
    parquet.write_table(
        arrow.table({"id": np.arange(len(rows)), "embedding": lists, **columns}),
        path,
        row_group_size=70,
    )


def write_safetensors(path, rows, kind):
    pytest.importorskip("ml_dtypes")
    pytest.importorskip("safetensors.numpy").save_file(
        {"vectors": rows.astype(kind), "ids": np.arange(len(rows))}, path
    )


def write_csv(path, rows, delimiter):
    pytest.importorskip("pyarrow")
    np.savetxt(path, rows + 0.0, "%.1f", delimiter)


def arrow_table(rows):
    arrow = pytest.importorskip("pyarrow")
    lists = arrow.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    return arrow.table({"n_tokens": np.arange(len(rows)) % 7, "embedding": lists})


def write_arrow(path, rows, kind, compression=None):
    ipc, table = pytest.importorskip("pyarrow").ipc, arrow_table(rows)
    options = ipc.IpcWriteOptions(compression=compression)
    with getattr(ipc, f"new_{kind}")(path, table.schema, options=options) as writer:
        writer.write_table(table, 70)


def write_lines(path, lines):
    pytest.importorskip("pyarrow")
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt") as file:
        file.writelines(f"{line}\n" for line in lines)


def word_lines(rows):
    return [f"w{n} {' '.join(map(str, row))} " for n, row in enumerate(rows.tolist())]


def json_lines(rows):
    return [json.dumps({"n_tokens": 5, "text": "a", "embedding": row}) for row in rows.tolist()]


WRITERS = {
    "a.fvecs": lambda p, r: write_vecs(p, r),
    "a.bvecs": lambda p, r: write_vecs(p, r.astype("u1")),
    "a.ivecs": lambda p, r: write_vecs(p, r.astype("i4")),
    "a.fbin": write_bin,
    "a.u8bin": lambda p, r: write_bin(p, r.astype("u1")),
    "a.I8BIN": lambda p, r: write_bin(p, r.astype("i1")),
    "a.ibin": lambda p, r: write_bin(p, r.astype("i4")),
    "a.npy": np.save,
    "fortran.npy": lambda p, r: np.save(p, np.asfortranarray(r.astype(">f8"))),
    "half.npy": lambda p, r: np.save(p, r.astype("f2")),
    "a.npz": lambda p, r: np.savez(p, y=np.arange(len(r)), X=r),
    "packed.npz": lambda p, r: np.savez_compressed(p, r),
    "a.h5": write_hdf5,
    "packed.hdf5": lambda p, r: write_hdf5(p, r.astype(">f4"), chunks=(32, 2), compression="gzip"),
    "a.parquet": lambda p, r: write_parquet(p, r.astype("f8"), text=["x"] * len(r)),
    "half.parquet": lambda p, r: write_parquet(p, r.astype("f2"), fixed=True),
    "a.safetensors": lambda p, r: write_safetensors(p, r, "f2"),
    "brain.safetensors": lambda p, r: write_safetensors(p, r, "bfloat16"),
    "a.csv": lambda p, r: write_csv(p, r, ","),
    "a.tsv": lambda p, r: write_csv(p, r, "\t"),
    "a.txt": lambda p, r: write_csv(p, r, " "),
    "a.data.gz": lambda p, r: write_csv(p, r, ","),
    "glove.txt.gz": lambda p, r: write_lines(p, word_lines(r)),
    "a.vec": lambda p, r: write_lines(p, [f"{len(r)} 6", *word_lines(r)]),
    "a.jsonl": lambda p, r: write_lines(p, json_lines(r)),
    "bare.jsonl.gz": lambda p, r: write_lines(p, r.tolist()),
    "file.arrow": lambda p, r: write_arrow(p, r, "file"),
    "stream.arrow": lambda p, r: write_arrow(p, r.astype("u1"), "stream"),
    "a.feather": lambda p, r: write_arrow(p, r, "file", "lz4"),
    "a.lance": lambda p, r: pytest.importorskip("lance").write_dataset(arrow_table(r), p),
    "frames.npy": lambda p, r: np.save(p, r[None]),
    "pooled.npz": lambda p, r: np.savez(p, r[:, :, None, None]),
    "frames.h5": lambda p, r: write_hdf5(p, r[None], compression="gzip"),
    "frames.safetensors": lambda p, r: write_safetensors(p, r[None], "f4"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_reads_as_its_array(tmp_path, name):
    WRITERS[name](tmp_path / name, ROWS)
    vectors = vqkit.open_vectors(tmp_path / name)
    assert (len(vectors), vectors.dim) == ROWS.shape
    for index in (
        slice(None),
        slice(65, 215),
        slice(9, 9),
        slice(None, None, -7),
        [299, 3, 3, 140],
        -1,
        (slice(5), 2),
    ):
        assert np.array_equal(vectors[index], ROWS[index])
    assert np.array_equal(vqkit.cluster(tmp_path / name, 4).centers, vqkit.cluster(ROWS, 4).centers)
    with vqkit.Run() as run:
        assert np.array_equal(vectors.load(run), ROWS)
    if vectors.portable:
        assert np.array_equal(pickle.loads(pickle.dumps(vectors))[:], ROWS)


@pytest.mark.parametrize("name", WRITERS)
def test_shards_read_in_natural_order_as_a_folder_a_glob_or_a_list(tmp_path, name):
    paths = [tmp_path / f"part-{number}-{name}" for number in (1, 2, 10)]
    for path, rows in zip(paths, np.split(ROWS, [100, 170]), strict=True):
        WRITERS[name](path, rows)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / f"._{name}").touch()
    for data in (tmp_path, f"{tmp_path}/part-*", paths):
        vectors = vqkit.open_vectors(data)
        assert np.array_equal(vectors[:], ROWS)
        assert np.array_equal(vectors[[5, 250, 120]], ROWS[[5, 250, 120]])


def test_faults_in_shards_name_the_file(tmp_path):
    bad = ROWS.copy()
    bad[12, 3] = np.nan
    np.save(tmp_path / "0.npy", ROWS), np.save(tmp_path / "1.npy", bad)
    with pytest.raises(vqkit.InputError, match=r"1\.npy, row 12: column 3 is NaN"):
        vqkit.cluster(tmp_path, 3)
    np.save(tmp_path / "1.npy", ROWS[:, :5])
    with pytest.raises(vqkit.InputError, match=r"1\.npy has 5 columns, but .*0\.npy has 6"):
        vqkit.open_vectors(tmp_path)
    write_vecs(tmp_path / "2.fvecs", ROWS)
    with pytest.raises(vqkit.InputError, match="several kinds"):
        vqkit.open_vectors(tmp_path)


def test_a_benchmark_set_gives_its_base_or_its_queries(tmp_path):
    (
        write_vecs(tmp_path / "s_base.fvecs", ROWS),
        write_vecs(tmp_path / "s_base.bvecs", ROWS.astype("u1")),
        write_vecs(tmp_path / "s_query.fvecs", ROWS[:9]),
    )
    assert [len(vqkit.open_vectors(tmp_path, key)) for key in (None, "query")] == [300, 9]
    with h5py.File(tmp_path / "set.hdf5", "w") as file:
        file.update(train=ROWS, test=ROWS[:9], neighbors=np.zeros((9, 3), int))
        file.attrs["distance"] = "angular"
    assert vqkit.train(tmp_path / "set.hdf5", 3).distance == "cosine"
    assert vqkit.build(tmp_path / "set.hdf5").search(tmp_path / "set.hdf5", 2)[1].shape == (9, 2)


def test_several_candidates_are_listed(tmp_path):
    np.savez(tmp_path / "two.npz", image=ROWS, text=ROWS[:, :2])
    with pytest.raises(vqkit.InputError, match=r"'image', 'text'.*key=\"image\""):
        vqkit.open_vectors(tmp_path / "two.npz")
    assert vqkit.open_vectors(tmp_path / "two.npz", "Text").dim == 2


@pytest.mark.parametrize(
    ("lists", "fault"),
    [
        ([[1.0, 2], None], "row 1 has no vector"),
        ([[1.0, 2], [1.0]], "row 1 has 1 values"),
        ([[1.0, 2], [1, None]], "row 1: column 1 is missing"),
    ],
)
def test_a_bad_parquet_row_is_named(tmp_path, lists, fault):
    pytest.importorskip("pyarrow.parquet").write_table(
        pytest.importorskip("pyarrow").table({"v": lists}), tmp_path / "a.parquet"
    )
    with pytest.raises(vqkit.InputError, match=fault):
        vqkit.cluster(tmp_path / "a.parquet", 1)


def test_a_large_row_group_is_read_in_pieces(tmp_path):
    arrow, rows = pytest.importorskip("pyarrow"), blobs(40_000, 32)
    pytest.importorskip("pyarrow.parquet").write_table(
        arrow.table({"v": arrow.FixedSizeListArray.from_arrays(rows.ravel(), 32)}),
        tmp_path / "a.parquet",
    )
    vectors = vqkit.open_vectors(tmp_path / "a.parquet")
    for start in (0, 9000, 18_000, 500, 30_000):
        assert np.array_equal(vectors[start : start + 9000], rows[start : start + 9000])


@cache
def saved(path, count):
    """A file's sound bytes. It is written once for all of a test's examples."""
    WRITERS[path.name](path, ROWS[:count])
    return path.read_bytes()


BINARY = [n for n in WRITERS if not n.endswith(("sv", "txt", "vec", "jsonl", "lance"))]


@pytest.mark.parametrize("name", BINARY)
@given(share=st.floats(0, 0.9999))
def test_a_cut_file_gives_whole_rows_or_an_error(tmp_path, name, share):
    data = saved(path := tmp_path / name, 80)
    path.write_bytes(data[: int(share * len(data))])
    with contextlib.suppress(vqkit.InputError):
        rows = vqkit.open_vectors(path)[:]
        assert name.endswith("vecs") or name == "stream.arrow"  # which don't count their rows
        assert np.array_equal(rows, ROWS[: len(rows)])


HEADER_BYTES = {
    "a.fvecs": 4,
    "a.bvecs": 4,
    "a.fbin": 8,
    "a.u8bin": 8,
    "a.npy": 128,
    "a.safetensors": 128,
    "a.npz": None,
    "packed.npz": None,
}


@pytest.mark.parametrize("name", HEADER_BYTES)
@settings(max_examples=150)
@given(place=st.integers(0, 10_000), flip=st.integers(1, 255))
@example(place=87, flip=1)
def test_a_corrupt_header_gives_the_right_rows_or_an_error(tmp_path, name, place, flip):
    data = bytearray(saved(path := tmp_path / name, 20))
    place %= HEADER_BYTES[name] or len(data)
    data[place] ^= flip
    path.write_bytes(data)
    with contextlib.suppress(vqkit.InputError):
        rows = vqkit.open_vectors(path)[:]
        assert rows.shape == (20, 6)
        names_another_type = name in ("a.npy", "a.safetensors") and data[place] in b"<>|=iuIU"
        assert names_another_type or np.array_equal(rows, ROWS[:20])


def test_a_header_that_claims_too_much_is_refused(tmp_path):
    (tmp_path / "a.fbin").write_bytes(np.array([4_000_000_000, 1000], "<u4").tobytes() + bytes(64))
    with pytest.raises(vqkit.InputError, match="truncated"):
        vqkit.open_vectors(tmp_path / "a.fbin")


def test_a_large_file_in_column_order_is_read_without_mapping_it(tmp_path, monkeypatch):
    rows = np.asfortranarray(np.random.default_rng(0).random((70_000, 33)).astype(">f8"))
    np.save(tmp_path / "f.npy", rows)
    monkeypatch.setattr("mmap.mmap", pytest.fail)
    vectors, ids = vqkit.open_vectors(tmp_path / "f.npy"), [69_999, 5, 64_000, 6]
    assert np.array_equal(vectors[ids], rows[ids])
    assert np.array_equal(vectors[60_000:], rows[60_000:])


def test_a_dataset_that_was_never_written_is_zeros(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("rows", (10, 4), "f4")
        file["other"] = np.ones(1000)
    assert np.array_equal(vqkit.open_vectors(tmp_path / "a.h5")[:], np.zeros((10, 4)))


@pytest.mark.parametrize("name", [None, "a.npy", "a.fvecs", "a.fbin", "a.txt"])
def test_a_key_is_never_ignored(tmp_path, name):
    data = ROWS if name is None else tmp_path / name
    name and WRITERS[name](data, ROWS)
    for source in (data, vqkit.open_vectors(data)):
        vectors = vqkit.open_vectors(source, "2-4,1")
        assert np.array_equal(vectors[:], ROWS[:, [1, 2, 3, 0]])
        assert vqkit.open_vectors(vectors, "2-4,1") is vectors
        assert vqkit.build(source, "Flat", key="2-4").dim == 3
        for key in ("embedding", "1-8"):
            with pytest.raises(vqkit.InputError, match=r"embedding|1 to 6"):
                vqkit.train(source, 2, key=key)


def test_one_vector_a_file(tmp_path):
    for number, row in enumerate(ROWS[:12]):
        np.save(tmp_path / f"{number}.npy", row if number % 2 else row[None, None])
    assert np.array_equal(vqkit.open_vectors(tmp_path)[:], ROWS[:12])


@pytest.mark.parametrize("name", [None, "a.npy", "a.npz", "packed.hdf5", "a.safetensors"])
def test_three_long_axes_need_the_width_of_a_row(tmp_path, name):
    data = cube = ROWS.reshape(10, 30, 6)
    if name == "packed.hdf5":
        write_hdf5(data := tmp_path / name, cube, compression="gzip")
    elif name:
        WRITERS[name](data := tmp_path / name, cube)
    with pytest.raises(vqkit.InputError, match="how wide") as refusal:
        vqkit.open_vectors(data)
    frames, images = advised_keys(refusal)
    assert np.array_equal(vqkit.open_vectors(data, frames)[:], ROWS)
    assert np.array_equal(vqkit.open_vectors(data, images)[:], ROWS.reshape(10, -1))


def test_a_spool_that_windows_wont_delete_yet_goes_at_exit(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", ROWS)
    vectors, at_exit = vqkit.open_vectors(tmp_path / "a.npz"), []
    spool = vectors._spool.path
    with monkeypatch.context() as windows:
        windows.setattr("pathlib.Path.unlink", Mock(side_effect=PermissionError))
        windows.setattr("atexit.register", lambda *call: at_exit.append(call))
        del vectors
    assert spool.exists()
    at_exit[0][0](*at_exit[0][1:])
    assert not spool.exists()


@pytest.mark.parametrize("kind", ["file", "stream"])
def test_damaged_offsets_in_an_arrow_file_are_an_error_and_no_crash(tmp_path, kind):
    arrow, path = pytest.importorskip("pyarrow"), tmp_path / "a.arrow"
    table = arrow.table({"text": ["abc", "defg", "h"], "v": [[0.5, 1.5]] * 3})
    with getattr(arrow.ipc, f"new_{kind}")(path, table.schema) as writer:
        writer.write_table(table)
    offsets, damaged = (np.array([0, 3, end, 8], "<i4").tobytes() for end in (7, 1 << 30))
    path.write_bytes(path.read_bytes().replace(offsets, damaged))
    with pytest.raises(vqkit.InputError, match="damaged"):
        vqkit.open_vectors(path)


def test_a_tensor_of_an_unknown_type_doesnt_yield_to_its_scales(tmp_path):
    header = b"""{"rows": {"dtype": "F8_E4M3", "shape": [2, 4], "data_offsets": [0, 8]},
        "scales": {"dtype": "F32", "shape": [2], "data_offsets": [8, 16]}}"""
    (tmp_path / "a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(16))
    with pytest.raises(vqkit.InputError, match=r"rows in .* has the type F8_E4M3"):
        vqkit.open_vectors(tmp_path / "a.safetensors")


@pytest.mark.parametrize(
    ("data", "options", "fault"),
    [
        ("", {}, "is empty"),
        ("~nobody-at-all/a.npy", {}, "doesn't exist"),
        (None, {}, "not None"),
        (io.BytesIO(b"1,2"), {}, "the name of a file"),
        ([[1, 2]], {"role": "queries"}, "Did you mean 'query'"),
        ([[1, 2]], {"like": "book.h5"}, "like must be"),
    ],
)
def test_a_wrong_argument_is_named(data, options, fault):
    with pytest.raises(vqkit.InputError, match=fault):
        vqkit.open_vectors(data, **options)


def test_rows_of_uneven_length_dont_yield_to_their_ids(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("rows", (3,), h5py.vlen_dtype("f4"))
        file["ids"] = [1, 2, 3]
    with pytest.raises(vqkit.InputError, match="'ids', 'rows'"):
        vqkit.open_vectors(tmp_path / "a.h5")


@pytest.mark.parametrize("name", ["a.npy", "packed.hdf5", "file.arrow"])
def test_loading_a_long_file_finds_a_late_nan(tmp_path, name):
    rows = np.tile(ROWS, (1, 5000))
    rows[280, 3] = np.nan
    write = partial(write_hdf5, chunks=True) if name == "packed.hdf5" else WRITERS[name]
    write(tmp_path / name, rows)
    with vqkit.Run() as run, pytest.raises(vqkit.InputError, match="row 280: column 3 is NaN"):
        vqkit.open_vectors(tmp_path / name).load(run)


@pytest.mark.parametrize(
    "rows", [np.fromiter(ROWS, object), ROWS + 1j, np.rec.fromarrays(ROWS.T), ROWS.view("V4")]
)
def test_rows_that_cant_be_read_dont_yield_to_their_ids(tmp_path, rows):
    np.savez(tmp_path / "a.npz", ids=np.arange(len(rows)), rows=rows)
    for key in (None, "rows"):
        with pytest.raises(vqkit.InputError, match=r"'ids', 'rows'|objects|not real numbers"):
            vqkit.open_vectors(tmp_path / "a.npz", key)
