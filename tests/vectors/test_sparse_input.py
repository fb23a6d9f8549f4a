"""SciPy's matrices and their files."""

import numpy as np
import pytest
from scipy import sparse

import vqkit
import vqkit.sklearn
from helpers import cli, cli_json, squared

FORMATS = ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")
RNG = np.random.default_rng(0)
COUNTS = RNG.integers(1, 9, (40, 60)) * (RNG.random((40, 60)) < 0.08)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_one_result(form, kind, folder):
    matrix = getattr(sparse, f"{form}_{kind}")(COUNTS)
    inputs = [matrix, matrix.astype(np.float32), [matrix.tocsr()[:9], matrix.tocsr()[9:]]]
    if form not in ("lil", "dok"):
        sparse.save_npz("rows.npz", matrix)
        inputs.append("rows.npz")
    expected = vqkit.cluster(sparse.csr_array(COUNTS), 3)
    for data in inputs:
        assert (vqkit.open_vectors(data)[:] == COUNTS).all()
        if form != "bsr":  # whose blocks may hold so many zeros that the rows count as dense
            assert (vqkit.cluster(data, 3).centers == expected.centers).all()


def test_repeated_entries_are_summed_and_the_matrix_is_left_as_it_is():
    parts = np.array([1, 2, 4, 8], "f4"), np.array([7, 3, 7, 0]), np.array([0, 3, 4])
    matrix = sparse.csr_array(parts, (2, 40))
    assert (vqkit.cluster(matrix, 1).centers == matrix.toarray().mean(axis=0)).all()
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([7, 3, 7, 0], [1, 2, 4, 8])


def test_rows_with_few_zeros_are_worked_on_as_dense_ones():
    rows = RNG.normal(size=(300, 8)).clip(0)
    ours, dense = (vqkit.cluster(data, 5).centers for data in (sparse.csr_array(rows), rows))
    assert (ours == dense).all()


@pytest.mark.parametrize(("value", "words"), [(np.nan, "NaN"), (1e300, "1e.300, which float32")])
def test_a_bad_value_is_named(value, words):
    with pytest.raises(vqkit.InputError, match=f"row 4: column 17 is {words}"):
        vqkit.train(sparse.coo_array(([1, value], ([0, 4], [2, 17])), (9, 50)), 2)


def test_bad_matrices_are_refused(folder):
    with pytest.raises(vqkit.InputError, match="not real numbers"):
        vqkit.train(sparse.csr_array(COUNTS * 1j), 2)
    with pytest.raises(vqkit.InputError, match="two-dimensional"):
        vqkit.train(sparse.coo_array(COUNTS[0]), 2)
    with pytest.raises(vqkit.InputError, match="no rows"):
        vqkit.train(sparse.csr_array((0, 9)), 2)
    with pytest.raises(vqkit.InputError, match="less than float32 can tell"):
        vqkit.train(sparse.csr_array(np.column_stack([COUNTS, 1e12 + np.arange(40)])), 2)
    sound = {
        "format": "csr",
        "shape": (2, 9),
        "data": [1, 2],
        "indices": [0, 8],
        "indptr": [0, 1, 2],
    }
    faults = {"indices": [0, 9]}, {"indptr": [0, 3, 2]}, {"format": "x"}, {"data": [1]}
    for fault in (*faults, {"format": "csc", "shape": (8, 2)}):
        np.savez("bad.npz", **sound | fault)
        with pytest.raises(vqkit.InputError, match=r"bad\.npz is.* damaged"):
            vqkit.open_vectors("bad.npz")


def test_the_commands_take_a_file_with_its_classes(folder):
    matrix = sparse.csr_array(COUNTS)
    parts = {
        name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape", "format")
    }
    np.savez("rows.npz", **parts, topic=np.arange(40) % 2)
    arguments = "--label-column", "topic", "-o", "found.npz", "--save-codebook", "book.h5"
    facts = cli_json("cluster", "rows.npz", "-k", 3, *arguments)
    assert facts["scoring"] == "sparse" and "nmi" in facts["scores"]
    exact = squared(COUNTS, vqkit.load_codebook("book.h5").centers)
    assert np.load("found.npz")["distances"][:, 0] == pytest.approx(exact.min(axis=1))
    cli("train", "rows.npz", "-k", 3, "-o", "trained.h5")
    cli("assign", "trained.h5", "rows.npz", "-o", "labels.npy")
    assert (np.load("labels.npy") == exact.argmin(axis=1)).all()


@pytest.mark.parametrize("distance", ["l2", "cosine", "inner-product"])
def test_the_estimator_says_the_same_of_sparse_and_dense_rows(distance):
    matrix, weights = sparse.csr_matrix(COUNTS), np.arange(1, 41)
    model = vqkit.sklearn.KMeans(3, distance=distance, random_state=0)
    model.fit(matrix, sample_weight=weights)
    assert model.inertia_ == pytest.approx(-model.score(COUNTS, sample_weight=weights))
    assert (model.predict(matrix) == model.labels_).all()
    assert model.transform(matrix) == pytest.approx(model.transform(COUNTS), abs=1e-5)
    assert model.partial_fit(matrix[:9]).inertia_ == pytest.approx(-model.score(COUNTS[:9]))
