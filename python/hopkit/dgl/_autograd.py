"""The backward passes of max, min and edge softmax. DGL writes the others in served kernels.

Subclasses replace DGL's autograd functions, so a result keeps its backward pass after `disable`.
DGL's could not read the -1 among hopkit's winners.
"""

from __future__ import annotations

from typing import Any, cast

import torch
from dgl.backend.pytorch import sparse

from hopkit import _gradients
from hopkit._library import Array
from hopkit.dgl._dispatch import call, dispatcher
from hopkit.dgl._messages import csr_for, require_readable
from hopkit.dgl._state import ADAPTER


class _Scatter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Array, arg: Array, num_rows: int) -> Array:
        ctx.save_for_backward(arg)
        return call("spmm.csr.backward", values, arg, num_rows).out

    @staticmethod
    def backward(ctx: Any, grad: Array) -> tuple[Array, None, None]:
        return _Winners.gather(grad, *ctx.saved_tensors), None, None


class _Winners:
    """The part of `_gradients.Edges` that max and min use."""

    xp = torch
    scatter = _Scatter.apply

    @staticmethod
    def cast(array: Array, dtype: Any) -> Array:
        return array.to(dtype)

    @staticmethod
    def gather(values: Array, arg: Array) -> Array:
        if not values.shape[0]:
            return values.new_zeros(arg.shape)
        return values.gather(0, arg.clamp(min=0).long()).masked_fill(arg < 0, 0)


def _of_extremum(ctx: Any, grad: Array) -> tuple[Array, ...]:
    require_readable(grad)
    _, op, _, x_shape, w_shape, dtype, *_ = ctx.backward_cache
    x, w, *args = ctx.saved_tensors
    gradients = _gradients.of_extremum(
        cast(_gradients.Edges, _Winners),
        op,
        _gradients.Like(x_shape, dtype) if x is None else x,
        _gradients.Like(w_shape, dtype) if w is None else w,
        tuple(args),
        grad,
        (
            ctx.needs_input_grad[3] and op != "copy_rhs",
            ctx.needs_input_grad[4] and op != "copy_lhs",
        ),
    )
    return None, None, None, *gradients


def _of_softmax(ctx: Any, grad: Array) -> tuple[Array, ...]:
    index, (y,) = ctx.backward_cache, ctx.saved_tensors
    csr = csr_for(index, (y, "e"), (grad, "e"))
    if torch.is_grad_enabled():  # the gradient needs one of its own
        totals = sparse.gspmm(index, "copy_rhs", "sum", None, y * grad)
        of_scores = y * sparse.gsddmm(index, "sub", grad, totals, "e", "v")
    else:
        arrays = csr.indptr, y, grad, csr.edge_ids
        of_scores = call("softmax.edges.backward", *arrays).out
    return None, of_scores, None, None


def install() -> None:
    of_sum = sparse.GSpMM.backward
    of_extremum = dispatcher("gspmm.backward", _of_extremum, of_sum)

    class GSpMM(sparse.GSpMM):
        @staticmethod
        def backward(ctx: Any, grad: Array) -> Any:
            _, _, reduce, *_ = ctx.backward_cache
            return (of_sum if reduce == "sum" else of_extremum)(ctx, grad)

    class EdgeSoftmax(sparse.EdgeSoftmax):
        backward = staticmethod(
            dispatcher("edge_softmax.backward", _of_softmax, sparse.EdgeSoftmax.backward)
        )

    ADAPTER.replace(sparse, "GSpMM", GSpMM)
    ADAPTER.replace(sparse, "EdgeSoftmax", EdgeSoftmax)
