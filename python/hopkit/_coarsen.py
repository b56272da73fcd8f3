"""Multilevel coarsening: coarsen.match and coarsen.contract in turn."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Generic, NamedTuple, overload

from hopkit._clusters import require_square
from hopkit._core import call, check, infer
from hopkit._graph import Graph, meet
from hopkit._library import Array, ArrayT
from hopkit._support import TensorSpec, library_of
from hopkit._vectors import Vectors, vectors_for

# Where a matching leaves more than this share of the vertices that have edges single, singles with
# a common neighbour are paired too. A mesh stays well under it, and so keeps connected clusters.
_MOST_SINGLES = 0.25
_KEY_STEP = 0x9E3779B97F4A7C15  # between levels, so that nearby keys share no draws


@dataclass(frozen=True, eq=False, kw_only=True)
class Level(Generic[ArrayT]):
    """One graph of a hierarchy, in CSR form with rising rows and no self-loops."""

    __module__ = "hopkit"

    indptr: ArrayT
    indices: ArrayT
    w: ArrayT
    """For each edge, the sum of the input's entries that it stands for."""
    inner_w: ArrayT
    """For each vertex, the sum of the input's entries that have both ends in it."""
    sizes: ArrayT
    """For each vertex, how many of the input's vertices it holds."""
    labels: ArrayT
    """For each vertex of the level before, or at level 0 of the input, the vertex that holds it."""

    @property
    def num_nodes(self) -> int:
        sizes: Array = self.sizes
        return len(sizes)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Hierarchy(Generic[ArrayT]):
    """What `coarsen` gives."""

    __module__ = "hopkit"

    levels: tuple[Level[ArrayT], ...]
    """From the input's own vertices at level 0 to the coarsest graph."""
    reached: bool
    """Whether the last level has at most `max_nodes` vertices."""

    def __repr__(self) -> str:
        sizes = [level.num_nodes for level in self.levels]
        return f"<hopkit.Hierarchy of {sizes} nodes, reached={self.reached}>"

    def labels_at(self, level: int) -> ArrayT:
        """For each of the input's vertices, the vertex of `levels[level]` that holds it."""
        if not -len(self.levels) <= level < len(self.levels):
            raise IndexError(f"labels_at: level is {level}; there are {len(self.levels)} levels")
        level %= len(self.levels)
        labels: Array = self.levels[level].labels
        vectors = vectors_for("labels_at", labels=labels)
        with vectors.scope():
            labels = vectors.enter(labels)
            for finer in reversed(self.levels[1:level]):
                labels = labels[vectors.enter(finer.labels)]
            composed: ArrayT = vectors.leave(labels)
        return composed


