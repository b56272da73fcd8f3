"""A batch of links: its negatives, the seeds at its ends, and LinkLoader's metadata."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch_geometric.sampler import EdgeSamplerInput, NegativeSampling

from hopkit.pyg._operands import draw_key, plain_ids, plain_weights


def _negatives(
    count: int, num_nodes: int, name: str, w: Tensor | None, generator: torch.Generator | None
) -> Tensor:
    if w is not None and w.shape != (num_nodes,):
        raise ValueError(f"{name} has shape {list(w.shape)}; needs one per node ({num_nodes})")
    if w is None or not count:
        return torch.randint(num_nodes, (count,), generator=generator, device="cpu")
    beside = torch.Generator(w.device).manual_seed(draw_key(generator))
    return torch.multinomial(plain_weights(w), count, replacement=True, generator=beside).cpu()


def link_seeds(
    links: EdgeSamplerInput,
    negatives: NegativeSampling | None,
    kinds: tuple[str, str],
    sizes: dict[str, int],
    device: torch.device,
    generator: torch.Generator | None,
) -> tuple[dict[str, Tensor], tuple[Any, ...]]:
    """The distinct ends by node type, on the CPU, and the metadata, on `device`."""
    ends, label, num_links = (
        [plain_ids(links.row), plain_ids(links.col)],
        links.label,
        len(links.row),
    )
    if negatives is not None:
        count = math.ceil(num_links * negatives.amount)
        for side, name in enumerate(("src_weight", "dst_weight")):
            if side or negatives.is_binary():
                w = getattr(negatives, name)
                drawn = _negatives(count, sizes[kinds[side]], name, w, generator)
                ends[side] = torch.cat([ends[side], drawn])
        if negatives.is_binary():
            label = torch.ones(num_links, device="cpu") if label is None else label
            label = torch.cat([label, label.new_zeros(count, *label.shape[1:])])

    seeds, places = {}, []
    for kind in dict.fromkeys(kinds):
        own = [ids for ids, other in zip(ends, kinds, strict=True) if other == kind]
        seeds[kind], inverse = torch.cat(own).unique(return_inverse=True)
        places += inverse.to(device, non_blocking=True).split([len(ids) for ids in own])
    sources, targets = places

    if negatives is not None and negatives.is_triplet():
        others = targets[num_links:].view(num_links, negatives.amount).squeeze(1)
        return seeds, (links.input_id, sources, targets[:num_links], others, None)
    label = None if label is None else label.to(device, non_blocking=True)
    return seeds, (links.input_id, torch.stack(places), label, None)
