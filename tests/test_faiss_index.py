"""Training and filling a user's own faiss index."""

import faiss
import numpy as np
import pytest

import vqkit.faiss
from helpers import recall, squared, unit
from vqkit.bench.synthetic import Topics
from vqkit.faiss import adding
from vqkit.faiss.polysemous import in_hamming_order
from vqkit.runtime.faiss_loader import serial_faiss

ROWS, QUERIES = Topics(16, 200).rows(6000, 1), Topics(16, 200).rows(1000, 2)
FACTORIES = [
    *("Flat", "IDMap,Flat", "HNSW8", "SQ8", "PQ4x4", "PQ8x4fs", "RQ1x5_2x4_Nfloat", "IVF32,Flat"),
    *("IVF32,SQ8", "IVF32,SQfp16", "IVF32,RaBitQ", "IVF32,PQ4np", "IVF32,PQ4x6np", "IVF32,PQ8x4fs"),
    *("IVF32,PQ8x4fsr", "IVF32,PQ8x4fs_64,RFlat", "IVF32,PQ8x4fs,Refine(SQ8)", "IVF32_HNSW8,Flat"),
    *("IVF32,RQ3x4_Nqint8", "IVF32,RQ4x4fsr_Nrq2x4", "PCAR8,IVF32,SQ8"),
    "IDMap2,IVF32,PQ8x4np,RFlat",
    *("IMI2x3,PQ4x4", "IVF64(RCQ2x3),Flat", "IVF32(PQ8x4fs,RFlat),Flat", "HNSW8,PQ4np"),
    *("IVF32,PQ2+2", "IVF32,PQ2x9np"),
]


@pytest.fixture(autouse=True)
def _one_faiss_thread():
    """On a busy machine, faiss's threads spend most of so small a job waiting for each other."""
    with serial_faiss():
        yield


def search(index, queries=QUERIES):
    if (lists := faiss.try_extract_index_ivf(index)) is not None:
        lists.nprobe = 8
    return index.search(queries, 10)


def filled(factory, metric=faiss.METRIC_L2, rows=ROWS):
    index = faiss.index_factory(16, factory, metric)
    vqkit.faiss.train(index, rows, threads=1)
    vqkit.faiss.add(index, rows, threads=1)
    return index


def add_by_faiss(index, rows):
    index.add_with_ids(rows, np.arange(len(rows))) if hasattr(index, "id_map") else index.add(rows)


@pytest.mark.parametrize(
    ("factory", "metric"),
    [(factory, faiss.METRIC_L2) for factory in FACTORIES]
    + [(f, faiss.METRIC_INNER_PRODUCT) for f in ("IVF32,Flat", "IVF32,PQ8x4", "L2norm,IVF32,SQ8")]
    + [("IVF32,Flat", faiss.METRIC_L1)],
)
def test_an_index_is_as_good_as_faiss_makes_it(factory, metric):
    rows = unit(ROWS) if metric == faiss.METRIC_INNER_PRODUCT else ROWS
    true = faiss.knn(QUERIES, rows, 10, metric)[1]
    ours, theirs = filled(factory, metric, rows), faiss.index_factory(16, factory, metric)
    theirs.train(rows)
    add_by_faiss(theirs, rows)
    found = search(ours)[1]
    # Two seeds of faiss differ by about 0.01 on so few rows. The benchmark holds us to 0.005.
    assert recall(found, true) > recall(search(theirs)[1], true) - 0.02
    assert ours.ntotal == 6000
    reopened = faiss.deserialize_index(faiss.serialize_index(ours))
    assert recall(search(reopened)[1], found) > 0.99


@pytest.mark.parametrize("factory", ["OPQ4,IVF32,PQ4x4", "OPQ4_8,PQ4x4fs", "OPQ6_18,PQ6x4,RFlat"])
def test_opq_is_a_rotation_that_beats_a_random_one(factory):
    index, true = filled(factory), faiss.knn(QUERIES, ROWS, 10)[1]
    outer = faiss.downcast_index(index.base_index) if "RFlat" in factory else index
    opq = faiss.downcast_VectorTransform(outer.chain.at(0))
    matrix = faiss.vector_to_array(opq.A).reshape(opq.d_out, 16)
    assert np.allclose(np.linalg.svd(matrix, compute_uv=False), 1, atol=1e-4)
    random = filled(f"RR{opq.d_out}," + factory.partition(",")[2])
    assert recall(search(index)[1], true) > recall(search(random)[1], true)


