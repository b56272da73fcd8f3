"""Message passing on a Graph. In PyTorch and JAX, these functions have gradients."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

from hopkit._graph import Graph, meet
from hopkit._library import Array, ArrayT

Op: TypeAlias = Literal["add", "sub", "mul", "div", "copy_lhs", "copy_rhs"]
Reduce: TypeAlias = Literal["sum", "mean", "max", "min"]
Target: TypeAlias = Literal["u", "v", "e"]
Empty: TypeAlias = Literal["zero", "identity"]
_OPS, _REDUCERS, _TARGETS, _EMPTIES = map(get_args, (Op, Reduce, Target, Empty))


def _require_choice(caller: str, name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{caller}: {name} is {value!r}; must be one of {choices}")


def require_rows(caller: str, name: str, array: Array, graph: Graph, target: str) -> None:
    """Ops take any array that covers the ids they meet, which would hide a mix-up of sizes."""
    if target == "u":
        count, meaning = graph.num_cols, "source"
    elif target == "v":
        count, meaning = graph.num_rows, "destination"
    else:
        count, meaning = graph.num_edges, "edge"
    if array is not None and (array.ndim == 0 or array.shape[0] != count):
        raise ValueError(
            f"{caller}: {name} has shape {list(array.shape)}; "
            f"needs a row for each {meaning} ({count})"
        )


def spmm(
    graph: Graph,
    x: ArrayT | None = None,
    w: ArrayT | None = None,
    op: Op | None = None,
    reduce: Reduce = "sum",
    *,
    empty: Empty = "zero",
) -> ArrayT:
    """`out[v] = reduce over the edges e = (u -> v) of op(x[u], w[e])`.

    Args:
        x: [num_cols, ...] values by source.
        w: [num_edges, ...] values by edge id, of x's type or float32 beside halves. The axes after
            the first broadcast with x's as in NumPy.
        op: by default "mul", or the copy of the only operand.
        reduce: under max and min, the first of tied edges wins and gets the whole gradient.
        empty: what max and min give for a row with no edges: 0, or -inf and +inf.

    >>> graph = hopkit.Graph.from_csr(np.array([0, 2, 3]), np.array([0, 1, 0]))
    >>> x = torch.tensor([1.0, 3.0], requires_grad=True)
    >>> out = hopkit.spmm(graph, x, torch.tensor([1.0, 2.0, 5.0]), reduce="mean")
    >>> out.tolist(), torch.autograd.grad(out.sum(), x)[0].tolist()
    ([3.5, 5.0], [5.5, 1.0])
    """
    graph, (x, w) = meet("spmm", graph, x=x, w=w)
    if x is None and w is None:
        raise TypeError("spmm: needs x or w")
    _require_choice("spmm", "op", op or "mul", _OPS)
    _require_choice("spmm", "reduce", reduce, _REDUCERS)
    _require_choice("spmm", "empty", empty, _EMPTIES)
    require_rows("spmm", "x", x, graph, "u")
    require_rows("spmm", "w", w, graph, "e")
    out: ArrayT = graph._backend.spmm(graph, x, w, op, reduce, empty)
    return out


def sddmm(
    graph: Graph,
    lhs: ArrayT | None = None,
    rhs: ArrayT | None = None,
    op: Op | Literal["dot"] = "dot",
    lhs_target: Target = "u",
    rhs_target: Target = "v",
) -> ArrayT:
    """`out[e] = op(lhs[...], rhs[...])` for each edge `e = (u -> v)`, by edge id.

    A target says whether an operand is indexed by the source "u", the destination "v" or the edge
    id "e". The axes after the first broadcast as in NumPy. "dot" sums the products over the last
    axis, and leaves it with an extent of 1.

    >>> graph = hopkit.Graph.from_edge_index(np.array([[0, 1], [1, 1]]))
    >>> x = np.array([[1.0, 2.0], [3.0, 4.0]])
    >>> hopkit.sddmm(graph, x, x).tolist()
    [[11.0], [25.0]]
    >>> hopkit.sddmm(graph, x, x, "sub", lhs_target="v", rhs_target="u").tolist()
    [[2.0, 2.0], [0.0, 0.0]]
    """
    graph, (lhs, rhs) = meet("sddmm", graph, lhs=lhs, rhs=rhs)
    if lhs is None and rhs is None:
        raise TypeError("sddmm: needs lhs or rhs")
    _require_choice("sddmm", "op", op, (*_OPS, "dot"))
    _require_choice("sddmm", "lhs_target", lhs_target, _TARGETS)
    _require_choice("sddmm", "rhs_target", rhs_target, _TARGETS)
    require_rows("sddmm", "lhs", lhs, graph, lhs_target)
    require_rows("sddmm", "rhs", rhs, graph, rhs_target)
    out: ArrayT = graph._backend.sddmm(graph, lhs, rhs, op, lhs_target, rhs_target)
    return out


def edge_softmax(graph: Graph, scores: ArrayT) -> ArrayT:
    """The softmax of `scores`, [num_edges, ...], over the edges into each destination.

    To normalise over the edges out of each source, pass `graph.transpose()`.

    >>> graph = hopkit.Graph.from_csr(np.array([0, 3, 4]), np.array([0, 1, 1, 0]))
    >>> hopkit.edge_softmax(graph, np.array([900.0, 900.0, -900.0, 7.0]))
    array([0.5, 0.5, 0. , 1. ])
    """
    graph, (scores,) = meet("edge_softmax", graph, scores=scores)
    if scores is None:
        raise TypeError("edge_softmax: needs scores")
    require_rows("edge_softmax", "scores", scores, graph, "e")
    out: ArrayT = graph._backend.edge_softmax(graph, scores)
    return out