@overload
def coarsen(
    graph: Graph,
    /,
    w: Array | None = ...,
    *,
    max_nodes: int = ...,
    max_levels: int | None = ...,
    balance: bool = ...,
    key: Array = ...,
) -> Hierarchy[Array]: ...
@overload
def coarsen(
    indptr: ArrayT,
    indices: ArrayT,
    w: ArrayT | None = ...,
    *,
    max_nodes: int = ...,
    max_levels: int | None = ...,
    balance: bool = ...,
    key: int | ArrayT = ...,
) -> Hierarchy[ArrayT]: ...
def coarsen(  # type: ignore[misc]  # the second place is w's after a Graph
    indptr: Array,
    indices: Array = None,
    w: Array = None,
    *,
    max_nodes: int = 1,
    max_levels: int | None = None,
    balance: bool = True,
    key: Array = 0,
) -> Hierarchy[Array]:
    """Merges pairs of vertices, level after level, until at most `max_nodes` are left.

    It stops short of that, and says so in `reached`, once it has added `max_levels` levels to the
    input's, or when no edge is left: separate components are never merged. At every level,
    `w.sum() + inner_w.sum()` is the input's total weight. Levels keep the edges' directions.

    Args:
        indptr, indices: a square graph in CSR form, or one Graph in place of both.
        w: finite weights by edge, of any sign; by default 1. Sums are f64 for f64, else f32.
        balance: rank an edge by its weight over the product of its ends' sizes, which keeps the
            clusters even. Otherwise the heaviest go first, and large clusters keep growing.
        key: breaks ties. Equal arguments give equal bits, in any library and on any device.

    >>> ring = hopkit.Graph.from_coo(np.arange(8), (np.arange(8) + 1) % 8)
    >>> hierarchy = hopkit.coarsen(ring, np.array([5.0, 1.0] * 4), max_nodes=4)
    >>> hierarchy, hierarchy.labels_at(-1)
    (<hopkit.Hierarchy of [8, 4] nodes, reached=True>, array([0, 0, 1, 1, 2, 2, 3, 3]))
    """
    if isinstance(indptr, Graph):
        if indices is not None and w is not None:
            raise TypeError("coarsen: a Graph takes the place of both indptr and indices")
        indptr, indices, w = _by_slot(indptr, w if indices is None else indices)
    for name, value, least in (("max_nodes", max_nodes, 1), ("max_levels", max_levels or 0, 0)):
        if not hasattr(value, "__index__"):
            raise TypeError(f"coarsen: {name} is {value!r}; must be an integer")
        if value < least:
            raise ValueError(f"coarsen: {name} is {value}; must be at least {least}")
    key = _bits_of(key)
    given = {"indptr": indptr, "indices": indices} | ({} if w is None else {"w": w})
    vectors = vectors_for("coarsen", **given)
    with vectors.scope():
        level = _first_level(vectors, **{name: vectors.enter(x) for name, x in given.items()})
        levels = [level]
        # The graph that is matched: the level itself, unless that is directed.
        directed = not _is_symmetric(level)
        guide = _both_ways(vectors, level) if directed else _edges_of(level)
        while level.num_nodes > max_nodes and len(level.w) and len(levels) - 1 != max_levels:
            scored = _per_size(vectors, guide, level.sizes) if balance and levels[1:] else guide
            labels, count = _pair(vectors, scored, (key + len(levels) * _KEY_STEP) % 2**64)
            level = _next_level(vectors, level, labels, count)
            guide = _contract(guide, labels, count)[0] if directed else _edges_of(level)
            levels.append(level)
        check()
    finished = (Level(**{k: vectors.leave(x) for k, x in vars(each).items()}) for each in levels)
    return Hierarchy(levels=tuple(finished), reached=level.num_nodes <= max_nodes)


def _by_slot(graph: Graph, w: Array) -> tuple[Array, Array, Array]:
    graph, (w,) = meet("coarsen", graph, w=w)
    require_square("coarsen", graph)
    if w is not None and graph.edge_ids is not None:
        w = call("sddmm.csr", graph.indptr, graph.edge_ids, lhs=w, op="copy_lhs").out
    return graph.indptr, graph.indices, w


def _bits_of(key: Array) -> int:
    """A key in any form that the ops take: an integer, or an array of 8 bytes."""
    library = library_of(type(key))
    key = library.resolve(key, written=False) if library else key
    infer("coarsen.match", TensorSpec((1,), "int32"), TensorSpec((0,), "int32"), key)
    low, *high = key.reshape(-1).tolist() if library else [operator.index(key)]
    return int(low % 2**32 + high[0] * 2**32 if high else low)


class _Edges(NamedTuple):
    indptr: Array
    indices: Array
    w: Array


def _edges_of(level: Level[Array]) -> _Edges:
    return _Edges(level.indptr, level.indices, level.w)


def _contract(edges: _Edges, labels: Array, count: int) -> tuple[_Edges, Array]:
    """The edges between clusters, and the weight inside each."""
    coarse = call("coarsen.contract", edges.indptr, edges.indices, labels, count, edges.w)
    return _Edges(coarse.out_indptr, coarse.out_indices, coarse.out_w), coarse.inner_w


