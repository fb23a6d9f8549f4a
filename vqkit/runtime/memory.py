"""Sizes in bytes, and the memory that a job may use."""

import ctypes
import functools
import numbers
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from vqkit.errors import InputError

RESERVE = 450_000_000
"""For Python, its libraries, the compiler and small buffers."""

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_NEVER_REFUSED = 50_000_000  # so that small calls don't spend time asking the system


def parse_size(name: str, size: int | float | str) -> int:
    """Bytes, from a number or from text such as "2GB" (powers of 1,000) or "512MiB" (of 1,024)."""
    if isinstance(size, numbers.Real) and 1 <= float(size) < 1e19:
        return int(float(size))
    if (match := _SIZE.fullmatch(str(size))) and float(match[1]) > 0:
        power = "_kmgt".index((match[2] or "_").lower())
        return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    raise InputError(f'{name} must be a size such as "2GB" or "500MB", not {size!r}')


def format_size(size: float) -> str:
    """A size that `parse_size` reads as no less."""
    power = min(4, (len(str(int(size))) - 1) // 3)
    tenths = -(-int(size) * 10 // 1000**power)
    return f"{tenths / 10:g}{('B', 'KB', 'MB', 'GB', 'TB')[power]}"


def available_memory() -> int:
    """What this process could still use: the machine's free memory, or its container's."""
    import psutil

    return min([int(psutil.virtual_memory().available), *_container_headroom()])


def _container_headroom(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> list[int]:
    """The room under each memory limit of this process's control groups, version 2 or 1."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    rooms = []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers == "":
            top, limit, used = root, "memory.max", "anon"
        elif "memory" in controllers.split(","):
            top, limit, used = root / "memory", "memory.limit_in_bytes", "total_rss"
        else:
            continue
        for part in (Path(group), *Path(group).parents):
            folder = top / part.relative_to("/")
            with suppress(OSError, ValueError, KeyError):  # no such group here, or no limit
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                rooms.append(int((folder / limit).read_text()) - int(stats[used]))
    return rooms


@functools.cache
def _trim() -> Any:
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def can_give_back() -> bool:
    """Whether `give_back` does anything here."""
    return _trim() is not None


def give_back() -> None:
    """Return freed memory to the system. glibc keeps any that lies between blocks in use."""
    if can_give_back():
        _trim()(0)


class Memory:
    """A job's memory limit. Without one, the job is held to what is available."""

    def __init__(self, limit: int | str | None = None) -> None:
        self.limit = None if limit is None else parse_size("memory", limit)
        self._reserved = 0

    def room(self) -> int:
        """The bytes that the job's arrays may take."""
        return (available_memory() if self.limit is None else self.limit - RESERVE) - self._reserved

    def has_room(self, size: float) -> bool:
        return (self.limit is None and size < _NEVER_REFUSED) or size <= self.room()

    def require(self, size: float, work: str, remedy: str | None = None) -> None:
        """Refuse work whose arrays wouldn't fit. `remedy` says what else the caller could do."""
        if self.has_room(size):
            return
        if self.limit is not None and self.limit <= RESERVE:
            work, remedy = f"vqkit itself, and {work},", None
        needed = format_size(size + self._reserved + RESERVE)
        if self.limit is None:
            free = format_size(self.room() * 0.9)
            advice = remedy or f'Pass memory="{free}" (--memory {free}) to work within that'
            raise InputError(f"{work} needs {needed} of memory, but {free} is available. {advice}.")
        advice = f'Pass memory="{needed}" (--memory {needed})' + (f". {remedy}" if remedy else "")
        limit = format_size(self.limit)
        raise InputError(f"{work} needs {needed} of memory, but the limit is {limit}. {advice}.")

    def reserve(self, size: float, work: str, remedy: str | None = None) -> None:
        """Like `require`, for arrays that stay while later steps need their own room."""
        self.require(size, work, remedy)
        self._reserved += int(size)
