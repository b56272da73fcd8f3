"""Graclus pooling (Dhillon, Guan and Kulis, 2007): matched neighbours become one node."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

import hopkit
from hopkit import Graph
from hopkit._graph import meet
from hopkit._messages import Reduce


@dataclass(frozen=True, eq=False)
class Pooled:
    """A graph whose nodes are clusters of another's."""

    graph: Graph
    """It has no self-loops and no parallel edges."""
    x: Tensor
    w: Tensor
    """The total weight of the edges that each one replaces; without weights, their number."""
    labels: Tensor
    """Each input node's cluster."""
    members: Graph
    """Row c lists the input nodes of cluster c."""

    def unpool(self, x: Tensor) -> Tensor:
        """`x[labels]`, with a gradient that is the same on every run."""
        return hopkit.spmm(self.members.transpose(), x)


class GraclusPool(nn.Module):
    """Pairs the nodes of a square graph, heaviest edges first, and merges each pair.

    `reduce` is "max", "mean", "sum" or "min". The result is differentiable in `x`, and not in `w`.
    Its size depends on the data, so a call waits for the device and cannot be compiled or captured.
    """

    def __init__(self, reduce: Reduce = "max") -> None:
        super().__init__()
        if reduce not in ("max", "mean", "sum", "min"):
            raise ValueError(f"reduce is {reduce!r}; must be 'max', 'mean', 'sum' or 'min'")
        self.reduce = reduce

    def forward(self, graph: Graph, x: Tensor, w: Tensor | None = None, *, key: int = 0) -> Pooled:
        """`key` breaks ties, and without weights each one gives another matching."""
        graph, (x, w) = meet("GraclusPool", graph, x=x, w=w)
        w = None if w is None else w.detach()
        matching = hopkit.match(graph, key, w)
        labels, num_clusters = matching.labels, int(matching.num_clusters)
        coarse = hopkit.contract(graph, labels, num_clusters, w)
        nodes = torch.arange(len(labels), dtype=labels.dtype, device=labels.device)
        members = Graph.from_coo(labels, nodes, num_clusters, len(nodes), check=False)
        pooled = hopkit.spmm(members, x, reduce=self.reduce)
        return Pooled(coarse.graph, pooled, coarse.w, labels, members)

    def extra_repr(self) -> str:
        return f"reduce={self.reduce!r}"
