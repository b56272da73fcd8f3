"""Running the demo, and the graphs that its tests share."""

import os
import random
import re
import subprocess
from pathlib import Path

import pytest
import scipy.io

ROOT = Path(__file__).resolve().parents[2]
DEMO = Path(os.environ.get("HOPKIT_DEMO", ROOT / "bazel-bin/examples/pagerank/pagerank"))
LIBRARY = Path(os.environ.get("HOPKIT_LIBRARY", ROOT / "bazel-bin/libhopkit.so"))
SHARED = Path(os.environ.get("HOPKIT_SHARED", ROOT.parent / "shared"))


def run(*args, stdin=None, **environment):
    result = subprocess.run(
        [DEMO, *args],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        env={**os.environ, "HOPKIT_LIBRARY": str(LIBRARY.resolve()), **environment},
    )
    # A sanitizer exits with the status of a refused file, so only its report tells them apart.
    assert not re.search("Sanitizer|runtime error", result.stderr), result.stderr
    return result


def parse(result):
    """The "name: value" lines of a successful run, and its (id, rank) rows in order."""
    assert result.returncode == 0, result.stderr
    facts = dict(re.findall(r"^(\w+): (.*)$", result.stdout, re.MULTILINE))
    rows = re.findall(r"^ *(\d+) +(\d\.\d+)$", result.stdout, re.MULTILINE)
    return facts, [(int(node), float(rank)) for node, rank in rows]


def cases(table):
    return [pytest.param(value, id=name) for name, value in table.items()]


def banner(kind="pattern general"):
    return f"%%MatrixMarket matrix coordinate {kind}\n"


def real_graph(name):
    """The file, its edges, and its nodes if it lists them."""
    path = SHARED / "data/text" / name
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is absent")
    if path.suffix == ".mtx":
        matrix = scipy.io.mmread(path, spmatrix=False)
        nodes = range(1, matrix.shape[0] + 1)
        edges = list(zip((matrix.row + 1).tolist(), (matrix.col + 1).tolist(), strict=True))
    else:
        nodes = ()
        pairs = re.findall(r"^(\d+)[,\t](\d+)$", path.read_text(), re.MULTILINE)
        edges = [(int(source), int(target)) for source, target in pairs]
    return path, edges, nodes


def skewed_edges():
    draw = random.Random(1).random
    return [(int(3000 * draw() ** 2) << 40, int(5000 * draw() ** 6) << 40) for _ in range(30000)]


GRAPHS = {
    "one self-loop": [(5, 5)],
    "one edge": [(1, 0)],
    "a long path": [(node, node + 1) for node in range(500)],
    "a cycle that never mixes": [(0, 1), (1, 2), (2, 3), (3, 1)],
    "64-bit ids": [(2**64 - 1, 2**63), (2**63, 2**53 + 1), (2**53, 2**32), (2**32, 0)],
    "hubs, repeats and dangling nodes": skewed_edges(),
}
