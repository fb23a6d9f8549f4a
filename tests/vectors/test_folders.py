"""Folders with splits, benchmark sets under their published names, and files of ids."""

import h5py
import numpy as np
import pytest

import vqkit
from helpers import blobs, write_vecs
from vectors.advice import advised_keys
from vqkit.vectors.id_files import read_ids, read_neighbors

ROWS = blobs(60, 4)
NEIGHBORS = np.arange(30, dtype="<i4").reshape(10, 3)


def write(folder, files):
    for name, rows in files.items():
        (path := folder / name).parent.mkdir(exist_ok=True)
        if isinstance(rows, str):
            path.write_text(rows)
        elif name.endswith(".npy"):
            np.save(path, rows)
        else:
            parts = rows if isinstance(rows, list) else [rows]
            path.write_bytes(b"".join([np.array(parts[0].shape, "<u4"), *parts]))


def rows_of(*arguments, **options):
    return vqkit.open_vectors(*arguments, **options)[:].tolist()


@pytest.mark.parametrize("form", ["{}-0000{}-of-0000{}.npy", "{}/part-{}.npy", "split={}/{}.npy"])
def test_splits_are_never_merged(tmp_path, form):
    parts = [("train", 0), ("train", 1), ("test", 0), ("validation", 0)]
    names = [form.format(*part, 1 + (part[0] == "train")) for part in parts]
    write(tmp_path, dict(zip(names, np.split(ROWS, 4), strict=True)))
    write(tmp_path, {"README.txt": "Version 2", "metadata.jsonl": '{"a": 1}'})
    assert rows_of(tmp_path) == ROWS[:30].tolist()
    assert rows_of(tmp_path, role="query") == ROWS[30:45].tolist()
    assert rows_of(tmp_path, "validation/2-3") == ROWS[45:, 1:3].tolist()
    write(tmp_path, {"other.npy": ROWS})
    with pytest.raises(vqkit.InputError, match=r"also other\.npy"):
        vqkit.open_vectors(tmp_path)


def test_a_folder_of_one_split_is_read_and_of_others_refused(tmp_path):
    write(tmp_path, {"test-0.npy": ROWS})
    assert rows_of(tmp_path) == ROWS.tolist()
    write(tmp_path, {"dev-0.npy": ROWS[:5]})
    with pytest.raises(vqkit.InputError, match="no split named base or train") as refusal:
        vqkit.open_vectors(tmp_path)
    assert rows_of(tmp_path, *advised_keys(refusal)) == ROWS[:5].tolist()


@pytest.mark.parametrize(
    "names", [("query.private.fbin", "query.public.fbin"), ("query.10K.fbin", "query.1M.fbin")]
)
def test_versions_of_a_set_are_not_its_shards(tmp_path, names):
    write(tmp_path, dict(zip(names, [ROWS[:5], ROWS[5:]], strict=True)))
    with pytest.raises(vqkit.InputError, match="different sets") as refusal:
        vqkit.open_vectors(tmp_path, role="query")
    assert rows_of(tmp_path, *advised_keys(refusal), role="query") == ROWS[:5].tolist()


def test_a_cropped_base_is_the_base(tmp_path):
    write(tmp_path, {"base.1B.fbin.crop_nb_60": ROWS, "query.public.10K.fbin": ROWS[:10]})
    assert rows_of(tmp_path) == ROWS.tolist()
    with (tmp_path / "base.1B.fbin.crop_nb_60").open("r+b") as file:
        file.write(np.uint32(10**9).tobytes())  # as when it was cut by `head`
    assert rows_of(tmp_path) == ROWS.tolist()
    (tmp_path / "base.1B.fbin.crop_nb_60").rename(tmp_path / "base.1B.fbin.part")
    with pytest.raises(vqkit.InputError, match=r"data in base\.1B\.fbin\.part"):
        vqkit.open_vectors(tmp_path)


@pytest.mark.parametrize("name", ["bigann-10M", "query_gt100.bin", "gt100-heldout.30K.fbin"])
def test_ground_truths_under_their_published_names(tmp_path, name):
    distances = ROWS[:10, :3].copy()
    write(tmp_path, {name: [NEIGHBORS, distances], "base.fbin": ROWS, "query.fbin": ROWS[:10]})
    for source in (tmp_path / name, tmp_path)[: 1 + ("gt" in name)]:
        assert np.array_equal(read_neighbors(source), (NEIGHBORS, distances))
    assert rows_of(tmp_path / name) == NEIGHBORS.tolist()
    assert len(rows_of(tmp_path, role="query")) == 10


