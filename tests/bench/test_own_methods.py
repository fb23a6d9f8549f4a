"""The benchmark and the contract checks, as the author of a new method uses them."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from click.testing import CliRunner

import vqkit
import vqkit.testing
from helpers import blobs
from vqkit.bench import curves
from vqkit.bench.__main__ import main
from vqkit.cli.plots import panels


@pytest.fixture(autouse=True)
def _files(folder):
    classes = np.arange(300) % 3
    labelled = np.c_[10 * np.eye(3)[classes] + blobs(300, 3, 1), classes]
    np.savetxt("a.csv", labelled, "%g", ",", header="x,y,z,Class", comments="")
    np.save("b.npy", blobs(400, 4))


def bench(arguments, status=0):
    if "a.csv" in arguments:
        pytest.importorskip("pyarrow")
    result = CliRunner().invoke(
        main, [*arguments.split(), "--quick", "--json"], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return (json.loads(result.stdout)["tables"] if status == 0 else None), result.stderr


def test_every_data_and_k_is_run_and_labelled_files_are_scored(folder):
    pytest.importorskip("matplotlib")
    tables, said = bench("--seeder kmeans++ --refiner lloyd --data a.csv --data b.npy -k 3 -k 5")
    assert [title.partition("]")[0] for title in tables] == [
        f"[{name}, k = {k}" for name in ("a.csv", "b.npy") for k in (3, 5)
    ]
    (a3,), (a5,), (b3,), (b5,) = tables.values()
    assert (a3["nmi"], a3["accuracy"]) == (1, 1) and a5["nmi"] < 1 and "nmi" not in b3
    assert b5["distortion"] < b3["distortion"]
    assert len(list(folder.glob("vqkit-bench/*.png"))) == 4 and "warning" not in said


@pytest.mark.parametrize(
    ("suite", "count"), [("global", 1), ("density-peak", 1), ("label-move", 3), ("methods", 1)]
)
def test_a_method_joins_a_papers_tables(suite, count, monkeypatch):
    monkeypatch.setattr("vqkit.bench.report.Report.plot", lambda *_, **__: None)
    for flag, name in (("--seeder", "hierarchical"), ("--refiner", "lloyd:passes=1")):
        tables, said = bench(f"{suite} {flag} {name} --data a.csv -k 4")
        assert sum(name in json.dumps(rows) for rows in tables.values()) == count
        assert "no use" not in said


def test_no_flag_is_ignored_in_silence():
    assert "takes no --seeder" in bench("race --seeder random", status=2)[1]
    assert "unknown seeder" in bench("global --seeder nonesuch", status=2)[1]
    said = bench("compare --memory 1GB --key x --seeds 1")[1]
    assert [line.split()[-1] for line in said.splitlines() if "no use" in line] == [
        "--key",
        "--memory",
    ]
    assert (
        "--only nothing matches none of these: b.npy"
        in bench("global --data b.npy --only nothing")[1]
    )


def test_close_methods_stay_apart_beside_one_that_is_far_off():
    pytest.importorskip("matplotlib")
    falling = np.array([1.05, 1.02, 1])
    with panels("passes.png") as (axes,):
        curves.draw_passes(axes, {"a": falling, "b": falling * 1.01, "c": falling * 500}, "")
    to_share = axes.transData + axes.transAxes.inverted()
    heights = [to_share.transform(line.get_xydata()[-1])[1] for line in axes.lines]
    assert heights[0] >= 0 and heights[0] + 0.1 < heights[1] < heights[2] < 1
    assert list(axes.get_xticks()) == [1, 2, 3]


@dataclass(frozen=True)
class Averaging:
    weighted: bool
    gives_centers: bool

    def refine(self, rows, k, seeder, run):
        centers, points = seeder.seed(rows, k, run).centers_for(rows, k), rows.array()
        for _ in range(5):
            labels = rows.fill_empty(rows.nearest(centers)[0], k)
            own = rows if self.weighted else vqkit.Rows(vqkit.open_vectors(points), run)
            centers = own.means(labels, k, idle=centers)
        return vqkit.Partition(centers if self.gives_centers else None, labels)


@pytest.mark.parametrize("gives_centers", [False, True])
def test_check_refiner_catches_one_that_ignores_weights(gives_centers):
    vqkit.testing.check_refiner(Averaging(True, gives_centers))
    with pytest.raises(AssertionError, match="no weights"):
        vqkit.testing.check_refiner(Averaging(False, gives_centers))
