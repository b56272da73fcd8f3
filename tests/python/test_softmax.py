"""Edge softmax and the backward pass of max as ops, against DGL's outputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hosts import on


def load(shared, name):
    with np.load(shared / "golden" / f"{name}.npz") as file:
        return dict(file)


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("norm_by", ["dst", "src"])
@pytest.mark.parametrize("case", ["scalar", "heads", "large", "f64"])
def test_softmax_and_its_gradient_match_dgl(host, shared, case, norm_by):
    golden = load(shared, "edge_softmax")
    graph = {"indptr": golden["graph.indptr"], "edge_ids": golden["graph.eid"]}
    if norm_by == "src":
        columns = {"indices": golden["graph.indices"], "num_cols": int(golden["graph.n_src"])}
        transposed = host.call("graph.transpose", **graph, **columns)
        graph = {"indptr": transposed.out_indptr, "edge_ids": transposed.out_edge_ids}

    y = host.call("softmax.edges", **graph, scores=golden[f"{case}.z"]).out
    dz = host.call("softmax.edges.backward", **graph, y=y, grad=golden[f"{case}.dy"]).out
    for name, actual in {"y": y, "dz": dz}.items():
        expected = golden[f"{case}.{norm_by}.{name}"]
        tolerance = 1e-12 if case == "f64" else 1e-5
        assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True, err_msg=name)


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("reduce", ["max", "min"])
def test_gradients_of_the_winners_match_dgl(host, shared, reduce):
    golden = load(shared, "gspmm")
    cases = [key.removesuffix(".G") for key in golden if key.endswith(".G")]
    cases = [c for c in cases if golden[f"{c}.U"].shape[1:] == golden[f"{c}.W"].shape[1:]]
    assert cases
    for case in cases:
        prefix = f"graph.{case.split('-')[0]}"
        graph = {name: golden[f"{prefix}.{name}"] for name in ("indptr", "indices")}
        graph["edge_ids"] = golden[f"{prefix}.eid"]
        operands = {"x": golden[f"{case}.U"], "w": golden[f"{case}.W"]}
        won = host.call("spmm.csr", **graph, **operands, op="add", reduce=reduce, return_args=True)
        for name, arg in {"grad_U": won.arg_u, "grad_W": won.arg_e}.items():
            expected = golden[f"{case}.add.{reduce}.{name}"]
            arguments = {"grad": golden[f"{case}.G"], "arg": arg, "num_rows": len(expected)}
            actual = host.call("spmm.csr.backward", **arguments).out
            assert_allclose(actual, expected, rtol=0, atol=1e-5, strict=True, err_msg=case)
