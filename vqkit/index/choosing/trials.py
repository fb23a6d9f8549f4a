"""Trying lists and codes on a sample, against the true neighbors of one survey.

Lists are judged by where the true neighbors fall among centers that are trained briefly. Codes are
judged in a small real index of each query's nearest rows, where farther ones stand for many.
"""

import copy
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from vqkit.codebook.book import Codebook
from vqkit.codebook.codec import Codec, codec_of
from vqkit.codebook.codes.base import Codes
from vqkit.codebook.codes.product import ProductCodes
from vqkit.codebook.codes.trainer import Trainer
from vqkit.codebook.factory import Factory
from vqkit.codebook.to_faiss import make_layers
from vqkit.index.choosing.coding import Coding
from vqkit.index.measuring.curves import (
    CodeCurve,
    ListCurve,
    deep_probes,
    list_curve,
    nearly_all,
    probe,
)
from vqkit.index.measuring.survey import Survey, take_rows
from vqkit.index.placing import Placement, place_rows
from vqkit.index.recall import Truth, in_lines
from vqkit.index.searching import as_one_index, search
from vqkit.index.wishes import Wishes
from vqkit.registry.plugins import installed
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import serial_faiss
from vqkit.training.coarse import fit_centers
from vqkit.training.options import DEFAULT_REFINER, DEFAULT_SEEDER
from vqkit.training.projection import Projections
from vqkit.training.quantizer import (
    TrainingPoints,
    anisotropic,
    fit_tables,
    nearest_lists,
    with_refine,
)
from vqkit.vectors.base import ArrayVectors
from vqkit.workers.local import Workers

# Each comparison is between candidates on the same neighbors, so few of those are enough.
_NEIGHBORS_FOR_LISTS, _NEIGHBORS_FOR_CODES, _FEWEST_QUERIES = 6000, 2560, 24
_MOST_VALUES = 12_000_000  # in any one set of rows, so that wide rows take no more memory
_ROWS_PER_CENTER, _PASSES = 32, 4  # of trial centers
_SIZING_ROWS = 3072  # to estimate the lists' sizes from
_ROWS_PER_CODE, _CODE_PASSES = 128, 5


