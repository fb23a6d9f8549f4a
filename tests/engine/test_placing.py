"""Placing all rows by a route, without scoring them against all centers."""

import faiss
import numpy as np
import pytest

import vqkit
from vqkit.bench.synthetic import Topics
from vqkit.engine.labelling.placer import plan_placing
from vqkit.engine.scorer import Scorer
from vqkit.workers.local import Workers


@pytest.mark.parametrize(("dim", "stretch"), [(48, 1), (48, 500), (16, 1)])
def test_placing_is_narrowed_and_loses_almost_no_recall(dim, stretch, monkeypatch):
    scales, k = np.where(np.arange(dim) < 2, stretch, 1).astype("f4"), 2500
    rows, queries = Topics(dim).rows(200_000, 1) * scales, Topics(dim).rows(2000, 2) * scales
    rows[123] *= 50  # beyond the range of eight bits
    book, vectors, scored = vqkit.train(rows, k, sample=50_000), vqkit.open_vectors(rows), []

    def counting(scorer, table, tiles, candidates=None, scan=Scorer.nearest):
        listed = len(table.values) if candidates is None else candidates.widths[tiles.groups]
        scored.append(np.sum(np.diff(tiles.starts) * listed))
        return scan(scorer, table, tiles, candidates)

    with vqkit.Run() as run:
        placer = plan_placing(vectors, book.centers, Workers(run))
        monkeypatch.setattr(Scorer, "nearest", counting)
        placed = placer.labels(vectors, run)
    assert (
        placer.route.are_lost(placer.route.follow(placer.scorer(vectors, vqkit.Run()))).mean() < 0.2
    )
    assert 0 < sum(scored) / 2 < len(rows) * k / 3

    exact = faiss.knn(rows, book.centers, 1)[1][:, 0]
    true, probes = faiss.knn(queries, rows, 10)[1], faiss.knn(queries, book.centers, 8)[1]
    for nprobe in (1, 8):
        exact_recall, our_recall = (
            (lists[true][..., None] == probes[:, None, :nprobe]).any(axis=2).mean()
            for lists in (exact, placed)
        )
        assert our_recall >= exact_recall - 0.002
    assert placed[123] == exact[123]


def test_a_route_for_more_centers_has_more_levels_and_no_wider_hops():
    rows = Topics(24).rows(30_000, 1)
    with vqkit.Run() as run:
        few, many = (
            plan_placing(
                vqkit.open_vectors(np.tile(rows, (10, 1))), rows[:k] * 0.9, Workers(run)
            ).route
            for k in (2000, 20_000)
        )
    assert (len(few.hops), len(many.hops)) == (3, 4)
    assert max(hop.candidates.widths.max() for hop in many.hops) <= 256
