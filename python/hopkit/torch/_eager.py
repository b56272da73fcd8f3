"""The commonest aggregations, past the dispatcher, which takes longer than a small graph's kernels.

They are sums and means whose only gradient is that of `x`, which is one more sum, on the transpose.
"""

from __future__ import annotations

from typing import Any

import torch

from hopkit._aggregate import aggregate
from hopkit._core import call
from hopkit._graph import Graph
from hopkit._library import Array
from hopkit.torch import _constants, _ops, _transposes
from hopkit.torch._autograd import needs_grad

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
# Below this mean degree, looking a share up for each edge costs less than a pass over the gradient.
_MAX_DEGREE_TO_LOOK_UP = 32
# Older versions of torch do not tell.
_saving_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: None)


def is_unwatched(*tensors: Array) -> bool:
    """Whether nothing in torch needs to see an op on these.

    A checkpoint's hooks count, since its second run must save the same tensors, whoever watches.
    """
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_any_autocast_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
        or _saving_hooks(True)
    ):
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _PLAIN_TYPES
            or tensor.is_meta
            or torch._C._functorch.is_legacy_batchedtensor(tensor)
        ):
            return False
    return True


def covers(graph: Graph, x: Array, w: Array, op: str | None, reduce: str) -> bool:
    return (
        is_unwatched(graph.indptr, x, w)
        and x is not None
        and reduce in ("sum", "mean")
        and (op is None or op == ("copy_lhs" if w is None else "mul"))
        and (w is None or (w.ndim == 1 and not needs_grad(w)))
        and _transposes.is_unchanged(graph)
    )


def _shares(graph: Graph, x: Array, *, of_edges_only: bool) -> Array:
    """What each of a row's edges has of its mean. For a block, each op here takes the host long."""
    dtype = torch.promote_types(x.dtype, torch.float32)

    def make() -> Array:
        degrees = graph.indptr.diff()
        if of_edges_only and dtype == torch.get_default_dtype():
            return degrees.reciprocal()  # no edge looks up an empty row's infinity
        return degrees.to(dtype).clamp_(min=1).reciprocal_()

    return graph.memo(("hopkit.shares", dtype, of_edges_only), make)


class HopkitSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Array, w: Array, graph: Graph, reduce: str) -> Array:
        arrays = tuple(graph._operands().values())
        out = aggregate(call, arrays, x, w, None, reduce)
        indptr, indices, edge_ids, plan, w = _constants.on_transpose(arrays, graph.transpose(), w)
        is_sparse = graph.num_edges < _MAX_DEGREE_TO_LOOK_UP * graph.num_rows
        shares = None
        if reduce == "mean" and w is None and is_sparse and indices.dtype == indptr.dtype:
            edge_ids, w = indices, _shares(graph, x, of_edges_only=True)
        elif reduce == "mean":
            shares = _shares(graph, x, of_edges_only=False)
        ctx.save_for_backward(indptr, indices, edge_ids, plan, w, shares)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Array) -> tuple[Array, None, None, None]:
        *reverse, w, shares = ctx.saved_tensors
        if shares is not None:
            grad = (grad * shares.view(-1, *[1] * (grad.ndim - 1))).to(grad.dtype)
        if needs_grad(grad) or not is_unwatched(grad):
            return _ops.spmm(*reverse, grad, w, None, "sum", "zero"), None, None, None
        return aggregate(call, reverse, grad, w, None), None, None, None


def spmm(graph: Graph, x: Array, w: Array, reduce: str) -> Array:
    if needs_grad(x):
        return HopkitSum.apply(x, w, graph, reduce)
    return aggregate(call, graph._operands().values(), x, w, None, reduce)