@pytest.mark.parametrize(
    "factory",
    [
        *("IVF32,Flat", "IVF32,SQ4", "IVF32,PQ8x4", "IVF32,PQ8x4fs", "IVF1,PQ8x4fsr"),
        *("IDMap2,PQ8x4", "IDMap,PCA8,IVF32,PQ1x4fs,RFlat", "PCA8,IVF32,RQ2x4_Nfloat"),
        *("IDMap,PQ8x4fs,Refine(PCA8,PQ4np)", "IMI2x3,PQ8x4", "IMI2x3,Flat", "IMI2x3,SQ8"),
    ],
)
def test_adding_in_blocks_gives_what_faiss_adds(factory, monkeypatch):
    monkeypatch.setattr(adding, "_BLOCK_BYTES", 64 * 1111)
    ours, ids = faiss.index_factory(16, factory), np.arange(6000) * 3 + (1 << 40)
    vqkit.faiss.train(ours, ROWS)
    theirs = faiss.deserialize_index(faiss.serialize_index(ours))
    theirs.add_with_ids(ROWS, ids)
    vqkit.faiss.add(ours, ROWS[:7], ids[:7])
    with monkeypatch.context() as patched:  # the rest must take our own path
        patched.setattr(type(ours), "add_with_ids", None)
        vqkit.faiss.add(ours, ROWS[7:], ids[7:])
    (distances, found), (expected, true) = search(ours), search(theirs)
    assert np.isclose(distances, expected, rtol=1e-3).mean() > 0.995 and recall(found, true) > 0.99
    if "IDMap2" in factory:
        assert np.allclose(ours.reconstruct(int(ids[-1])), theirs.reconstruct(int(ids[-1])))


@pytest.mark.parametrize("factory", ["PQ8x4np", "IVF32,RQ4x4fsr_Nrq2x4"])
def test_far_rows_dont_spoil_four_bit_tables(factory):
    rows = ROWS.copy()
    rows[::500], rows[1::600] = 1000 * rows[::500], -9999
    clean, spoilt = (
        recall(search(filled(factory, rows=given))[1], faiss.knn(QUERIES, given, 10)[1])
        for given in (ROWS, rows)
    )
    assert spoilt > clean - 0.04


@pytest.mark.parametrize("factory", ["RQ3x4", "PQ8x4np", "IVF32,PQ4x5np"])
def test_codes_for_inner_product_serve_long_rows(factory):
    rows = unit(ROWS) * np.random.default_rng(0).lognormal(0, 0.3, (6000, 1)).astype(np.float32)
    true = faiss.knn(QUERIES, rows, 10, faiss.METRIC_INNER_PRODUCT)[1]
    ours, theirs = (
        filled(factory, faiss.METRIC_INNER_PRODUCT, rows),
        faiss.index_factory(16, factory, faiss.METRIC_INNER_PRODUCT),
    )
    theirs.train(rows), theirs.add(rows)
    assert recall(search(ours)[1], true) > recall(search(theirs)[1], true)


def test_four_bit_tables_hold_rare_values():
    rows = np.zeros((6000, 16), np.float32)
    rows[::400] = ROWS[:15]
    rows[:, 0] = np.arange(6000) % 400 == 0
    rows[:, 14:] = 100 * (np.arange(6000) % 2)[:, None]  # so that those rows aren't far ones
    index = filled("PQ8x4np", rows=rows)
    assert np.allclose(index.sa_decode(index.sa_encode(rows)), rows, atol=1e-5)


@pytest.mark.parametrize("trained_by", ["vqkit", "someone else"])
def test_a_graph_of_centers_with_a_hub_loses_no_list(trained_by):
    """The hub is every other center's nearest, and has too few links to lead to them all."""
    centers = np.vstack([np.zeros(16), np.eye(16), -np.eye(16)]).astype(np.float32)
    rows = centers[np.arange(6000) % 33] + ROWS / ROWS.std() / 50
    index = faiss.index_factory(16, "IVF33_HNSW8,Flat")
    if trained_by != "vqkit":
        index.quantizer.add(centers)
    vqkit.faiss.train(index, rows)
    vqkit.faiss.add(index, rows)
    assert np.mean(search(index, rows[:330])[1][:, 0] == np.arange(330)) > 0.97
    found = index.quantizer.assign(index.quantizer.reconstruct_n(), 1)[:, 0]
    assert (np.mean(found == np.arange(33)) > 0.95) == (trained_by == "vqkit")


