from . import constants as constants, faiss as faiss, sklearn as sklearn, testing as testing
from .codebook.book import Codebook as Codebook, load_codebook as load_codebook
from .contracts import (
    ChoosesK as ChoosesK,
    ClusteringView as ClusteringView,
    Distance as Distance,
    Metric as Metric,
    Partition as Partition,
    Refiner as Refiner,
    Score as Score,
    Seeder as Seeder,
)
from .engine.backend import (
    Backend as Backend,
    CenterTable as CenterTable,
    Clusters as Clusters,
    Frame as Frame,
    Tally as Tally,
)
from .engine.coverage import Coverage as Coverage
from .engine.labelling.route import rough_labels as rough_labels
from .engine.labelling.tree import Tree as Tree
from .engine.lloyd import (
    divide_groups as divide_groups,
    join_factors as join_factors,
    lloyd_in_groups as lloyd_in_groups,
)
from .engine.neighbors import (
    Neighborhood as Neighborhood,
    fit_neighborhood as fit_neighborhood,
    neighbor_lists as neighbor_lists,
)
from .engine.rows import Rows as Rows
from .engine.scorer import Scorer as Scorer
from .engine.sparse import SparseScorer as SparseScorer
from .engine.sums import Sums as Sums
from .engine.tiles import (
    Candidates as Candidates,
    Found as Found,
    Tiles as Tiles,
    cluster_sizes as cluster_sizes,
)
from .errors import (
    ColumnWarning as ColumnWarning,
    EmptyClusterWarning as EmptyClusterWarning,
    InputError as InputError,
    PluginError as PluginError,
    PluginWarning as PluginWarning,
    RecallWarning as RecallWarning,
)
from .exports.targets import export as export
from .hookspecs import hookimpl as hookimpl
from .index.building import build as build
from .index.index import Index as Index, load_index as load_index
from .registry.guard import refine as refine
from .registry.options import option as option
from .runtime.arrays import Array as Array, row_blocks as row_blocks, spans as spans
from .runtime.drawing import draw_distinct as draw_distinct
from .runtime.run import Run as Run
from .training.drift import Inspection as Inspection, inspect as inspect
from .training.entry import cluster as cluster, train as train
from .training.result import Clustering as Clustering
from .vectors.base import Vectors as Vectors
from .vectors.opening import open_vectors as open_vectors
from .vectors.space import Space as Space
from .version import __version__ as __version__
