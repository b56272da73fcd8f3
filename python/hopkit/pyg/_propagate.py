"""`propagate` of the four layers whose message is a source's features, or a multiple of them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GCNConv, GINConv, GraphConv, MessagePassing, SAGEConv
from torch_geometric.typing import SparseTensor

from hopkit._adapter import Uncovered
from hopkit._messages import Reduce
from hopkit.pyg import _kept
from hopkit.pyg._adjacency import Adjacency, aggregate, require_weights, shape_of, weights_for
from hopkit.pyg._coverage import reducer_of, require, require_values
from hopkit.pyg._state import ADAPTER

_UNWEIGHTED = (GINConv, SAGEConv)
_LAYERS = (GCNConv, GraphConv, *_UNWEIGHTED)
# The class's own, and the two that a layer takes when `explain` is switched on and off.
_NAMES = ("propagate", "_orig_propagate", "_jinja_propagate")


def _serve(layer: Any, reduce: Reduce, given: Any, size: Any, inputs: dict[str, Any]) -> Tensor:
    x, w = inputs["x"], inputs.get("edge_weight")
    sources, targets = x if isinstance(x, (tuple, list)) else (x, None)
    require_values(sources)
    adjacency = Adjacency(given, layer.flow, sources)
    if adjacency.is_matrix:
        require(layer.fuse, "not fused")
        require(sources.ndim == 2 and layer.node_dim % 2 == 0, "node_dim")
        ignores_values = isinstance(given, SparseTensor) and isinstance(layer, _UNWEIGHTED)
        w = None if ignores_values else adjacency.values()
    require_weights(w, sources, layer.node_dim)
    graph = adjacency.graph(shape_of(layer, given, size, sources, targets))
    if w is not None and w.shape != (graph.num_edges,):
        require(w.numel() == graph.num_edges, "edge_weight")
        w = w.reshape(-1)
    return aggregate(graph, sources, weights_for(given, w, sources), reduce, layer.node_dim)


def _without_hooks(layer: Any) -> Any:
    twin = object.__new__(type(layer))
    vars(twin).update(vars(layer), _propagate_forward_pre_hooks={}, _propagate_forward_hooks={})
    return twin


def _wrap(name: str, stock: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(stock)  # whose module tells PyG that its generated code is in place
    def propagate(layer: Any, edge_index: Any, *args: Any, **inputs: Any) -> Tensor:
        # A layer or a subclass may hold on to this function after `disable`.
        if torch.compiler.is_compiling() or not ADAPTER.is_enabled():
            return stock(layer, edge_index, *args, **inputs)
        try:
            reduce = reducer_of(layer, *_LAYERS)
            require(not args and "x" in inputs, "arguments")
        except Uncovered as reason:
            ADAPTER.passed_on(name, str(reason))
            return stock(layer, edge_index, *args, **inputs)

        size = inputs.pop("size", None)
        for hook in layer._propagate_forward_pre_hooks.values():
            edge_index, size, inputs = hook(layer, (edge_index, size, inputs)) or (
                edge_index,
                size,
                inputs,
            )
        try:
            out = _serve(layer, reduce, edge_index, size, inputs)
            ADAPTER.served(name)
        except Uncovered as reason:
            ADAPTER.passed_on(name, str(reason))
            out = stock(_without_hooks(layer), edge_index, size=size, **inputs)
        for hook in layer._propagate_forward_hooks.values():
            changed = hook(
                layer, (edge_index, _sizes(layer, edge_index, size, inputs["x"]), inputs), out
            )
            out = out if changed is None else changed
        return out

    return propagate


def _sizes(layer: Any, given: Any, size: Any, x: Any) -> list[int | None]:
    """The list that PyG shows to a hook after `propagate`."""
    sizes: list[int | None] = layer._check_input(given, size)
    alone = (x, None) if layer.flow == "source_to_target" else (None, x)
    for end, features in enumerate(x if isinstance(x, (tuple, list)) else alone):
        if isinstance(features, Tensor):
            sizes[end] = features.size(layer.node_dim)
    return sizes


def install() -> None:
    """PyG generates a class's `propagate` with its first layer, so some must be wrapped later."""
    waiting = set(_LAYERS)
    generate = MessagePassing._set_jittable_templates

    def wrap_generated() -> None:
        for kind in [kind for kind in waiting if "_jinja_propagate" in vars(kind)]:
            waiting.discard(kind)
            for name in _NAMES:
                ADAPTER.replace(kind, name, _wrap(kind.__name__, getattr(kind, name)))

    @functools.wraps(generate)
    def generate_and_wrap(*args: Any, **kwargs: Any) -> None:
        generate(*args, **kwargs)
        wrap_generated()

    ADAPTER.on_disable(_kept.forget)
    ADAPTER.replace(MessagePassing, "_set_jittable_templates", generate_and_wrap)
    wrap_generated()