@pytest.mark.parametrize("kind", [faiss.DirectMap.Array, faiss.DirectMap.Hashtable])
@pytest.mark.parametrize("factory", ["IVF32,Flat", "IVF32,SQ8"])
def test_a_direct_map_stays_right(factory, kind):
    index = filled(factory)
    index.set_direct_map_type(kind)
    vqkit.faiss.add(index, ROWS[::-1])
    assert np.allclose(index.reconstruct(6000), ROWS[-1], atol=0.2)
    if kind == faiss.DirectMap.Array:
        with pytest.raises(vqkit.InputError, match="takes no ids"):
            vqkit.faiss.add(index, ROWS, np.arange(6000))


def test_polysemous_search_keeps_its_recall():
    true, found = faiss.knn(QUERIES, ROWS, 10)[1], {}
    theirs = faiss.index_factory(16, "IVF8,PQ4x6")
    theirs.train(ROWS), theirs.add(ROWS)
    for name, index in {
        "ours": filled("IVF8,PQ4x6"),
        "unordered": filled("IVF8,PQ4x6np"),
        "faiss": theirs,
    }.items():
        index.polysemous_ht = 7
        found[name] = recall(search(index)[1], true)
    assert found["ours"] > max(found["faiss"] - 0.02, found["unordered"] + 0.03)


def test_no_swap_improves_a_polysemous_numbering():
    ordered, numbers = in_hamming_order(ROWS[:16]), np.arange(16)
    assert sorted(ordered.tolist()) == sorted(ROWS[:16].tolist())
    between = squared(ordered, ordered)
    wanted = (between - between.mean()) / between.std() + 2

    def cost(a, b):
        swapped = np.where(numbers == a, b, np.where(numbers == b, a, numbers))
        return (0.5**wanted * (np.bitwise_count(swapped[:, None] ^ swapped) - wanted) ** 2).sum()

    assert min(cost(a, b) for a in numbers for b in numbers) > cost(0, 0) - 1e-4


def test_files_and_columns_serve_and_threads_change_nothing(folder):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    vectors = arrow.FixedSizeListArray.from_arrays(ROWS.ravel(), 16)
    parquet.write_table(arrow.table({"n": np.arange(6000) + 50, "v": vectors}), "rows.parquet")
    one, other = (faiss.index_factory(16, "PCA12,OPQ4,IVF32,PQ4x4") for _ in range(2))
    vqkit.faiss.train(one, "rows.parquet", threads=1)
    vqkit.faiss.add(one, "rows.parquet", "n", threads=1)
    vqkit.faiss.train(other, ROWS, threads=3)
    vqkit.faiss.add(other, ROWS, range(50, 6050), threads=3)
    assert np.array_equal(faiss.serialize_index(one), faiss.serialize_index(other))


def test_centers_that_the_index_has_are_kept():
    quantizer = faiss.IndexFlatL2(16)
    quantizer.add(ROWS[:32])
    index = faiss.IndexIVFPQ(quantizer, 16, 32, 4, 4)
    vqkit.faiss.train(index, ROWS)
    assert index.is_trained and np.array_equal(quantizer.reconstruct_n(), ROWS[:32])


def test_bad_input_leaves_the_index_as_it_was(monkeypatch):
    monkeypatch.setattr(adding, "_BLOCK_BYTES", 64 * 1000)
    index, spoilt = filled("IVF32,PQ8x4fs,RFlat"), ROWS.copy()
    before, spoilt[-1, 3] = faiss.serialize_index(index), np.nan
    for call, fault in [
        (lambda: vqkit.faiss.add(index, spoilt), "row 5999"),
        (lambda: vqkit.faiss.add(index, np.vstack([ROWS, ROWS[:1] * 1e25])), "row 6000 .* square"),
        (lambda: vqkit.faiss.add(index, ROWS, memory="10MB"), "the limit is 10MB"),
        (lambda: vqkit.faiss.train(faiss.index_factory(16, "PCA8,Flat"), ROWS[:5]), "too few"),
        (lambda: vqkit.faiss.add(index, ROWS[:, 1:]), "15 columns"),
        (lambda: vqkit.faiss.add(index, ROWS, range(6000)), "IDMap"),
        (lambda: vqkit.faiss.add(filled("IDMap,Flat"), ROWS[:2], ["a", "b"]), "integer ids"),
        (lambda: vqkit.faiss.add(faiss.index_factory(16, "SQ8"), ROWS), "isn't trained"),
        (lambda: vqkit.faiss.train(faiss.index_factory(16, "PQ4"), ROWS[:99]), "too few"),
        (lambda: vqkit.faiss.train("IVF32,Flat", ROWS), "must be a faiss.Index"),
    ]:
        with pytest.raises(vqkit.InputError, match=fault):
            call()
    assert np.array_equal(faiss.serialize_index(index), before)
