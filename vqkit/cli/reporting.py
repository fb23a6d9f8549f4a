"""Printing what a command did."""

import json
import time
from collections.abc import Callable
from typing import Any

import click


def stopwatch() -> Callable[[], float]:
    start = time.perf_counter()
    return lambda: round(time.perf_counter() - start, 3)


def show(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def report(facts: dict[str, Any], as_json: bool) -> None:
    """Print the facts that aren't None. The mapping under "scores" is listed to three decimals."""
    facts = {name: value for name, value in facts.items() if value is not None}
    if as_json:
        click.echo(json.dumps(facts))
        return
    lines: dict[str, str] = {}
    for name, value in facts.items():
        if isinstance(value, dict):
            shown = "{:.3f}".format if name == "scores" else show
            lines |= {inner: shown(value[inner]) for inner in value if inner not in facts}
        elif not isinstance(value, list):
            lines[name] = f"{value:.4f}" if name == "recall" else show(value)
    width = max(map(len, lines))
    for name, text in lines.items():
        click.echo(f"{name.replace('_', ' '):{width}}  {text}")
