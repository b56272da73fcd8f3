"""A GAT's scores for each node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hopkit.torch._autograd import needs_grad
from hopkit.torch._eager import is_unwatched


def _scores(h: Tensor, blocks: Tensor) -> list[Tensor]:
    """One product with a block-diagonal matrix reads `h` once, and makes no temporary like it."""
    scores = functional.linear(h.flatten(1), blocks)
    return [part.contiguous() for part in scores.split(h.shape[1], dim=1)]


class HopkitScores(torch.autograd.Function):
    """Passes `h` through, so that the scores' gradient can be added to its other one in place."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, blocks: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(h, blocks)
        return h, *_scores(h, blocks)

    @staticmethod
    def backward(ctx: Any, grad_h: Tensor, *grads: Tensor) -> tuple[Tensor, Tensor | None]:
        (h, blocks), grad = ctx.saved_tensors, torch.cat(grads, dim=1)
        in_place = not torch.is_grad_enabled() and is_unwatched(grad_h, grad)
        add = Tensor.addmm_ if in_place else Tensor.addmm
        rows = len(h), blocks.shape[1]
        grad_blocks = grad.t() @ h.reshape(rows) if ctx.needs_input_grad[1] else None
        return add(grad_h.reshape(rows), grad, blocks).view(h.shape), grad_blocks


def _blocks(h: Tensor, attentions: Sequence[Tensor]) -> Tensor:
    # Under autocast, the CPU's cat refuses the other type of half.
    stacked = torch.cat([each.to(h.dtype) for each in attentions])
    return torch.diag_embed(stacked.transpose(1, 2), dim1=1, dim2=2).flatten(2).flatten(0, 1)


def node_scores(h: Tensor, *attentions: Tensor) -> list[Tensor]:
    """`(h * a).sum(2)` for each `a`, [1, heads, width], where `h` is [nodes, heads, width]."""
    return _scores(h, _blocks(h, attentions))


def with_node_scores(h: Tensor, *attentions: Tensor) -> list[Tensor]:
    """`h` and those. This `h` is only for ops whose gradient is a new tensor, to be overwritten."""
    if is_unwatched(h, *attentions) and needs_grad(h):
        return list(HopkitScores.apply(h, _blocks(h, attentions)))
    return [h, *node_scores(h, *attentions)]
