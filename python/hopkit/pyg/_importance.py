"""LABOR's estimator weights, on their way from the sampler to the batch.

PyG's loaders copy a fixed set of fields from a sampler's output. So the weights ride on one of
those, `num_sampled_edges`, until a transform gives them a name of their own.
"""

from __future__ import annotations

from typing import TypeVar

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

Batch = TypeVar("Batch", bound="Data | HeteroData")


class WeighedCounts(list[int]):
    def __init__(self, counts: list[int], importance: Tensor | None) -> None:
        super().__init__(counts)
        self.importance = importance


def add_importance(batch: Batch) -> Batch:
    """A `transform` for a loader with a LaborSampler, which adds `edge_importance` to its batches.

    It is each edge's weight in the mean over its target's sampled edges, and is 1 unless the
    sampler has weights or importance rounds and a fanout that is not fixed.
    """
    for store in batch.edge_stores:
        counts = store.get("num_sampled_edges")
        if not isinstance(counts, WeighedCounts):
            raise ValueError("add_importance must be the first transform of a LaborSampler's batch")
        device = store.edge_index.device if "edge_index" in store else None
        if counts.importance is None:
            store.edge_importance = torch.ones(sum(counts), device=device)
        else:
            store.edge_importance = counts.importance.to(device)
        store.num_sampled_edges = list(counts)
    return batch
