"""Which files a path, a glob or a folder stands for, and in which order."""

import glob
import os
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from vqkit.errors import InputError
from vqkit.vectors.file_kinds import KINDS, READERS, file_kind, is_lance, is_readable
from vqkit.vectors.formats import COMPRESSIONS
from vqkit.vectors.request import Request, Role, key_advice, listed, natural_order

# The words that name each split. Of two in one name, as in "query_gt", the earlier split here wins.
_SPLIT_WORDS = {
    "groundtruth": "groundtruth gt",
    "query": "query queries xq",
    "learn": "learn xt",
    "base": "base corpus xb",
    "train": "train training",
    "test": "test testing",
    "validation": "validation valid val",
    "dev": "dev",
}
_SPELLINGS = {word: split for split, words in _SPLIT_WORDS.items() for word in words.split()}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLITS_FOR = {
    "base": ("base", "train"),
    "query": ("query", "test"),
    "groundtruth": ("groundtruth",),
}
# Files that differ in one of these are versions of a set, and not shards of it.
_AUDIENCE = re.compile(r"(?<![a-z])(?:public|private|heldout)(?![a-z])", re.IGNORECASE)
_SIZE = re.compile(r"(?<![^_.-])\d+[kKMB](?![^_.-])|crop_nb_\d+")
_SHARD_OF = re.compile(r"\d[-_]of[-_]0*([1-9]\d*)")
_TABLE_LOGS = ("_delta_log", ".hoodie", "metadata/*.metadata.json")
# Notes, ids and metadata have these names too, so they count only where there is nothing else.
_LAST_RESORT = {".txt": 2, ".data": 1, ".jsonl": 1, ".ndjson": 1}


def find_files(name: str | os.PathLike[str], request: Request) -> tuple[list[Path], Request]:
    """The files, and the request for each: without the part of its key that chose a split."""
    if not os.fspath(name):  # such as a shell's unset variable, which Path takes for "."
        raise InputError("the name of the data's file is empty")
    path = Path(os.path.expanduser(name))  # noqa: PTH111, since Path's raises for an unknown user
    if path.is_dir() and not is_lance(path):
        return _folder_files(path, request)
    if path.exists():
        return [path], request
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = sorted((m for m in matches if m.is_file() or is_lance(m)), key=natural_order)
    if not files:
        raise InputError(
            f"no file matches {name}" if glob.has_magic(str(name)) else f"{name} doesn't exist"
        )
    return files, request


def _folder_files(folder: Path, request: Request) -> tuple[list[Path], Request]:
    """The shards of one split."""
    if any(any(folder.glob(log)) for log in _TABLE_LOGS):
        raise InputError(
            f"{folder} is a Delta, Hudi or Iceberg table, whose files also hold deleted rows. Open"
            " it with its own library and pass the result, or name the files with a pattern."
        )
    visible = _visible_files(folder, {folder.resolve()})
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
        if len(splits) > 1 and "" in splits:
            wanted = [split for split in _SPLITS_FOR[request.role] if split in splits]
            other = splits[""][0].name
            raise InputError(
                f"{folder} holds splits of a set, and also {other}. Name the files to read with"
                f" a pattern, or choose as with {key_advice([*wanted, other][0])}."
            )
        files = splits[split_for(folder, splits.keys(), request.role)]
    if first not in by_name:
        _require_all_shards(folder, files)
    return _one_table(folder, files, is_split="" not in splits), request


def _require_all_shards(folder: Path, files: list[Path]) -> None:
    """Names such as "00001-of-00004" show what a broken download or job left out."""
    totals = Counter(int(match[1]) for path in files if (match := _SHARD_OF.search(path.name)))
    for total, count in totals.items():
        if count % total:
            raise InputError(
                f"{folder} has {count:,} of {total:,} shards. To read just those, name them with a"
                " pattern."
            )


def _visible_files(folder: Path, roots: set[Path]) -> list[Path]:
    """`roots` are the folders that are being read. A link into one or above it isn't followed."""
    found, paths = [], set(folder.iterdir())
    for path in sorted(paths):
        # Hugging Face keeps the results of `map` and `shuffle` beside a dataset's own files.
        is_hidden = path.name.startswith((".", "_")) or re.fullmatch(r"cache-\w+\.arrow", path.name)
        if is_hidden or (path.suffix.lower() in COMPRESSIONS and path.with_suffix("") in paths):
            continue
        if path.is_symlink() and path.is_dir():
            target = path.resolve()
            if any(target.is_relative_to(root) or root.is_relative_to(target) for root in roots):
                continue
            roots.add(target)
        found += _visible_files(path, roots) if path.is_dir() and not is_lance(path) else [path]
    return sorted(found, key=natural_order)


def _named_splits(folder: Path, path: Path) -> list[str]:
    """The splits that a file's name and its folders' mention, the one that wins first."""
    words = _WORD.findall(path.relative_to(folder).as_posix())
    mentioned = {_SPELLINGS.get(word.lower()) for word in words}
    return [split for split in _SPLIT_WORDS if split in mentioned]


def _is_truth_by_name(path: Path) -> bool:
    return path.suffix == ".bin" and "groundtruth" in _named_splits(path.parent, path)


def _splits(folder: Path, files: list[Path]) -> dict[str, list[Path]]:
    """The files of each split. Those of none are under the empty name."""
    named = {path: _named_splits(folder, path) for path in files}
    # A word that all files have, like the model's name in "bge-base-test", tells none apart.
    shared = set(_SPLIT_WORDS).intersection(*named.values())
    shared = shared if any(set(names) - shared for names in named.values()) else set()
    splits: dict[str, list[Path]] = {}
    for path, names in named.items():
        splits.setdefault(next((n for n in names if n not in shared), ""), []).append(path)
    return splits


def _refuse_unread_base(folder: Path, passed_over: list[Path]) -> None:
    for path in passed_over:
        if _named_splits(folder, path)[:1] in (["base"], ["train"]):
            raise InputError(f"{folder} has its data in {path.name}. Name that file, or unpack it.")


def split_for(source: object, names: Collection[str], role: Role) -> str:
    """Of a folder's or a dataset's splits, the one that plays this role."""
    splits = {_SPELLINGS.get(name, name): name for name in names}
    for split in _SPLITS_FOR[role]:
        if split in splits:
            return splits[split]
    if len(names) == 1 and "base" not in splits:
        return next(iter(names))
    raise InputError(
        f"{source} has no split named {' or '.join(_SPLITS_FOR[role])}. It has"
        f" {listed(sorted(names))}: choose one, as with {key_advice(min(names))}."
    )


def _one_table(folder: Path, files: list[Path], is_split: bool) -> list[Path]:
    if is_split and len({path.with_suffix("") for path in files}) == 1:  # in several number types
        order = [*READERS, ".bin"]
        return [min(files, key=lambda path: order.index(file_kind(path)))]
    versions = {
        (
            *_named_splits(folder, path),
            *_AUDIENCE.findall(path.name.lower()),
            *_SIZE.findall(path.name * is_split),
        ): path.name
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
