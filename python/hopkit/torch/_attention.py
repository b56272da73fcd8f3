"""Fused attention as torch ops, with their gradients."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch

from hopkit import _fused
from hopkit._attention import unfused
from hopkit._backend import backend_of
from hopkit._core import call
from hopkit._fused import Scoring, Triple
from hopkit._graph import Graph
from hopkit._library import Array
from hopkit.torch import _transposes
from hopkit.torch._autograd import needs_grad, register
from hopkit.torch._define import GRAPH, define

# Both ops start with these. hopkit._fused.Scoring says what the three operands are.
_INPUTS = f"{GRAPH}, Tensor a, Tensor b, Tensor c, Tensor? key, str kind, float? factor, float p"
_THREE = "(Tensor, Tensor, Tensor)"


def _split(inputs: Sequence[Any]) -> tuple[Sequence[Array], Scoring, Sequence[Array], Array]:
    return inputs[:4], Scoring(*inputs[8:11]), inputs[4:7], inputs[7]


def _run(*inputs: Any) -> Triple:
    out, log_sum, tangent = _fused.attend(call, *_split(inputs), inputs[11])
    return out, log_sum, out.new_empty(0) if tangent is None else tangent


def _fake(*inputs: Any) -> Triple:
    (indptr, *_), how, operands, _ = _split(inputs)
    values = how.values(operands)
    out = values.new_empty((indptr.shape[0] - 1, *values.shape[1:]))
    log_sum = out.new_empty(out.shape[:2], dtype=torch.promote_types(out.dtype, torch.float32))
    return out, log_sum, out.new_empty(out.shape if inputs[11] and how.kind == "gat" else 0)


def _run_backward(*inputs: Any) -> Triple:
    graph, how, operands, key = _split(inputs)
    reverse = _transposes.arrays_of_transpose(graph, how.values(operands).shape[0])
    return _fused.gradients(call, graph, reverse, how, operands, key, inputs[11:14], inputs[14])


attention = define("attention", f"({_INPUTS}, bool for_gradient) -> {_THREE}", _run, _fake)
attention_backward = define(
    "attention_backward",
    f"({_INPUTS}, Tensor out, Tensor log_sum, Tensor tangent, Tensor grad) -> {_THREE}",
    _run_backward,
    lambda *inputs: tuple(operand.new_empty(operand.shape) for operand in inputs[4:7]),
)


def _save(ctx: Any, inputs: Sequence[Any], output: Triple) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.options = inputs[8:11]
    # The typed API asks for what the gradient reads at once.
    results = output if inputs[11] else attention(*inputs[:11], True)
    ctx.save_for_backward(*inputs[:8], *results)


def _backward(ctx: Any, grad: Array, *_: Array) -> tuple[Array, ...]:
    if grad is None:
        return (None,) * 12
    saved = ctx.saved_tensors
    inputs = *saved[:8], *ctx.options
    if needs_grad(grad, *saved[4:7]):
        grads = _differentiable_gradients(*_split(inputs), grad)
    else:
        grads = attention_backward(*inputs, *saved[8:], grad)
    return *(None,) * 4, *grads, *(None,) * 5


def _differentiable_gradients(
    arrays: Sequence[Array], how: Scoring, operands: Sequence[Array], key: Array, grad: Array
) -> Sequence[Array]:
    indptr, indices, edge_ids, plan = arrays
    num_cols, backend = how.values(operands).shape[0], backend_of(grad)
    assert backend
    graph = _transposes.owner(arrays, num_cols)
    graph = graph or Graph(backend, indptr, indices, edge_ids, num_cols, plan)
    # Aliases, since one operand may have been computed from another.
    aliases = [
        each.view_as(each) if each.requires_grad else each.detach().requires_grad_()
        for each in operands
    ]
    out = unfused(graph, how, aliases, key)
    grads: Sequence[Array] = torch.autograd.grad(out, aliases, grad, create_graph=True)
    return grads


register(attention, _save, _backward)


def key_tensor(key: Any, device: Any) -> Array:
    """An integer becomes a tensor with no copy from the host, which a capture would refuse."""
    if key is None or isinstance(key, torch.Tensor):
        return key
    if not isinstance(key, int):
        if getattr(key, "ndim", 0):
            return torch.tensor(key, device=device)
        key = operator.index(key)
    return torch.full((1,), key - 2**64 if key >= 2**63 else key, dtype=torch.int64, device=device)