def _first_level(vectors: Vectors, indptr: Array, indices: Array, w: Array = None) -> Level[Array]:
    # Halves would overflow, or lose their small terms, within a few levels.
    if w is not None and str(w.dtype).endswith("float16"):
        w = vectors.cast(w, vectors.xp.float32)
    count = max(len(indptr) - 1, 0)
    try:
        call("graph.check", indptr, indices, count, w)
    except IndexError as error:
        raise IndexError(f"coarsen: the graph must be a square CSR: {error}") from None
    vertices = vectors.arange(count, indices.dtype)
    edges, inner_w = _contract(_Edges(indptr, indices, w), vertices, count)
    if not vectors.xp.isfinite(edges.w).all():
        raise ValueError("coarsen: w has an infinite weight; the weights of edges must be finite")
    sizes = vectors.xp.ones_like(vertices)
    return Level(**edges._asdict(), inner_w=inner_w, sizes=sizes, labels=vertices)


def _next_level(vectors: Vectors, finer: Level[Array], labels: Array, count: int) -> Level[Array]:
    edges, inner_w = _contract(_edges_of(finer), labels, count)
    # A row for each cluster, with its one or two members: their sum has no order to depend on.
    members = call("graph.coo_to_csr", labels, labels, count)
    first = members.out_edge_ids[members.out_indptr[:-1]]
    last = members.out_edge_ids[members.out_indptr[1:] - 1]

    def summed(values: Array) -> Array:
        return values[first] + vectors.xp.where(first == last, 0, values[last])

    inner_w += summed(finer.inner_w)
    return Level(**edges._asdict(), inner_w=inner_w, sizes=summed(finer.sizes), labels=labels)


def _is_symmetric(level: Level[Array]) -> bool:
    try:
        call("graph.check", level.indptr, level.indices, level.num_nodes, level.w, symmetric=True)
    except ValueError:
        return False
    return True


def _both_ways(vectors: Vectors, level: Level[Array]) -> _Edges:
    """The level plus its transpose."""
    join, vertices = vectors.xp.concatenate, level.labels
    rows = vectors.by_slot(vertices, level.indptr)
    destinations = vectors.cast(join([rows, level.indices]), vectors.xp.int64)
    both = call("graph.coo_to_csr", destinations, join([level.indices, rows]), level.num_nodes)
    w = join([level.w, level.w])[both.out_edge_ids]
    return _contract(_Edges(both.out_indptr, both.out_indices, w), vertices, level.num_nodes)[0]


def _per_size(vectors: Vectors, edges: _Edges, sizes: Array) -> _Edges:
    sizes = vectors.cast(sizes, edges.w.dtype)
    products = vectors.by_slot(sizes, edges.indptr)
    products *= sizes[edges.indices]
    return edges._replace(w=edges.w / products)


def _pair(vectors: Vectors, edges: _Edges, key: int) -> tuple[Array, int]:
    """The labels of clusters of one or two vertices, and how many there are."""
    xp = vectors.xp
    labels = call("coarsen.match", edges.indptr, edges.indices, key, edges.w).labels
    vertices = vectors.arange(len(labels), labels.dtype)
    has_edges = xp.diff(edges.indptr) > 0
    singles = has_edges & (xp.bincount(labels, minlength=len(labels)) == 1)
    if int(singles.sum()) > _MOST_SINGLES * int(has_edges.sum()):
        lower, upper = _two_hop_pairs(vectors, edges, vertices[singles])
        labels[upper] = lower
    ranks = vectors.cast((labels == vertices).cumsum(0) - 1, labels.dtype)
    return ranks[labels], int(ranks[-1]) + 1


def _two_hop_pairs(vectors: Vectors, edges: _Edges, singles: Array) -> tuple[Array, Array]:
    """Pairs singles that have the same best neighbour, like the leaves of a star.

    This is after LaSalle et al., "Improving Graph Partitioning for Modern Graphs and
    Architectures" (2015). At most one single is left for each matched vertex.
    """
    best = call("spmm.csr", edges.indptr, edges.indices, w=edges.w, reduce="max", return_args=True)
    neighbors = edges.indices[best.arg_e[singles]]
    groups = call("graph.coo_to_csr", neighbors, singles, len(edges.indptr) - 1)
    places = vectors.arange(len(singles), neighbors.dtype)
    seconds = places[(places - groups.out_indptr[neighbors[groups.out_edge_ids]]) % 2 == 1]
    return groups.out_indices[seconds - 1], groups.out_indices[seconds]
