"""Which of a table's columns are features, and tables of unusual types and shapes."""

import numpy as np
import pytest

import vqkit
from helpers import blobs

arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
pandas = pytest.importorskip("pandas")
ROWS = blobs(40, 3)


@pytest.mark.parametrize("kind", ["csv", "parquet", "frame"])
@pytest.mark.parametrize("name", ["docid", "pk", "anything"])
def test_ids_are_left_out_by_name_or_by_counting_up(tmp_path, kind, name):
    ids = 100 + np.arange(40) * (1 if name == "anything" else 7)
    data = frame = pandas.DataFrame(ROWS, columns=["a", "b", "acid"]).assign(**{name: ids})
    if kind != "frame":
        getattr(frame, f"to_{kind}")(data := tmp_path / f"t.{kind}", index=False)
    with pytest.warns(vqkit.ColumnWarning, match=name):
        np.testing.assert_allclose(vqkit.open_vectors(data)[:], ROWS, rtol=1e-6)


def test_a_pandas_index_is_no_feature(tmp_path):
    frame = pandas.DataFrame(ROWS, columns=list("abc")).assign(customer=np.arange(40) ** 2)
    frame.set_index("customer").to_parquet(tmp_path / "t.parquet")
    with pytest.warns(vqkit.ColumnWarning, match="customer"):
        assert np.array_equal(vqkit.open_vectors(tmp_path / "t.parquet")[:], ROWS)


def test_years_above_decimals_are_a_header(tmp_path):
    np.savetxt(tmp_path / "t.csv", ROWS, "%.8f", ",", header="2019,2020,2021", comments="")
    np.testing.assert_allclose(vqkit.open_vectors(tmp_path / "t.csv")[:], ROWS, atol=1e-7)


def test_tensors_are_read_and_other_nested_vectors_refused(tmp_path):
    path, score = tmp_path / "t.parquet", ROWS[:, 0]
    tensors = arrow.FixedShapeTensorArray.from_numpy_ndarray(ROWS)
    parquet.write_table(arrow.table({"score": score, "vector": tensors}), path)
    assert np.array_equal(vqkit.open_vectors(path)[:], ROWS)
    structs = [{"type": 1, "values": row} for row in ROWS.tolist()]
    parquet.write_table(arrow.table({"score": score, "vector": structs}), path)
    with pytest.raises(vqkit.InputError, match=r"'vector'.*can't read"):
        vqkit.open_vectors(path)


def test_a_wide_table_is_unpacked_a_column_at_a_time(tmp_path):
    rows, path = blobs(5000, 200), tmp_path / "t.parquet"
    rows[4321, 7] = np.nan
    pandas.DataFrame(rows).add_prefix("f").to_parquet(path, row_group_size=4000)
    vectors = vqkit.open_vectors(path)
    assert not vectors.portable
    assert np.array_equal(vectors[[4999, 3]], rows[[4999, 3]])
    assert np.array_equal(vectors[:], rows, equal_nan=True)
    with pytest.raises(vqkit.InputError, match=r"t\.parquet, row 4321: column 7 is NaN"):
        vqkit.cluster(vectors, 4)


def test_ids_that_turn_into_text_late_are_all_text(tmp_path):
    ids = [*map(str, range(0, 300_000, 3)), "x"]
    (tmp_path / "t.csv").write_text("id,a,b\n" + "".join(f"{i},0.25,0.75\n" for i in ids))
    vectors = vqkit.open_vectors(tmp_path / "t.csv", side_columns=["id"])
    assert vectors.column("id").tolist() == ids
