"""Everything that an index holds. Whoever shares one among threads must lock it."""

from __future__ import annotations

import json
import zlib
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vqkit.codebook.in_index import packed_codebook, unpacked_codebook
from vqkit.codebook.layers import Layers
from vqkit.errors import InputError
from vqkit.index.store.disk import ListsFile
from vqkit.index.store.id_tables import Names, NumberSet, distinct
from vqkit.index.store.lists import stored_ids
from vqkit.index.store.settings import Settings
from vqkit.index.store.tuning import Tuning
from vqkit.runtime.arrays import Array
from vqkit.runtime.index_file import IndexFile
from vqkit.runtime.memory import Memory

if TYPE_CHECKING:
    from vqkit.codebook.book import Codebook
    from vqkit.codebook.codec import Codec

_HOLDING_REMEDY = "Keep its lists on disk, or use shorter codes"


class Stored:
    """A faiss index, the users' ids for its rows, and the rules that it was filled by.

    A row's number is its id in faiss: the user's integer, or the place of the user's string.
    """

    def __init__(
        self,
        index: Any,
        settings: Settings,
        names: Names | None,
        lists_file: ListsFile | None,
        codebook: Codebook | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        self.settings, self.names, self.lists_file = settings, names, lists_file
        self._codebook, self._tuning = codebook, tuning
        self.parts: dict[str, bytes] = {}
        """The codebook and the tuning, as a file keeps them. They are unpacked when needed."""
        self.mapped: IndexFile | None = None
        """The file whose pages the index lies in. Its bytes haven't been checked."""
        self.versions: dict[Path, tuple[int, ...]] = {}
        """What each file held when this index was last read from it or written to it."""
        self._members: NumberSet | None = None
        self._take(index)
        self._counted = None if settings.factory is None else self.layers.core.ntotal

    def _take(self, index: Any) -> None:
        layers = Layers.of(index, with_ids=False)
        if self.names is not None and not layers.string_ids:
            if layers.has_lists:
                layers.mark_lists()
            else:
                index = replace(Layers.of(index), string_ids=True).assemble()
            layers = Layers.of(index, with_ids=False)
        self.index, self.layers = index, layers
        self.__dict__.pop("codec", None)

    @cached_property
    def codec(self) -> Codec:
        from vqkit.codebook.codec import Codec  # it loads the compiler

        if self.settings.factory is None and not self.layers.is_fillable:
            raise InputError("vqkit didn't build this index and can't update it. Use index.faiss.")
        return Codec(self.layers, self.settings.parallel_error)

    def codebook(self) -> Codebook | None:
        if self._codebook is None and (data := self.parts.get("codebook")):
            from vqkit.codebook.book import Codebook

            self._codebook = Codebook(**vars(unpacked_codebook(data, self.layers)))
        return self._codebook

    def tuning(self) -> Tuning | None:
        if self._tuning is None and (data := self.parts.get("tuning")):
            self._tuning = Tuning(**json.loads(zlib.decompress(data)))
        return self._tuning

    def all_parts(self) -> dict[str, Any]:
        """What a file holds besides faiss's part."""
        if self._codebook is not None and "codebook" not in self.parts:
            self.parts["codebook"] = packed_codebook(self._codebook, self.layers)
        if self._tuning is not None and "tuning" not in self.parts:
            text = json.dumps(asdict(self._tuning), default=lambda value: value.tolist())
            self.parts["tuning"] = zlib.compress(text.encode())
        return {**({} if self.names is None else self.names.parts()), **self.parts}

    @classmethod
    def of_parts(
        cls, index: Any, settings: Settings, parts: dict[str, Any], lists_file: ListsFile | None
    ) -> Stored:
        stored = cls(index, settings, Names.in_parts(parts), lists_file)
        stored.parts = {key: bytes(parts[key]) for key in ("codebook", "tuning") if key in parts}
        return stored

    def rows(self) -> int:
        """The number of rows. They are counted again if plain faiss has added or removed any."""
        if self._counted != self.layers.core.ntotal:
            self.recount()
        return self.settings.rows

    def has_copies(self) -> bool:
        return bool(self.rows() < self.layers.core.ntotal)

    def recount(self) -> None:
        numbers, entries = distinct(stored_ids(self.layers)), self.layers.core.ntotal
        if self.names is not None:
            used = self.names.used()
            has_grown = self._counted is not None and entries > self._counted
            if has_grown or not NumberSet(used).holds(numbers).all():
                raise InputError(
                    "this index has string ids, but plain faiss has added or merged rows that have"
                    " none. Load it again, and add rows with index.add."
                )
            if len(numbers) < len(used):
                self.names.remove(used[~NumberSet(numbers).holds(used)])
        else:
            self._members = NumberSet(numbers)
        next_id = max(self.settings.next_id, int(numbers[-1]) + 1 if len(numbers) else 0)
        self.settings = replace(self.settings, rows=len(numbers), next_id=next_id)
        self._counted = entries

    def _integers(self) -> NumberSet:
        if self._members is None:
            rows = self.settings.rows
            is_full = rows == self.settings.next_id
            self._members = NumberSet(
                np.arange(rows) if is_full else distinct(stored_ids(self.layers))
            )
        return self._members

    def numbers(self, ids: Array) -> Array:
        """The number of each id, or -1. Among string ids, an integer is taken as its text."""
        self.rows()
        if self.names is not None:
            texts = ids.tolist() if ids.dtype == object else list(map(str, ids.tolist()))
            return self.names.numbers(texts)
        if ids.dtype == object:
            raise InputError(f"this index has integer ids, but {ids[0]!r} is a string")
        if len(ids) == 0 or ids.min() >= self.settings.next_id:
            return np.full(len(ids), -1)
        return np.where(self._integers().holds(ids), ids, -1)

    def ids(self) -> Array:
        self.rows()
        return self._integers().all() if self.names is None else self.names.at(self.names.used())

    def note_change(self, added: Array, names: list[str], removed: Array) -> None:
        """Follow the layers, which have gained and lost the rows with these numbers."""
        self.layers.recount()
        if self.names is not None:
            self.names.remove(removed)
            self.names.add(names)
        elif self._members is not None:
            self._members.remove(removed)
            self._members.add(added)
        rows = self.settings.rows + len(added) - len(removed)
        next_id = max(self.settings.next_id, int(added.max(initial=-1)) + 1)
        self.settings = replace(self.settings, rows=rows, next_id=next_id)
        self._counted = self.layers.core.ntotal

    def held_bytes(self, looks_up: bool) -> int:
        """Its memory, with the tables that looking up ids would make."""
        held = self.layers.held_bytes if self.mapped is None else self.layers.unshared_bytes
        if self.names is not None:
            return held + self.names.held_bytes(looks_up)
        return held + 32 * self.settings.rows * looks_up

    def count_against(self, memory: Memory, looks_up: bool) -> None:
        """A limit is on the whole process, so it must leave room for the index."""
        if memory.limit is not None:
            memory.reserve(self.held_bytes(looks_up), "holding the index", _HOLDING_REMEDY)

    def check(self) -> None:
        """Check the bytes that opening it didn't, so that damage never gets a new checksum."""
        if self.mapped is not None:
            with self.mapped.refusing_damage():
                self.mapped.check()
        if self.lists_file is not None:
            self.lists_file.check()

    def unmap(self, memory: Memory) -> None:
        """Take a mapped index into memory, where it can change."""
        if self.lists_file is not None:
            self.lists_file.check()
        if (file := self.mapped) is None:
            return
        memory.require(file.size, f"holding {file.path}", _HOLDING_REMEDY)
        with file.refusing_damage():
            index, parts = file.read_faiss(), file.parts(mapped=False)
        old, new = self.layers, Layers.of(index, with_ids=False)
        if old.has_lists:
            new.core.nprobe = old.core.nprobe
        new.precompute(memory)
        self.names = Names.in_parts(parts) or self.names
        self._take(index)
        self.mapped = None
        file.close()
