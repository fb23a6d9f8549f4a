"""How a command ends on a fault."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from vqkit.errors import InputError, our_option


@contextmanager
def plain_faults() -> Iterator[None]:
    """Turn bad input into one plain message and the exit status 2."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that partial files go
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
        try:
            yield
        except InputError as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(2)
        except MemoryError:
            click.echo("error: out of memory. Pass --memory to work within a limit.", err=True)
            sys.exit(2)
        except KeyboardInterrupt:
            click.echo("stopped", err=True)
            sys.exit(130)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        with plain_faults():
            try:
                return super().invoke(ctx)
            except click.NoSuchOption as error:
                raise _with_ours(error) from None


def _with_ours(error: click.NoSuchOption) -> click.UsageError:
    """Answer another tool's name for a flag, such as --n-clusters, with the command's own."""

    def word(flag: str) -> str:
        return flag.lstrip("-").replace("-", "_")

    options = error.ctx.command.params if error.ctx else []
    flags = {word(flag): flag for option in options for flag in option.opts if flag[0] == "-"}
    if ours := our_option(word(error.option_name), flags):
        message = f"No such option: {error.option_name}. Did you mean {flags[ours]}?"
        return click.UsageError(message, error.ctx)
    return error
