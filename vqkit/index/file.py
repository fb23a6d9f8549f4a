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

from vqkit.codebook.layers import Layers
from vqkit.errors import InputError, reading
from vqkit.index.disk import ListsFile, disk_lists
from vqkit.index.settings import Settings
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import load_faiss, serial_faiss
from vqkit.runtime.memory import Memory
from vqkit.runtime.output import PathLike, check_output, replacing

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
    core = Layers.of(index, with_ids=False).core
    with ExitStack() as stack:
        temporary = stack.enter_context(replacing(target))
        if names is not None:
            text = json.dumps(names.tolist()).encode()
            stack.enter_context(replacing(_names_path(target))).write_bytes(text)
            record["ids_checksum"] = zlib.crc32(text)
        if lists_file is not None:
            lists_path = lists_file.path_beside(target)
            record["lists"] = [lists_path.name, lists_file.fingerprint()]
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


def read_index(path: PathLike, memory: Memory) -> Stored:
    source, names, lists_file = Path(path).expanduser().resolve(), None, None
    with (
        reading(Path(path), "a faiss index", ValueError, KeyError, MemoryError),
        serial_faiss() as faiss,
    ):
        record = _read_record(source) or {}
        names_size = (
            _names_path(source).stat().st_size
            if "ids_checksum" in record and _names_path(source).exists()
            else 0
        )
        rows = record.get("settings", {}).get("next_id", 0) * bool(names_size)
        memory.require(
            source.stat().st_size + 4 * names_size + 100 * rows,
            f"holding {path}",
            "Keep its lists on disk, or use shorter codes",
        )
        if "lists" in record:
            lists = _companion(source.with_name(record["lists"][0]), source, "lists")
            lists_file = ListsFile.of(lists)
            if lists_file.fingerprint() != record["lists"][1]:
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
            # faiss can find the lists itself, but then prints to standard output.
            flags = faiss.IO_FLAG_SKIP_IVF_DATA if lists_file else faiss.IO_FLAG_ONDISK_SAME_DIR
            layers = Layers.of(index := faiss.read_index(str(source), flags), with_ids=False)
            on_disk = disk_lists(layers.core)
            if lists_file is not None:
                on_disk.filename, on_disk.read_only = str(lists), True
                on_disk.do_mmap()
            elif on_disk is not None:
                lists_file = ListsFile.of(Path(on_disk.filename))
        except RuntimeError as error:
            raise ValueError(_cause(error)) from error
    normalizes = any(isinstance(step, faiss.NormalizationTransform) for step in layers.transforms)
    similarity = "cosine" if normalizes else "inner-product"
    distance = similarity if layers.inner_product else "l2"
    foreign = Settings(distance=distance, rows=index.ntotal)
    settings = Settings(**record["settings"]) if record else foreign
    return Stored(index, settings, names, lists_file)
