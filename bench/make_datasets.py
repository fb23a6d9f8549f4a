# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "faiss-cpu", "h5py", "opencv-python-headless", "onnxruntime",
#                 "tokenizers<1", "huggingface_hub"]
# ///
"""Make the real benchmark sets from Debian packages and one public model.

    apt-get update && uv run bench/make_datasets.py [NAME ...]

They go to $VQKIT_DATA, or ~/.cache/vqkit-data. docs/benchmarks.md describes and credits them.
"""

import gzip
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import faiss
import h5py
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
QUERIES, NEIGHBORS = 10_000, 100
WALLPAPERS = [
    "mate-backgrounds",
    "plasma-workspace-wallpapers",
    "ukui-wallpapers",
    "lomiri-wallpapers-16.04",
    "lomiri-wallpapers-20.04",
]


def extract(work: Path, *packages: str) -> Path:
    """The folder /usr/share of these packages, which aren't installed."""
    subprocess.run(["apt-get", "-qq", "download", *packages], check=True, cwd=work)
    for archive in sorted(work.glob("*.deb")):
        subprocess.run(["dpkg-deb", "--extract", archive, work], check=True)
    return work / "usr" / "share"


def hold_out(rows: Array, most: int | None = None) -> tuple[Array, Array]:
    """The base and the queries, after a fixed shuffle."""
    queries, base = np.split(np.random.default_rng(0).permutation(rows), [QUERIES])
    return base[:most], queries


def save_hdf5(path: Path, base: Array, queries: Array, distance: str = "euclidean") -> None:
    """In the layout of ann-benchmarks."""
    base, queries = base.astype(np.float32), queries.astype(np.float32)
    squared, neighbors = faiss.knn(queries, base, NEIGHBORS)
    with h5py.File(path, "w") as file:
        file.attrs["distance"] = distance
        file.update(train=base, test=queries, neighbors=neighbors.astype(np.int32))
        file["distances"] = np.sqrt(squared) if distance == "euclidean" else squared / 2


def photographs(work: Path) -> Iterator[Path]:
    """Each wallpaper once, at its largest."""
    sizes: dict[str, list[Path]] = {}
    for path in sorted(extract(work, *WALLPAPERS).rglob("*.jpg")):
        if not path.is_symlink():
            themed = re.search(r"([^/]+)/contents/", path.as_posix())
            sizes.setdefault(
                themed[1] if themed else re.sub(r"_(3840x2160|5640x3172)$", "", path.stem), []
            ).append(path)
    yield from sorted(
        max(reversed(paths), key=lambda path: path.stat().st_size) for paths in sizes.values()
    )


def photo_sift(work: Path, target: Path) -> None:
    import cv2

    detector, found = cv2.SIFT_create(nfeatures=60_000, contrastThreshold=0.004), []
    for path in photographs(work):
        gray = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        shrink = min(3200 / max(gray.shape), 1.0)
        _, descriptors = detector.detectAndCompute(
            cv2.resize(gray, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA), None
        )
        found += [] if descriptors is None else [descriptors]
    base, queries = hold_out(np.concatenate(found), 1_000_000)
    tables = {
        "base.fvecs": base,
        "query.fvecs": queries,
        "groundtruth.ivecs": faiss.knn(queries, base, NEIGHBORS)[1].astype(np.int32),
    }
    target.mkdir()
    for name, table in tables.items():
        np.insert(table.view(np.int32), 0, table.shape[1], axis=1).tofile(target / f"sift_{name}")


def glosses(work: Path) -> list[str]:
    """WordNet's definitions, each after its word, and its example sentences."""
    texts = set()
    for path in (extract(work, "wordnet-base") / "wordnet").glob("data.*"):
        for word, gloss in re.findall(
            r"^(?:\S+ ){4}(\S+) .*? \| (.*)$", path.read_text(), re.MULTILINE
        ):
            definition, *examples = gloss.strip().split('; "')
            texts |= {f"{word.replace('_', ' ')}: {definition}"} | {
                text.strip('"') for text in examples
            }
    return sorted(texts)


