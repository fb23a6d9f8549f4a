"""Small indexes of each kind, built once."""

import copy
from functools import cache

import numpy as np

import vqkit
from helpers import blobs

ROWS, MORE = blobs(600, 8), blobs(400, 8, seed=1)
NAMES = [f"doc é{row}" for row in range(1000)]
KINDS = {
    "flat lists": ("IVF8,Flat", {}),
    "copies": ("IVF8,SQ8", {"spill": 0.5}),
    "capped": ("IVF8,Flat", {"spill": 0.3, "max_list_size": 400, "distance": "cosine"}),
    "fast scan": ("IVF8,PQ8x4fs", {"spill": 0.5}),
    "re-ranked": ("IVF8,PQ4x4fs,RFlat", {}),
    "projected, with copies": ("PCA6,IVF8,PQ6x4fs,Refine(SQ8)", {"spill": 0.5}),
    "on disk": ("IVF8,Flat", {"on_disk": True, "spill": 0.3}),
    "no lists": ("Flat", {}),
    "fast scan without lists": ("PQ8x4fs,RFlat", {}),
}


@cache
def _built(kind, strings):
    factory, options = KINDS[kind]
    return vqkit.build(ROWS, factory, ids=NAMES[:600] if strings else None, **options)


def small_index(kind, strings=True):
    return copy.deepcopy(_built(kind, strings))


def contents(index):
    """All that a user can see of its rows."""
    ids = index.ids
    found = index.search(ROWS[:20], 3)[1]
    return (
        ids.tolist(),
        index.get(ids).tobytes(),
        found.tolist(),
        np.ravel(index.list_sizes).tolist(),
    )


def files_in(folder):
    return sorted(path.name for path in folder.iterdir())
