"""Which of a table's columns are features: the same for every kind of table."""

import base64

import numpy as np
import pytest
from hypothesis import given, strategies as st

import vqkit
from helpers import blobs, cli, python
from vectors.advice import advised_keys
from vqkit.vectors.request import key_columns, key_for

arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
pandas = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore::vqkit.ColumnWarning")

ROWS = np.rint(blobs(40, 6).astype(float) * 64) / 64  # exact in every type, and in short text
COUNTS = 20 + np.arange(40) * 7 % 11
KINDS = ["frame", "dict", "arrow table", "csv", "jsonl", "parquet", "feather", "lance"]


def saved(frame, kind, folder):
    path = folder / f"{len(list(folder.iterdir()))}.{kind}"
    if kind in ("frame", "dict"):
        return frame if kind == "frame" else frame.to_dict("list")
    if kind == "arrow table":
        return arrow.table(frame)
    if kind == "lance":
        pytest.importorskip("lance").write_dataset(frame, path)
    elif kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{kind}")(path, **({"index": False} if kind == "csv" else {}))
    return path


@pytest.fixture(params=KINDS)
def table(request, tmp_path):
    """Turns columns into each kind of table."""
    return lambda **columns: saved(pandas.DataFrame(columns), request.param, tmp_path)


def named(names, rows=ROWS):
    return dict(zip(names, rows.T, strict=False))


def numbered(stem, rows=ROWS):
    return named([f"{stem}{number}" for number in range(rows.shape[1])], rows)


def rows_of(data, key=None):
    return vqkit.open_vectors(data, key)[:].tolist()


def offered(data, cause):
    """The rows for each key that the refusal offers."""
    with pytest.raises(vqkit.InputError, match=cause) as refusal:
        vqkit.open_vectors(data)
    return [rows_of(data, key) for key in advised_keys(refusal)]


CELLS = {
    "lists": lambda row: row.tolist(),
    "JSON": lambda row: str(row.tolist()),
    "NumPy's print": str,
    "tuples": lambda row: tuple(row.tolist()),
    "PostgreSQL": lambda row: "{" + ",".join(map(str, row)) + "}",
    "NumPy's scalars": lambda row: str(list(row.astype("f4"))),
    "NumPy's repr": lambda row: repr(row.astype("f4")),
    "a leading axis": lambda row: [row.tolist()],
    "lists of text": lambda row: list(map(str, row)),
}


@pytest.mark.parametrize("form", CELLS)
def test_a_column_of_vectors_wins_in_any_form(table, form):
    assert rows_of(table(n_tokens=COUNTS, embedding=list(map(CELLS[form], ROWS)))) == ROWS.tolist()


@pytest.mark.parametrize("form", ["lists", "JSON"])
@pytest.mark.parametrize("nulls", [1, 300])
def test_vectors_that_begin_with_a_null_are_not_passed_over(table, form, nulls):
    cells = [None] * nulls + list(map(CELLS[form], ROWS))
    with pytest.raises(vqkit.InputError, match=r"no vector.*'embedding'"):
        rows_of(table(n_tokens=np.arange(len(cells)) % 9 + 5, embedding=cells))


@pytest.mark.parametrize(("empty", "count"), [([], 20), ("None", 20), (None, 300)])
def test_vectors_that_begin_empty_dont_yield_to_decimals(table, empty, count):
    cells = [empty] * count + list(map(CELLS["JSON" if empty == "None" else "lists"], ROWS))
    with pytest.raises(vqkit.InputError, match=r"row 0|first rows only|line 301"):
        rows_of(table(a=0.5, b=1.5, embedding=cells))


@pytest.mark.parametrize(
    "cell", ["[0.1 0.2 ... 0.8 0.9]", "{1:0.5,7:0.25}/9", [[0.5, 1.5], [2.5, 3.5]]]
)
def test_vectors_that_cant_be_read_are_not_passed_over(table, cell):
    data = table(**named("ab"), embedding=[cell] * 40)
    assert offered(data, "'embedding'.*can't read") == [ROWS[:, :2].tolist()]


