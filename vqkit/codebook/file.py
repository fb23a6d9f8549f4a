"""The codebook's HDF5 file. docs/file-format.md describes it."""

import io
import json
from pathlib import Path

import h5py
import numpy as np

from vqkit.codebook.contents import Contents
from vqkit.codebook.factory import Factory
from vqkit.codebook.statistics import Statistics
from vqkit.errors import InputError, reading
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike, replacing
from vqkit.vectors.formats.hdf5 import CODEBOOK_FORMAT
from vqkit.vectors.space import Space

FORMAT_VERSION = 1

_CENTERS, _OFFSET, _ROTATION = "coarse/centers", "index/offset", "rotation/matrix"
_DROPPED_MEAN = "rotation/dropped_mean"
_SPACE_FLAGS = ("normalize", "unit_centers", "inner_product")
_FIGURES = ("distortion", "expected_distortion", "code_error")


def _tables(book: Contents) -> dict[str, Array | None]:
    shared = {_CENTERS: book.centers, _OFFSET: book.offset, _ROTATION: book.rotation}
    return {**shared, _DROPPED_MEAN: book.dropped_mean, **book.tables}


def write_codebook(book: Contents, path: PathLike) -> None:
    image = codebook_image(book)  # HDF5 can't recover from a full disk, so it writes to memory
    with replacing(path) as temporary:
        temporary.write_bytes(image)


def codebook_image(book: Contents) -> bytes:
    """The bytes of a codebook's file."""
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
        if book.parallel_error is not None:
            file["index"].attrs["parallel_error"] = book.parallel_error
        if book.ranked_by_l2:
            file["index"].attrs["ranked_by_l2"] = 1
        for name, table in _tables(book).items():
            put(name, table)
        figures = {name: getattr(book.statistics, name) for name in _FIGURES}
        file.create_group("statistics").attrs.update(
            {n: v for n, v in figures.items() if v is not None}
        )
        put("statistics/sizes", book.statistics.sizes)
        # Text of variable length has no checksum, so the root's is repeated here, which has one.
        record = {"factory": book.parsed_factory.stored_text, "provenance": dict(book.provenance)}
        file.attrs["record"] = np.bytes_(json.dumps(root | record, sort_keys=True))
    return image.getvalue()


def read_codebook(path: PathLike, image: bytes | None = None) -> Contents:
    """From the file at `path`, or from an `image` of one, which `path` then names in messages."""
    source = Path(path).expanduser()
    with (
        reading(source, "a vqkit codebook", ValueError, KeyError, RuntimeError, TypeError),
        h5py.File(source if image is None else io.BytesIO(image), "r") as file,
    ):
        if "format_version" not in file.attrs or (
            "record" not in file.attrs and file.attrs["format_version"] == 1
        ):
            raise InputError(f"{source} is an HDF5 file, but not a vqkit codebook")
        if (version := int(file.attrs["format_version"])) != FORMAT_VERSION:
            raise InputError(
                f"{source} has the format version {version}, but this vqkit reads only"
                f" {FORMAT_VERSION}. Upgrade vqkit."
            )
        size, record = file.id.get_filesize(), json.loads(file.attrs["record"])

        def get(name: str) -> Array | None:
            group, exists = name.split("/")[0], file.id.links.exists
            if not exists(group.encode()) or not exists(name.encode()):
                return None
            if (claimed := file[name].nbytes) > size:
                raise ValueError(f"{name} claims {claimed:,} bytes, but the file has {size:,}")
            values = np.asarray(file[name], np.int64 if name.endswith("sizes") else np.float32)
            if not np.isfinite(values).all():
                raise ValueError(f"{name} holds NaN or infinity")
            return values

        flags = {flag: bool(file["space"].attrs[flag]) for flag in _SPACE_FLAGS}
        stored, searching = file["statistics"].attrs, dict(file["index"].attrs)
        figures = {name: float(stored[name]) for name in _FIGURES if name in stored}
        dim, factory = int(file.attrs["dim"]), Factory.parse_stored(record["factory"])
        space = Space(get("space/shift"), get("space/scale"), get("space/matrix"), **flags)
        space.check(dim)
        code_shapes = factory.table_shapes(space.output_dim(dim))
        parallel_error = searching.get("parallel_error")
        book = Contents(
            record["distance"],
            dim,
            space,
            factory,
            centers=get(_CENTERS),
            offset=get(_OFFSET),
            center_length=float(searching["center_length"]),
            rotation=get(_ROTATION),
            dropped_mean=get(_DROPPED_MEAN),
            parallel_error=None if parallel_error is None else float(parallel_error),
            ranked_by_l2=bool(searching.get("ranked_by_l2")),
            tables={name: table for name in code_shapes if (table := get(name)) is not None},
            provenance=record["provenance"],
            statistics=Statistics(get("statistics/sizes"), **figures),
        )
        _check_shapes(book)
    return book


def _check_shapes(book: Contents) -> None:
    """faiss and the kernels trust these shapes."""
    factory, dim, tables = book.parsed_factory, book.space.output_dim(book.dim), _tables(book)
    factory.check(dim, book.space.inner_product)
    wanted = {
        _CENTERS: (factory.lists, dim) if factory.lists else None,
        _OFFSET: None if book.offset is None else (dim,),
        _ROTATION: (factory.core_dim(dim), dim) if factory.projection else None,
        _DROPPED_MEAN: None if book.dropped_mean is None else (dim,),
        **factory.table_shapes(dim),
    }
    for name, shape in wanted.items():
        found = None if (table := tables.get(name)) is None else table.shape
        if found != shape:
            raise ValueError(f"{factory} needs {name} of shape {shape}, not {found}")
