"""The manual's examples run, its links lead somewhere, and it names everything public."""

import doctest
import inspect
import operator
import re
from typing import Any, Protocol

import numpy as np
import pytest

import vqkit
import vqkit.kernels
from helpers import ROOT, python
from vqkit.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}
FUNCTIONS = [
    *("cluster", "train", "build", "inspect", "export", "open_vectors", "load_index"),
    *("Codebook.assign", "Codebook.encode", "Codebook.decode", "Clustering.score"),
    *("Index.search", "Index.add", "Index.remove"),
]


def undocumented(names):
    """Those that the manual doesn't show as code, and as a whole word."""
    code = re.findall(r"```.*?```|`[^`]+`", "".join(TEXTS.values()), re.DOTALL)
    shown = set(re.findall(r"--?\w[\w-]*|\w+", " ".join(code)))
    return [name for name in names if name not in shown]


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if re.search("^```(python|sh)$", TEXTS[p], re.MULTILINE)],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run(page, folder):
    for module in ("pyarrow", "matplotlib", "lance") if page.name == "guide.md" else ():
        pytest.importorskip(module)
    assert re.search(
        r"ran [1-9]\d* examples", python(ROOT / "tests" / "doc_examples.py", page).stdout
    )


def test_links_lead_to_files():
    links = [
        page.parent / link
        for page, text in TEXTS.items()
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    ]
    assert [link for link in links if not link.exists()] == []


def test_every_public_name_and_flag_is_in_the_manual():
    flags = [
        max(option.opts, key=len)
        for command in main.commands.values()
        for option in command.params
        if option.opts[0][0] == "-"
    ]
    assert undocumented([*vqkit.__all__, *vqkit.kernels.__all__, *flags]) == []


def test_a_part_of_a_documented_name_doesnt_count():
    assert undocumented(["Codebook", "Code", "--max", "load_"]) == ["Code", "--max", "load_"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_lists_and_explains_each_keyword(name):
    function = operator.attrgetter(name)(vqkit)
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    assert not [p.name for p in parameters if p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    assert not [p.name for p in parameters if p.annotation in (p.empty, Any, "Any")]
    assert not [p.name for p in parameters if f"    {p.name}: " not in function.__doc__]
    assert "Returns:" in function.__doc__
    assert "numpy._typing" not in str(inspect.signature(function))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstrings_example_runs(name, folder):
    text = operator.attrgetter(name)(vqkit).__doc__
    example = doctest.DocTestParser().get_doctest(text, {"np": np, "vqkit": vqkit}, name, name, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert failed == 0 and (attempted or name not in ("cluster", "train", "build", "inspect"))


def test_every_building_block_and_its_methods_have_a_docstring():
    blocks = {
        name: value
        for module in (vqkit, vqkit.kernels)
        for name in module.__all__
        if inspect.isclass(value := getattr(module, name))
        or inspect.isroutine(value)
        or hasattr(value, "py_func")
    }
    members = {
        f"{name}.{member}": getattr(block, member)
        for name, block in blocks.items()
        if inspect.isclass(block) and Protocol not in block.__bases__
        for member, value in vars(block).items()
        if not member.startswith("_") and (inspect.isroutine(value) or isinstance(value, property))
    }
    assert [name for name, value in (blocks | members).items() if not inspect.getdoc(value)] == []
