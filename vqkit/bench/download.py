"""Downloading public data once, into the cache folder."""

import hashlib
import http.client
import os
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

from vqkit.errors import InputError
from vqkit.runtime.run import Run

_CHUNK = 1 << 20


def cache_folder() -> Path:
    return Path(os.environ.get("VQKIT_DATA", "~/.cache/vqkit-data")).expanduser()


def download(url: str, name: str, size: int | None = None, sha256: str | None = None) -> Path:
    """The cached file. A download that was cut off goes on from where it stopped.

    If VQKIT_MIRROR is set, the address's path is asked of that server. The file is kept only if
    it has the `size` and `sha256` that are given.
    """
    path = cache_folder() / name
    if path.exists():
        return path
    if mirror := os.environ.get("VQKIT_MIRROR"):
        url = mirror.rstrip("/") + urlsplit(url).path
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _fetch(url, partial)
        _verify(url, partial, size, sha256)
        partial.replace(path)
    except (OSError, http.client.HTTPException) as error:
        raise InputError(
            f"can't download {url}: {error}. Run again to go on, or put the file at {path}."
        ) from error
    return path


def _verify(url: str, partial: Path, size: int | None, sha256: str | None) -> None:
    fault = None
    if size not in (None, found := partial.stat().st_size):
        fault = f"it has {found:,} bytes, not {size:,}"
    elif sha256 is not None:
        with partial.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                fault = "its SHA-256 differs"
    if fault:
        partial.unlink()
        raise InputError(f"{url} isn't the published file: {fault}. It was deleted.")


def _fetch(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    # One byte is asked for again, since a server refuses a range that starts at the end.
    headers = {"User-Agent": "vqkit", **({"Range": f"bytes={have - 1}-"} if have else {})}
    with urllib.request.urlopen(
        urllib.request.Request(url, headers=headers), timeout=60
    ) as response:
        start = have - 1 if response.status == 206 else 0
        left = int(response.headers.get("Content-Length", 0))
        with (
            Run(progress=True) as run,
            run.progress(partial.name[1:-8], -(-left // _CHUNK)) as advance,
            partial.open("ab") as file,
        ):
            file.truncate(start)
            while chunk := response.read(_CHUNK):
                file.write(chunk)
                left -= len(chunk)
                advance()
    if left > 0:
        raise OSError(f"the connection closed {left:,} bytes early")
