"""The manual's examples run, its links lead somewhere, and it names everything public."""

import re

import pytest

import vqkit
import vqkit.kernels
from helpers import ROOT, python
from vqkit.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}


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
    manual = "".join(TEXTS.values())
    assert [
        name for name in (*vqkit.__all__, *vqkit.kernels.__all__, *flags) if name not in manual
    ] == []
