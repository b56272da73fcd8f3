"""Connects the ops to autograd, through the rules of hopkit._gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from hopkit import _gradients
from hopkit._gradients import At, default_op
from hopkit._library import Array
from hopkit.torch import _ops
from hopkit.torch._define import LIBRARY

_Grads = tuple[Array, ...]
_OF_GRAPH = (None,) * 4


def needs_grad(*values: Any) -> bool:
    if torch.is_grad_enabled():
        for value in values:
            if isinstance(value, torch.Tensor) and value.requires_grad:
                return True
    return False


class _Edges:
    """hopkit._gradients.Edges. `num_cols` is None if no operand is indexed by source."""

    xp = torch
    scatter = staticmethod(_ops.scatter_winners)
    gather = staticmethod(_ops.gather_winners)

    def __init__(self, graph: Sequence[Array], num_cols: int | None) -> None:
        self.graph, self.num_cols = graph, num_cols

    def cast(self, array: Array, dtype: Any) -> Array:
        return array if array.dtype == dtype else array.to(dtype)

    def degrees(self) -> Array:
        indptr = self.graph[0]
        return indptr[1:] - indptr[:-1]

    def sum_onto(self, end: str, x: Array, w: Array, op: str) -> Array:
        if end == "u":
            return _ops.spmm_transposed(*self.graph, x, w, op, self.num_cols)
        return _ops.spmm(*self.graph, x, w, op, "sum", "zero")

    def sddmm(self, lhs: Array, rhs: Array, op: str, lhs_target: str, rhs_target: str) -> Array:
        return _ops.sddmm(*self.graph, lhs, rhs, op, lhs_target, rhs_target)

    def softmax_backward(self, y: Array, grad: Array) -> Array:
        return _ops.edge_softmax_backward(*self.graph, y, grad)


def _save(ctx: Any, inputs: Sequence[Any], op: str, *more: Array) -> None:
    """Saves the graph, and of the two operands after it only the values that a gradient reads."""
    lhs, rhs = operands = inputs[4:6]
    reads = _gradients.reads_operands(op)
    needs_lhs, needs_rhs = (each is not None and each.requires_grad for each in operands)
    keeps = reads and needs_rhs, reads and (needs_lhs or op == "div")
    ctx.save_for_backward(*inputs[:4], lhs if keeps[0] else None, rhs if keeps[1] else None, *more)
    ctx.likes = [
        each if each is None else _gradients.Like(each.shape, each.dtype) for each in operands
    ]
    ctx.op, ctx.options = op, inputs[7:]


def _load(ctx: Any) -> tuple[Sequence[Array], Array, Array, Sequence[Array]]:
    saved = ctx.saved_tensors
    lhs, rhs = (
        like if kept is None else kept for kept, like in zip(saved[4:6], ctx.likes, strict=True)
    )
    return saved[:4], lhs, rhs, saved[6:]


def _save_spmm(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    op = default_op(inputs[6], inputs[4], inputs[5])
    if isinstance(output, torch.Tensor) and inputs[7] in ("max", "min"):
        output = _ops.spmm_winners(*inputs)  # the typed API asks for the winners at once
    _save(ctx, inputs, op, *(() if isinstance(output, torch.Tensor) else output[1:]))
    ctx.set_materialize_grads(False)


def _spmm_backward(ctx: Any, grad: Array, *_: Array) -> _Grads:
    if grad is None:
        return (None,) * 9
    graph, x, w, args = _load(ctx)
    edges, needs = _Edges(graph, None if x is None else x.shape[0]), ctx.needs_input_grad[4:6]
    if args:
        grads = _gradients.of_extremum(edges, ctx.op, x, w, (args[0], args[1]), grad, needs)
    else:
        grads = _gradients.of_sum(edges, ctx.op, ctx.options[0], x, w, grad, needs)
    return *_OF_GRAPH, *grads, None, None, None


def _save_spmm_transposed(ctx: Any, inputs: Sequence[Any], output: Array) -> None:
    _save(ctx, inputs, default_op(inputs[6], inputs[4], inputs[5]))


def _spmm_transposed_backward(ctx: Any, grad: Array) -> _Grads:
    graph, x, w, _ = _load(ctx)
    operands = At(x, "v"), At(w, "e"), At(grad, "u")
    needs = ctx.needs_input_grad[4:6]
    return (
        *_OF_GRAPH,
        *_gradients.of_messages(_Edges(graph, None), ctx.op, *operands, needs),
        None,
        None,
    )


def _save_sddmm(ctx: Any, inputs: Sequence[Any], output: Array) -> None:
    _save(ctx, inputs, inputs[6])


def _sddmm_backward(ctx: Any, grad: Array) -> _Grads:
    graph, lhs, rhs, _ = _load(ctx)
    operands = At(lhs, ctx.options[0]), At(rhs, ctx.options[1])
    by_source = [each.array for each in operands if each.target == "u" and each.array is not None]
    edges = _Edges(graph, by_source[0].shape[0] if by_source else None)
    grads = _gradients.of_messages(
        edges, ctx.op, *operands, At(grad, "e"), ctx.needs_input_grad[4:6]
    )
    return *_OF_GRAPH, *grads, None, None, None


def _softmax_backward(ctx: Any, grad: Array) -> _Grads:
    return *_OF_GRAPH, _ops.edge_softmax_backward(*ctx.saved_tensors, grad)


def _softmax_double_backward(ctx: Any, upstream: Array) -> _Grads:
    *graph, y, grad = ctx.saved_tensors
    edges, needs = _Edges(graph, None), ctx.needs_input_grad[4:6]
    return *_OF_GRAPH, *_gradients.of_softmax_backward(edges, y, grad, upstream, needs)


def _save_arg(ctx: Any, inputs: Sequence[Any], output: Array) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.num_rows = inputs[0].shape[0]


def register(op: Any, save: Callable[..., None], backward: Callable[..., _Grads]) -> None:
    """torch.library.register_autograd, less the tens of microseconds that it adds to a call."""

    def run(*inputs: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return op(*inputs)

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = run(*inputs)
        save(ctx, inputs, output)
        return output

    name = "Hopkit" + op.__name__.removesuffix(".default").title().replace("_", "")
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name, (torch.autograd.Function,), methods)

    def record(*inputs: Any) -> Any:
        # Given a tangent, a Function raises for want of a jvp, where the op would drop it.
        if needs_grad(*inputs) or torch.autograd.forward_ad._current_level >= 0:
            return function.apply(*inputs)
        return run(*inputs)

    LIBRARY.impl(op, record, "Autograd")


register(_ops.spmm, _save_spmm, _spmm_backward)
register(_ops.spmm_winners, _save_spmm, _spmm_backward)
register(_ops.spmm_transposed, _save_spmm_transposed, _spmm_transposed_backward)
register(_ops.sddmm, _save_sddmm, _sddmm_backward)
register(
    _ops.edge_softmax,
    lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:4], output),
    _softmax_backward,
)
register(
    _ops.edge_softmax_backward,
    lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    _softmax_double_backward,
)
register(
    _ops.scatter_winners,
    _save_arg,
    lambda ctx, grad: (_ops.gather_winners(grad, *ctx.saved_tensors), None, None),
)
register(
    _ops.gather_winners,
    _save_arg,
    lambda ctx, grad: (_ops.scatter_winners(grad, *ctx.saved_tensors, ctx.num_rows), None),
)
