"""What PyG takes from torch-cluster (2.7) or pyg-lib (2.8): graclus and uniform random walks.

PyG looks its ops up in `torch.ops` when it calls them, so a Python function in that namespace
serves it whether or not the op exists, and unlike a registered op can be taken away again.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.nn.models import node2vec
from torch_geometric.utils import dropout

import hopkit
from hopkit import Graph
from hopkit.pyg._operands import draw_key, plain_ids, plain_weights
from hopkit.pyg._state import ADAPTER

Stock = Callable[..., Any] | None
_BIASED = "p or q is not 1"


def _why_not(ids: Tensor, p: float = 1, q: float = 1) -> str | None:
    if ids.device.type not in ("cpu", "cuda"):
        return f"the device is {ids.device.type}"
    return None if p == q == 1 else _BIASED


def _pass_on(name: str, reason: str, stock: Stock, *arguments: Any) -> Any:
    ADAPTER.passed_on(name, reason)
    if stock is None:
        raise ImportError(f"{name} needs torch-cluster or pyg-lib here, since {reason}")
    return stock(*arguments)


def _from_csr(rowptr: Tensor, col: Tensor) -> Graph:
    return Graph.from_csr(plain_ids(rowptr), plain_ids(col), check=False)


# ---- Matching


def _match(graph: Graph, weight: Tensor | None) -> Tensor:
    w = None if weight is None else plain_weights(weight).flatten()
    if w is not None and not (usable := w >= 0).all():  # PyG matches along no negative or NaN edge
        rows, cols = graph.to_coo()
        graph = Graph.from_coo(rows.where(usable, -1), cols, *graph.shape, check=False)
    labels = hopkit.match(graph, draw_key(), w, relabel=False).labels
    ADAPTER.served("graclus")
    return labels


def _graclus_coo(
    stock: Stock, row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int | None
) -> Tensor:
    if reason := _why_not(col):
        return _pass_on("graclus", reason, stock, row, col, weight, num_nodes)
    size = None if num_nodes is None else int(num_nodes)
    return _match(Graph.from_coo(plain_ids(row), plain_ids(col), size, check=False), weight)


def _graclus_csr(stock: Stock, rowptr: Tensor, col: Tensor, weight: Tensor | None = None) -> Tensor:
    if reason := _why_not(col):
        return _pass_on("graclus", reason, stock, rowptr, col, weight)
    return _match(_from_csr(rowptr, col), weight)


# ---- Walks


def _walk(graph: Graph, start: Tensor, length: int, ends: Tensor | None) -> Any:
    """The nodes, which stay put at a dead end. Given each edge's end, also the edge ids, or -1."""
    starts, key = plain_ids(start), draw_key()
    if ends is not None:
        # Each step becomes two: from a node to one of its edges, and from there to the edge's end.
        count = graph.num_edges
        slots = torch.arange(count + 1, device=graph.device)
        ids = slots[:-1] if graph.edge_ids is None else graph.edge_ids
        out = Graph.from_csr(graph.indptr, ids, count, check=False)
        back = Graph.from_csr(slots, ends, graph.num_rows, check=False)
        both = hopkit.random_walk(out, starts, 2 * length, key, back=back)
        nodes, edges = both[:, ::2], both[:, 1::2].contiguous()
    else:
        nodes = hopkit.random_walk(graph, starts, length, key)
    goes_on = nodes >= 0
    last = goes_on[:, 1:].sum(1, keepdim=True)
    nodes = torch.where(goes_on, nodes, nodes.gather(1, last))
    ADAPTER.served("random_walk")
    return nodes if ends is None else (nodes, edges)


def _walk_csr(
    stock: Stock,
    with_edges: bool,
    rowptr: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1.0,
    q: float = 1.0,
) -> Any:
    if reason := _why_not(col, p, q):
        return _pass_on("random_walk", reason, stock, rowptr, col, start, walk_length, p, q)
    graph = _from_csr(rowptr, col)
    return _walk(graph, start, walk_length, graph.indices if with_edges else None)


def random_walk(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1,
    q: float = 1,
    coalesced: bool = True,
    num_nodes: int | None = None,
    return_edge_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """[starts, walk_length + 1] torch-cluster's walks along the edges from `row` to `col`.

    A walk stays put at a dead end. `return_edge_indices` adds each step's edge, or -1 there: its
    position among the edges sorted by row and column, or with `coalesced=False` among those given.
    Other values of `p` and `q` than 1 need torch-cluster.
    """
    if reason := _why_not(col, p, q):
        ADAPTER.passed_on("hopkit.pyg.random_walk", reason)
        stock = importlib.import_module("torch_cluster").random_walk
        return stock(row, col, start, walk_length, p, q, coalesced, num_nodes, return_edge_indices)
    row, col, start = plain_ids(row), plain_ids(col), plain_ids(start)
    if num_nodes is None:
        ids = torch.cat([row, col, start])
        num_nodes = int(ids.max()) + 1 if len(ids) else 0
    if coalesced and return_edge_indices:
        order = (row * num_nodes + col).argsort(stable=True)
        row, col = row[order], col[order]
    graph = Graph.from_coo(row, col, num_nodes, check=False)
    return _walk(graph, start, walk_length, col if return_edge_indices else None)


# ---- Installing


def _unlocked(construct: Callable[..., None]) -> Callable[..., None]:
    """Node2Vec's constructor, which finds pyg-lib present if its walks are uniform."""
    signature = inspect.signature(construct)

    @functools.wraps(construct)
    def __init__(*arguments: Any, **options: Any) -> None:
        given = signature.bind(*arguments, **options).arguments
        present = node2vec.WITH_PYG_LIB
        if given.get("p", 1) == given.get("q", 1) == 1:
            node2vec.WITH_PYG_LIB = True
        else:
            ADAPTER.passed_on("Node2Vec", _BIASED)
        try:
            construct(*arguments, **options)
        finally:
            node2vec.WITH_PYG_LIB = present

    return __init__


def _serve(owner: object, name: str, function: Callable[..., Any], *options: Any) -> None:
    stock = getattr(owner, name, None)
    ADAPTER.replace(owner, name, functools.partial(function, stock, *options))


def _copy_with(module: object, **changes: object) -> SimpleNamespace:
    return SimpleNamespace(**vars(module) | changes)


def install() -> None:
    graclus = importlib.import_module("torch_geometric.nn.pool.graclus")  # a function hides it
    if hasattr(graclus, "graclus_cluster"):
        _serve(graclus, "graclus_cluster", _graclus_coo)
        _serve(torch.ops.torch_cluster, "random_walk", _walk_csr, True)
    else:
        _serve(torch.ops.pyg, "graclus_cluster", _graclus_csr)
        ADAPTER.replace(torch_geometric.typing, "WITH_GRACLUS", True)
    _serve(torch.ops.pyg, "random_walk", _walk_csr, False)
    ADAPTER.replace(node2vec.Node2Vec, "__init__", _unlocked(node2vec.Node2Vec.__init__))
    # The real flags would unlock other ops too, so dropout_path's module gets a copy of its own.
    flags = _copy_with(torch_geometric.typing, WITH_PYG_LIB=True, WITH_TORCH_CLUSTER=True)
    ADAPTER.replace(dropout, "torch_geometric", _copy_with(torch_geometric, typing=flags))
