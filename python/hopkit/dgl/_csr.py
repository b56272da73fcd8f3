"""DGL's own CSR arrays as tensors, kept for as long as the graph lives.

DGL makes a new graph index for each `update_all` and each backward pass. Such an index shares its
parent's arrays, so here it shares its parent's store too.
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


class _View(NamedTuple):
    """How an index relates to the one for which the store was made."""

    store: dict[tuple[int, bool], Csr]
    only_relation: int | None
    is_reversed: bool


def _view_of(index: GraphIndex) -> _View:
    view: _View | None = index._cache.get("hopkit")
    if view is None:
        only_relation = 0 if index.number_of_etypes() == 1 else None
        view = index._cache["hopkit"] = _View({}, only_relation, False)
    return view


def _stored_as(view: _View, relation: int | None) -> int:
    if view.only_relation is not None:
        return view.only_relation
    if relation is None:
        raise Uncovered(SEVERAL_RELATIONS)
    return relation


def csr_of(index: GraphIndex, relation: int | None = None, by_destination: bool = True) -> Csr:
    """`relation` may be left out for a graph that has only one."""
    view = _view_of(index)
    key = _stored_as(view, relation), by_destination != view.is_reversed
    if key not in view.store:
        view.store[key] = Csr(index, relation or 0, by_destination)
    return view.store[key]


def install() -> None:
    reverse, get_relation_graph = HeteroGraphIndex.reverse, HeteroGraphIndex.get_relation_graph

    @functools.wraps(reverse)
    def reverse_sharing(index: GraphIndex) -> GraphIndex:
        child, view = reverse(index), _view_of(index)
        child._cache["hopkit"] = _View(view.store, view.only_relation, not view.is_reversed)
        return child

    @functools.wraps(get_relation_graph)
    def get_relation_graph_sharing(index: GraphIndex, etype: int) -> GraphIndex:
        child, view = get_relation_graph(index, etype), _view_of(index)
        child._cache["hopkit"] = _View(view.store, _stored_as(view, int(etype)), view.is_reversed)
        return child

    ADAPTER.replace(HeteroGraphIndex, "reverse", reverse_sharing)
    ADAPTER.replace(HeteroGraphIndex, "get_relation_graph", get_relation_graph_sharing)
