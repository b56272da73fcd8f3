"""g-SDDMM's values against DGL's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hosts import on


@pytest.fixture(scope="module")
def golden(shared):
    with np.load(shared / "golden" / "gsddmm.npz") as file:
        return dict(file)


def golden_cases(golden):
    """For each output in the file: its key, and the operands and choices that give it."""
    for key in [key for key in golden if key.endswith(".out")]:
        case, op, targets, _ = key.split(".")
        left, right = targets.split("_")
        arguments = {"op": op, "lhs_target": left, "rhs_target": right}
        if op != "copy_rhs":
            arguments["lhs"] = golden[f"{case}.X_{left}"]
        if op != "copy_lhs":
            arguments["rhs"] = golden[f"{case}.Y_{right}"]
        yield key, arguments


@on("numpy", "torch-cpu", "torch-cuda")
@pytest.mark.parametrize("ids", [np.int32, np.int64])
def test_every_golden_case(host, golden, ids):
    names = {"indptr": "indptr", "indices": "indices", "edge_ids": "eid"}
    graph = {ours: golden[f"graph.{theirs}"].astype(ids) for ours, theirs in names.items()}
    cases = list(golden_cases(golden))
    assert len(cases) == 195
    for key, arguments in cases:
        out, expected = host.call("sddmm.csr", **graph, **arguments).out, golden[key]
        assert (out.shape, out.dtype) == (expected.shape, expected.dtype), key
        assert_allclose(out, expected, rtol=1e-5, atol=1e-6, err_msg=key)
