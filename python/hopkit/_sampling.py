"""Samplers and walks on a Graph. docs/sampling.md and docs/walks.md say what they draw.

A `key` is an integer, or an array of 8 bytes such as a jax.random.key. Given a `capacity`, results
have that length and are padded, ids with -1, so that nothing waits for the device: jit and CUDA
graphs need one. Results have no gradient.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, Literal

from hopkit._backend import unite
from hopkit._graph import Graph, framework_arrays, meet
from hopkit._library import Array, ArrayT
from hopkit._support import Results


@dataclass(frozen=True, eq=False)
class Sample(Generic[ArrayT]):
    """The edges that a sampler kept, with the graph's own ids."""

    __module__ = "hopkit"

    rows: ArrayT
    cols: ArrayT
    edge_ids: ArrayT
    importance: ArrayT | None
    """Each edge's weight in a mean over its row, if LABOR had weights or importance rounds."""
    count: ArrayT
    """[1] The number of edges without padding."""


@dataclass(frozen=True, eq=False)
class Block(Generic[ArrayT]):
    """One sampled layer, ready for `spmm(block.graph, x[block.nodes], block.importance)`."""

    __module__ = "hopkit"

    graph: Graph
    """A row for each target, and a column for each of `nodes`."""
    nodes: ArrayT
    """The targets, and then the other sources. They are the next layer's targets."""
    edge_ids: ArrayT
    """For each edge of `graph`, its id in the graph that was sampled."""
    importance: ArrayT | None
    num_nodes: ArrayT
    """[1] The length of `nodes` without padding."""
    num_edges: ArrayT


@dataclass(frozen=True, eq=False)
class Compaction(Generic[ArrayT]):
    """What `compact` gives."""

    __module__ = "hopkit"

    nodes: ArrayT
    local_ids: ArrayT
    count: ArrayT


@dataclass(frozen=True, eq=False)
class Neighbors(Generic[ArrayT]):
    """For each start `dst` in turn, the vertices `src` that it visited most, and how often."""

    __module__ = "hopkit"

    src: ArrayT
    dst: ArrayT
    visits: ArrayT
    count: ArrayT
    """[1] The length of the others without padding."""


def _draw(
    caller: str, op: str, graph: Graph, arrays: dict[str, Array], **options: Any
) -> tuple[Graph, Results]:
    graph, united = meet(caller, graph, **arrays, **framework_arrays(**options))
    arguments = {name: united[place] for place, name in enumerate(arrays)}
    structure = graph._structure()
    return graph, graph._backend.call(
        op, **structure, **arguments, num_cols=graph.num_cols, **options
    )


def sample_labor(
    graph: Graph,
    targets: ArrayT,
    fanout: int,
    key: int | ArrayT,
    *,
    w: ArrayT | None = None,
    importance_rounds: int = 0,
    node_ids: ArrayT | None = None,
    fixed_fanout: bool = False,
    key2: int | ArrayT | None = None,
    blend: float | ArrayT = 0.0,
    layer: int = 0,
    capacity: int | None = None,
) -> Sample[ArrayT]:
    """LABOR: about `fanout` edges into each target, from as few sources as it can.

    >>> graph = hopkit.Graph.from_csr(np.array([0, 4, 8]), np.tile(np.arange(4), 2), num_cols=4)
    >>> sample = hopkit.sample_labor(graph, [0, 1], fanout=2, key=1, fixed_fanout=True)
    >>> sample.rows, len(set(sample.cols))  # both rows took the same two
    (array([0, 0, 1, 1]), 2)
    """
    _, found = _draw(
        "sample_labor",
        "sample.labor",
        graph,
        {"targets": targets, "w": w, "node_ids": node_ids},
        fanout=fanout,
        key=key,
        importance_rounds=importance_rounds,
        fixed_fanout=fixed_fanout,
        key2=key2,
        blend=blend,
        layer=layer,
        capacity=capacity,
    )
    return Sample(found.out_rows, found.out_cols, found.out_edge_ids, found.importance, found.count)


def sample_neighbors(
    graph: Graph,
    targets: ArrayT,
    fanout: int,
    key: int | ArrayT,
    *,
    w: ArrayT | None = None,
    layer: int = 0,
    capacity: int | None = None,
) -> Sample[ArrayT]:
    """Up to `fanout` edges into each target, drawn without replacement and row by row.

    >>> graph = hopkit.Graph.from_csr(np.array([0, 3, 4]), np.array([0, 1, 1, 0]))
    >>> hopkit.sample_neighbors(graph, [1, 0], fanout=2, key=1, capacity=5).rows
    array([ 1,  0,  0, -1, -1])
    """
    options = {"fanout": fanout, "key": key, "layer": layer, "capacity": capacity}
    arrays = {"targets": targets, "w": w}
    _, found = _draw("sample_neighbors", "sample.neighbors", graph, arrays, **options)
    return Sample(found.out_rows, found.out_cols, found.out_edge_ids, None, found.count)