def wordnet_minilm(work: Path, target: Path) -> None:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    model, vocabulary = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
        for name in ("onnx/model.onnx", "tokenizer.json")
    )
    session, tokenizer = onnxruntime.InferenceSession(model), Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_length=48)
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(glosses(work))]
    lengths, rows = np.array(list(map(len, tokens))), np.empty((len(tokens), 384), np.float32)
    for length in np.unique(lengths):  # texts of one length need no padding
        alike = np.flatnonzero(lengths == length)
        for batch in np.array_split(alike, 1 + len(alike) // 64):
            ids = np.array([tokens[row] for row in batch])
            inputs = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": 0 * ids,
            }
            rows[batch] = session.run(None, inputs)[0].mean(axis=1)
    faiss.normalize_L2(rows)
    save_hdf5(target, *hold_out(rows), "angular")


def fashion_mnist(work: Path, target: Path) -> None:
    folder = extract(work, "dataset-fashion-mnist") / "datasets" / "fashion-mnist"
    base, queries = (
        np.frombuffer(
            gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:], np.uint8
        ).reshape(-1, 28 * 28)
        for part in ("train", "t10k")
    )
    save_hdf5(target, base, queries)


def _tiles(work: Path, side: int, each: int) -> Array:
    """Random squares of color pixels from every photograph."""
    import cv2

    rng, tiles = np.random.default_rng(0), []
    for path in photographs(work):
        image = cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_2)
        windows = np.lib.stride_tricks.sliding_window_view(image, (side, side), axis=(0, 1))
        tiles.append(
            windows[
                rng.integers(windows.shape[0], size=each), rng.integers(windows.shape[1], size=each)
            ].reshape(each, -1)
        )
    return np.concatenate(tiles)


def photo_patches(work: Path, target: Path) -> None:
    save_hdf5(target, *hold_out(_tiles(work, 8, 2500), 100_000))


def photo_colors(work: Path, target: Path) -> None:
    save_hdf5(target, *hold_out(_tiles(work, 1, 10_000), 400_000))


def wordnet_letters(work: Path, target: Path) -> None:
    """Sparse counts: how often each pair of letters occurs in a gloss."""
    texts = glosses(work)[::2]
    counts = np.zeros((len(texts), 26 * 26), np.uint8)
    for row, text in zip(counts, texts, strict=True):
        for pair in re.findall(r"(?=([a-z]{2}))", text.lower()):
            row[26 * (ord(pair[0]) - ord("a")) + ord(pair[1]) - ord("a")] += 1
    save_hdf5(target, *hold_out(counts))


RECIPES: dict[str, tuple[Callable[[Path, Path], None], str]] = {
    "photo-sift": (photo_sift, ""),
    "wordnet-minilm": (wordnet_minilm, "-384-angular.hdf5"),
    "fashion-mnist": (fashion_mnist, "-784-euclidean.hdf5"),
    "photo-patches": (photo_patches, "-192-euclidean.hdf5"),
    "photo-colors": (photo_colors, "-3-euclidean.hdf5"),
    "wordnet-letters": (wordnet_letters, "-676-euclidean.hdf5"),
}


def main(names: list[str]) -> None:
    if unknown := set(names) - RECIPES.keys():
        sys.exit(f"unknown sets: {', '.join(unknown)}. Choose from: {', '.join(RECIPES)}.")
    folder = Path(os.environ.get("VQKIT_DATA", "~/.cache/vqkit-data")).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or RECIPES:
        make, ending = RECIPES[name]
        target = folder / (name + ending)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=folder) as work:
                make(Path(work), Path(work, "made"))
                Path(work, "made").rename(target)
        print(target)


if __name__ == "__main__":
    main(sys.argv[1:])
