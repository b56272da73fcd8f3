"""A graph together with weights that never change."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import hopkit
from hopkit import Graph
from hopkit._graph import meet
from hopkit.torch._backend import for_training
from hopkit.torch._constants import Constant


class SparseMatrix:
    """A graph with constant weights, whose product has a faster backward pass than `spmm`'s.

    It takes a copy of `w`, one weight for each edge, so later changes to `w` do not reach it. The
    first backward pass makes a second copy, in the order in which the transpose reads it.
    """

    __module__ = "hopkit.torch"

    def __init__(self, graph: Graph, w: Tensor) -> None:
        beside = w if isinstance(w, Tensor) else torch.empty(0)
        graph, (w, _) = meet("SparseMatrix", graph, w=w, tensor=beside)
        if w is None or tuple(w.shape) != (graph.num_edges,):
            found = "is None" if w is None else f"has shape {list(w.shape)}"
            raise ValueError(f"SparseMatrix: w {found}; needs one per edge: [{graph.num_edges}]")
        if w.requires_grad and torch.is_grad_enabled():
            raise ValueError("SparseMatrix: w requires grad; use hopkit.spmm, or detach it")
        self._graph = graph.in_slot_order()
        self._weights = Constant(self._graph, for_training(_copy_by_slot, graph, w.detach()))

    @property
    def shape(self) -> tuple[int, int]:
        return self._graph.shape

    def matmul(self, x: Tensor) -> Tensor:
        """`hopkit.spmm(graph, x, w)`."""
        return hopkit.spmm(self._graph, x, self._weights.w)

    def to(self, device: torch.device | str | int) -> SparseMatrix:
        return SparseMatrix(self._graph.to(device), self._weights.w.to(device))

    def __getstate__(self) -> dict[str, Any]:
        return {"graph": self._graph, "w": self._weights.w.clone()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        SparseMatrix.__init__(self, state["graph"], state["w"])


def _copy_by_slot(graph: Graph, w: Tensor) -> Tensor:
    """The edge id of padding may be anything, and its weight is never read."""
    if graph.edge_ids is None:
        return w.clone()
    is_edge = torch.arange(graph.num_edges, device=graph.indptr.device) < graph.indptr[-1]
    return w[torch.where(is_edge, graph.edge_ids, 0)]
