"""One step of coarsening on a Graph; docs/coarsening.md defines it. Results have no gradient."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic

from hopkit._graph import Graph, framework_arrays, meet
from hopkit._library import ArrayT


@dataclass(frozen=True, eq=False)
class Matching(Generic[ArrayT]):
    """What `match` gives."""

    __module__ = "hopkit"

    labels: ArrayT
    """The cluster of each vertex."""
    num_clusters: ArrayT
    """[1]"""


@dataclass(frozen=True, eq=False)
class Contraction(Generic[ArrayT]):
    """What `contract` gives."""

    __module__ = "hopkit"

    graph: Graph
    """A vertex for each cluster, with sorted rows and no self-loops or parallel edges."""
    w: ArrayT
    """For each edge of `graph`, the sum of the weights that it stands for."""
    inner_w: ArrayT
    """For each cluster, the sum of the weights inside it."""
    count: ArrayT
    """[1] The number of edges without padding."""


def require_square(caller: str, graph: Graph) -> None:
    if graph.num_rows != graph.num_cols:
        raise ValueError(f"{caller}: the graph has shape {graph.shape}; must be square")


def match(
    graph: Graph, key: int | ArrayT = 0, w: ArrayT | None = None, *, relabel: bool = True
) -> Matching[ArrayT]:
    """Pairs neighbours: greedily by falling weight, or without `w` in a way that `key` decides.

    Clusters are numbered from 0. Without `relabel`, each has the id of its lower vertex.

    >>> path = hopkit.Graph.from_csr(np.array([0, 1, 3, 4]), np.array([1, 0, 2, 1]))
    >>> hopkit.match(path, w=np.array([1.0, 1.0, 5.0, 5.0])).labels
    array([0, 1, 1])
    """
    graph, (w, *_) = meet("match", graph, w=w, **framework_arrays(key=key))
    require_square("match", graph)
    found = graph._backend.call(
        "coarsen.match", **graph._structure(), key=key, w=w, relabel=relabel
    )
    return Matching(found.labels, found.num_clusters)


def contract(
    graph: Graph,
    labels: ArrayT,
    num_clusters: int | ArrayT,
    w: ArrayT | None = None,
    *,
    capacity: int | None = None,
) -> Contraction[ArrayT]:
    """Merges each cluster into one vertex, and parallel edges by the sum of `w`, by default 1.

    >>> path = hopkit.Graph.from_csr(np.array([0, 1, 3, 4]), np.array([1, 0, 2, 1]))
    >>> coarse = hopkit.contract(path, np.array([0, 1, 1]), 2, np.array([1.0, 1.0, 5.0, 5.0]))
    >>> coarse.graph.indices, coarse.w, coarse.inner_w
    (array([1, 0]), array([1., 1.]), array([ 0., 10.]))
    """
    graph, (labels, w) = meet("contract", graph, labels=labels, w=w)
    require_square("contract", graph)
    arguments = {"labels": labels, "num_clusters": num_clusters, "w": w, "capacity": capacity}
    found = graph._backend.call("coarsen.contract", **graph._structure(), **arguments)
    count = found.inner_w.shape[0]
    coarse = Graph(graph._backend, found.out_indptr, found.out_indices, None, count)
    return Contraction(coarse, found.out_w, found.inner_w, found.count)
