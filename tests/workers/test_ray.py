"""A real Ray cluster of two nodes on 127.0.0.1."""

import os
import signal
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

import vqkit
from helpers import ROOT, blobs, cli
from vqkit.workers.ray import RayWorkers
from vqkit.workers.starting import start_workers

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on the loopback address
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT / "tests" / "workers")]),
}


@pytest.fixture(scope="module")
def address():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        # Even with the dashboard and usage reports off, this process asks which cloud it is in.
        patch.setattr(
            pytest.importorskip("ray._private.node").Node, "start_api_server", lambda *_, **__: None
        )
        cluster = pytest.importorskip("ray.cluster_utils").Cluster()
        for _ in range(2):
            cluster.add_node(
                num_cpus=1,
                node_ip_address="127.0.0.1",
                include_dashboard=False,
                object_store_memory=200_000_000,
            )
        yield cluster.address
        cluster.shutdown()


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for number in range(3):
        np.save(folder / f"{number}.npy", blobs(100_000, 16, 200, seed=number).astype(np.float16))
    return folder


def test_the_manuals_commands_run(address, shards, folder):
    page = (ROOT / "docs" / "scale.md").read_text(encoding="utf-8")
    commands = [line for line in page.splitlines() if line.startswith("vqkit") and "--ray" in line]
    for command in commands:
        for written, ours in {
            "/data/shards": shards,
            65536: 20,
            "PQ32": "PQ2",
            "auto": address,
        }.items():
            command = command.replace(str(written), str(ours))
        cli(*command.split()[1:])
    assert vqkit.load_index("index.faiss").factory == "IVF20,PQ2"


@pytest.fixture(scope="module")
def joined(address):
    """The address, with this process connected. Each new connection starts its workers anew."""
    ray = pytest.importorskip("ray")
    ray.init(address, log_to_driver=False, logging_level="ERROR")
    yield address
    ray.shutdown()


def test_a_cluster_gives_the_local_bytes(joined, shards, folder):
    assert joined.startswith("127.0.0.1:")
    for place, options in (("here", []), ("there", ["--ray", joined])):
        cli(
            "train",
            shards,
            "-k",
            200,
            "--full-passes",
            1,
            "--distance",
            "cosine",
            "-o",
            f"{place}.h5",
            *options,
        )
        cli("cluster", shards, "-k", 200, "-o", f"{place}-clusters.npy", *options)
        cli("assign", "here.h5", shards, "-o", f"{place}-labels.npy", *options)
        cli(
            "build",
            shards,
            "--factory",
            "OPQ4,IVF200,PQ4",
            "--spill",
            0.3,
            "-o",
            f"{place}.faiss",
            *options,
        )
    for path in folder.glob("here*"):
        assert path.read_bytes() == (folder / path.name.replace("here", "there")).read_bytes(), (
            path.name
        )


def test_an_array_travels_with_its_tasks(joined):
    rows = blobs(150_000)
    assert np.array_equal(
        vqkit.cluster(rows, 30, ray=joined).centers, vqkit.cluster(rows, 30).centers
    )


def test_sparse_rows_give_the_local_bytes(joined):
    matrix = pytest.importorskip("scipy.sparse").random(3000, 400, 0.02, "csr", random_state=0)
    here, there = (
        vqkit.cluster(matrix, 6, distance="cosine", sample=1000, ray=ray) for ray in (None, joined)
    )
    assert np.array_equal(here.centers, there.centers)
    assert np.array_equal(here.labels, there.labels)
    assert np.array_equal(here.codebook.assign(matrix, ray=joined), here.labels)


def test_a_cap_gives_the_local_bytes(joined, folder):
    np.save("rows.npy", blobs(6000))
    here, there = (
        vqkit.cluster("rows.npy", 10, max_cluster_size=620, ray=ray) for ray in (None, joined)
    )
    assert there.sizes.max() <= 620
    assert np.array_equal(here.labels, there.labels)


def test_a_workers_fault_is_an_input_error(joined, folder):
    np.save("bad.npy", np.vstack([blobs(500), np.full((1, 16), np.nan)]))
    with pytest.raises(vqkit.InputError, match=r"bad\.npy, row 500"):
        vqkit.train("bad.npy", 4, ray=joined)


def die_once(marker, block, run):
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return block.load(run).sum(dtype=np.float64)


def test_a_killed_worker_changes_nothing(joined, shards, tmp_path):
    vectors, blocks = vqkit.open_vectors(shards), vqkit.spans(300_000, 50_000)
    with vqkit.Run() as run, start_workers(run, joined) as workers:
        sums = list(workers.map_blocks(partial(die_once, tmp_path / "died"), vectors, blocks, ""))
    assert (tmp_path / "died").exists()
    assert sums == [vectors.read(rows).sum(dtype=np.float64) for rows in blocks]


def test_a_lost_node_or_object_is_an_input_error_but_a_bug_is_not():
    faults = pytest.importorskip("ray").exceptions
    lost = faults.ObjectLostError("ab", None, "")
    raised = dict.fromkeys(
        [
            faults.NodeDiedError("gone"),
            faults.LocalRayletDiedError(),
            lost,
            faults.RayTaskError("task", "", lost).as_instanceof_cause(),
        ],
        vqkit.InputError,
    )
    raised[faults.RayTaskError("task", "", KeyError()).as_instanceof_cause()] = KeyError
    workers = object.__new__(RayWorkers)
    for fault, expected in raised.items():
        workers._ray = Mock(exceptions=faults, get=Mock(side_effect=fault))
        with pytest.raises(expected):
            workers._result(None)
