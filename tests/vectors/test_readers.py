"""Every format, as one file or many, whole or damaged."""

import contextlib
import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import vqkit
from helpers import blobs, write_vecs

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
    with pytest.raises(vqkit.InputError, match=r"image, text.*key"):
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


def test_data_frames_leave_out_ids_and_labels_aloud():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(ROWS).assign(user_id=np.arange(300), label=1, note="x")
    with pytest.warns(vqkit.ColumnWarning, match="'user_id', 'label', 'note'"):
        assert np.array_equal(vqkit.open_vectors(frame)[:], ROWS)
    assert np.array_equal(
        vqkit.open_vectors(pandas.DataFrame({"text": "x", "embedding": list(ROWS)}))[:], ROWS
    )


SAVED_AS = {
    "clean": "a,b,Label\n1.5,2,x\n3,4.25,y\n",
    "marked and CRLF": "\ufeffa,b,Label\r\n1.5,2,x\r\n3,4.25,y\r\n",
    "semicolons and decimal commas": "a;b;Label\n1,5;2;x\n3;4,25;y\n",
    "quoted decimal commas": 'a,b,Label\n"1,5",2,x\n3,"4,25",y\n',
    "a separator line": "sep=;\na;b;Label\n1.5;2;x\n3;4.25;y\n",
    "a title": "Survey of 2024,,\n\n,,\na,b,Label\n1.5,2,x\n3,4.25,y",
    "a title without cells": "Lengths, in cm\na,b,Label\n1.5,2,x\n3,4.25,y\n",
    "empty rows and columns": "a,b,Label,,\n\n1.5,2,x,,\n,,,,\n  \n3,4.25,y,,\n,,,,\n",
    "spaces and quotes": '"a", b , LABEL\n 1.5 ,"2", x\n3, 4.25,"y"\n',
    "pandas's index": ",a,b,label\n0,1.5,2,x\n1,3,4.25,y\n",
    "years as names": "label,2020,2021\nx,1.5,2\ny,3,4.25\n",
    "a line of units": "a,b,label\ncm,cm,\n1.5,2,x\n3,4.25,y\n",
    "lists in a column": 'label,embedding\nx,"[1.5, 2]"\ny,"[3.0, 4.25e0]"\n',
}


@pytest.mark.filterwarnings("ignore::vqkit.ColumnWarning")
@pytest.mark.parametrize("form", SAVED_AS)
def test_csv_as_people_save_it(tmp_path, form):
    pytest.importorskip("pyarrow")
    (tmp_path / "a.csv").write_bytes(SAVED_AS[form].encode())
    vectors = vqkit.open_vectors(tmp_path / "a.csv")
    assert (vectors[:].tolist(), vectors.column("label").tolist()) == (
        [[1.5, 2], [3, 4.25]],
        ["x", "y"],
    )


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("a,b\n1,2\n3,oops\n5,6\n", "column 'b'.*line 3.*oops"),
        ("a,b\n1,oops\n3,4\n5,6\n", "column 'b'.*line 2.*oops"),
        ("a,b\n1,2\n3,\n5,6\n", "row 1 has no value in the column 'b'"),
        ("a,b\n,2\n3,4\n5,6\n", "row 0 has no value in the column 'a'"),
        (",2.5\n3.5,4.5\n5.5,6.5\n", "row 0 has no value"),
        ("a,b\n1,2\n3,4,5\n5,6\n", "line 3.*Expected 2 columns, got 3"),
        ("a;b\n1,234;2\n3,500;4\n", "decimals or thousands"),
        ("1.5,2.5,0\n3.5,4.5,1\n", "column 3 looks like ids or labels"),
        ("a,b,c\n1.0,NA,NA\n2.0,3.0,4.0\n5.0,6.5,7.0\n", "line 2.*NA"),
        ("a,b\n" + "1.5,\n" * 250 + "1.5,2\n", "empty in the first rows only"),
        ("a,b\n", "no rows"),
        ("gr\xf6\xdfe,b\n1,2\n", "UTF-8"),
    ],
)
def test_a_csv_that_is_bad_or_ambiguous_names_the_cause(tmp_path, text, fault):
    pytest.importorskip("pyarrow")
    (tmp_path / "a.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(vqkit.InputError, match=fault):
        vqkit.open_vectors(tmp_path / "a.csv")


@pytest.mark.filterwarnings("ignore::vqkit.ColumnWarning")
@pytest.mark.parametrize(
    "text", ["x,y\n0,1\n2.5,3.5\n", "x,y,sick\n0,1,no\n2.5,3.5,yes\n", "0.0,1.0\n2.5,3.5\n"]
)
def test_a_first_row_of_data_is_not_taken_for_a_header(tmp_path, text):
    pytest.importorskip("pyarrow")
    (tmp_path / "a.csv").write_text(text)
    assert vqkit.open_vectors(tmp_path / "a.csv")[:].tolist() == [[0, 1], [2.5, 3.5]]


def test_shards_with_columns_in_another_order_need_a_key(tmp_path):
    pytest.importorskip("pyarrow")
    (
        (tmp_path / "1.csv").write_text("a,b\n1.5,9.5\n"),
        (tmp_path / "2.csv").write_text("B,A\n9.5,1.5\n"),
    )
    with pytest.raises(vqkit.InputError, match="columns b, a"):
        vqkit.open_vectors(tmp_path)
    assert vqkit.open_vectors(tmp_path, "a,b")[:].tolist() == [[1.5, 9.5]] * 2


BINARY = [name for name in WRITERS if not name.endswith("sv")]


@pytest.mark.parametrize("name", BINARY)
@given(share=st.floats(0, 0.9999))
def test_a_cut_file_gives_whole_rows_or_an_error(tmp_path, name, share):
    WRITERS[name](path := tmp_path / name, ROWS[:80])
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with contextlib.suppress(vqkit.InputError):
        rows = vqkit.open_vectors(path)[:]
        assert name.endswith("vecs")  # the only formats that don't count their rows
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
def test_a_corrupt_header_gives_the_right_rows_or_an_error(tmp_path, name, place, flip):
    WRITERS[name](path := tmp_path / name, ROWS[:20])
    data = bytearray(path.read_bytes())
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
