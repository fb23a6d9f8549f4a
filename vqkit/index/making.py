"""Training, filling and tuning one index, whether the caller named it or the build chose it."""

import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from vqkit.codebook.book import Codebook
from vqkit.codebook.codec import codec_of
from vqkit.codebook.codes.flat import FlatCodes
from vqkit.codebook.codes.product import ProductCodes
from vqkit.codebook.factory import Factory
from vqkit.codebook.to_faiss import make_layers
from vqkit.errors import InputError
from vqkit.index.choosing import Chooser
from vqkit.index.disk import new_lists_file
from vqkit.index.filling import add_rows
from vqkit.index.planning import Plan, routers
from vqkit.index.settings import Settings
from vqkit.index.stored import Stored
from vqkit.index.survey import Survey
from vqkit.index.trials import Coding, Trials
from vqkit.index.tuner import Tuner
from vqkit.index.tuning import Tuning
from vqkit.index.wishes import Wishes
from vqkit.runtime.arrays import Array
from vqkit.runtime.memory import format_size
from vqkit.training.entry import train_factory
from vqkit.training.job import Job
from vqkit.training.quantizer import check_factory, fit_quantizer, with_router

_TRIES = 4  # of plans whose real index falls short. The margin doubles each time
_CLEAR_GAIN = 0.003  # in recall, for which a cosine index's codes are ranked by L2


class Made(NamedTuple):
    stored: Stored
    codebook: Codebook
    tuning: Tuning


@dataclass(frozen=True)
class Maker:
    job: Job
    survey: Survey
    wishes: Wishes
    numbers: Array
    """The id that faiss gives each row."""
    names: Array | None

    def named(self, factory: Factory, book: Codebook | None) -> Made:
        """The index of a factory string. `book` is its codebook, or has its centers."""
        job, wishes, spill = self.job, self.wishes, self.wishes.spills[0]
        if book is None or book.parsed_factory != factory:
            book = train_factory(job, factory, book if book and book.centers is not None else None)
        if job.space.inner_product and factory.codes != FlatCodes():
            book = self._best_ranking(book)
        wishes = replace(wishes, has_offset=book.offset is not None)
        wishes.require_size(factory, spill)
        if len(wishes.spills) > 1 and factory.lists:
            spill = Chooser(self.survey, replace(wishes, lists=factory.lists), book).best_spill(
                book
            )
        return self._fill(book, spill, wishes.recall)

    def _best_ranking(self, book: Codebook) -> Codebook:
        """An inner product magnifies a code's error along the row, and L2 distance doesn't."""
        factory = book.parsed_factory
        ways = [Coding(factory)]
        if isinstance(factory.codes, ProductCodes):
            ways.append(Coding(factory, anisotropic=True))
        if self.survey.may_rank_by_l2 and factory.refine != FlatCodes():
            with suppress(InputError):  # some codes can only give inner products
                factory.check(self.wishes.dim, inner_product=False)
                ways.append(Coding(factory, ranked_by_l2=True))
        if len(ways) == 1:
            return book
        trials = Trials(self.wishes, self.survey, factory.lists, book)

        def recall(way: Coding) -> float:
            curve = trials.judge(trials.searching_as(book, way)).recall
            found = float(curve[0] if factory.refine is None else curve.mean())
            if factory.refine is not None and factory.refine != FlatCodes():
                found *= trials.refine_share(factory.refine, way.ranked_by_l2)
            return found - _CLEAR_GAIN * way.ranked_by_l2

        return trials.searching_as(book, max(ways, key=recall))

    def chosen(self, given: Codebook | None) -> Made:
        """The fastest index for the wishes. `given` has its centers."""
        job, wishes, coarse = self.job, self.wishes, given
        if coarse is None and job.given_centers is not None:
            coarse = train_factory(job, Factory(wishes.lists or 0))
        chooser = Chooser(self.survey, wishes, coarse)
        plan, tries = chooser.choose(), _TRIES
        while True:
            if coarse is None or coarse.parsed_factory.lists != plan.factory.lists:
                coarse = train_factory(job, Factory(plan.factory.lists))
            made = self._fill(self._train(chooser, plan, coarse), plan.spill, wishes.target)
            tuning, tries = replace(made.tuning, alternatives=chooser.alternatives(plan)), tries - 1
            if tuning.reached or not chooser.reaches(plan) or not tries:
                break
            if (other := chooser.choose_again(plan, tuning.recall)) is None:
                break
            plan = other
            del made  # its memory goes before the next one's comes
        least = None if tuning.reached or wishes.max_size is None else chooser.least_size()
        if least is not None and not wishes.fits(least.factory, least.spill):
            size = format_size(least.size)
            advice = f'max_size="{size}" (--max-size {size}) would reach it, with {least.factory}.'
            tuning = replace(tuning, advice=advice)
        return made._replace(tuning=tuning)

    def _train(self, chooser: Chooser, plan: Plan, coarse: Codebook) -> Codebook:
        job, factory = self.job, replace(plan.factory, router=0)
        if not self.wishes.has_offset:  # no room was left for one, as the rows lie near enough
            coarse = replace(coarse, offset=None)
        check_factory(job, factory)
        book = chooser.trials.searching_as(
            fit_quantizer(job, factory, coarse, quickly=True), plan.design.coding
        )
        cost = partial(chooser.planner.cost_with_router, plan)
        # A router's errors depend on the centers, so it is tried on the real ones.
        counts = [
            count
            for count in routers(factory, self.wishes.dim)
            if self.wishes.fits(replace(factory, router=count), plan.spill)
            and cost(count) < cost(0)
        ]
        if not counts:
            return book
        books = [book, *(with_router(book, count, job.run) for count in counts)]
        needed = chooser.trials.probes_needed(books, (1 + self.wishes.target) / 2)
        costs = [cost(*pair) for pair in zip([0, *counts], needed, strict=True)]
        return books[int(np.argmin(costs))]

    def _fill(self, book: Codebook, spill: float, target: float | None) -> Made:
        job, wishes, factory = self.job, self.wishes, book.parsed_factory
        wishes.require_memory(factory, spill)
        size, lists_file = wishes.size_of(factory, spill), None
        if wishes.on_disk:
            lists_file = new_lists_file(wishes.on_disk, size)
        if job.options.progress:
            rows = f"{len(job.vectors):,} rows, {job.distance}"
            print(
                f"Building {factory} of {rows}: about {format_size(size)}",
                file=sys.stderr,
                flush=True,
            )
        settings = Settings(
            str(factory),
            job.distance,
            spill=spill,
            max_list_size=wishes.max_list_size,
            parallel_error=book.parallel_error,
            ranked_by_l2=book.ranked_by_l2,
        )
        layers = make_layers(book).frozen()
        if not layers.has_lists or layers.exact is not None:
            layers = replace(layers, ids=np.empty(0, np.int64))
        filled = add_rows(
            layers, settings, job.vectors, self.numbers, job.workers, lists_file, codec_of(book)
        )
        layers = filled.layers
        layers.precompute(job.run.memory)
        tuning = Tuner(job, self.survey, factory, filled, self.numbers).tune(target)
        if tuning.nprobe is not None:
            layers.core.nprobe = tuning.nprobe
        index = replace(layers, k_factor=tuning.k_factor or layers.k_factor).assemble()
        return Made(Stored(index, filled.settings, self.names, lists_file), book, tuning)
