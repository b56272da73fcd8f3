"""hopkit as the backend of PyTorch Geometric; see docs/pyg.md."""

import torch_geometric

from hopkit._adapter import Counts
from hopkit._graph import Effort
from hopkit.pyg import _cluster, _gat, _gcn, _kept, _loaders, _propagate, _transformer
from hopkit.pyg._cluster import random_walk
from hopkit.pyg._gat import GATConv
from hopkit.pyg._importance import add_importance
from hopkit.pyg._sampler import LaborSampler, NeighborSampler
from hopkit.pyg._state import ADAPTER, SETTINGS

__all__ = [
    "Counts",
    "GATConv",
    "LaborSampler",
    "NeighborSampler",
    "add_importance",
    "counts",
    "disable",
    "enable",
    "is_enabled",
    "random_walk",
]


def enable(*, untested: bool = False, thorough_plans: bool = False) -> None:
    """Makes PyG's own layers, old and new, its neighbour loaders, graclus and walks run on hopkit.

    Raises RuntimeError for a version of PyG that was not tested, unless `untested` is set.
    `thorough_plans` treats each converted graph as `Graph.with_thorough_plan` does, which suits
    large graphs that serve many steps.
    """
    parts = (_propagate, _gcn, _gat, _transformer, _loaders, _cluster)
    ADAPTER.enable(torch_geometric.__version__, untested, *(part.install for part in parts))
    _plan_with("thorough" if thorough_plans else "quick")


def _plan_with(effort: Effort) -> None:
    if effort != SETTINGS.effort:
        SETTINGS.effort = effort
        _kept.forget()


def disable() -> None:
    """Undoes `enable`, and frees the converted graphs."""
    ADAPTER.disable()
    _plan_with("quick")


def is_enabled() -> bool:
    return ADAPTER.is_enabled()


def counts(*, reset: bool = False) -> Counts:
    """How many calls hopkit has served, and how many it has passed on to PyG and why."""
    return ADAPTER.counts(reset)
