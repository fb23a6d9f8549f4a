"""The registry, the contracts, and a third party's package."""

import importlib.metadata
import json
import shutil
import site
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import vqkit
from helpers import DISTANCES, REFINERS, ROOT, SEEDERS, blobs, cli, cli_json, python
from vqkit import testing
from vqkit.registry.plugins import Registry, installed


@pytest.mark.parametrize(
    "entry", [e for e in installed().entries if e.package == "vqkit"], ids=lambda entry: entry.name
)
def test_built_ins_pass_the_contract_checks(entry):
    getattr(testing, f"check_{entry.kind}")(entry.name)


def test_the_contract_checks_catch_an_unseeded_generator():
    careless = SimpleNamespace(
        seed=lambda rows, k, run: vqkit.Partition(
            labels=np.random.default_rng().permutation(len(rows)) % k
        )
    )
    with pytest.raises(AssertionError, match="two results"):
        testing.check_seeder(careless)


def test_plugins_lists_every_name_with_its_options():
    listing = {plugin["name"]: plugin for plugin in cli_json("plugins")["plugins"]}
    assert {*SEEDERS, *REFINERS, *DISTANCES} <= listing.keys()
    assert (listing["lloyd"]["package"], listing["lloyd"]["options"][0]["name"]) == (
        "vqkit",
        "passes",
    )
    assert "passes=300" in cli("plugins").stdout


def test_nested_options_are_read_and_written_back():
    spec = "bisecting:split=error,inner=(bisecting:inner=(lloyd:passes=5),passes=2)"
    refiner = installed().resolve("refiner", spec)
    assert refiner.inner.inner.passes == 5
    assert installed().describe(refiner) == spec


@dataclass(frozen=True)
class Returns:
    value: object = None

    def seed(self, rows, k, run):
        return self.value

    def fit(self, vectors, weights, run):
        return self.value


@pytest.mark.parametrize(
    ("kind", "value", "fault"),
    [
        ("seeder", np.ones((3, 16)), "not a Partition"),
        ("seeder", vqkit.Partition(), "neither"),
        ("seeder", vqkit.Partition(np.ones((2, 16))), r"shape \(2, 16\)"),
        ("seeder", vqkit.Partition(np.full((3, 16), np.nan)), "NaN"),
        ("seeder", vqkit.Partition(labels=np.full(100, 3)), "labels from 3 to 3"),
        ("seeder", vqkit.Partition(labels=np.zeros(100)), "float64 labels"),
        ("distance", None, "not a Space"),
        ("distance", vqkit.Space(scale=np.ones(3)), "scale"),
    ],
)
def test_a_broken_contract_names_the_plugin(kind, value, fault):
    with pytest.raises(vqkit.PluginError, match=f"the {kind} Returns broke its contract.*{fault}"):
        vqkit.cluster(blobs(100), 3, **{kind: Returns(value)})


def test_a_plugin_that_fails_to_import_costs_a_warning(monkeypatch):
    points = [
        importlib.metadata.EntryPoint("bad", "no_such_module", "vqkit"),
        *importlib.metadata.entry_points(group="vqkit"),
    ]
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: points)
    with pytest.warns(vqkit.PluginWarning, match="bad was skipped"):
        assert Registry().resolve("refiner", "lloyd").passes == 300


def test_a_clash_matters_only_when_the_name_is_asked_for():
    class Rival:
        @vqkit.hookimpl
        def vqkit_seeders(self):
            return {"random": Returns}

    registry = Registry()
    registry.add(Rival(), "rival")
    registry.resolve("seeder", "hierarchical")
    with pytest.raises(vqkit.InputError, match="rival/random or vqkit/random"):
        registry.resolve("seeder", "random")
    assert registry.resolve("seeder", "rival/random") == Returns()


@pytest.mark.skipif(shutil.which("uv") is None, reason="needs uv")
def test_the_example_package_works_once_installed(folder):
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, "env"], check=True)
    executable = str(folder / "env" / "bin" / "python")
    subprocess.run(
        [
            "uv",
            "pip",
            "install",
            "-q",
            "--python",
            executable,
            "--no-deps",
            ROOT / "plugins" / "example",
        ],
        check=True,
    )
    # vqkit itself comes from this environment, which keeps its compiled kernels.
    (next(folder.glob("env/lib/*/site-packages")) / "outer.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    np.save("rows.npy", blobs(600, 4))
    checks = (
        "t.check_seeder('farthest-first'); t.check_refiner('mini-batch');"
        " t.check_distance('mahalanobis')"
    )
    python("-c", f"import vqkit.testing as t; {checks}", executable=executable)
    plugins = [
        "--seeder",
        "farthest-first",
        "--refiner",
        "mini-batch:passes=2",
        "--distance",
        "mahalanobis",
    ]
    python(
        "-m",
        "vqkit",
        "train",
        "rows.npy",
        "-k",
        5,
        "-o",
        "book.h5",
        *plugins,
        executable=executable,
    )
    assert len(vqkit.build("rows.npy", codebook="book.h5")) == 600  # here, without the plugin
    record = json.loads(
        python(
            "-m",
            "vqkit.bench",
            "--data",
            "rows.npy",
            "--seeds",
            2,
            "--json",
            *plugins,
            executable=executable,
        ).stdout
    )
    assert [(run["refiner"], run["passes"]) for run in record["runs"]] == [
        ("mini-batch:passes=2,batch=1024", 2)
    ] * 2
