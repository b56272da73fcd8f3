"""GCNConv's normalisation, which PyG would otherwise make anew, as a new graph, on every call."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from hopkit import Graph
from hopkit._adapter import Uncovered
from hopkit.pyg._adjacency import (
    Adjacency,
    Shape,
    aggregate,
    require_weights,
    shape_of,
    weights_for,
)
from hopkit.pyg._coverage import has_hooks, reducer_of, require, require_values
from hopkit.pyg._kept import Copy
from hopkit.pyg._state import ADAPTER
from hopkit.torch._autograd import needs_grad
from hopkit.torch._backend import for_training, unobserved
from hopkit.torch._constants import Constant


@dataclasses.dataclass
class _Normalised:
    """An adjacency's normalised form, under one set of options."""

    graph: Graph | None = None
    constant: tuple[Copy, Constant] | None = None
    """The last weights that needed no gradient, and what they became, in slot order."""

    def get(
        self, raw: Tensor | None, make: Callable[[], tuple[Adjacency, Tensor]], shape: Shape
    ) -> tuple[Graph, Tensor]:
        is_learnt = needs_grad(raw)
        if self.graph and self.constant and not is_learnt and self.constant[0].matches(raw):
            return self.graph.in_slot_order(), self.constant[1].w
        adjacency, weights = make()
        graph = self.graph = self.graph or adjacency.convert(shape)
        if is_learnt:
            return graph, weights
        order = slice(None) if graph.edge_ids is None else graph.edge_ids
        weights = for_training(torch.clone, weights.detach()[order])
        self.constant = Copy(raw), Constant(graph.in_slot_order(), weights)
        return graph.in_slot_order(), weights


def _normalised(layer: Any, x: Tensor, given: Any, w: Tensor | None) -> tuple[Graph, Tensor]:
    adjacency = Adjacency(given, layer.flow, x)
    require(not adjacency.is_matrix or (layer.fuse and x.ndim == 2), "not fused")
    raw = adjacency.values() if adjacency.is_matrix else w
    require_weights(x if raw is None else raw, x, layer.node_dim)
    require(raw is None or raw.ndim == 1, "edge_weight")
    shape = shape_of(layer, given, None, x, x)
    options = shape[0], layer.improved, layer.add_self_loops, layer.flow, x.dtype

    def make() -> tuple[Adjacency, Tensor]:
        made = gcn_norm(given, w, *options)
        edges, weights = made if isinstance(made, tuple) else (made, None)
        found = Adjacency(edges, layer.flow, x)
        return found, found.values() if found.is_matrix else weights

    with unobserved():
        return adjacency.memo(("gcn_norm", *options), _Normalised).get(raw, make, shape)


def _has_own_propagate(layer: Any) -> bool:
    """After an explanation, a layer holds its class's method itself."""
    method = getattr(layer.propagate, "__func__", layer.propagate)
    return inspect.unwrap(method) is not inspect.unwrap(GCNConv.propagate)


def install() -> None:
    stock = GCNConv.forward

    def forward(
        layer: Any, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None
    ) -> Tensor:
        """PyG's own forward goes on to `propagate`, which serves or counts the other cases."""
        if torch.compiler.is_compiling() or not layer.normalize or layer.cached:
            return stock(layer, x, edge_index, edge_weight)
        try:
            reduce = reducer_of(layer, GCNConv)
            require(not has_hooks(layer, "propagate") and not _has_own_propagate(layer), "hooks")
            require(layer._cached_edge_index is None and layer._cached_adj_t is None, "cached")
            require_values(x)
            graph, weights = _normalised(layer, x, edge_index, edge_weight)
        except Uncovered:
            return stock(layer, x, edge_index, edge_weight)
        ADAPTER.served("GCNConv")
        x = layer.lin(x)
        out = aggregate(graph, x, weights_for(edge_index, weights, x), reduce, -2)
        return out if layer.bias is None else out + layer.bias

    ADAPTER.replace(GCNConv, "forward", functools.wraps(stock)(forward))
