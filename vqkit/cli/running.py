"""How a command ends on a fault."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from vqkit.errors import InputError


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
            return super().invoke(ctx)
