"""DGL's own CSR arrays as tensors, kept for as long as the graph lives.

DGL makes a new graph index for each `update_all` and each backward pass. Such an index shares its
parent's arrays, so here it shares its parent's stores too.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, TypeAlias

import dgl
from dgl.heterograph_index import HeteroGraphIndex

from hopkit._adapter import Uncovered
from hopkit.dgl._dispatch import NOT_ON_CPU, is_on_cpu
from hopkit.dgl._state import ADAPTER

GraphIndex: TypeAlias = Any

SEVERAL_RELATIONS = "several relations at once"


class Csr:
    """One relation, with a row for each destination or for each source."""

    def __init__(self, index: GraphIndex, relation: int, by_destination: bool) -> None:
        if not is_on_cpu(index):
            raise Uncovered(NOT_ON_CPU)
        try:
            found = index.adjacency_matrix_tensors(relation, by_destination, "csr")
        except dgl.DGLError:  # the graph's formats() forbid this one, so a copy of it builds it
            twin = index.get_relation_graph(relation).formats("csc" if by_destination else "csr")
            found = twin.adjacency_matrix_tensors(0, by_destination, "csr")
        self.num_rows, self.num_cols, self.indptr, self.indices, edge_ids = found
        self.num_edges: int = self.indices.shape[0]
        self.edge_ids = edge_ids if edge_ids.shape[0] else None
        self.has_served_sddmm = False


class _View(NamedTuple):
    """How an index relates to the one for which the stores were made."""

    stores: tuple[dict[bool, Csr], ...]
    """One for each relation, so that a slice of a graph keeps only its own arrays alive."""
    is_reversed: bool


def _view_of(index: GraphIndex) -> _View:
    view: _View | None = index._cache.get("hopkit")
    if view is None:
        stores: tuple[dict[bool, Csr], ...] = tuple({} for _ in range(index.number_of_etypes()))
        view = index._cache["hopkit"] = _View(stores, False)
    return view


def csr_of(index: GraphIndex, relation: int | None = None, by_destination: bool = True) -> Csr:
    """`relation` may be left out for a graph that has only one."""
    view = _view_of(index)
    if relation is None and len(view.stores) != 1:
        raise Uncovered(SEVERAL_RELATIONS)
    store, key = view.stores[relation or 0], by_destination != view.is_reversed
    if key not in store:
        store[key] = Csr(index, relation or 0, by_destination)
    return store[key]


def install() -> None:
    reverse, get_relation_graph = HeteroGraphIndex.reverse, HeteroGraphIndex.get_relation_graph

    @functools.wraps(reverse)
    def reverse_sharing(index: GraphIndex) -> GraphIndex:
        child, view = reverse(index), _view_of(index)
        child._cache["hopkit"] = _View(view.stores, not view.is_reversed)
        return child

    @functools.wraps(get_relation_graph)
    def get_relation_graph_sharing(index: GraphIndex, etype: int) -> GraphIndex:
        child, view = get_relation_graph(index, etype), _view_of(index)
        child._cache["hopkit"] = _View((view.stores[int(etype)],), view.is_reversed)
        return child

    ADAPTER.replace(HeteroGraphIndex, "reverse", reverse_sharing)
    ADAPTER.replace(HeteroGraphIndex, "get_relation_graph", get_relation_graph_sharing)
