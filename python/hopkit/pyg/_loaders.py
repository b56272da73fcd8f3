"""Gives PyG's NeighborLoader and LinkNeighborLoader a hopkit sampler, where it does the same."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch_geometric.loader import link_neighbor_loader, neighbor_loader
from torch_geometric.sampler import BaseSampler
from torch_geometric.sampler.base import SubgraphType

from hopkit.pyg._sampler import NeighborSampler, why_unfit
from hopkit.pyg._state import ADAPTER

_ANY_VALUE = ("num_neighbors", "weight_attr", "is_sorted", "share_memory", "temporal_strategy")
_COVERED = {
    "replace": (False,),
    "disjoint": (False,),
    "directed": (True,),
    "time_attr": (None,),
    "subgraph_type": ("directional", SubgraphType.directional),
}


def _why_not(data: Any, options: dict[str, Any]) -> str | None:
    for name, value in options.items():
        if name not in _ANY_VALUE and value not in _COVERED.get(name, ()):
            return name
    if reason := why_unfit(data):
        return reason
    attr = options.get("weight_attr")
    # PyG keeps such an edge in a row that has too few others, and hopkit never does.
    if attr and any(attr in store and not store[attr].all() for store in data.edge_stores):
        return "a weight of 0"
    return None


def _make_sampler(
    loader: str, stock: Callable[..., BaseSampler], data: Any, **options: Any
) -> BaseSampler:
    if reason := _why_not(data, options):
        ADAPTER.passed_on(loader, reason)
        return stock(data, **options)
    # PyG samples on the CPU wherever the data is, and programs rely on finding n_id there.
    fanouts, weight_attr = options["num_neighbors"], options.get("weight_attr")
    sampler = NeighborSampler(data, fanouts, weight_attr=weight_attr, device="cpu")
    ADAPTER.served(loader)
    return sampler


def install() -> None:
    modules = {"NeighborLoader": neighbor_loader, "LinkNeighborLoader": link_neighbor_loader}
    for loader, module in modules.items():
        make = functools.partial(_make_sampler, loader, module.NeighborSampler)
        ADAPTER.replace(module, "NeighborSampler", make)
