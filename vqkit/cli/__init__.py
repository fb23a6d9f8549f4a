"""The command line: thin commands over the public functions, which load only when one runs."""

import atexit
import gc

import click

from vqkit.cli import building, codebooks, inspecting, plugins, serving, training
from vqkit.cli.running import Commands
from vqkit.version import __version__


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="vqkit")
def main() -> None:
    """Train vector-quantization codebooks, and build faiss indexes with them.

    DATA is a file, a folder of shards, a quoted glob or several files: .npy, .npz, .fvecs, .bvecs,
    .fbin, .u8bin, .i8bin, HDF5, Parquet, Arrow, Lance, .safetensors, JSON Lines, CSV or TSV.

    \b
      vqkit train base.fvecs -k 4096 -o book.h5
      vqkit build base.fvecs --codebook book.h5 -o index.faiss
      vqkit search index.faiss queries.fvecs -o hits.npy
    """


for command in (
    *(training.train, training.cluster, codebooks.assign, codebooks.encode, codebooks.levels),
    *(building.build, serving.update, serving.search, serving.get, serving.list_ids),
    *(inspecting.inspect, codebooks.export, plugins.plugins),
):
    main.add_command(command)


def run() -> None:
    """The `vqkit` program."""
    # The compiler's modules make many lasting objects. Collecting among them, as they load and
    # again at exit, would take a quarter of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    main()
