"""Codebooks in the forms that other tools take."""

import faiss
import numpy as np
import pytest

import vqkit
from helpers import blobs, recall, squared, unit

ROWS, NEW = blobs(1500) + 2, blobs(300, seed=1) + 2


@pytest.mark.parametrize("suffix", [".npy", ".fvecs", ".fbin"])
def test_exported_centers_find_the_same_lists(tmp_path, suffix):
    book, path = vqkit.train(ROWS, 8), tmp_path / f"centers{suffix}"
    vqkit.export(book, path)
    read = {
        ".npy": np.load,
        ".fvecs": lambda p: np.fromfile(p, "<f4").reshape(8, 17)[:, 1:],
        ".fbin": lambda p: np.fromfile(p, "<f4", offset=8).reshape(8, 16),
    }
    assert np.array_equal(faiss.knn(NEW, read[suffix](path), 1)[1][:, 0], book.assign(NEW))


@pytest.mark.parametrize(
    ("factory", "distance"), [("IVF8,PQ8", "l2"), ("IVF8,PQ8", "cosine"), ("IVF8,PQ16x4", "l2")]
)
def test_lance_searches_with_our_tables(tmp_path, factory, distance):
    lance, arrow = pytest.importorskip("lance"), pytest.importorskip("pyarrow")
    book, path = vqkit.train(ROWS, factory, distance=distance), tmp_path / "rows.lance"
    lance.write_dataset(
        arrow.table(
            {
                "id": np.arange(len(ROWS)),
                "v": arrow.FixedSizeListArray.from_arrays(ROWS.ravel(), 16),
            }
        ),
        path,
    )
    vqkit.export(book, path)
    dataset, decoded = lance.dataset(path), book.decode(book.encode(ROWS))
    found = np.array(
        [
            dataset.to_table(nearest={"column": "v", "q": q, "k": 10, "nprobes": 8})[
                "id"
            ].to_numpy()
            for q in NEW[:20]
        ]
    )
    assert (
        recall(
            found,
            np.argsort(
                squared(unit(NEW[:20]) if distance == "cosine" else NEW[:20], decoded), axis=1
            )[:, :10],
        )
        > 0.9
    )


@pytest.mark.parametrize(
    ("factory", "distance", "fault"),
    [
        ("OPQ4,IVF8,PQ4", "l2", "without OPQ"),
        ("IVF8,Flat", "l2", "IVFk,PQm"),
        ("IVF8,PQ4", "inner-product", "residuals"),
        ("IVF8,PQ4", "entropy-weighted", "no such distance"),
    ],
)
def test_what_lance_cant_express_is_refused(tmp_path, factory, distance, fault):
    with pytest.raises(vqkit.InputError, match=fault):
        vqkit.export(vqkit.train(ROWS, factory, distance=distance), tmp_path / "rows.lance")


def test_lance_columns_of_tensors_and_of_bfloat16(tmp_path):
    lance, arrow = pytest.importorskip("lance"), pytest.importorskip("pyarrow")
    rounded = ROWS.astype(pytest.importorskip("ml_dtypes").bfloat16)
    halves = pytest.importorskip("lance.arrow").BFloat16Array.from_numpy(rounded.ravel())
    columns = {
        "tensor": arrow.FixedShapeTensorArray.from_numpy_ndarray(ROWS),
        "brain": arrow.FixedSizeListArray.from_arrays(halves, 16),
    }
    lance.write_dataset(arrow.table(columns), path := tmp_path / "rows.lance")
    book = vqkit.train(path, "IVF8,PQ4", key="tensor")
    vqkit.export(book, path, key="tensor")
    nearest = {"column": "tensor", "q": ROWS[7], "k": 10}
    assert (
        7 in lance.dataset(path).to_table(nearest=nearest, with_row_id=True)["_rowid"].to_pylist()
    )
    assert np.array_equal(vqkit.open_vectors(path, "brain")[5:], rounded[5:].astype("f4"))
    with pytest.raises(vqkit.InputError, match="bfloat16, which Lance can't index"):
        vqkit.export(book, path, key="brain")


def test_an_export_never_replaces_an_index(folder):
    index = vqkit.build(ROWS, "IVF8,Flat")
    index.save("index.faiss")
    for book in ("index.faiss", index, index.codebook):
        with pytest.raises(vqkit.InputError, match="would be lost"):
            vqkit.export(book, "index.faiss")
    assert len(vqkit.load_index("index.faiss")) == len(ROWS)
    for _ in range(2):  # an earlier export may be replaced
        vqkit.export("index.faiss", "empty.faiss")
