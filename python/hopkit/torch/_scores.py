"""A GAT's scores for each node."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional


def node_scores(h: Tensor, *attentions: Tensor) -> list[Tensor]:
    """`(h * a).sum(2)` for each `a`, [1, heads, width], where `h` is [nodes, heads, width].

    One product with a block-diagonal matrix reads `h` once, and makes no temporary of its size.
    """
    # Under autocast, the CPU's cat refuses the other type of half.
    stacked = torch.cat([each.to(h.dtype) for each in attentions])
    blocks = torch.diag_embed(stacked.transpose(1, 2), dim1=1, dim2=2)
    scores = functional.linear(h.flatten(1), blocks.flatten(2).flatten(0, 1))
    return [part.contiguous() for part in scores.chunk(len(attentions), dim=1)]
