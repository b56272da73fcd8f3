"""What each key gives is pinned, since a change would change users' experiments.

The inputs come from arithmetic alone, because NumPy does not promise its own streams.
"""

import hashlib

import numpy as np
import pytest

import hopkit
from hosts import on

NUM_NODES = 96
KEYS = (0, 1, 2**32, 2**64 - 1)
NODES = np.arange(NUM_NODES)
# Symmetric, with uneven degrees and some empty rows.
ROWS, COLS = np.nonzero((np.outer(NODES, NODES) % 89 > 45) & (NODES[:, None] != NODES))
CSR = {"indptr": np.searchsorted(ROWS, np.arange(NUM_NODES + 1)), "indices": COLS}
W = {"w": (1 + (ROWS + COLS) % 5).astype(np.float32)}
BACK = {f"back_{name}": array for name, array in CSR.items()}
BATCH = {"targets": NODES[::3].copy(), "fanout": 4}
SAMPLE = CSR | BATCH
WALK = CSR | {"starts": NODES, "length": 6}
PINSAGE = CSR | BACK | {"starts": NODES, "num_walks": 20, "num_traversals": 2, "k": 3}
# With a column for each source, an output is 0 exactly where its edge is absent or dropped.
ONE_HOT = np.eye(NUM_NODES, dtype=np.float32)[:, None].repeat(5, axis=1)
SCORES = np.zeros((NUM_NODES, 5), np.float32)
DROPPED = CSR | {"dropout": 0.3}

CASES = {
    "attention.dot": DROPPED | {"q": ONE_HOT, "k": ONE_HOT, "v": ONE_HOT},
    "attention.gat": DROPPED | {"x": ONE_HOT, "src_scores": SCORES, "dst_scores": SCORES},
    "coarsen.match": CSR,
    "coarsen.match with tied weights": CSR | W,
    "pinsage.neighbors": PINSAGE,
    "pinsage.neighbors that stop": PINSAGE | W | {"stop_probability": 0.25},
    "sample.block": SAMPLE | {"layer": 2},
    "sample.block of neighbors": SAMPLE | {"method": "neighbors"},
    "sample.labor": SAMPLE | {"node_ids": NODES * 1001},
    "sample.labor_coo": BATCH | W | {"rows": ROWS, "cols": COLS, "num_rows": NUM_NODES},
    "sample.neighbors": SAMPLE | {"layer": 1},
    "walk.random": WALK,
    "walk.random by weight": WALK | W,
    "walk.random there and back": WALK | BACK | {"stop_probability": 0.25},
}
DIGESTS = {
    "attention.dot": "e62e94e2bd3b6d67",
    "attention.gat": "e62e94e2bd3b6d67",
    "coarsen.match": "3172b400dc33351c",
    "coarsen.match with tied weights": "12ed210e3fe6b76f",
    "pinsage.neighbors": "f389e30ba46a7cb4",
    "pinsage.neighbors that stop": "6010c3e2a9ce275d",
    "sample.block": "0048caf03d4d96e5",
    "sample.block of neighbors": "5cdfb9fc6f0f698f",
    "sample.labor": "a66f0c4ba50c28f9",
    "sample.labor_coo": "a27fe1355d63e0cd",
    "sample.neighbors": "6d04c05ba41cf9bf",
    "walk.random": "70d0172be214fbdc",
    "walk.random by weight": "de13a07dd4785e9f",
    "walk.random there and back": "3b1064668d9e547c",
}


def decisions(results):
    """The ids among the results, and where the other values are 0: nothing that rounding moves."""
    for name, array in vars(results).items():
        if array is not None and array.dtype.kind == "i":
            yield array.tolist()
        elif name == "out":
            yield (array != 0).tolist()


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("case", CASES)
def test_each_key_gives_what_it_always_has(host, case):
    outcomes = [host.call(case.split()[0], **CASES[case], key=key) for key in KEYS]
    samples = [str(list(decisions(results))) for results in outcomes]
    assert len(set(samples)) == len(KEYS)
    assert hashlib.sha256("".join(samples).encode()).hexdigest()[:16] == DIGESTS[case]


def test_every_op_that_draws_is_pinned():
    """A backward op is held to its forward op's draws by the tests of gradients."""
    drawing = [op for op in hopkit.ops() if "key" in [p.name for p in hopkit.schema(op).params]]
    assert {op.removesuffix(".backward") for op in drawing} == {case.split()[0] for case in CASES}
