"""Other libraries' objects, through stand-ins that have only the methods that vqkit may rely on."""

import ctypes

import numpy as np
import pytest

import vqkit
from helpers import blobs

ROWS = np.rint(blobs(300, 6) * 8).astype(np.float32)  # exact in bfloat16


class DLTensor(ctypes.Structure):
    """The start of the struct in dlpack.h."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class Tensor:
    """Like torch's, it refuses to be exported while it needs gradients or is on a GPU."""

    def __init__(self, values, bfloat16=False, requires_grad=False, on_gpu=False):
        self.values, self.shape, self.bfloat16 = values, values.shape, bfloat16
        self.requires_grad, self.on_gpu = requires_grad, on_gpu

    def detach(self):
        return Tensor(self.values, self.bfloat16, False, self.on_gpu)

    def cpu(self):
        return Tensor(self.values, self.bfloat16, self.requires_grad)

    def __dlpack_device__(self):
        return 1 + self.on_gpu, 0

    def __dlpack__(self):
        assert not self.requires_grad and not self.on_gpu
        if not self.bfloat16:
            return self.values.__dlpack__()
        capsule = (self.values.view("u4") >> 16).astype("u2").__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)
        pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents.code = 4
        return capsule


@pytest.fixture(scope="module")
def book():
    return vqkit.train(ROWS, 4)


def assert_same(data, key=None):
    vectors = vqkit.open_vectors(data, key)
    assert np.array_equal(vectors[:], ROWS)
    assert np.array_equal(vectors[[299, 7, 130]], ROWS[[299, 7, 130]])


@pytest.mark.parametrize("kind", ["bfloat16", "requires_grad", "on_gpu"])
def test_tensors(book, kind):
    def tensor(values):
        return Tensor(values, **{kind: True})

    for data in (tensor(ROWS), tensor(ROWS[None]), [*map(tensor, ROWS)], {"v": tensor(ROWS)}):
        assert_same(data)
    assert np.array_equal(book.assign(tensor(ROWS[5])), book.assign(ROWS[5:6]))
    assert vqkit.build(tensor(ROWS), "Flat").search(tensor(ROWS[5]), 1)[0].tolist() == [[0]]


def test_a_float32_tensor_is_not_copied():
    assert np.shares_memory(vqkit.open_vectors(Tensor(ROWS)).in_memory(), ROWS)


def test_one_flat_row_is_assigned(book):
    assert book.assign(ROWS[5]).tolist() == book.assign(ROWS[5].tolist()).tolist()
    assert book.assign(ROWS[5]).tolist() == book.assign(ROWS[5:6]).tolist()


def test_lists_of_batches_and_of_records():
    assert_same(np.split(ROWS, [7, 7, 200]))
    assert_same([{"text": "x", "n_tokens": 9, "embedding": row} for row in ROWS])
    with pytest.raises(vqkit.InputError, match="item 1 of the data has 5 columns"):
        vqkit.open_vectors([ROWS, ROWS[:9, :5]])


@pytest.fixture
def table():
    arrow = pytest.importorskip("pyarrow")
    text = arrow.array(["x"] * 300, arrow.string_view())
    whole = arrow.table({"n": np.arange(300) % 9, "text": text, "v": list(ROWS)})
    return arrow.Table.from_batches(whole.to_batches(70))


class Streamable:
    """Such as a database's result."""

    def __init__(self, table):
        self.__arrow_c_stream__ = table.__arrow_c_stream__


class Query:
    """Such as a Polars LazyFrame."""

    collect_schema = None

    def __init__(self, table):
        self.collect = lambda: Streamable(table)


def test_tables_by_the_arrow_stream(table):
    for data in (table, table["v"], Streamable(table), Query(table), table.to_reader()):
        assert_same(data)
    assert vqkit.open_vectors(Streamable(table)).column("text").tolist() == ["x"] * 300


class Dataset:
    """Such as Hugging Face's, whose order may differ from its table's."""

    def __init__(self, table, order):
        self._table, self._order, self.column_names = table, order, table.column_names
        self.format = {"type": None, "columns": table.column_names}

    def with_format(self, _):
        return self

    def select_columns(self, names):
        return Dataset(self._table.select(names), self._order)

    def __len__(self):
        return len(self._order)

    def __iter__(self):
        pytest.fail("a dataset was read row by row")

    def __getitem__(self, rows):
        return self._table.take(self._order[rows])


def test_datasets_and_their_splits(table):
    backward = np.arange(300)[::-1]
    dataset = Dataset(table.drop("text").take(backward), backward)
    splits = {"test": Dataset(table.drop("text"), np.arange(9)), "train": dataset}
    assert_same(dataset), assert_same(splits), assert_same({"a": dataset, **splits}, "a/v")
    for named in (splits, {"corpus": dataset, "queries": splits["test"]}):
        assert [len(vqkit.open_vectors(named, role=role)) for role in ("base", "query")] == [300, 9]


def test_a_saved_dataset(table, tmp_path):
    for split, name, rows in (("train", "data-0", 300), ("train", "cache-a1", 5), ("test", "d", 9)):
        (tmp_path / split).mkdir(exist_ok=True)
        (tmp_path / split / "state.json").write_text("{}")
        path = tmp_path / split / f"{name}.arrow"
        with pytest.importorskip("pyarrow").ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table[:rows])
    assert_same(tmp_path), assert_same(tmp_path / "train")


def test_a_dict_of_flat_arrays_could_be_rows_or_columns():
    columns = dict(zip("abcdef", ROWS.T, strict=True))
    with pytest.raises(vqkit.InputError, match="rows or columns"):
        vqkit.open_vectors(columns)
    assert_same(columns, "*")
