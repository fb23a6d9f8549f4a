"""Opening an index's files, of any format version, and its form in a pickle."""

import json
import zlib
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from vqkit.codebook.factory import Factory
from vqkit.codebook.layers import Layers, disk_lists
from vqkit.errors import InputError, reading
from vqkit.index.store.disk import ListsFile, require_disk_lists
from vqkit.index.store.id_tables import Names
from vqkit.index.store.settings import Settings
from vqkit.index.store.stored import Stored
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import serial_faiss
from vqkit.runtime.index_file import IndexFile
from vqkit.runtime.memory import Memory
from vqkit.runtime.output import PathLike


def released_names_path(path: Path) -> Path:
    """Where format 1 keeps string ids."""
    return path.with_name(f"{path.name}.ids.json")


def read_index(path: PathLike, memory: Memory, mapped: bool = False) -> Stored:
    source = Path(path).expanduser().resolve()
    while True:
        with ExitStack() as stack:
            with reading(Path(path), "a faiss index"):
                file = stack.enter_context(IndexFile(source))
            try:
                with file.refusing_damage():
                    stored = _read(file, memory, mapped)
            except InputError:
                if file.is_current:
                    raise
                continue  # a save has come between, and has taken the old lists away
            if stored.lists_file is not None and not file.is_current:
                continue  # the lists' name may already have been the next index's
            if stored.mapped is not None:
                stack.pop_all()
            stored.versions[source] = file.version
            return stored


def _read(file: IndexFile, memory: Memory, mapped: bool) -> Stored:
    record, lists_file = file.record(), None
    if mapped:
        memory.require(record.get("unshared_bytes", 0), f"mapping {file.path}")
    else:
        memory.require(file.size, f"holding {file.path}", "Open it with mmap=True (--mmap)")
    if "lists" in record:
        lists_path, lists_file = _open_lists(file.path, record)
    in_pages = mapped and lists_file is None  # beside lists on disk, the rest is small
    index = file.read_faiss(in_pages)
    layers = Layers.of(index, with_ids=False)
    if lists_file is not None:
        try:
            lists_file.attach(layers.core, lists_path)
        except RuntimeError as error:
            raise InputError(f"can't map {lists_path}") from error
        if not lists_file.is_at(lists_path):
            raise InputError(f"{lists_path} was replaced while it was being opened")
        if not mapped:
            lists_file.check()
    elif (foreign_lists := disk_lists(layers.core)) is not None:
        foreign_lists.prefetch_nthread, in_pages = 0, False
        lists_file = ListsFile.of(Path(foreign_lists.filename))

    parts = file.parts(in_pages) | _released_names(file.path, record, memory)
    if Names.in_parts(parts) is None and (
        layers.string_ids or (not record and released_names_path(file.path).exists())
    ):
        raise InputError(
            f"{file.path} had string ids, but they were lost when plain faiss wrote it again. Use a"
            " file that index.save wrote. faiss.read_index opens this one with the rows' numbers."
        )
    similarity = "cosine" if layers.normalizes else "inner-product"
    foreign = {"distance": similarity if layers.inner_product else "l2"}
    settings = Settings(**record.get("settings", foreign))
    if record.get("format_version") == 1 and settings.factory is not None:
        settings = replace(settings, factory=str(Factory.parse_stored(settings.factory)))
    stored = Stored.of_parts(index, settings, parts, lists_file)
    stored.mapped = file if in_pages else None
    if not mapped:  # the table would be each process's own, and is slow to make
        layers.precompute(memory)
    return stored


def _companion(path: Path, index_path: Path, what: str) -> Path:
    if not path.exists():
        raise InputError(f"{index_path} keeps its {what} in {path.name}, which isn't beside it")
    return path


def _open_lists(source: Path, record: dict[str, Any]) -> tuple[Path, ListsFile]:
    require_disk_lists(str(source))
    name, fingerprint = record["lists"]
    path = _companion(source.with_name(name), source, "lists")
    lists_file = ListsFile.of(path, record.get("lists_checksum"))
    if lists_file.size == 0 or lists_file.fingerprint() != fingerprint:
        raise InputError(
            f"{path} is damaged, or holds the lists of another index than {source.name}"
        )
    return path, lists_file


def _released_names(source: Path, record: dict[str, Any], memory: Memory) -> dict[str, Array]:
    """The string ids of format 1, as the parts that hold them now."""
    if "ids_checksum" not in record:
        return {}
    path = _companion(released_names_path(source), source, "string ids")
    size = source.stat().st_size + 4 * path.stat().st_size + 100 * record["settings"]["next_id"]
    memory.require(size, f"holding {source}")
    if zlib.crc32(text := path.read_bytes()) != record["ids_checksum"]:
        raise InputError(f"{path} is damaged, or holds the ids of another index")
    return Names(json.loads(text)).parts()


def pickled(stored: Stored) -> tuple[Any, ...]:
    """All that it holds, lists on disk too, as plain data for `unpickled`."""
    stored.check()
    stored.rows()
    parts = {name: bytes(part) for name, part in stored.all_parts().items()}
    turn = nullcontext() if stored.lists_file is None else stored.lists_file.turn
    with turn, serial_faiss() as faiss:
        return (
            faiss.serialize_index(stored.index),
            stored.settings,
            parts,
            None if stored.lists_file is None else stored.lists_file.read(),
            dict(stored.versions),
        )


def unpickled(state: tuple[Any, ...]) -> Stored:
    data, settings, parts, lists, versions = state
    with serial_faiss() as faiss:
        flags = 0 if lists is None else faiss.IO_FLAG_SKIP_IVF_DATA
        index = faiss.deserialize_index(data, flags)
    core = Layers.of(index, with_ids=False).core
    lists_file = None if lists is None else ListsFile.holding(lists, core)
    stored = Stored.of_parts(index, settings, parts, lists_file)
    stored.versions = versions
    return stored
