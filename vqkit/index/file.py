"""An index's files: faiss's own, with a record after its end that faiss never reads.

String ids lie beside it, as a JSON list in which a string's place is its number in the index.
"""

import dataclasses
import json
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vqkit.arrays import Array
from vqkit.codebook.parts import Parts
from vqkit.errors import InputError
from vqkit.faiss_runtime import load_faiss, serial_faiss
from vqkit.index.disk import ListsFile, disk_lists, fingerprint
from vqkit.index.settings import Settings
from vqkit.output import PathLike, check_output, replacing
from vqkit.vectors.request import reading

_MARK, _FORMAT_VERSION = b"vqkit-index", 1
_TAIL = 8 + len(_MARK)  # the record's length and checksum, then the mark


class Stored(NamedTuple):
    index: Any
    settings: Settings
    names: Array | None
    lists_file: ListsFile | None


def _names_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.ids.json")


def write_index(path: PathLike, stored: Stored) -> None:
    """Write all files under temporary names, and then rename them."""
    (index, settings, names, lists_file), target = stored, check_output(path)
    record: dict[str, Any] = {
        "format_version": _FORMAT_VERSION,
        "settings": dataclasses.asdict(settings),
    }
    core, lists_path = (
        Parts.of(index, with_ids=False).core,
        target.with_name(f"{target.name}.ivfdata"),
    )
    with ExitStack() as stack:
        temporary = stack.enter_context(replacing(target))
        if names is not None:
            text = json.dumps(names.tolist()).encode()
            stack.enter_context(replacing(_names_path(target))).write_bytes(text)
            record["ids_checksum"] = zlib.crc32(text)
        if lists_file is not None:
            if (
                lists_file.chosen
                and lists_file.path.parent == target.parent
                and lists_file.path != target
            ):
                lists_path = lists_file.path
            record["lists"] = [lists_path.name, fingerprint(lists_file.path)]
            disk_lists(core).filename = str(lists_path)
        try:
            load_faiss().write_index(index, str(temporary))
        except RuntimeError as error:
            raise InputError(f"can't write {path}: {_cause(error)}") from error
        body = json.dumps(record).encode()
        with temporary.open("ab") as file:
            file.write(body + np.array([len(body), zlib.crc32(body)], "<u4").tobytes() + _MARK)
        if lists_file is not None:
            lists_file.publish(core, lists_path)


def _cause(error: RuntimeError) -> str:
    """faiss's message, without the C++ signature before it."""
    return str(error).rpartition("failed: ")[2].rpartition(".cpp:")[2].lstrip("0123456789: ")


def _read_record(path: Path) -> dict[str, Any] | None:
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(0, size - 4096))
        tail = file.read()
    if not tail.endswith(_MARK):
        if b'{"format_version' in tail:
            raise ValueError("its last bytes are missing")
        return None
    length, checksum = np.frombuffer(tail[-_TAIL : -len(_MARK)], "<u4").tolist()
    body = tail[-_TAIL - length : -_TAIL]
    if zlib.crc32(body) != checksum:
        raise ValueError("its record fails its checksum")
    record: dict[str, Any] = json.loads(body)
    if record["format_version"] > _FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer vqkit. Upgrade vqkit.")
    return record


def _companion(path: Path, index_path: Path, what: str) -> Path:
    if not path.exists():
        raise InputError(f"{index_path} keeps its {what} in {path.name}, which isn't beside it")
    return path


def read_index(path: PathLike) -> Stored:
    source, names = Path(path).expanduser().resolve(), None
    with (
        reading(Path(path), "a faiss index", ValueError, KeyError, MemoryError),
        serial_faiss() as faiss,
    ):
        record = _read_record(source) or {}
        if "lists" in record:
            lists = _companion(source.with_name(record["lists"][0]), source, "lists")
            if fingerprint(lists) != record["lists"][1]:
                raise InputError(
                    f"{lists} is damaged, or holds the lists of another index than {source.name}"
                )
        if "ids_checksum" in record:
            text = _companion(_names_path(source), source, "string ids").read_bytes()
            if zlib.crc32(text) != record["ids_checksum"]:
                raise InputError(
                    f"{_names_path(source)} is damaged, or holds the ids of another index"
                )
            names = np.array(json.loads(text), object)
        try:
            index = faiss.read_index(str(source), faiss.IO_FLAG_ONDISK_SAME_DIR)
        except RuntimeError as error:
            raise ValueError(_cause(error)) from error
    parts = Parts.of(index)
    on_disk = disk_lists(parts.core)
    foreign = Settings(distance="inner-product" if parts.inner_product else "l2", rows=index.ntotal)
    settings = Settings(**record["settings"]) if record else foreign
    return Stored(index, settings, names, on_disk and ListsFile(Path(on_disk.filename)))
