"""TransformerConv by fused attention, where it has no edge features and returns no weights."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import TransformerConv

import hopkit
from hopkit import Graph
from hopkit._adapter import Uncovered
from hopkit.pyg._adjacency import Adjacency, shape_of
from hopkit.pyg._coverage import has_hooks, reducer_of, require, require_values
from hopkit.pyg._state import ADAPTER


def _graph_of(layer: Any, x: Any, given: Any) -> Graph:
    require(reducer_of(layer, TransformerConv) == "sum", "aggregator")
    require(not has_hooks(layer, "propagate"), "hooks")
    sources, targets = (x, x) if isinstance(x, Tensor) else x
    require_values(sources)
    require_values(targets, beside=sources)
    require(sources.ndim == 2 and targets.ndim == 2, "node_dim")
    # The type of PyG's result then depends on the device.
    require(not torch._C._is_any_autocast_enabled(), "autocast")
    adjacency = Adjacency(given, layer.flow, sources)
    require(not adjacency.is_matrix, "values by edge of a sparse matrix")
    return adjacency.graph(shape_of(layer, given, None, sources, targets)).in_slot_order()


def _serve(layer: Any, graph: Graph, x: Any) -> Tensor:
    sources, targets = (x, x) if isinstance(x, Tensor) else x
    heads = -1, layer.heads, layer.out_channels
    q, k, v = layer.lin_query(targets), layer.lin_key(sources), layer.lin_value(sources)
    dropout = layer.dropout if layer.training else 0.0
    out = hopkit.dot_attention(graph, q.view(heads), k.view(heads), v.view(heads), dropout=dropout)
    out = out.flatten(1) if layer.concat else out.mean(1)
    if not layer.root_weight:
        return out.clone()  # the gradient reads `out`, and the caller may write to what it gets
    skipped = layer.lin_skip(targets)
    if layer.lin_beta is None:
        return out + skipped
    gate = layer.lin_beta(torch.cat([out, skipped, out - skipped], 1)).sigmoid()
    return gate * skipped + (1 - gate) * out


def install() -> None:
    stock = TransformerConv.forward

    def forward(
        layer: Any,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        arguments = layer, x, edge_index, edge_attr, return_attention_weights
        if torch.compiler.is_compiling():
            return stock(*arguments)
        try:
            has_features = edge_attr is not None or layer.lin_edge is not None
            require(not has_features and return_attention_weights is None, "values by edge")
            graph = _graph_of(layer, x, edge_index)
        except Uncovered as reason:
            ADAPTER.passed_on("TransformerConv", str(reason))
            return stock(*arguments)
        ADAPTER.served("TransformerConv")
        return _serve(layer, graph, x)

    ADAPTER.replace(TransformerConv, "forward", functools.wraps(stock)(forward))
