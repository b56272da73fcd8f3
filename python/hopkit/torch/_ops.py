"""Message passing as torch ops: their kernels, and their results' shapes.

Each op on a graph starts with the graph's four arrays, and takes its sizes from the operands.
"""

from __future__ import annotations

from typing import Any

import torch

from hopkit._aggregate import aggregate
from hopkit._core import call
from hopkit._library import Array
from hopkit.torch import _constants, _transposes
from hopkit.torch._define import GRAPH, define


def _features(*operands: Array) -> tuple[int, ...]:
    shapes = [operand.shape[1:] for operand in operands if operand is not None]
    return tuple(torch.broadcast_shapes(*shapes))


def _like_first(num_rows: int, lhs: Array, rhs: Array) -> Array:
    return (rhs if lhs is None else lhs).new_empty((num_rows, *_features(lhs, rhs)))


def _run_spmm(*arguments: Any) -> Array:
    return aggregate(call, arguments[:4], *arguments[4:])


def _fake_spmm(
    indptr: Array, _i: Array, _e: Array, _p: Array, x: Array, w: Array, *_: Any
) -> Array:
    return _like_first(indptr.shape[0] - 1, x, w)


def _run_spmm_winners(
    indptr: Array, indices: Array, edge_ids: Array, plan: Array, x: Array, w: Array, *how: Any
) -> tuple[Array, Array, Array]:
    op, reduce, empty = how
    found = call("spmm.csr", indptr, indices, x, w, op, reduce, edge_ids, empty, True, plan)
    arg_u = found.out.new_empty(0, dtype=indices.dtype) if x is None else found.arg_u
    arg_e = found.out.new_empty(0, dtype=indptr.dtype) if w is None else found.arg_e
    return found.out, arg_u, arg_e


def _fake_spmm_winners(
    indptr: Array, indices: Array, _e: Array, _p: Array, x: Array, w: Array, *_: Any
) -> tuple[Array, Array, Array]:
    out = _like_first(indptr.shape[0] - 1, x, w)
    arg_u = out.new_empty(0 if x is None else out.shape, dtype=indices.dtype)
    return out, arg_u, out.new_empty(0 if w is None else out.shape, dtype=indptr.dtype)


def _run_spmm_transposed(*arguments: Any) -> Array:
    *graph, x, w, op, num_cols = arguments
    kept = _transposes.find(graph, num_cols)
    if kept is None:
        return aggregate(call, _transposes.made_anew(graph, num_cols), x, w, op)
    *reverse, w = _constants.on_transpose(graph, kept, w)
    return aggregate(call, reverse, x, w, op)


def _fake_spmm_transposed(*arguments: Any) -> Array:
    *_, x, w, _, num_cols = arguments
    return _like_first(num_cols, x, w)


def _run_sddmm(indptr: Array, indices: Array, edge_ids: Array, plan: Array, *rest: Any) -> Array:
    num_edges = None if edge_ids is None else len(indices)
    return call("sddmm.csr", indptr, indices, *rest, edge_ids, plan, num_edges).out


def _fake_sddmm(
    _i: Array, indices: Array, _e: Array, _p: Array, lhs: Array, rhs: Array, op: str, *_: str
) -> Array:
    features = _features(lhs, rhs)
    if op == "dot" and features:
        return lhs.new_empty((indices.shape[0], *features[:-1], 1))
    return _like_first(indices.shape[0], lhs, rhs)


def _run_softmax(indptr: Array, _i: Array, edge_ids: Array, _p: Array, scores: Array) -> Array:
    return call("softmax.edges", indptr, scores, edge_ids).out


def _run_softmax_backward(
    indptr: Array, _i: Array, edge_ids: Array, _p: Array, y: Array, grad: Array
) -> Array:
    return call("softmax.edges.backward", indptr, y, grad, edge_ids).out


def _fake_softmax(*arguments: Array) -> Array:
    return arguments[-1].new_empty(arguments[-1].shape)


def _run_gather(values: Array, arg: Array) -> Array:
    if len(values) == 0:
        return values.new_zeros(arg.shape)
    picked = values.gather(0, arg.clamp(min=0).long())
    return picked.masked_fill_(arg < 0, 0).contiguous()


_MESSAGE = f"({GRAPH}, Tensor? x, Tensor? w, str? op"
spmm = define("spmm", f"{_MESSAGE}, str reduce, str empty) -> Tensor", _run_spmm, _fake_spmm)
spmm_winners = define(
    "spmm_winners",
    f"{_MESSAGE}, str reduce, str empty) -> (Tensor, Tensor, Tensor)",
    _run_spmm_winners,
    _fake_spmm_winners,
)
spmm_transposed = define(
    "spmm_transposed",
    f"{_MESSAGE}, SymInt num_cols) -> Tensor",
    _run_spmm_transposed,
    _fake_spmm_transposed,
)
sddmm = define(
    "sddmm",
    f"({GRAPH}, Tensor? lhs, Tensor? rhs, str op, str lhs_target, str rhs_target) -> Tensor",
    _run_sddmm,
    _fake_sddmm,
)
edge_softmax = define(
    "edge_softmax", f"({GRAPH}, Tensor scores) -> Tensor", _run_softmax, _fake_softmax
)
edge_softmax_backward = define(
    "edge_softmax_backward",
    f"({GRAPH}, Tensor y, Tensor grad) -> Tensor",
    _run_softmax_backward,
    _fake_softmax,
)
scatter_winners = define(
    "scatter_winners",
    "(Tensor values, Tensor arg, SymInt num_rows) -> Tensor",
    lambda *arguments: call("spmm.csr.backward", *arguments).out,
    lambda values, _, num_rows: values.new_empty((num_rows, *values.shape[1:])),
)
gather_winners = define(
    "gather_winners",
    "(Tensor values, Tensor arg) -> Tensor",
    _run_gather,
    lambda values, arg: values.new_empty(arg.shape),
)