def sample_block(
    graph: Graph,
    targets: ArrayT,
    fanout: int,
    key: int | ArrayT,
    *,
    method: Literal["labor", "neighbors"] = "labor",
    w: ArrayT | None = None,
    importance_rounds: int = 0,
    node_ids: ArrayT | None = None,
    fixed_fanout: bool = False,
    key2: int | ArrayT | None = None,
    blend: float | ArrayT = 0.0,
    layer: int = 0,
    node_capacity: int | None = None,
    edge_capacity: int | None = None,
) -> Block[ArrayT]:
    """Either sampler's edges as a graph of their own, with the vertices numbered from 0.

    >>> graph = hopkit.Graph.from_csr(np.array([0, 1, 1, 3]), np.array([1, 0, 1]))
    >>> block = hopkit.sample_block(graph, [2], fanout=5, key=1)
    >>> block.nodes, hopkit.spmm(block.graph, np.array([10.0, 20.0, 40.0])[block.nodes])
    (array([2, 0, 1]), array([30.]))
    """
    graph, found = _draw(
        "sample_block",
        "sample.block",
        graph,
        {"targets": targets, "w": w, "node_ids": node_ids},
        fanout=fanout,
        key=key,
        method=method,
        importance_rounds=importance_rounds,
        fixed_fanout=fixed_fanout,
        key2=key2,
        blend=blend,
        layer=layer,
        node_capacity=node_capacity,
        edge_capacity=edge_capacity,
    )
    nodes = found.nodes
    local = Graph(graph._backend, found.out_indptr, found.out_indices, None, nodes.shape[0])
    return Block(
        local, nodes, found.out_edge_ids, found.importance, found.num_nodes, found.num_edges
    )


def compact(
    targets: ArrayT, ids: ArrayT, *, num_ids: int | None = None, capacity: int | None = None
) -> Compaction[ArrayT]:
    """Numbers `ids` from 0: first the `targets`, and then the others as they appear.

    >>> found = hopkit.compact(np.array([7]), np.array([9, 7, 4, 9]))
    >>> found.nodes, found.local_ids
    (array([7, 9, 4]), array([1, 0, 2, 1]))
    """
    backend, _, (targets, ids) = unite("compact", {"targets": targets, "ids": ids})
    found = backend.call(
        "graph.compact", targets=targets, ids=ids, num_ids=num_ids, capacity=capacity
    )
    return Compaction(found.nodes, found.local_ids, found.count)


def _walk(
    caller: str, op: str, graph: Graph, back: Graph | None, arrays: dict[str, Array], **options: Any
) -> Results:
    if back is None:
        return _draw(caller, op, graph, arrays, **options)[1]
    back, _ = meet(caller, back)
    graph, _ = meet(caller, graph, back=back.indptr, **arrays, **framework_arrays(**options))
    back, _ = meet(caller, back, graph_ids=graph.indptr)
    if back.shape != (graph.num_cols, graph.num_rows):
        raise ValueError(
            f"{caller}: back has shape {back.shape}; must lead back from a graph of {graph.shape}"
        )
    legs = {f"back_{name}": ids for name, ids in back._structure().items()}
    return _draw(caller, op, graph, arrays, **legs, **options)[1]


def random_walk(
    graph: Graph,
    starts: ArrayT,
    length: int,
    key: int | ArrayT,
    *,
    stop_probability: float = 0.0,
    w: ArrayT | None = None,
    back: Graph | None = None,
    back_w: ArrayT | None = None,
) -> ArrayT:
    """[starts, length + 1] A walk from each start, and -1 once it has ended.

    A step goes from a row to one of its columns, so against the edges' direction. With a `back`
    graph, such as `graph.transpose()`, steps alternate between the two.

    >>> graph = hopkit.Graph.from_csr(np.array([0, 1, 2, 2]), np.array([1, 2]))
    >>> hopkit.random_walk(graph, [0], length=3, key=1)
    array([[ 0,  1,  2, -1]])
    """
    arrays = {"starts": starts, "w": w, "back_w": back_w}
    options = {"length": length, "key": key, "stop_probability": stop_probability}
    traces: ArrayT = _walk("random_walk", "walk.random", graph, back, arrays, **options).traces
    return traces


def pinsage_neighbors(
    graph: Graph,
    starts: ArrayT,
    key: int | ArrayT,
    *,
    num_walks: int,
    num_traversals: int,
    k: int,
    stop_probability: float = 0.0,
    w: ArrayT | None = None,
    back: Graph | None = None,
    back_w: ArrayT | None = None,
    capacity: int | None = None,
) -> Neighbors[ArrayT]:
    """The `k` vertices that `num_walks` walks from each start visit most.

    A traversal is a step on `graph` and then, if it is given, one on `back`.

    >>> items = hopkit.Graph.from_csr(np.array([0, 1, 3, 4]), np.array([0, 0, 1, 1]), num_cols=2)
    >>> sizes = {"num_walks": 100, "num_traversals": 1, "k": 5}
    >>> found = hopkit.pinsage_neighbors(items, [0], key=7, back=items.transpose(), **sizes)
    >>> sorted(found.src.tolist()), int(found.visits.sum())
    ([0, 1], 100)
    """
    found = _walk(
        "pinsage_neighbors",
        "pinsage.neighbors",
        graph,
        back,
        {"starts": starts, "w": w, "back_w": back_w},
        key=key,
        num_walks=num_walks,
        num_traversals=num_traversals,
        k=k,
        stop_probability=stop_probability,
        capacity=capacity,
    )
    return Neighbors(found.out_src, found.out_dst, found.out_count, found.count)


def pinsage_select(
    src: ArrayT, dst: ArrayT, visits_per_node: int, k: int, *, capacity: int | None = None
) -> Neighbors[ArrayT]:
    """The `k` most frequent ids in each segment of `visits_per_node` entries of `src`.

    >>> found = hopkit.pinsage_select(np.array([4, 9, 4, -1]), np.full(4, 1), 4, k=1)
    >>> found.src, found.dst, found.visits
    (array([4]), array([1]), array([2]))
    """
    backend, _, (src, dst) = unite("pinsage_select", {"src": src, "dst": dst})
    found = backend.call(
        "pinsage.select", src=src, dst=dst, visits_per_node=visits_per_node, k=k, capacity=capacity
    )
    return Neighbors(found.out_src, found.out_dst, found.out_count, found.count)
