"""GCNConv's normalisation, which PyG would otherwise make anew, as a new graph, on every call."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from hopkit import Graph
from hopkit.pyg._adjacency import Adjacency, aggregate, require_weights
from hopkit.pyg._coverage import Uncovered, has_hooks, reducer_of, require, require_values
from hopkit.pyg._kept import Copy
from hopkit.pyg._state import ADAPTER
from hopkit.torch._autograd import needs_grad
from hopkit.torch._backend import for_training


@dataclasses.dataclass
class _Normalised:
    graph: Graph
    constant: tuple[Copy, Tensor] | None = None
    """The last weights that needed no gradient, and what they became, in slot order."""


def _normalised(layer: Any, x: Tensor, given: Any, w: Tensor | None) -> tuple[Graph, Tensor]:
    adjacency = Adjacency(given, layer.flow, x)
    require(not adjacency.is_matrix or (layer.fuse and x.ndim == 2), "not fused")
    raw = adjacency.values() if adjacency.is_matrix else w
    require_weights(raw, x, layer.node_dim)
    require(x.ndim >= 2 and layer.node_dim % x.ndim == x.ndim - 2, "node_dim")
    num_nodes, is_learnt = x.size(-2), needs_grad(raw)
    require(set(layer._check_input(given, None)) <= {None, num_nodes}, "size")
    options = num_nodes, layer.improved, layer.add_self_loops, layer.flow, x.dtype
    kept, key = adjacency.kept(), ("gcn_norm", *options)
    found: _Normalised | None = kept.get(key)
    if found and found.constant and not is_learnt and found.constant[0].matches(raw):
        return found.graph.in_slot_order(), found.constant[1]

    made = gcn_norm(given, w, *options)
    edges, beside = made if isinstance(made, tuple) else (made, None)
    adjacency = Adjacency(edges, layer.flow, x)
    weights: Tensor = adjacency.values() if adjacency.is_matrix else beside
    require(weights.ndim == 1, "edge_weight")
    if found is None:
        found = kept[key] = _Normalised(adjacency.convert((num_nodes, num_nodes)))
    if is_learnt:
        return found.graph, weights
    order = found.graph.edge_ids
    weights = weights.detach()
    weights = (
        for_training(weights.clone)
        if order is None
        else for_training(weights.index_select, 0, order)
    )
    found.constant = Copy(raw), weights
    return found.graph.in_slot_order(), weights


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
            require(not has_hooks(layer, "propagate") and "propagate" not in vars(layer), "hooks")
            require(layer._cached_edge_index is None and layer._cached_adj_t is None, "cached")
            require_values(x)
            graph, weights = _normalised(layer, x, edge_index, edge_weight)
        except Uncovered:
            return stock(layer, x, edge_index, edge_weight)
        ADAPTER.served("GCNConv")
        out = aggregate(graph, layer.lin(x), weights, reduce, -2)
        return out if layer.bias is None else out + layer.bias

    ADAPTER.replace(GCNConv, "forward", functools.wraps(stock)(forward))
