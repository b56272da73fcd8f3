"""The manual says what the product does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import hopkit

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/sampling.md",
        "docs/walks.md",
        "docs/partition.md",
        "docs/coarsening.md",
        "docs/python.md",
        "docs/torch.md",
        "docs/jax.md",
        "docs/layers.md",
        "docs/pyg.md",
        "docs/pyg-sampling.md",
    ],
)
def test_the_example_prints_what_it_says(page, capsys):
    example = re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)[1]
    exec(example, {})
    assert capsys.readouterr().out == example.rpartition("  # ")[2]


def test_the_tutorial_prints_what_it_says(capsys):
    program = "".join(
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    )
    exec(program, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print.*  # (.*)", program, re.M)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_op_reference_is_current():
    page = subprocess.check_output([sys.executable, ROOT / "tools/op_reference.py"], text=True)
    assert re.findall(r"^## (.*)", page, re.M) == hopkit.ops()
    assert (ROOT / "docs/reference.md").read_text() == page, "its top says how to regenerate it"
