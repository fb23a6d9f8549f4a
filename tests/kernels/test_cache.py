"""Compiled kernels are kept between runs, wherever vqkit is installed and whatever runs it."""

import platform
import shutil

import pytest
from llvmlite.binding import get_host_cpu_features

from helpers import ROOT, python

NOTICE = "compiling kernels"
SCAN = """
import numpy as np, vqkit
rows = np.random.default_rng(0).integers(256, size=(9000, 32))
with vqkit.Run() as run:
    scorer = vqkit.Rows(vqkit.open_vectors(rows), run).scorer(8)
    tiles = vqkit.Tiles.of(np.arange(len(rows), dtype=np.int32))
    labels = scorer.nearest(scorer.table(scorer.means_at(rows[:8])), tiles).labels
print(scorer.coded, np.bincount(labels), vqkit.__file__)
"""


def test_the_cache_works_where_the_package_cant_be_written_to(folder):
    shutil.copytree(ROOT / "vqkit", "site/vqkit", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "site/vqkit/kernels/__pycache__").touch()  # unlike a mode, this also stops root
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(folder / "home"))
    first, second = (
        python("-c", SCAN, PYTHONPATH="site", NUMBA_CACHE_DIR="", **homes) for _ in range(2)
    )
    assert "site" in first.stdout and first.stdout == second.stdout
    assert (first.stderr.count(NOTICE), second.stderr) == (1, "")
    assert list((folder / "home").rglob("*.nbi"))


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not get_host_cpu_features()["avx2"], reason="needs AVX2"
)
def test_an_older_processor_doesnt_load_a_newer_ones_kernels(folder):
    older = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}
    runs = [
        python("-c", SCAN, NUMBA_CACHE_DIR=str(folder), **processor)
        for processor in ({}, older, {})
    ]
    assert [NOTICE in run.stderr for run in runs] == [True, True, False]
    assert len({run.stdout for run in runs}) == 1 and runs[0].stdout.startswith("True")
