"""The choice of the most visited neighbours, under PinSAGESampler and RandomWalkNeighborSampler."""

from __future__ import annotations

from dgl.sampling import pinsage

from hopkit._library import Array
from hopkit.dgl._dispatch import call, hook, tensor_of


def _select(src: Array, dst: Array, num_samples_per_node: int, k: int) -> tuple[Array, ...]:
    found = call("pinsage.select", tensor_of(src), tensor_of(dst), num_samples_per_node, max(k, -1))
    return found.out_src, found.out_dst, found.out_count


def install() -> None:
    hook(pinsage, "_select_pinsage_neighbors", "select_pinsage_neighbors", _select)
