"""The three hooks. Each returns a mapping from a name to a frozen dataclass.

The dataclass's fields are the method's options, and its docstring is its help. Hooks only
register: they are called once, never during training.
"""

from collections.abc import Mapping

import pluggy

from vqkit.contracts import Metric, Refiner, Seeder

hookspec = pluggy.HookspecMarker("vqkit")
hookimpl = pluggy.HookimplMarker("vqkit")


@hookspec
def vqkit_seeders() -> Mapping[str, type[Seeder]]:  # type: ignore[empty-body]
    """Methods that make a first partition."""


@hookspec
def vqkit_refiners() -> Mapping[str, type[Refiner]]:  # type: ignore[empty-body]
    """Methods that improve a partition."""


@hookspec
def vqkit_metrics() -> Mapping[str, type[Metric]]:  # type: ignore[empty-body]
    """Distances, and scores that judge a result."""