@pytest.mark.parametrize(("kind", "pack"), [("frame", bytes), ("parquet", bytes), ("csv", None)])
def test_bytes_need_their_type(tmp_path, kind, pack):
    packed = [row.astype("<f4").tobytes() for row in ROWS]
    cells = packed if pack else [base64.b64encode(cell).decode() for cell in packed]
    data = saved(pandas.DataFrame({"n_tokens": COUNTS, "embedding": cells}), kind, tmp_path)
    assert offered(data, "bytes of an unknown type")[0] == ROWS.tolist()


def test_floats_win_over_tokens_but_two_columns_of_them_are_refused(table):
    lists = ROWS.tolist()
    assert rows_of(table(tokens=[[1, 2, 3]] * 40, v=lists)) == lists
    assert offered(table(a=lists, b=(-ROWS).tolist()), "several") == [lists, (-ROWS).tolist()]
    box = ROWS[:, :4].tolist()
    assert offered(table(box=box, **numbered("e")), "short lists") == [box, lists]


def test_a_key_wins_over_a_column_of_vectors(table):
    assert rows_of(table(v=ROWS.tolist(), **named("ab")), "b,a") == ROWS[:, [1, 0]].tolist()


def test_a_numbered_run_wins_over_the_columns_beside_it(table):
    with pytest.warns(vqkit.ColumnWarning, match="'length', 'score'"):
        assert rows_of(table(length=COUNTS, **numbered("emb_"), score=0.5)) == ROWS.tolist()
    data = table(**numbered("image"), **numbered("text", -ROWS))
    assert offered(data, "numbered")[:2] == [ROWS.tolist(), (-ROWS).tolist()]
    assert rows_of(data, "text*") == (-ROWS).tolist()
    assert rows_of(table(**named(["x1", "y1", "x2", "y2", "x3", "y3"]))) == ROWS.tolist()


def test_text_ids_labels_and_row_numbers_are_left_out_aloud(table):
    data = table(n=np.arange(40), **named("abcdef"), user_id=COUNTS, Label=1, note="x")
    with pytest.warns(vqkit.ColumnWarning, match="'n', 'user_id', 'Label', 'note'"):
        assert rows_of(data) == ROWS.tolist()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("pk", 100 + 7 * np.arange(40)),
        ("key", 1000 + np.arange(40) * 17 % 40),
        ("userid", COUNTS),
        ("species", np.arange(40) % 3),
        ("refractive_index", ROWS[:, 0]),
    ],
)
def test_a_column_that_may_be_ids_or_a_feature_is_refused(table, name, values):
    choices = offered(table(**named("abcdef"), **{name: values}), name)
    assert choices == [ROWS.tolist(), np.c_[ROWS, values].tolist()]


def test_counts_and_booleans_are_features(table):
    flags = COUNTS > 24
    data = table(**named("ab"), age=COUNTS, smoker=flags)
    assert rows_of(data) == np.c_[ROWS[:, :2], COUNTS, flags].tolist()


def test_a_lone_count_beside_text_is_refused(table):
    assert offered(table(n_tokens=COUNTS, text="x"), "no vectors") == [COUNTS[:, None].tolist()]


def test_a_codebook_matches_columns_by_name(table, tmp_path):
    vqkit.train(table(**named("abcdef")), 4).save(tmp_path / "book.h5")
    book, backward = vqkit.load_codebook(tmp_path / "book.h5"), named("FEDCBA", ROWS[:, ::-1])
    assert book.columns == tuple("abcdef")
    labels, later = book.assign(ROWS), table(more=ROWS[:, 0], **backward)
    assert np.array_equal(book.assign(later), labels)
    assert np.array_equal(book.assign(vqkit.open_vectors(table(**backward))), labels)
    assert np.array_equal(book.assign(table(**named("uvwxyz")), key="1-6"), labels)
    for names, fault in (("abcdez", "lacks the columns 'f'"), ("uvwxyz", 'key="u,v,w,x,y,z"')):
        with pytest.raises(vqkit.InputError, match=fault):
            book.assign(table(**named(names)))


