"""The manual says what the product does."""

import re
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


def test_every_op_is_in_the_manual():
    listed = re.findall(r"^\| `(\w+\.[\w.]+)` \|", (ROOT / "docs/ops.md").read_text(), re.M)
    assert sorted(listed) == list(hopkit.ops())
