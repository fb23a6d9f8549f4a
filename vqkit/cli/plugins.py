"""The command `plugins`."""

import dataclasses
import json
import textwrap
from typing import Any

import click

from vqkit.cli.flags import json_option


def _listing() -> list[dict[str, Any]]:
    from vqkit.registry.options import fields_of
    from vqkit.registry.plugins import KINDS, installed

    registry = installed()

    def default_of(field: dataclasses.Field[Any]) -> str:
        if field.default is dataclasses.MISSING:
            return "(required)"
        return "(unset)" if field.default is None else registry.format_value(field.default)

    return [
        {
            "kind": entry.kind,
            "name": entry.name,
            "package": entry.package,
            "help": entry.help,
            "options": [
                {
                    "name": field.name,
                    "default": default_of(field),
                    "help": field.metadata.get("help", ""),
                }
                for field in fields_of(entry.plugin)
            ],
        }
        for entry in sorted(registry.entries, key=lambda entry: list(KINDS).index(entry.kind))
    ]


@click.command()
@json_option
def plugins(as_json: bool) -> None:
    """List the installed methods, with their options."""
    listing, kind = _listing(), None
    if as_json:
        click.echo(json.dumps({"plugins": listing}))
        return
    for plugin in listing:
        if plugin["kind"] != kind:
            gap, kind = "\n" if kind else "", plugin["kind"]
            click.secho(f"{gap}{kind.capitalize()}s", bold=True)
        click.echo(f"  {plugin['name']} ({plugin['package']})")
        click.echo(
            textwrap.fill(plugin["help"], 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
        )
        for option in plugin["options"]:
            click.echo(
                f"      {option['name'] + '=' + option['default']:20} {option['help']}".rstrip()
            )
