"""Multi-head attention on a Graph, in one pass that stores nothing for each edge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hopkit._fused import Scoring
from hopkit._graph import Graph, framework_arrays, meet
from hopkit._library import Array, ArrayT
from hopkit._messages import edge_softmax, require_rows, sddmm, spmm

# For each operand, the end of an edge that indexes it, and its axes.
_FEATURES, _SCORES = ("nodes", "heads", "width"), ("nodes", "heads")
_OPERANDS: dict[str, dict[str, tuple[str, tuple[str, ...]]]] = {
    "gat": {"x": ("u", _FEATURES), "src_scores": ("u", _SCORES), "dst_scores": ("v", _SCORES)},
    "dot": {"q": ("v", _FEATURES), "k": ("u", _FEATURES), "v": ("u", _FEATURES)},
}


def gat_attention(
    graph: Graph,
    x: ArrayT,
    src_scores: ArrayT,
    dst_scores: ArrayT,
    *,
    slope: float = 0.2,
    dropout: float = 0.0,
    key: int | ArrayT | None = None,
) -> ArrayT:
    """For each head, `out[v]` sums `x[u]` by the softmax of the scores of the edges `u -> v`.

    An edge scores `leaky_relu(src_scores[u] + dst_scores[v], slope)`. A row with no edges gives 0.

    Args:
        x: [num_cols, heads, width].
        src_scores: [num_cols, heads], of x's type or float32 beside halves.
        dst_scores: [num_rows, heads], of the same type.
        dropout: the chance that a head drops an edge's share. The others grow to make up for it.
        key: with the edge's id and the head, decides what is dropped. It is an integer, or an
            array of 8 bytes such as a jax.random.key. Dropout needs one, except in PyTorch, where
            the default is drawn from the device's generator.

    >>> graph = hopkit.Graph.from_edge_index(np.array([[0, 1], [1, 1]]))
    >>> x, scores = np.array([[[4.0]], [[8.0]]]), np.log([[3.0], [1.0]])
    >>> hopkit.gat_attention(graph, x, scores, np.zeros((2, 1))).ravel().round(6)
    array([0., 5.])
    """
    out: ArrayT = _attend(graph, Scoring("gat", slope, dropout), (x, src_scores, dst_scores), key)
    return out


def dot_attention(
    graph: Graph,
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    key: int | ArrayT | None = None,
) -> ArrayT:
    """For each head, a row sums its sources' `v` by the softmax of `scale * dot(q, k)`.

    A row with no edges gives 0. `dropout` and `key` are as in `gat_attention`.

    Args:
        q: [num_rows, heads, width].
        k: [num_cols, heads, width].
        v: [num_cols, heads, any width].
        scale: by default `1 / sqrt(width)`.

    >>> graph = hopkit.Graph.from_edge_index(np.array([[0, 1], [1, 1]]))
    >>> k, v = np.log([[[3.0]], [[1.0]]]), np.array([[[4.0]], [[8.0]]])
    >>> hopkit.dot_attention(graph, np.ones((2, 1, 1)), k, v).ravel().round(6)
    array([0., 5.])
    """
    out: ArrayT = _attend(graph, Scoring("dot", scale, dropout), (q, k, v), key)
    return out


def _attend(graph: Graph, how: Scoring, operands: Sequence[Array], key: Any) -> Array:
    caller, layouts = f"{how.kind}_attention", _OPERANDS[how.kind]
    given = {name: operands[place] for place, name in enumerate(layouts)}
    graph, united = meet(caller, graph, **given, **framework_arrays(key=key))
    for place, (name, (end, axes)) in enumerate(layouts.items()):
        array = united[place]
        if array is None:
            raise TypeError(f"{caller}: needs {name}")
        if array.ndim != len(axes):
            shape = list(array.shape)
            raise ValueError(f"{caller}: {name} has shape {shape}; must be [{', '.join(axes)}]")
        require_rows(caller, name, array, graph, end)
    if not how.dropout:
        key = None
    elif key is None:
        key = graph._backend.draw_key(caller, united[0])
    return graph._backend.attention(graph, how, united[:3], key)


def unfused(graph: Graph, how: Scoring, operands: Sequence[Array], key: Any) -> Array:
    """The same attention by ops that have derivatives of every order. It serves the higher ones."""
    backend, xp = graph._backend, graph._backend.xp
    values = how.values(operands)
    wide = values.dtype if values.dtype.itemsize >= 4 else xp.float32
    if how.kind == "gat":
        sums = sddmm(graph, backend.cast(operands[1], wide), backend.cast(operands[2], wide), "add")
        scores = xp.where(sums > 0, sums, sums * how.factor)
    else:
        q, k = backend.cast(operands[0], wide), backend.cast(operands[1], wide)
        scale = max(q.shape[2], 1) ** -0.5 if how.factor is None else how.factor
        scores = sddmm(graph, k, q)[:, :, 0] * scale
    shares = edge_softmax(graph, scores)
    if how.dropout:
        shares = shares * _dropout_factors(graph, xp.ones_like(shares), how.dropout, key)
    return spmm(graph, values, shares[:, :, None])


def _dropout_factors(graph: Graph, ones: Array, dropout: float, key: Any) -> Array:
    """What dropout makes of `ones`, [edges, heads]: attention on a graph with a row per edge."""
    backend = graph._backend
    with backend.scope(graph.indptr):
        indptr = backend.arange(graph.num_edges + 1, graph.indptr)
        apart = Graph(backend, indptr, indptr[:-1], None, graph.num_edges)
    return gat_attention(apart, ones[:, :, None], ones, ones, dropout=dropout, key=key)[:, :, 0]
