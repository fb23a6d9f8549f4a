"""Opening a command's input, once its outputs are known to be safe."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import vqkit

if TYPE_CHECKING:
    from vqkit.vectors.request import HasColumns


def refuse_table_name(output: str, kind: str, ending: str) -> None:
    """Refuse an output that is named like a table of rows. Such a slip might destroy one.

    Names that end in .txt or .data are given to all kinds of files, and so say nothing.
    """
    from vqkit.vectors.opening import is_readable

    suffix, allowed = Path(output).suffix.lower(), (ending, ".txt", ".data")
    if is_readable(Path(output)) and suffix.replace(".hdf5", ".h5") not in allowed:
        raise vqkit.InputError(
            f"can't write {output}: {kind} isn't a {suffix} file. End its name in {ending}."
        )


def open_data(
    data: tuple[str, ...],
    options: dict[str, Any],
    outputs: list[str | None],
    *side: str | None,
    like: "HasColumns | None" = None,
) -> "vqkit.Vectors":
    """Open the input, and refuse outputs that can't be written or that would replace it."""
    from vqkit.runtime.output import check_output
    from vqkit.vectors.values import side_columns

    side = (*side, options.get("weights"))
    # Outputs are checked before a slow file is parsed.
    targets = [
        check_output(path, [name for name in (*side, options.get("init")) if isinstance(name, str)])
        for path in filter(None, outputs)
    ]
    if len(set(targets)) < len(targets):
        raise vqkit.InputError(f"two outputs are both {targets[0].name}")
    vectors = vqkit.open_vectors(
        list(data),
        options.pop("key"),
        side_columns=side_columns(*side),
        like=_continued(options) if like is None else like,
        threads=options.get("threads"),
    )
    for output in filter(None, outputs):
        check_output(output, vectors.files())
    return vectors


def _continued(options: dict[str, Any]) -> "vqkit.Codebook | None":
    """The codebook that a command builds on, whose columns the input must match."""
    from vqkit.codebook.book import as_codebook, is_codebook_file

    given = options.get("codebook") or options.get("init")
    if isinstance(given, str) and not (Path(given).is_file() and is_codebook_file(given)):
        return None
    return None if given is None else as_codebook(given)