def test_all_that_takes_a_codebook_matches_columns(folder):
    frame = pandas.DataFrame(named("abcdef"))
    book, backward = vqkit.train(frame, "IVF4,Flat"), frame.iloc[:, ::-1].assign(more=0.5)
    book.save("book.h5"), backward.to_csv("backward.csv", index=False)
    cli("assign", "book.h5", "backward.csv", "-o", "labels.npy")
    assert np.array_equal(np.load("labels.npy"), book.assign(ROWS))
    assert np.array_equal(book.encode(backward), book.encode(ROWS))
    assert vqkit.inspect(book, backward).distortion == vqkit.inspect(book, ROWS).distortion
    continued = vqkit.train(backward, init=book)
    assert np.array_equal(continued.centers, vqkit.train(ROWS, init=book).centers)
    assert continued.columns == vqkit.train(ROWS, init=book).columns == book.columns
    cli("build", "backward.csv", "--codebook", "book.h5", "-o", "index.faiss")
    for index in (vqkit.build(backward, codebook=book), vqkit.load_index("index.faiss")):
        assert index.search(backward, 1)[1].ravel().tolist() == list(range(40))
        assert index.search(ROWS, 1)[1].ravel().tolist() == list(range(40))


def test_shards_match_their_columns_by_name(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1.5,9.5\n")
    (tmp_path / "2.csv").write_text("B,A\n9.5,1.5\n")
    assert rows_of(tmp_path) == [[1.5, 9.5]] * 2
    (tmp_path / "3.csv").write_text("a,c\n9.5,1.5\n")
    with pytest.raises(vqkit.InputError, match=r"3\.csv lacks the columns 'b'"):
        vqkit.open_vectors(tmp_path)


@given(st.lists(st.text("ab012", min_size=1, max_size=2), min_size=1, unique=True), st.randoms())
def test_an_offered_key_lists_its_columns(names, random):
    chosen = [name for name in names if random.random() < 0.8] or names
    assert key_columns("", key_for(chosen, names), names) == chosen


def test_a_pandas_index_is_no_feature(tmp_path):
    frame = pandas.DataFrame(named("abcdef")).assign(customer=COUNTS).set_index("customer")
    frame.to_parquet(tmp_path / "t.parquet")
    assert rows_of(tmp_path / "t.parquet") == rows_of(frame) == ROWS.tolist()


def test_a_frame_needs_no_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import pandas, vqkit
frame = pandas.DataFrame({"text": "x", "a": [0.5, 1.5], "b": [2.5, 3.5]})
print(*(vqkit.open_vectors(f).shape for f in (frame, frame.assign(v=[[0.5] * 3] * 2))))
"""
    assert python("-c", script).stdout.strip() == "(2, 2) (2, 3)"


def test_years_above_decimals_are_a_header(tmp_path):
    np.savetxt(tmp_path / "t.csv", ROWS[:, :3], "%.8f", ",", header="2019,2020,2021", comments="")
    assert rows_of(tmp_path / "t.csv") == ROWS[:, :3].tolist()


def test_tensors_are_read_and_other_nested_vectors_refused(tmp_path):
    path, score = tmp_path / "t.parquet", ROWS[:, 0]
    tensors = arrow.FixedShapeTensorArray.from_numpy_ndarray(ROWS)
    parquet.write_table(arrow.table({"score": score, "vector": tensors}), path)
    assert rows_of(path) == ROWS.tolist()
    structs = [{"type": 1, "values": row} for row in ROWS.tolist()]
    parquet.write_table(arrow.table({"score": score, "vector": structs}), path)
    with pytest.raises(vqkit.InputError, match=r"'vector'.*can't read"):
        vqkit.open_vectors(path)


def test_a_wide_table_is_unpacked_a_column_at_a_time(tmp_path):
    rows, path = blobs(5000, 200), tmp_path / "t.parquet"
    rows[4321, 7] = np.inf
    pandas.DataFrame(rows).add_prefix("f").to_parquet(path, row_group_size=4000)
    vectors = vqkit.open_vectors(path)
    assert not vectors.portable
    assert np.array_equal(vectors[[4999, 3]], rows[[4999, 3]])
    assert np.array_equal(vectors[:], rows)
    with pytest.raises(vqkit.InputError, match=r"t\.parquet, row 4321: column 7 is infinity"):
        vqkit.cluster(vectors, 4)


def test_ids_that_turn_into_text_late_are_all_text(tmp_path):
    ids = [*map(str, range(0, 300_000, 3)), "x"]
    (tmp_path / "t.csv").write_text("id,a,b\n" + "".join(f"{i},0.25,0.75\n" for i in ids))
    vectors = vqkit.open_vectors(tmp_path / "t.csv", side_columns=["id"])
    assert vectors.column("id").tolist() == ids


@pytest.mark.parametrize("blank", ["[]", "?", "", []])
def test_vectors_after_many_placeholders_are_not_passed_over(table, blank):
    cells = [blank] * 300 + list(map(CELLS["lists" if blank == [] else "JSON"], ROWS))
    with pytest.raises(vqkit.InputError, match=r"row 0|first rows only"):
        rows_of(table(a=0.5, b=1.5, embedding=cells))


def test_a_remark_that_begins_late_is_left_out(table):
    assert rows_of(table(a=0.5, b=1.5, note=[None] * 300 + ["checked"])) == [[0.5, 1.5]] * 301


@pytest.mark.parametrize("cell", ["{'values': [0.5, 1.5, 2.5]}", "\\x" + "0000803f" * 4])
def test_vectors_inside_other_text_are_not_passed_over(table, cell):
    assert offered(table(**named("ab"), v=[cell] * 40), "can't read") == [ROWS[:, :2].tolist()]


def test_a_pair_of_floats_doesnt_win_over_quantized_vectors(table):
    place, codes = ROWS[:, :2].tolist(), (64 * ROWS).astype(int).tolist()
    assert offered(table(place=place, codes=codes), "several") == [place, codes]


def test_one_named_row_is_matched_by_name():
    frame = pandas.DataFrame(named("abcdef"))
    book, backward = vqkit.train(frame, 8), frame.iloc[:, ::-1].assign(note="x")
    for rows in ([row for _, row in backward.iterrows()], backward.to_dict("records")):
        assert [book.assign(row)[0] for row in rows] == book.assign(ROWS).tolist()
    assert book.assign(frame[:0]).shape == (0,)


def test_a_run_out_of_order_is_refused_by_a_codebook_without_names(table):
    rows = np.c_[ROWS, -ROWS]
    book, columns = vqkit.train(rows, 4), numbered("e", rows)
    assert np.array_equal(book.assign(table(**columns)), book.assign(rows))
    with pytest.raises(vqkit.InputError, match="out of order"):
        book.assign(table(**dict(sorted(columns.items()))))


def test_a_column_of_text_and_a_record_array_are_tables():
    assert rows_of(pandas.Series(map(str, ROWS.tolist()))) == ROWS.tolist()
    assert rows_of(pandas.DataFrame(named("abcdef")).to_records()) == ROWS.tolist()


def test_no_cell_is_narrowed_to_fit():
    assert rows_of({"v": [np.ones(2, "f2"), np.full(2, 1e6, "f4")]}) == [[1, 1], [1e6, 1e6]]
    for data in (pandas.DataFrame(ROWS + 1j), {"v": [[0.5, 1], [0.5, 1j]]}, [{"a": 10**400}]):
        with pytest.raises(vqkit.InputError, match=r"complex|too large"):
            rows_of(data)


@pytest.mark.parametrize("size", [6, -1])
def test_an_arrow_column_in_one_piece_is_not_copied(size):
    column = arrow.array(list(ROWS.astype("f4")), arrow.list_(arrow.float32(), size))
    data = arrow.table({"v": column})[3:]
    with vqkit.Run() as run:
        loaded = vqkit.open_vectors(data).load(run)
    assert np.array_equal(loaded, ROWS[3:])
    assert np.shares_memory(loaded, column.values.to_numpy())
    assert np.array_equal(vqkit.cluster(data, 4).labels, vqkit.cluster(ROWS[3:], 4).labels)
