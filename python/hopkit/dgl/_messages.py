"""g-SpMM, g-SDDMM and edge softmax, in the place of the kernels under DGL's autograd functions.

Those have already turned mean into sum, sub into add and div into mul, and switched grad mode off.
"""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from dgl._sparse_ops import target_mapping
from dgl.backend.pytorch import sparse

from hopkit._adapter import Uncovered
from hopkit._library import Array
from hopkit.dgl._csr import SEVERAL_RELATIONS, Csr, GraphIndex, csr_of
from hopkit.dgl._dispatch import NOT_ON_CPU, call, hook, require_floats

_MAX_AXES = 8
# DGL's g-SDDMM visits only the edges, and hopkit's the rows too. At width 16 they are level at
# about this many rows for each edge. The free rows cost less than the call itself.
_ROWS_PER_EDGE, _FREE_ROWS = 8, 4096


def require_readable(tensor: Array) -> None:
    if not tensor.is_cpu:
        raise Uncovered(NOT_ON_CPU)
    require_floats(tensor)
    if tensor.ndim > _MAX_AXES:
        raise Uncovered(f"more than {_MAX_AXES} axes")
    if torch._C._is_tracing():
        raise Uncovered("under torch.jit.trace")


def csr_for(index: GraphIndex, *operands: tuple[Array, str]) -> Csr:
    """The graph, if hopkit covers the operands: each a tensor or None, and its target.

    hopkit takes some mixed types and spare rows that DGL does not, so DGL gets to refuse those.
    """
    used = [(tensor, target) for tensor, target in operands if tensor is not None]
    for tensor, _ in used:
        require_readable(tensor)
    csr = csr_of(index)
    num_rows = {"u": csr.num_cols, "v": csr.num_rows, "e": csr.num_edges}
    for tensor, target in used:
        if tensor.dtype != used[0][0].dtype or tensor.shape[:1] != (num_rows[target],):
            raise Uncovered("operands that do not fit")
    return csr


def _used(op: str, lhs: Array, rhs: Array) -> tuple[Array, Array]:
    return None if op == "copy_rhs" else lhs, None if op == "copy_lhs" else rhs


def _spmm(
    index: GraphIndex, op: str, reduce: str, x: Array, w: Array
) -> tuple[Array, tuple[Array, Array]]:
    """The winners are found only for a backward pass, and are -1 on an empty row."""
    x, w = _used(op, x, w)
    csr = csr_for(index, (x, "u"), (w, "e"))
    found = call(
        "spmm.csr",
        csr.indptr,
        csr.indices,
        x,
        w,
        op=op,
        reduce=reduce,
        edge_ids=None if w is None else csr.edge_ids,
        # DGL's empty rows are infinite, unless the whole graph has no edge.
        empty="identity" if csr.num_edges else "zero",
        return_args=reduce != "sum" and any(t is not None and t.requires_grad for t in (x, w)),
    )
    return found.out, (found.arg_u, found.arg_e)


def _require_enough_edges(index: GraphIndex) -> None:
    num_rows = index.num_nodes(index.metagraph.find_edge(0)[1])
    if num_rows > _FREE_ROWS and num_rows > _ROWS_PER_EDGE * index.num_edges(0):
        raise Uncovered("far fewer edges than nodes")


def _build_coo(index: GraphIndex) -> None:
    """As DGL's g-SDDMM does. `to_simple` and others order their edges by the formats that exist."""
    if "coo" in index.formats()["not created"]:
        index.adjacency_matrix_tensors(0, False, "coo")


def _sddmm(
    index: GraphIndex, op: str, lhs: Array, rhs: Array, lhs_target: str = "u", rhs_target: str = "v"
) -> Array:
    lhs, rhs = _used(op, lhs, rhs)
    lhs_target, rhs_target = "uev"[target_mapping[lhs_target]], "uev"[target_mapping[rhs_target]]
    if (rhs if lhs is None else lhs).element_size() > 2:  # halves need hopkit's f32 sums
        _require_enough_edges(index)
    csr = csr_for(index, (lhs, lhs_target), (rhs, rhs_target))
    if not csr.has_served_sddmm:
        _build_coo(index)
        csr.has_served_sddmm = True
    return call(
        "sddmm.csr",
        csr.indptr,
        csr.indices,
        lhs,
        rhs,
        op="mul" if op == "dot" and lhs.ndim == rhs.ndim == 1 else op,
        lhs_target=lhs_target,
        rhs_target=rhs_target,
        edge_ids=csr.edge_ids,
    ).out


def _softmax(index: GraphIndex, scores: Array, _op: str) -> Array:
    csr = csr_for(index, (scores, "e"))
    return call("softmax.edges", csr.indptr, scores, edge_ids=csr.edge_ids).out


def _several_relations(*_arguments: Any) -> NoReturn:
    raise Uncovered(SEVERAL_RELATIONS)


def install() -> None:
    hook(sparse, "_gspmm", "gspmm", _spmm)
    hook(sparse, "_gsddmm", "gsddmm", _sddmm)
    hook(sparse, "_edge_softmax_forward", "edge_softmax", _softmax)
    hook(sparse, "_gspmm_hetero", "gspmm", _several_relations)
    hook(sparse, "_gsddmm_hetero", "gsddmm", _several_relations)
