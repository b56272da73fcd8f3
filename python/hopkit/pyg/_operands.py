"""PyG's ids and weights, and torch's chance, in the forms that the structural ops take."""

from __future__ import annotations

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index


def plain_ids(ids: Tensor) -> Tensor:
    """As int64, and out of PyG's wrappers, which have no memory of their own."""
    if ids.is_floating_point():
        raise TypeError(f"the ids are {ids.dtype}; must be integers")
    return (ids.as_tensor() if isinstance(ids, (EdgeIndex, Index)) else ids).long()


def plain_weights(w: Tensor) -> Tensor:
    return w.detach() if w.is_floating_point() else w.double()


def draw_key(generator: torch.Generator | None = None) -> int:
    """From a CPU generator, so that nothing waits and every device gets the same."""
    return int(torch.randint(2**62, (), generator=generator, device="cpu"))
