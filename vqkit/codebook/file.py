"""The codebook's HDF5 file. docs/file-format.md describes it."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from vqkit.arrays import Array
from vqkit.codebook.factory import Factory
from vqkit.codebook.statistics import Statistics
from vqkit.errors import InputError
from vqkit.output import PathLike, replacing
from vqkit.space import Space
from vqkit.vectors.hdf5 import CODEBOOK_FORMAT, open_hdf5

if TYPE_CHECKING:
    from vqkit.codebook.book import Codebook

FORMAT_VERSION = 1

_TABLES = {
    "centers": "coarse/centers",
    "offset": "index/offset",
    "calibration": "index/calibration",
    "rotation": "rotation/matrix",
    "pq": "pq/centers",
    "rq": "rq/centers",
}
_SPACE_FLAGS = ("normalize", "unit_centers", "inner_product")
_FIGURES = ("distortion", "expected_distortion", "code_error")


def write_codebook(book: Codebook, path: PathLike) -> None:
    # HDF5 can't recover from a full disk, so the file is made in memory.
    image = io.BytesIO()
    # The layout of 1.10 has checksums on all structure.
    with h5py.File(image, "w", libver=("v110", "v110")) as file:

        def put(name: str, values: Array | None) -> None:
            if values is not None:
                rows = max(1, min(len(values), (1 << 22) // values[0].nbytes))
                file.create_dataset(
                    name, data=values, chunks=(rows, *values.shape[1:]), fletcher32=True
                )

        root = {"format": CODEBOOK_FORMAT, "distance": book.distance, "factory": book.factory}
        file.attrs.update(root, format_version=FORMAT_VERSION, dim=book.dim)
        file.create_group("space").attrs.update(
            {flag: int(getattr(book.space, flag)) for flag in _SPACE_FLAGS}
        )
        for name, values in book.space.arrays().items():
            put(f"space/{name}", values)
        file.create_group("index").attrs["center_length"] = book.center_length
        for attribute, name in _TABLES.items():
            put(name, getattr(book, attribute))
        figures = {name: getattr(book.statistics, name) for name in _FIGURES}
        file.create_group("statistics").attrs.update(
            {n: v for n, v in figures.items() if v is not None}
        )
        put("statistics/sizes", book.statistics.sizes)
        # Text of variable length has no checksum, so the root's is repeated here, which has one.
        record = json.dumps({**root, "provenance": dict(book.provenance)}, sort_keys=True)
        file.attrs["record"] = np.bytes_(record)
    with replacing(path) as temporary:
        temporary.write_bytes(image.getbuffer())


def read_codebook(path: PathLike) -> dict[str, Any]:
    """The fields of the Codebook in this file."""
    source = Path(path).expanduser()
    if source.is_file() and source.suffix.lower() in (".faiss", ".index"):
        raise InputError(f"{source} is named like an index, but a codebook is needed here")
    with open_hdf5(source, "a vqkit codebook") as file:
        if "format_version" not in file.attrs or (
            "record" not in file.attrs and file.attrs["format_version"] == 1
        ):
            raise InputError(f"{source} is an HDF5 file, but not a vqkit codebook")
        if (version := int(file.attrs["format_version"])) != FORMAT_VERSION:
            raise InputError(
                f"{source} has the format version {version}, but this vqkit reads only"
                f" {FORMAT_VERSION}. Upgrade vqkit."
            )
        size, record = source.stat().st_size, json.loads(file.attrs["record"])

        def get(name: str) -> Array | None:
            if not file.id.links.exists(name.split("/")[0].encode()) or not file.id.links.exists(
                name.encode()
            ):
                return None
            if file[name].nbytes > size:
                raise ValueError(
                    f"{name} claims {file[name].nbytes:,} bytes, but the file has {size:,}"
                )
            values = np.asarray(file[name], np.int64 if name.endswith("sizes") else np.float32)
            if not np.isfinite(values).all():
                raise ValueError(f"{name} holds NaN or infinity")
            return values

        flags = {flag: bool(file["space"].attrs[flag]) for flag in _SPACE_FLAGS}
        figures = {
            name: float(value)
            for name, value in file["statistics"].attrs.items()
            if name in _FIGURES
        }
        fields = {
            "distance": record["distance"],
            "dim": int(file.attrs["dim"]),
            "space": Space(get("space/shift"), get("space/scale"), get("space/matrix"), **flags),
            "layout": Factory.parse(record["factory"]),
            "center_length": float(file["index"].attrs["center_length"]),
            "provenance": record["provenance"],
            "statistics": Statistics(get("statistics/sizes"), **figures),
            **{attribute: get(name) for attribute, name in _TABLES.items()},
        }
        _check_shapes(fields)
    return fields


def _check_shapes(fields: dict[str, Any]) -> None:
    """faiss and the kernels trust these shapes."""
    layout, space = fields["layout"], fields["space"]
    space.check(fields["dim"])
    dim, parts = space.output_dim(fields["dim"]), layout.parts
    calibration = {"SQ8": (2 * dim,), "RaBitQ": None if layout.lists else (dim,)}.get(layout.codec)
    if layout.codec == "RQ":
        calibration = (np.size(fields["calibration"]),)
    wanted = {
        "centers": (layout.lists, dim) if layout.lists else None,
        "offset": None if fields["offset"] is None else (dim,),
        "calibration": calibration,
        "rotation": (dim, dim) if layout.rotated else None,
        "pq": (parts, 1 << layout.bits, dim / parts) if layout.codec == "PQ" else None,
        "rq": (parts, 256, dim) if layout.codec == "RQ" else None,
    }
    for attribute, shape in wanted.items():
        found = None if fields[attribute] is None else fields[attribute].shape
        if found != shape:
            raise ValueError(f"{layout} needs {_TABLES[attribute]} of shape {shape}, not {found}")
