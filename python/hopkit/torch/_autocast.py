"""What the ops do under torch.autocast. As in torch, float64 is left alone."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from hopkit._library import Array
from hopkit.torch import _attention, _ops
from hopkit.torch._define import LIBRARY

_Rule = Callable[..., tuple[Any, ...]]


def _cast(tensor: Array, dtype: Any) -> Array:
    castable = tensor is not None and tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(dtype) if castable else tensor


def _aggregation(half: Any, x: Array, w: Array, *options: Any) -> tuple[Any, ...]:
    """Like a matrix product, but float32 weights stay: the kernels take them as they are."""
    if x is not None and w is not None and w.dtype != torch.float32:
        w = _cast(w, half)
    return _cast(x, half), w, *options


def _per_edge(half: Any, lhs: Array, rhs: Array, op: str, *targets: str) -> tuple[Any, ...]:
    """A dot product is a matrix product's kind; the other ops take the wider of two types."""
    if op == "dot":
        lhs, rhs = _cast(lhs, half), _cast(rhs, half)
    elif lhs is not None and rhs is not None and lhs.dtype != rhs.dtype:
        lhs, rhs = _cast(lhs, torch.float32), _cast(rhs, torch.float32)
    return lhs, rhs, op, *targets


def _softmax(half: Any, scores: Array) -> tuple[Any, ...]:
    return (_cast(scores, torch.float32),)


def _attention_rule(half: Any, a: Array, b: Array, c: Array, *rest: Any) -> tuple[Any, ...]:
    """Features become halves. GAT's scores go to float32, like those of a softmax."""
    others = torch.float32 if rest[1] == "gat" else half
    return _cast(a, half), _cast(b, others), _cast(c, others), *rest


def _run(op: Any, rule: _Rule, device: str, *arguments: Any) -> Any:
    operands = rule(torch.get_autocast_dtype(device), *arguments[4:])
    with torch.autocast(device, enabled=False):
        return op(*arguments[:4], *operands)


for _op, _rule in (
    (_ops.spmm, _aggregation),
    (_ops.spmm_winners, _aggregation),
    (_ops.sddmm, _per_edge),
    (_ops.edge_softmax, _softmax),
    (_attention.attention, _attention_rule),
):
    for _device in ("cpu", "cuda"):
        LIBRARY.impl(
            _op, functools.partial(_run, _op, _rule, _device), f"Autocast{_device.upper()}"
        )
