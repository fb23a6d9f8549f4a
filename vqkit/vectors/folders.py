"""Which files a path, a glob or a folder stands for, and in which order."""

import glob
import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from vqkit.errors import InputError
from vqkit.vectors.file_kinds import KINDS, READERS, file_kind, is_lance, is_readable
from vqkit.vectors.request import Request, key_advice, listed

_SPLIT = re.compile(
    r"(?:^|[/_.=-])(?:(groundtruth|gt)|(base|learn|query|queries)|(train|test|validation|valid|val|dev))"
    r"(?=[/_.-]|\d|$)",
    re.IGNORECASE,
)
_SPELLINGS = {"gt": "groundtruth", "queries": "query", "valid": "validation", "val": "validation"}
_SPLITS_FOR = {
    "base": ("base", "train"),
    "query": ("query", "test"),
    "groundtruth": ("groundtruth",),
}
# Files that differ in one of these are versions of a set, and not shards of it.
_AUDIENCE = re.compile(r"(?<![a-z])(?:public|private|heldout)(?![a-z])", re.IGNORECASE)
_SIZE = re.compile(r"(?<![^_.-])\d+[kKMB](?![^_.-])|crop_nb_\d+")
# Notes, ids and metadata have these names too, so they count only where there is nothing else.
_LAST_RESORT = {".txt": 2, ".data": 1, ".jsonl": 1, ".ndjson": 1}


def find_files(name: str | os.PathLike[str], request: Request) -> tuple[list[Path], Request]:
    """The files, and the request for each: without the part of its key that chose a split."""
    path = Path(name).expanduser()
    if path.is_dir() and not is_lance(path):
        return _folder_files(path, request)
    if path.exists():
        return [path], request
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = sorted((m for m in matches if m.is_file() or is_lance(m)), key=_natural_order)
    if not files:
        raise InputError(
            f"no file matches {name}" if glob.has_magic(str(name)) else f"{name} doesn't exist"
        )
    return files, request


def _natural_order(path: Path) -> list[Any]:
    """A sort key that puts part-2 before part-10."""
    parts = re.split(r"(\d+)", str(path))
    return [*(int(part) if i % 2 else part for i, part in enumerate(parts)), str(path)]


def _folder_files(folder: Path, request: Request) -> tuple[list[Path], Request]:
    """The shards of one split."""
    visible = _visible_files(folder)
    files = [path for path in visible if is_readable(path) or _is_truth_by_name(path)]
    if not files:
        raise InputError(f"{folder} has no file that vqkit reads: {KINDS}")
    # A job that had no rows for a part may leave an empty text file. Other formats have a header.
    files = [
        p for p in files if file_kind(p) not in (".jsonl", ".csv") or p.stat().st_size
    ] or files
    ranks = {path: _LAST_RESORT.get(file_kind(path), 0) for path in files}
    best = min(ranks.values())
    splits = _splits(folder, [path for path in files if ranks[path] == best])
    if request.role == "base" and not {"base", "train", ""} & splits.keys():
        _refuse_unread_base(folder, [path for path in visible if ranks.get(path) != best])

    first, _, rest = (request.key or "").partition("/")
    by_name = {path.name: [path] for paths in splits.values() for path in paths}
    if named := first and (splits.get(_SPELLINGS.get(first, first)) or by_name.get(first)):
        files, request = named, replace(request, key=rest or None)
    else:
        files = splits[_split_for(folder, splits.keys(), request)]
        if len(splits) > 1 and "" in splits:
            raise InputError(
                f"{folder} holds splits of a set, and also {splits[''][0].name}. Name the files to"
                f" read, or choose a split with {key_advice(max(splits))}."
            )
    return _one_table(folder, files, is_split="" not in splits), request


def _visible_files(folder: Path) -> list[Path]:
    found = []
    for path in folder.iterdir():
        if path.name.startswith((".", "_")) or (path.is_symlink() and path.is_dir()):
            continue
        # Hugging Face keeps the results of `map` and `shuffle` beside a dataset's own files.
        if not re.fullmatch(r"cache-\w+\.arrow", path.name):
            found += _visible_files(path) if path.is_dir() and not is_lance(path) else [path]
    return sorted(found, key=_natural_order)


def _split_of(folder: Path, path: Path) -> str:
    """The split that a file's name or its folder's gives. "query_gt" is a ground truth."""
    matches = list(_SPLIT.finditer(path.relative_to(folder).as_posix()))
    word = min(matches, key=lambda match: match.lastindex or 0)[0] if matches else ""
    word = word.lstrip("/_.=-").lower()
    return _SPELLINGS.get(word, word)


def _is_truth_by_name(path: Path) -> bool:
    return path.suffix == ".bin" and _split_of(path.parent, path) == "groundtruth"


def _splits(folder: Path, files: list[Path]) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for path in files:
        splits.setdefault(_split_of(folder, path), []).append(path)
    return splits


def _refuse_unread_base(folder: Path, passed_over: list[Path]) -> None:
    for path in passed_over:
        if _split_of(folder, path) in _SPLITS_FOR["base"]:
            raise InputError(f"{folder} has its data in {path.name}. Name that file, or unpack it.")


def _split_for(folder: Path, splits: Collection[str], request: Request) -> str:
    for split in _SPLITS_FOR[request.role]:
        if split in splits:
            return split
    if len(splits) == 1 and "base" not in splits:
        return next(iter(splits))
    names = sorted(filter(None, splits))
    raise InputError(
        f"{folder} has no split named {' or '.join(_SPLITS_FOR[request.role])}. It has"
        f" {listed(names)}: choose one, as with {key_advice(names[0])}."
    )


def _one_table(folder: Path, files: list[Path], is_split: bool) -> list[Path]:
    if is_split and len({path.with_suffix("") for path in files}) == 1:  # in several number types
        order = [*READERS, ".bin"]
        return [min(files, key=lambda path: order.index(file_kind(path)))]
    versions = {
        (*_AUDIENCE.findall(path.name.lower()), *_SIZE.findall(path.name * is_split)): path.name
        for path in reversed(files)
    }
    if len(versions) > 1:
        names = sorted(versions.values())
        raise InputError(
            f"{folder} holds different sets, such as {listed(names)}. Choose one with a pattern, or"
            f" as with {key_advice(names[0])}."
        )
    if len(kinds := sorted({file_kind(path) for path in files})) > 1:
        raise InputError(
            f"{folder} holds files of several kinds: {', '.join(kinds)}."
            f' Choose with a pattern, such as "{folder / ("*" + kinds[0])}".'
        )
    return files
