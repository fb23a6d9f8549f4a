"""Train vector-quantization codebooks, and build faiss indexes with them.

Names load when they are first used, so importing this package costs almost nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from vqkit.version import __version__ as __version__

_NAMES = {
    # For users.
    "training": ["cluster", "train"],
    "result": ["Clustering"],
    "codebook.book": ["Codebook", "load_codebook"],
    "inspection": ["inspect"],
    "exports": ["export"],
    "index.building": ["build"],
    "index.index": ["Index", "load_index"],
    "vectors.base": ["Vectors"],
    "vectors.opening": ["open_vectors"],
    "errors": [
        "InputError",
        "PluginError",
        "ColumnWarning",
        "EmptyClusterWarning",
        "PluginWarning",
        "RecallWarning",
    ],
    # For plugins.
    "arrays": ["Array", "row_blocks", "spans"],
    "hookspecs": ["hookimpl"],
    "plugin_options": ["option"],
    "contracts": ["ChoosesK", "Distance", "Metric", "Partition", "Refiner", "Score", "Seeder"],
    "guard": ["refine"],
    "rows": ["Rows"],
    "run": ["Run"],
    "space": ["Space"],
    "scoring.scorer": ["Clusters", "Scorer", "Tally"],
    "scoring.tiles": ["Candidates", "Found", "Tiles", "cluster_sizes"],
    "scoring.neighbors": ["Neighborhood", "fit_neighborhood", "neighbor_lists"],
    "scoring.coverage": ["Coverage"],
    "scoring.route": ["rough_labels"],
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}

if TYPE_CHECKING:
    from vqkit.arrays import Array as Array, row_blocks as row_blocks, spans as spans
    from vqkit.codebook.book import Codebook as Codebook, load_codebook as load_codebook
    from vqkit.contracts import (
        ChoosesK as ChoosesK,
        Distance as Distance,
        Metric as Metric,
        Partition as Partition,
        Refiner as Refiner,
        Score as Score,
        Seeder as Seeder,
    )
    from vqkit.errors import (
        ColumnWarning as ColumnWarning,
        EmptyClusterWarning as EmptyClusterWarning,
        InputError as InputError,
        PluginError as PluginError,
        PluginWarning as PluginWarning,
        RecallWarning as RecallWarning,
    )
    from vqkit.exports import export as export
    from vqkit.guard import refine as refine
    from vqkit.hookspecs import hookimpl as hookimpl
    from vqkit.index.building import build as build
    from vqkit.index.index import Index as Index, load_index as load_index
    from vqkit.inspection import inspect as inspect
    from vqkit.plugin_options import option as option
    from vqkit.result import Clustering as Clustering
    from vqkit.rows import Rows as Rows
    from vqkit.run import Run as Run
    from vqkit.scoring.coverage import Coverage as Coverage
    from vqkit.scoring.neighbors import (
        Neighborhood as Neighborhood,
        fit_neighborhood as fit_neighborhood,
        neighbor_lists as neighbor_lists,
    )
    from vqkit.scoring.route import rough_labels as rough_labels
    from vqkit.scoring.scorer import Clusters as Clusters, Scorer as Scorer, Tally as Tally
    from vqkit.scoring.tiles import (
        Candidates as Candidates,
        Found as Found,
        Tiles as Tiles,
        cluster_sizes as cluster_sizes,
    )
    from vqkit.space import Space as Space
    from vqkit.training import cluster as cluster, train as train
    from vqkit.vectors.base import Vectors as Vectors
    from vqkit.vectors.opening import open_vectors as open_vectors
else:
    __all__ = ["__version__", *_MODULE_OF]

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'vqkit' has no attribute {name!r}")
        value = globals()[name] = getattr(
            importlib.import_module(f"vqkit.{_MODULE_OF[name]}"), name
        )
        return value

    def __dir__() -> list[str]:
        return __all__
