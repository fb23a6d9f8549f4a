"""Runs of one method over many seeds, and their summary."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

import vqkit
from vqkit.bench.measure import brief
from vqkit.bench.report import Row
from vqkit.registry.guard import checked_partition
from vqkit.registry.options import split_spec
from vqkit.registry.plugins import installed
from vqkit.runtime.arrays import Array

UNTIL_CONVERGED = "lloyd:passes=10000"


@dataclass
class _WatchedSeeder:
    """Records a seeder's time and, where it seeds the whole problem, its distortion."""

    seeder: vqkit.Seeder
    k: int
    seconds: list[float] = field(default_factory=list)
    overhead: float = 0.0
    distortion: float | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.seeder, name)

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> vqkit.Partition:
        start = time.perf_counter()
        partition = checked_partition(
            "seeder", self.seeder, self.seeder.seed(rows, k, run), rows, k
        )
        self.seconds.append((seeded := time.perf_counter()) - start)
        if k == self.k:
            self.distortion = rows.sums(partition.labels_for(rows), k).distortion(
                partition.centers_for(rows, k)
            )
            self.overhead = time.perf_counter() - seeded
        return partition


def with_passes(refiner: str, passes: int) -> vqkit.Refiner:
    """A refiner with this many passes, if it has that option and its text doesn't set it."""
    plugin = installed().resolve("refiner", refiner)
    is_open = hasattr(plugin, "passes") and "passes" not in split_spec(refiner)[1]
    return cast(vqkit.Refiner, replace(plugin, passes=passes) if is_open else plugin)


def trials(
    rows: Array,
    k: int,
    seeder: str,
    refiner: str | vqkit.Refiner,
    seeds: Iterable[int],
    truth: Array | None = None,
    scores: Sequence[str] = (),
    **options: Any,
) -> list[Row]:
    """A record of each run, on all rows."""
    registry, records = installed(), []
    plugins = {
        "seeder": registry.resolve("seeder", seeder),
        "refiner": registry.resolve("refiner", refiner),
    }
    described = {kind: registry.describe(plugin, defaults=True) for kind, plugin in plugins.items()}
    vqkit.cluster(rows[:300], min(k, 3), **plugins, **options)  # a warm-up
    for seed in seeds:
        watched, start = _WatchedSeeder(plugins["seeder"], k), time.perf_counter()
        result = vqkit.cluster(
            rows, k, watched, plugins["refiner"], sample="all", seed=seed, **options
        )
        seconds = time.perf_counter() - start - watched.overhead
        records.append(
            {
                **described,
                "k": k,
                "seed": seed,
                "first distortion": watched.distortion,
                "distortion": result.distortion,
                "passes": len(result.history),
                "seeding seconds": sum(watched.seconds),
                "seconds": seconds,
                **{name: result.score(name, truth) for name in scores},
                "history": result.history,
            }
        )
    return records


def mean(records: list[Row], name: str, digits: int = 5) -> float | None:
    values = [record[name] for record in records if record[name] is not None]
    return brief(float(np.mean(values)), digits) if values else None


def summary(records: list[Row]) -> Row:
    """Means over the runs, with the standard deviations of distortion and time."""

    def deviation(name: str) -> float | None:
        return (
            brief(float(np.std([r[name] for r in records], ddof=1)), 2)
            if len(records) > 1
            else None
        )

    return {
        "first distortion": mean(records, "first distortion"),
        "distortion": mean(records, "distortion", 6),
        "std": deviation("distortion"),
        "passes": mean(records, "passes", 3),
        "seeding seconds": mean(records, "seeding seconds", 2),
        "seconds": mean(records, "seconds", 3),
        "seconds std": deviation("seconds"),
    }