class Trials:
    """`coarse` has the centers to try codes with. Without it, `lists` centers are trained."""

    def __init__(self, wishes: Wishes, survey: Survey, lists: int, coarse: Codebook | None) -> None:
        job, self._target, self._with_copies = wishes.job, wishes.target, max(wishes.spills) > 0
        self._job, self._run = job, job.run.child("trials").quiet()
        at, most_rows = survey.at, _MOST_VALUES // job.vectors.dim
        count = min(_NEIGHBORS_FOR_LISTS, most_rows // 2) // at
        self._survey = survey.first(max(_FEWEST_QUERIES, count))
        count = min(_NEIGHBORS_FOR_CODES // at, most_rows // (2 * survey.near.shape[1]))
        self._few = survey.first(max(_FEWEST_QUERIES, count))
        self.first_lists, self._coarse = lists, coarse
        registry = installed()
        self._plugins = Trainer(
            registry.resolve("seeder", DEFAULT_SEEDER), registry.resolve("refiner", DEFAULT_REFINER)
        ).with_passes(_PASSES)
        self.centers, self._placed = cache(self._centers), cache(self._place)
        self._homes, self._sample_lists = cache(self._place_rivals), cache(self._place_sample)
        self._probes = cache(self._probe)
        self.lists, self.codes = cache(self._list_curve), cache(self._code_curve)
        self.refine_share, self._tables = cache(self._refine_share), cache(self._train_tables)

    @cached_property
    def _sample(self) -> Array:
        """Raw rows in random order."""
        size = min(8192, max(1024, _MOST_VALUES // 2 // self._job.vectors.dim))
        rows = self._job.sample(size, "trials")[1].load(self._run)
        return np.asarray(rows[self._run.child("order").rng.permutation(len(rows))])

    @cached_property
    def points(self) -> Array:
        """A sample of the rows, in the space."""
        return self._job.space.apply(self._sample)

    @cached_property
    def projections(self) -> Projections:
        return Projections(self.points, self._job.space.inner_product, self._run)

    def _centers(self, lists: int) -> Codebook:
        if self._coarse is not None:
            return self._coarse
        job = copy.copy(self._job)
        job.run, job.seeder, job.refiner = self._run, self._plugins.seeder, self._plugins.refiner
        size = max(_ROWS_PER_CENTER * lists, 4096)
        job.options = replace(job.options, sample=None)  # this keeps to a memory limit
        if job.run.memory.has_room(2 * size * (5 * job.vectors.dim + 128)):
            _, job.vectors, job.weights = job.sample(size, "centers")
            job.held_out, job.workers = None, Workers(self._run)
        fit = fit_centers(job, lists, 0)
        offset = None if job.space.unit_centers else fit.sums.far_mean()
        return Codebook(
            job.distance, job.vectors.dim, job.space, Factory(lists), fit.centers, offset
        )

    @cached_property
    def _truth(self) -> Truth:
        truth = self._survey.truth
        return Truth(truth.ids[:, : 2 * truth.at], truth.at)

    @cached_property
    def _judged(self) -> tuple[ArrayVectors, Array]:
        """Some of the sample and then the true neighbors, and the place of each of those."""
        rows, places = np.unique(self._truth.ids.clip(0), return_inverse=True)
        sizing = self._sample[:_SIZING_ROWS]
        return ArrayVectors(np.vstack([sizing, take_rows(self._job, rows)])), places + len(sizing)

    def _place(self, lists: int, with_seconds: bool) -> Placement:
        codec = self._flat_codec(self.centers(lists))
        return place_rows(codec, self._judged[0], with_seconds, Workers(self._run))

    def _probe(self, lists: int) -> Array:
        layers = self._flat_codec(self.centers(lists)).layers
        homes = [self._placed(lists, self._with_copies).firsts[self._judged[1]]]
        return deep_probes(
            layers, self._survey.queries, homes, self._truth, self._target, self._run
        )

    @staticmethod
    def _flat_codec(book: Codebook) -> Codec:
        flat = Factory(book.parsed_factory.lists)
        return codec_of(replace(book, parsed_factory=flat, rotation=None))

    def _list_curve(self, lists: int, spill: float) -> ListCurve:
        firsts, seconds, losses = self._placed(lists, self._with_copies or spill > 0)
        probes = self._probes(lists)
        sizing, homes = min(len(self._sample), _SIZING_ROWS), [firsts]
        if spill and seconds is not None and losses is not None:
            worst = np.quantile(losses[:sizing], spill, method="lower")
            homes.append(np.where(losses <= worst, seconds, -1))
        sizes = np.bincount(np.hstack([home[:sizing] for home in homes]) + 1, None, lists + 1)[1:]
        homes = [home[self._judged[1]] for home in homes]
        return list_curve(probes, homes, sizes * (len(self._job.vectors) / sizing), self._truth)

    @cached_property
    def _rivals(self) -> tuple[Array, Array]:
        """The numbers and the raw values of the rows that codes are tried on."""
        rows = np.unique(np.hstack([self._few.near, self._few.far]))
        return rows[rows >= 0], take_rows(self._job, rows[rows >= 0])

    def _place_rivals(self, lists: int) -> tuple[Array, int, float]:
        """The rivals' lists, an ample nprobe, and the share of true neighbors that it reaches."""
        codec, (numbers, rows) = self._flat_codec(self.centers(lists)), self._rivals
        homes = place_rows(codec, ArrayVectors(rows), False, Workers(self._run)).firsts
        queries, truth = self._few.queries, self._few.truth
        true_homes = [homes[np.searchsorted(numbers, truth.ids)]]
        probes = deep_probes(codec.layers, queries, true_homes, truth, self._target, self._run)
        curve = list_curve(probes, true_homes, np.ones(lists), truth)
        nprobe = curve.nprobe_for(nearly_all(self._target))
        return homes, nprobe, curve.at(nprobe)

    def _place_sample(self, lists: int, rows: int) -> Array:
        return nearest_lists(self._job, self.points[:rows], self.centers(lists).require_centers())

    def _train_tables(self, factory: Factory) -> Codebook:
        book = replace(
            self.centers(factory.lists), parsed_factory=factory, rotation=None, dropped_mean=None
        )
        codes, lists = factory.codes, None
        rows = _ROWS_PER_CODE << (codes.bits if isinstance(codes, ProductCodes) else 8)
        if codes.residual or book.space.inner_product:
            lists = self._sample_lists(factory.lists, rows)
        trainer = replace(self._plugins, quick_passes=_CODE_PASSES)
        return fit_tables(
            book, TrainingPoints(self.points[:rows], lists), self.projections, trainer, self._run
        )

    def _code_curve(self, coding: Coding, lists: int) -> CodeCurve:
        book = self._tables(replace(coding.factory, lists=lists))
        return self.judge(self.searching_as(book, coding))

    def searching_as(self, book: Codebook, coding: Coding) -> Codebook:
        book = replace(book, ranked_by_l2=coding.ranked_by_l2, parallel_error=None)
        return anisotropic(self._job, book, self.points) if coding.anisotropic else book

    def judge(self, book: Codebook) -> CodeCurve:
        """How well a codebook's codes rank the true neighbors, before any re-ranking."""
        bare = replace(book.parsed_factory, links=0, router=0, refine=None)
        layers = make_layers(replace(book, parsed_factory=bare))
        (numbers, rows), few = self._rivals, self._few
        homes, nprobe, listed = self._homes(bare.lists) if bare.lists else (None, None, 1.0)
        codec = Codec(layers, book.parallel_error)
        codes = codec.with_lists(codec.codes(ArrayVectors(rows), self._run, homes), homes)
        with serial_faiss():
            layers.core.add_sa_codes(codes)
        layers = layers.frozen()
        if layers.fast_scan:
            layers.precompute(self._run.memory)
        # Other queries' rivals fill some places, in proportion to their share of all rows.
        most = int(CodeCurve.perfect(few.at).hits[-1])
        depth = min(most, 2 * few.near.shape[1] + 2 * most * len(rows) // len(self._job.vectors))
        queries = ArrayVectors(few.queries)
        found = search(as_one_index(layers), queries, depth, False, self._run, nprobe)[1]
        found = np.where(found < 0, -3, numbers[found])
        counts = in_lines(found, few.near) + few.thinning * in_lines(found, few.far)
        return CodeCurve.of(in_lines(found, few.truth.ids), counts, few.at, listed)

    def _refine_share(self, codes: Codes, ranked_by_l2: bool) -> float:
        """The recall of re-ranking by these codes, given all true neighbors and their next rows."""
        few, (numbers, rows), job = self._few, self._rivals, self._job
        coarse = self.centers(self.first_lists)
        book = Codebook(job.distance, job.vectors.dim, job.space, Factory(), offset=coarse.offset)
        layers = make_layers(with_refine(book, codes, self.points, self._plugins, self._run))
        near = few.near[:, : 2 * few.at + 10]
        with serial_faiss():
            stored = layers.exact.sa_encode(
                layers.outer(rows[np.searchsorted(numbers, near.ravel())])
            )
            decoded = layers.exact.sa_decode(stored).reshape(*near.shape, -1)
        points = layers.outer(few.queries)[:, None]
        if job.space.inner_product and not ranked_by_l2:
            costs = -np.vecdot(decoded, points)
        else:
            decoded -= points
            costs = np.vecdot(decoded, decoded)
        order = np.argsort(np.where(near < 0, np.inf, costs), axis=1, kind="stable")
        return few.truth.recall(np.take_along_axis(near, order, 1))

    def probes_needed(self, books: list[Codebook], recall: float) -> list[float]:
        """For codebooks that differ in their routers alone, the nprobe that holds this recall, as
        a multiple of the first one's, which has no router."""
        rows, places = self._judged
        codec = codec_of(books[0])
        homes = place_rows(codec, rows, False, Workers(self._run)).firsts[places]
        points, truth = codec.layers.transform(self._survey.queries), self._truth
        sizes = np.ones(books[0].parsed_factory.lists)
        probes = deep_probes(codec.layers, self._survey.queries, [homes], truth, recall, self._run)
        exact = list_curve(probes, [homes], sizes, truth)
        nprobe, needed = exact.nprobe_for(recall), [1.0]
        for book in books[1:]:
            layers = make_layers(book)
            routed = probe(layers.core.quantizer, points, nprobe, self._run)
            reached = list_curve(routed, [homes], sizes, truth).recall[-1]
            equal = np.interp(reached, np.r_[0, exact.recall[:nprobe]], np.arange(nprobe + 1))
            needed.append(nprobe / max(float(equal), 1e-9))
        return needed
