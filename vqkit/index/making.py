"""Training, filling and tuning one index, whether the caller named it or the build chose it."""

import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from vqkit.codebook.book import Codebook
from vqkit.codebook.codec import codec_of
from vqkit.codebook.codes.flat import FlatCodes
from vqkit.codebook.factory import Factory
from vqkit.codebook.to_faiss import make_layers
from vqkit.errors import InputError
from vqkit.index.choosing.chooser import Chooser
from vqkit.index.choosing.coding import Coding, good_codings
from vqkit.index.choosing.planning import Plan, routers
from vqkit.index.choosing.trials import Trials
from vqkit.index.filling import fill
from vqkit.index.measuring.survey import Survey
from vqkit.index.measuring.tuner import Tuner
from vqkit.index.store.disk import ListsFile, new_lists_file
from vqkit.index.store.settings import Settings
from vqkit.index.store.tuning import Tuning
from vqkit.index.wishes import Wishes
from vqkit.runtime.arrays import Array
from vqkit.runtime.memory import format_size
from vqkit.training.entry import train_factory
from vqkit.training.job import Job
from vqkit.training.quantizer import check_factory, fit_quantizer, with_router

_TRIES = 4  # of plans whose real index falls short. The margin doubles each time


class Made(NamedTuple):
    index: Any
    settings: Settings
    lists_file: ListsFile | None
    codebook: Codebook
    tuning: Tuning


@dataclass(frozen=True)
class Maker:
    job: Job
    survey: Survey
    wishes: Wishes
    numbers: Array
    """The id that faiss gives each row."""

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
            chooser = Chooser(self.survey, replace(wishes, lists=factory.lists), book)
            spill = chooser.best_spill(book)
        return self._fill(book, spill, wishes.recall)

    def _best_ranking(self, book: Codebook) -> Codebook:
        """The codebook with the way of ranking that suits its codes."""
        factory, may_use_l2 = book.parsed_factory, False
        if self.survey.may_rank_by_l2 and factory.refine != FlatCodes():
            with suppress(InputError):  # some codes can only give inner products
                factory.check(self.wishes.dim, inner_product=False)
                may_use_l2 = True
        trials = Trials(self.wishes, self.survey, factory.lists, book)

        @cache
        def recall(way: Coding) -> float:
            curve = trials.judge(trials.searching_as(book, way)).recall
            found = float(curve[0] if factory.refine is None else curve.mean())
            if factory.refine is not None and factory.refine != FlatCodes():
                found *= trials.refine_share(factory.refine, way.ranked_by_l2)
            return found

        return trials.searching_as(book, good_codings(factory, may_use_l2, recall)[0])

    def chosen(self, given: Codebook | None) -> Made:
        """The fastest index for the wishes. `given` has its centers."""
        job, wishes, coarse = self.job, self.wishes, given
        if coarse is None and job.given_centers is not None:
            coarse = train_factory(job, Factory(wishes.lists or 0))
        chooser = Chooser(self.survey, wishes, coarse)
        plan: Plan | None = chooser.choose()
        tries: list[tuple[float, Codebook, Plan]] = []
        while plan is not None:
            if coarse is None or coarse.parsed_factory.lists != plan.factory.lists:
                coarse = train_factory(job, Factory(plan.factory.lists))
            made = None  # its memory goes before the next one's comes
            made = self._fill(self._train(chooser, plan, coarse), plan.spill, wishes.target)
            tries.append((made.tuning.recall, made.codebook, plan))
            if made.tuning.reached or not chooser.reaches(plan) or len(tries) == _TRIES:
                break
            plan = chooser.choose_again(plan, made.tuning.recall)
        _, book, plan = max(reversed(tries), key=lambda tried: tried[0])
        if made is None or made.codebook is not book:  # an earlier try came nearer
            made = None
            made = self._fill(book, plan.spill, wishes.target)
        tuning = replace(made.tuning, alternatives=chooser.alternatives(plan))
        if not tuning.reached:
            tuning = replace(tuning, advice=self._size_advice(chooser) or tuning.advice)
        return made._replace(tuning=tuning)

    def _size_advice(self, chooser: Chooser) -> str | None:
        least = None if self.wishes.max_size is None else chooser.least_size()
        if least is None or self.wishes.fits(least.factory, least.spill):
            return None
        size = format_size(least.size)
        return f'max_size="{size}" (--max-size {size}) would reach it, with {least.factory}.'

    def _train(self, chooser: Chooser, plan: Plan, coarse: Codebook) -> Codebook:
        job, factory = self.job, replace(plan.factory, router=0)
        if not self.wishes.has_offset:  # no room was left for one, as the rows lie near enough
            coarse = replace(coarse, offset=None)
        check_factory(job, factory)
        book = chooser.trials.searching_as(
            fit_quantizer(job, factory, coarse, quickly=True), plan.design.coding
        )
        time = partial(chooser.planner.time_with_router, plan)
        # A router's errors depend on the centers, so it is tried on the real ones.
        counts = [
            count
            for count in routers(factory, self.wishes.dim)
            if self.wishes.fits(replace(factory, router=count), plan.spill)
            and time(count) < time(0)
        ]
        if not counts:
            return book
        books = [book, *(with_router(book, count, job.run) for count in counts)]
        needed = chooser.trials.probes_needed(books, (1 + self.wishes.target) / 2)
        times = [time(*pair) for pair in zip([0, *counts], needed, strict=True)]
        return books[int(np.argmin(times))]

    def _fill(self, book: Codebook, spill: float, target: float | None) -> Made:
        job, wishes, factory = self.job, self.wishes, book.parsed_factory
        wishes.require_memory(factory, spill)
        size, lists_file = wishes.size_of(factory, spill), None
        if wishes.on_disk:
            lists_file = new_lists_file(wishes.on_disk, size)
        if job.options.progress:
            rows = f"{len(job.vectors):,} rows, {job.distance}"
            print(f"Building {factory} of {rows}: about {format_size(size)}", file=sys.stderr)
        settings = Settings(
            str(factory),
            job.distance,
            spill=spill,
            max_list_size=wishes.max_list_size,
            parallel_error=book.parallel_error,
            ranked_by_l2=book.ranked_by_l2,
            recall_at=self.survey.at,
        )
        layers = make_layers(book).frozen()
        if not layers.has_lists or layers.exact is not None:
            layers = replace(layers, ids=np.empty(0, np.int64))
        filled = fill(
            layers, codec_of(book), settings, job.vectors, self.numbers, job.workers, lists_file
        )
        layers = filled.layers
        layers.precompute(job.run.memory)
        tuning = Tuner(job, self.survey, factory, filled, self.numbers).tune(target)
        if tuning.nprobe is not None:
            layers.core.nprobe = tuning.nprobe
        index = replace(layers, k_factor=tuning.k_factor or layers.k_factor).assemble()
        return Made(index, filled.settings, lists_file, book, tuning)
