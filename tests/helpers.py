import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from vqkit.cli import main

ROOT = Path(__file__).parent.parent
SMALL = ROOT.parent / "shared" / "datasets" / "small"

SEEDERS = [
    "hierarchical",
    "random",
    "kmeans++",
    "global",
    "fast-global",
    "density-first",
    "density-peak",
    "random-label",
]
REFINERS = ["neighbor-move", "lloyd", "fast-move", "best-move", "bisecting", "none"]
DISTANCES = ["l2", "cosine", "inner-product", "entropy-weighted"]


def blobs(count=2000, dim=16, centers=20, spread=0.5, seed=0):
    rng = np.random.default_rng(seed)
    middles = np.random.default_rng(99).normal(size=(centers, dim))
    return (
        middles[rng.integers(centers, size=count)] + spread * rng.normal(size=(count, dim))
    ).astype(np.float32)


def squared(rows, centers):
    """All squared distances, in float64 and without shortcuts."""
    rows, centers = np.asarray(rows, np.float64), np.asarray(centers, np.float64)
    return np.stack([np.square(rows - center).sum(axis=1) for center in centers], axis=1)


def means_of(rows, labels, k, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    return np.array(
        [
            np.average(rows[labels == j].astype(np.float64), 0, weights[labels == j])
            for j in range(k)
        ]
    )


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def table(small, name):
    values = np.loadtxt(next(small.rglob(f"{name}.csv")), delimiter=",", skiprows=1)
    return values[:, :-1], values[:, -1].astype(int)


def write_vecs(path, rows):
    with Path(path).open("wb") as file:
        for row in rows:
            file.write(np.int32(len(row)).tobytes() + row.tobytes())


def recall(found, true):
    return np.mean(
        [len(set(a) & set(b)) / len(b) for a, b in zip(found.tolist(), true.tolist(), strict=True)]
    )


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def python(*arguments, executable=sys.executable, **environment):
    done = subprocess.run(
        [executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done
