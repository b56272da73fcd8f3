"""How a backward pass finds the transpose that a Graph keeps.

An op gets tensors, not the Graph. If the transpose were among them, compiled code would depend on
whether it had been made yet, and could not make it for later calls. So the op looks the Graph up
when it runs, by the memory of its arrays, which cannot be reused while the Graph lives.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable

import torch

from hopkit._graph import Graph
from hopkit._library import Array

_GRAPHS: weakref.WeakValueDictionary[Hashable, Graph] = weakref.WeakValueDictionary()
_VERSIONS = "hopkit.torch.versions"


def _versions(graph: Graph) -> list[int]:
    """How often torch has seen each array written to."""
    arrays = graph._structure().values()
    return [ids._version for ids in arrays if ids is not None and not ids.is_inference()]


def is_unchanged(graph: Graph) -> bool:
    """Whether what the Graph keeps still holds, as far as torch has seen."""
    return graph._memo.get(_VERSIONS) == _versions(graph)


def _key(indptr: Array, indices: Array, edge_ids: Array, num_cols: int) -> Hashable:
    views = (
        ids if ids is None else (ids.data_ptr(), ids.shape, ids.stride(), ids.dtype)
        for ids in (indptr, indices, edge_ids)
    )
    return (*views, num_cols, indptr.device)


def is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def remember(graph: Graph) -> None:
    if _VERSIONS not in graph._memo:
        graph._memo[_VERSIONS] = _versions(graph)
    _GRAPHS[_key(graph.indptr, graph.indices, graph.edge_ids, graph.num_cols)] = graph


def find(indptr: Array, indices: Array, edge_ids: Array, num_cols: int) -> Graph | None:
    """The transpose that a live Graph of these arrays keeps, or can keep from now on."""
    graph = _GRAPHS.get(_key(indptr, indices, edge_ids, num_cols))
    if graph is None or not is_unchanged(graph):
        return None
    if graph._has_transpose() or indptr.is_cpu:
        return graph.transpose()
    # torch.compile warms its CUDA graphs up on a side stream, in memory that it then takes back.
    device = indptr.device
    may_keep = torch.cuda.current_stream(device) == torch.cuda.default_stream(device)
    return graph.transpose() if may_keep else None