def save_table(path, **columns):
    frame = pytest.importorskip("pandas").DataFrame(columns)
    if path.suffix == ".lance":
        pytest.importorskip("lance").write_dataset(frame, path)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        options = {"index": False} if path.suffix == ".csv" else {}
        getattr(frame, f"to_{path.suffix[1:]}")(path, **options)
    return path


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "feather", "lance"])
@pytest.mark.parametrize("ids", [2**60 + NEIGHBORS.astype(int), NEIGHBORS.astype(str) + "-doc"])
def test_ids_and_neighbors_come_from_any_table(tmp_path, kind, ids):
    pytest.importorskip("pyarrow")
    first, lists = ids[:, 0].tolist(), ids.tolist()
    assert read_ids(save_table(tmp_path / f"1.{kind}", id=first)).tolist() == first
    both = save_table(tmp_path / f"2.{kind}", doc_id=first, neighbors=lists, text="x")
    assert read_ids(both).tolist() == first
    assert read_neighbors(both)[0].tolist() == lists
    ranks = save_table(tmp_path / f"3.{kind}", **{f"neighbor{n}": ids[:, n] for n in range(3)})
    assert read_neighbors(ranks)[0].tolist() == lists
    with pytest.raises(vqkit.InputError, match="which holds the ids"):
        read_ids(ranks)


def test_neighbors_from_arrays(tmp_path):
    write_vecs(tmp_path / "a.ivecs", NEIGHBORS)
    np.save(tmp_path / "a.npy", NEIGHBORS.astype(str))
    np.save(tmp_path / "floats.npy", ROWS)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(train=ROWS, test=ROWS[:10], neighbors=NEIGHBORS, distances=ROWS[:10, :3])
    assert read_neighbors(tmp_path / "a.ivecs")[0].tolist() == NEIGHBORS.tolist()
    assert read_neighbors(tmp_path / "a.npy")[0].tolist() == NEIGHBORS.astype(str).tolist()
    assert np.array_equal(read_neighbors(tmp_path / "a.h5"), (NEIGHBORS, ROWS[:10, :3]))
    with pytest.raises(vqkit.InputError, match="not the ids of true neighbors"):
        read_neighbors(tmp_path / "floats.npy")


@pytest.mark.parametrize(
    "names",
    [
        ("bge-base-train", "bge-base-test"),
        ("corpus-train", "corpus-test"),
        ("trainVectors", "TestVectors"),
        ("my training set", "my testing set"),
        ("xb", "xq"),
        ("corpus", "queries"),
        ("test/sift_base", "test/sift_query"),
    ],
)
def test_splits_under_the_names_that_people_give_them(tmp_path, names):
    write(tmp_path, {f"{names[0]}.npy": ROWS[:50], f"{names[1]}.npy": ROWS[50:]})
    assert rows_of(tmp_path) == ROWS[:50].tolist()
    assert rows_of(tmp_path, role="query") == ROWS[50:].tolist()


def test_a_models_name_merges_no_splits(tmp_path):
    write(tmp_path, {"e5-base-docs.npy": ROWS[:50], "e5-base-queries.npy": ROWS[50:]})
    with pytest.raises(vqkit.InputError, match="also e5-base-docs") as refusal:
        vqkit.open_vectors(tmp_path)
    assert rows_of(tmp_path, *advised_keys(refusal)) == ROWS[:50].tolist()
    write(tmp_path, {"e5-base-test.npy": ROWS, "ids.npy": ROWS})
    with pytest.raises(vqkit.InputError, match="different sets"):
        vqkit.open_vectors(tmp_path, "base")


def test_a_linked_folder_is_read_once(tmp_path):
    write(tmp_path, {"data/a.npy": ROWS[:20], "data/b/0.npy": ROWS[20:40], "far/c.npy": ROWS[40:]})
    for name, target in {"c": "../far", "d": "../far", "latest": "b", "up": ".."}.items():
        (tmp_path / "data" / name).symlink_to(target)
    assert rows_of(tmp_path / "data") == ROWS.tolist()


def test_a_file_beside_its_archive_is_read_once(tmp_path):
    pytest.importorskip("pyarrow")
    for name in ("a.csv", "a.csv.gz", "b.csv.gz"):
        np.savetxt(tmp_path / name, ROWS, delimiter=",")
    assert rows_of(tmp_path) == ROWS.tolist() * 2


@pytest.mark.parametrize(
    ("other", "fault"),
    [("part-2-of-3.npy", "2 of 3 shards"), ("_delta_log/0.npy", "deleted rows")],
)
def test_a_folder_whose_files_arent_the_whole_table_needs_a_pattern(tmp_path, other, fault):
    write(tmp_path, {"part-1-of-3.npy": ROWS, other: ROWS})
    with pytest.raises(vqkit.InputError, match=fault):
        vqkit.open_vectors(tmp_path)
    assert rows_of(tmp_path / "part-1*") == ROWS.tolist()
