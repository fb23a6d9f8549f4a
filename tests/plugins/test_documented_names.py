"""The built-in plugins use nothing of the core that a third party's plugin couldn't."""

import ast

import pytest

import vqkit
import vqkit.kernels
from helpers import ROOT

PUBLIC = {"vqkit": set(vqkit.__all__), "vqkit.kernels": set(vqkit.kernels.__all__)}


def private_uses(source):
    """The core's undocumented modules and names, and others' private members, that it uses."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (a.name for a in node.names if a.name.startswith("vqkit."))
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "vqkit":
            yield from (a.name for a in node.names if a.name not in PUBLIC.get(node.module, ()))
        elif isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            is_private = node.attr.startswith("_") and node.attr not in ("_replace", "__name__")
            if node.attr not in PUBLIC.get(owner, [node.attr]) or (is_private and owner != "self"):
                yield node.attr


def test_built_in_plugins_use_only_documented_names():
    uses = {
        path.name: found
        for path in (ROOT / "plugins").rglob("*.py")
        if (found := list(private_uses(path.read_text(encoding="utf-8"))))
    }
    assert uses == {}


@pytest.mark.parametrize(
    "source",
    [
        "import vqkit.engine",
        "from vqkit import engine",
        "from vqkit.kernels import scan",
        "from vqkit.engine.rows import Rows",
        "vqkit.engine.rows",
        "rows._run",
    ],
)
def test_an_undocumented_name_is_caught(source):
    assert list(private_uses(source))
