"""How a backward pass finds the transpose that a Graph keeps.

An op gets tensors, not the Graph. If the transpose were among them, compiled code would depend on
whether it had been made yet, and could not make it for later calls. So the op looks the Graph up
when it runs, by the memory of its arrays, which cannot be reused while the Graph lives.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable, Sequence

import torch

from hopkit._core import call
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


def memory_of(tensor: Array) -> Hashable:
    if tensor is None:
        return None
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device()


def _key(arrays: Iterable[Array], num_cols: int) -> Hashable:
    """With the plan, since graphs that differ only in that have transposes that differ in it."""
    return *map(memory_of, arrays), num_cols


def is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def remember(graph: Graph) -> None:
    if _VERSIONS not in graph._memo:
        graph._memo[_VERSIONS] = _versions(graph)
    _GRAPHS[_key(graph._operands().values(), graph.num_cols)] = graph


def owner(arrays: Sequence[Array], num_cols: int) -> Graph | None:
    """A live Graph of these four arrays."""
    graph = _GRAPHS.get(_key(arrays, num_cols))
    return graph if graph is not None and is_unchanged(graph) else None


def may_keep(like: Array) -> bool:
    """torch.compile warms its CUDA graphs up on a side stream, in memory that it takes back."""
    device = like.device
    return bool(
        like.is_cpu or torch.cuda.current_stream(device) == torch.cuda.default_stream(device)
    )


def find(arrays: Sequence[Array], num_cols: int) -> Graph | None:
    """The transpose that a live Graph of these arrays keeps, or can keep from now on."""
    graph = owner(arrays, num_cols)
    if graph is not None and (graph._has_transpose() or may_keep(graph.indptr)):
        return graph.transpose()
    return None


def made_anew(arrays: Sequence[Array], num_cols: int) -> tuple[Array, ...]:
    """The four arrays of a transpose for one use."""
    indptr, indices, edge_ids, _ = arrays
    made = call("graph.transpose", indptr, indices, num_cols, edge_ids)
    return made.out_indptr, made.out_indices, made.out_edge_ids, None


def arrays_of_transpose(arrays: Sequence[Array], num_cols: int) -> Iterable[Array]:
    kept = find(arrays, num_cols)
    return made_anew(arrays, num_cols) if kept is None else kept._operands().values()
