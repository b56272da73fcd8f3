"""GATConv, which holds nothing for each edge where PyG's holds a whole message.

With edge features, returned weights or an aggregator other than a sum, it holds a number for each
edge and head.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch.nn import functional
from torch_geometric.utils import add_self_loops, remove_self_loops

import hopkit
from hopkit import Graph
from hopkit._adapter import Uncovered
from hopkit.pyg._adjacency import Adjacency, Shape, aggregate, convert, shape_of
from hopkit.pyg._coverage import has_hooks, reducer_of, require, require_values
from hopkit.pyg._state import ADAPTER
from hopkit.torch._scores import node_scores, with_node_scores

_Stock: Any = torch_geometric.nn.GATConv
_stock_forward = _Stock.forward
_FALSE_RETURNS_WEIGHTS = torch_geometric.__version__.startswith("2.7.")


def _with_one_loop_each(adjacency: Adjacency, shape: Shape) -> Graph:
    """Its edge ids are those that PyG gives by removing the self-loops and then adding them."""
    rows, cols = adjacency.ends()
    others, loops = rows != cols, torch.arange(min(shape), device=rows.device)
    return convert(torch.cat([rows[others], loops]), torch.cat([cols[others], loops]), shape)


def _graph_of(
    layer: Any, sources: Tensor, targets: Any, given: Any, size: Any, by_edge: bool
) -> Graph:
    require_values(sources)
    require(sources.ndim == 2, "node_dim")
    adjacency = Adjacency(given, layer.flow, sources)
    require(not (by_edge and adjacency.is_matrix), "values by edge of a sparse matrix")
    shape = shape_of(layer, given, size, sources, targets)
    if layer.add_self_loops:
        key = "one loop each", layer.flow, shape
        graph = adjacency.memo(key, lambda: _with_one_loop_each(adjacency, shape))
    else:
        graph = adjacency.graph(shape)
    return graph if by_edge else graph.in_slot_order()


def _with_scores(layer: Any, graph: Graph, of_sources: Tensor, of_targets: Any) -> list[Tensor]:
    """`of_sources`, its scores and those of the destinations, in the type of PyG's products."""
    dtype = torch.promote_types(of_sources.dtype, layer.att_src.dtype)
    with torch._C._DisableAutocast():
        if of_targets is of_sources:
            return with_node_scores(of_sources.to(dtype), layer.att_src, layer.att_dst)
        h, by_source = with_node_scores(of_sources.to(dtype), layer.att_src)
        if of_targets is None:
            return [h, by_source, by_source.new_zeros((graph.num_rows, layer.heads))]
        return [h, by_source, *node_scores(of_targets.to(dtype), layer.att_dst)]


def _fused(layer: Any, graph: Graph, h: Tensor, by_node: list[Tensor]) -> Tensor:
    options = {"slope": layer.negative_slope, "dropout": layer.dropout if layer.training else 0.0}
    with torch._C._DisableAutocast():
        out = hopkit.gat_attention(graph, h, *by_node, **options)
    # The gradient reads `out`, and the caller may write to what it gets.
    return out.clone() if layer.concat and layer.bias is None and out.requires_grad else out


def _shares(layer: Any, graph: Graph, by_node: list[Tensor], edge_attr: Any) -> Tensor:
    """Each edge's share of its destination's attention, for each head."""
    scores = hopkit.sddmm(graph, by_node[0], by_node[1], "add")
    if edge_attr is not None:
        of_edges = layer.lin_edge(edge_attr[:, None] if edge_attr.ndim == 1 else edge_attr)
        scores = scores + (of_edges.view(-1, *layer.att_edge.shape[1:]) * layer.att_edge).sum(2)
    shares = hopkit.edge_softmax(graph, functional.leaky_relu(scores, layer.negative_slope))
    return functional.dropout(shares, layer.dropout, layer.training)


def _forward(
    layer: Any,
    x: Any,
    edge_index: Any,
    edge_attr: Tensor | None = None,
    size: Any = None,
    return_attention_weights: bool | None = None,
) -> Any:
    arguments = layer, x, edge_index, edge_attr, size, return_attention_weights
    if torch.compiler.is_compiling():
        return _stock_forward(*arguments)
    wants_shares = return_attention_weights or (
        _FALSE_RETURNS_WEIGHTS and return_attention_weights is False
    )
    edge_attr = None if layer.lin_edge is None else edge_attr
    by_edge = bool(wants_shares) or edge_attr is not None
    sources, targets = (x, x) if isinstance(x, Tensor) else x
    try:
        reduce = reducer_of(layer, _Stock, GATConv)
        require(not has_hooks(layer, "propagate"), "hooks")
        graph = _graph_of(layer, sources, targets, edge_index, size, by_edge)
    except Uncovered as reason:
        ADAPTER.passed_on("GATConv", str(reason))
        return _stock_forward(*arguments)
    ADAPTER.served("GATConv")
    if by_edge and layer.add_self_loops:
        others = remove_self_loops(edge_index, edge_attr)
        edge_index, edge_attr = add_self_loops(*others, layer.fill_value, min(graph.shape))

    def in_heads(own: Any, features: Tensor) -> Tensor:
        lin = own if layer.lin is None else layer.lin
        return lin(features).view(-1, layer.heads, layer.out_channels)

    of_sources = of_targets = in_heads(layer.lin_src, sources)
    if targets is not sources or layer.lin is None:
        of_targets = None if targets is None else in_heads(layer.lin_dst, targets)
    h, *by_node = _with_scores(layer, graph, of_sources, of_targets)
    if by_edge or reduce != "sum":
        shares = _shares(layer, graph, by_node, edge_attr)
        out = aggregate(graph, h.to(of_sources.dtype), shares[:, :, None], reduce, 0)
    else:
        out = _fused(layer, graph, h, by_node)
    out = out.flatten(1) if layer.concat else out.mean(1)
    if layer.res is not None and targets is not None:
        out = out + layer.res(targets)
    out = out if layer.bias is None else out + layer.bias
    return (out, (edge_index, shares)) if wants_shares else out


class GATConv(_Stock):
    """PyG's GATConv on hopkit, with or without `enable`. Each loads the other's `state_dict`."""

    __module__ = "hopkit.pyg"

    forward = _forward


def install() -> None:
    ADAPTER.replace(
        _Stock,
        "forward",
        functools.wraps(_stock_forward)(lambda *args, **kwargs: _forward(*args, **kwargs)),
    )
