"""The built-in methods. They load by entry point, and use only what any plugin can."""

import vqkit
from vqkit_plugins.metrics import class_scores, distances, internal_scores
from vqkit_plugins.metrics.entropy_weighted import EntropyWeighted
from vqkit_plugins.refiners.bisecting import Bisecting
from vqkit_plugins.refiners.label_moves import BestMove, FastMove
from vqkit_plugins.refiners.lloyd import Lloyd
from vqkit_plugins.refiners.neighbor_move import NeighborMove
from vqkit_plugins.refiners.none import NoRefiner
from vqkit_plugins.seeders.density_first import DensityFirst
from vqkit_plugins.seeders.density_peak import DensityPeak
from vqkit_plugins.seeders.fast_global import FastGlobalKMeans
from vqkit_plugins.seeders.global_kmeans import GlobalKMeans
from vqkit_plugins.seeders.hierarchical import Hierarchical
from vqkit_plugins.seeders.kmeans_plus_plus import KMeansPlusPlus
from vqkit_plugins.seeders.random_label import RandomLabel
from vqkit_plugins.seeders.random_rows import RandomRows


@vqkit.hookimpl
def vqkit_seeders() -> dict[str, type[vqkit.Seeder]]:
    return {
        "hierarchical": Hierarchical,
        "random": RandomRows,
        "kmeans++": KMeansPlusPlus,
        "global": GlobalKMeans,
        "fast-global": FastGlobalKMeans,
        "density-first": DensityFirst,
        "density-peak": DensityPeak,
        "random-label": RandomLabel,
    }


@vqkit.hookimpl
def vqkit_refiners() -> dict[str, type[vqkit.Refiner]]:
    return {
        "neighbor-move": NeighborMove,
        "lloyd": Lloyd,
        "fast-move": FastMove,
        "best-move": BestMove,
        "bisecting": Bisecting,
        "none": NoRefiner,
    }


@vqkit.hookimpl
def vqkit_metrics() -> dict[str, type[vqkit.Metric]]:
    return {
        "l2": distances.L2,
        "cosine": distances.Cosine,
        "inner-product": distances.InnerProduct,
        "entropy-weighted": EntropyWeighted,
        "distortion": internal_scores.Distortion,
        "imbalance": internal_scores.Imbalance,
        "entropy": class_scores.Entropy,
        "f-measure": class_scores.FMeasure,
        "rand": class_scores.Rand,
        "adjusted-rand": class_scores.AdjustedRand,
        "jaccard": class_scores.Jaccard,
        "nmi": class_scores.Nmi,
        "accuracy": class_scores.Accuracy,
    }
