"""Message passing with gradients: the rules of hopkit._gradients under custom_vjp.

A forward pass calls the differentiable op again, and a backward pass is made of such ops, so both
have gradients in turn.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from hopkit import _gradients
from hopkit._aggregate import aggregate
from hopkit._gradients import At, Like, Pair
from hopkit._graph import Graph
from hopkit._jax import holds_tracer
from hopkit._library import Array
from hopkit.jax._call import call
from hopkit.jax._operands import vary_with

REVERSE = "hopkit.jax.reverse"
"""In the memo of a graph that was made from leaves: the arrays of its edges reversed."""

Needs = tuple[bool, bool]
# The op itself. Of a tuple of outputs, only the first has a gradient.
_Run = Callable[[Graph, Array, Array], Any]
# From the operands to the outputs, by differentiable ops, and to what the backward pass reads.
_Forward = Callable[["Edges", Pair, Needs], tuple[Any, Any]]
# From that and the upstream gradient to the operands' gradients.
_Backward = Callable[["Edges", Any, Array, Needs], Pair]


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    """Carries a Python value among the arrays that are saved for a backward pass."""

    value: Any


def reverse_of(graph: Graph) -> list[Array]:
    """The transpose, as the ops take it."""
    arrays = graph._memo.get(REVERSE) or graph.transpose()._operands()
    return [arrays[name] for name in graph._operands()]  # JAX sorts the keys of a dict


def take_apart(graph: Graph) -> tuple[Any, Callable[[Any], Graph]]:
    """The graph's tracers, which custom_vjp must be handed, and a way back to a graph.

    A concrete graph stays itself, and so keeps the transpose that a backward pass asks it for.
    """
    if not holds_tracer(graph):
        return None, lambda _: graph
    backend, num_cols = graph._backend, graph.num_cols

    def rebuild(parts: tuple[dict[str, Array], dict[str, Array] | None]) -> Graph:
        rebuilt = Graph(backend, **parts[0], num_cols=num_cols)
        rebuilt._memo[REVERSE] = parts[1]
        return rebuilt

    return (graph._operands(), graph._memo.get(REVERSE)), rebuild


def _computable(ids: Array) -> Array:
    """With x64 off, JAX holds int64 arrays but does not compute with them."""
    return ids.astype(jax.dtypes.canonicalize_dtype(ids.dtype))


def _keep(op: str, operands: Pair, needs: Needs) -> Pair:
    """The operands whose values a gradient reads, and the shapes and types of the others."""
    reads = _gradients.reads_operands(op)
    keeps = reads and needs[1], reads and (needs[0] or op == "div")
    lhs, rhs = (
        array if keep else _Static(array if array is None else Like(array.shape, array.dtype))
        for array, keep in zip(operands, keeps, strict=True)
    )
    return lhs, rhs


def _unwrap(kept: Pair) -> Pair:
    lhs, rhs = (each.value if isinstance(each, _Static) else each for each in kept)
    return lhs, rhs


class Edges:
    """hopkit._gradients.Edges, and the ops of the typed API."""

    xp = jnp

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def _apply(self, run: _Run, forward: _Forward, backward: _Backward, operands: Pair) -> Array:
        """`run(graph, *operands)`, with a gradient for each operand that needs one."""
        if not holds_tracer(operands):
            return run(self.graph, *operands)
        parts, rebuild = take_apart(self.graph)

        def save(*primals: Any) -> tuple[Any, Any]:
            lhs, rhs = (each is not None and each.perturbed for each in primals[1])
            parts, operands = custom_vjp_primal_tree_values(primals)
            output, saved = forward(Edges(rebuild(parts)), operands, (lhs, rhs))
            return output, (parts, saved, _Static((lhs, rhs)))

        def pull_back(residuals: Any, grads: Any) -> tuple[None, Pair]:
            parts, saved, needs = residuals
            grad = grads[0] if isinstance(grads, tuple) else grads
            if isinstance(grad, SymbolicZero):
                return None, (None, None)
            return None, backward(Edges(rebuild(parts)), saved, grad, needs.value)

        op = jax.custom_vjp(lambda parts, operands: run(rebuild(parts), *operands))
        op.defvjp(save, pull_back, symbolic_zeros=True)
        return op(parts, vary_with(operands, (parts, operands)))

    def cast(self, array: Array, dtype: Any) -> Array:
        return array if array.dtype == dtype else array.astype(dtype)

    def degrees(self) -> Array:
        return _computable(self.graph.degrees())

    def spmm(self, x: Array, w: Array, op: str | None, reduce: str, empty: str) -> Array:
        """Any reducer. Max and min find their winners only if there is to be a backward pass."""

        def run(graph: Graph, x: Array, w: Array) -> Array:
            return aggregate(call, graph._operands().values(), x, w, op, reduce, empty)

        def forward(edges: Edges, operands: Pair, needs: Needs) -> tuple[Array, Any]:
            if reduce in ("max", "min"):
                out, args = edges._winners(*operands, named_op, reduce, empty)
            else:
                out, args = edges.spmm(*operands, op, reduce, empty), None
            return out, (_keep(named_op, operands, needs), args)

        named_op = _gradients.default_op(op, x, w)
        return self._apply(run, forward, _spmm_backward(named_op, reduce), (x, w))

    def _winners(self, x: Array, w: Array, op: str, reduce: str, empty: str) -> tuple[Array, Pair]:
        def run(graph: Graph, x: Array, w: Array) -> tuple[Array, Pair]:
            options = {"op": op, "reduce": reduce, "empty": empty, "return_args": True}
            found = call("spmm.csr", **graph._operands(), x=x, w=w, **options)
            return found.out, (found.arg_u, found.arg_e)

        def forward(edges: Edges, operands: Pair, needs: Needs) -> tuple[Any, Any]:
            out, args = edges._winners(*operands, op, reduce, empty)
            return (out, args), (_keep(op, operands, needs), args)

        out, args = self._apply(run, forward, _spmm_backward(op, reduce), (x, w))
        return out, args

    def sum_onto(self, end: str, x: Array, w: Array, op: str) -> Array:
        if end == "v":
            return self.spmm(x, w, op, "sum", "zero")

        def run(graph: Graph, x: Array, w: Array) -> Array:
            return aggregate(call, reverse_of(graph), x, w, op)

        def again(edges: Edges, x: Array, w: Array) -> Array:
            return edges.sum_onto(end, x, w, op)

        return self._apply_messages(run, again, op, At(x, "v"), At(w, "e"), "u")

    def sddmm(self, lhs: Array, rhs: Array, op: str, lhs_target: str, rhs_target: str) -> Array:
        def run(graph: Graph, lhs: Array, rhs: Array) -> Array:
            options = {"op": op, "lhs_target": lhs_target, "rhs_target": rhs_target}
            return call("sddmm.csr", **graph._operands(), lhs=lhs, rhs=rhs, **options).out

        def again(edges: Edges, lhs: Array, rhs: Array) -> Array:
            return edges.sddmm(lhs, rhs, op, lhs_target, rhs_target)

        return self._apply_messages(run, again, op, At(lhs, lhs_target), At(rhs, rhs_target), "e")

    def _apply_messages(
        self,
        run: _Run,
        again: Callable[[Edges, Array, Array], Array],
        op: str,
        lhs: At,
        rhs: At,
        target: str,
    ) -> Array:
        """An op that sums `op(lhs, rhs)` onto `target`. `again` is its differentiable self."""
        targets = lhs.target, rhs.target

        def forward(edges: Edges, operands: Pair, needs: Needs) -> tuple[Array, Pair]:
            return again(edges, *operands), _keep(op, operands, needs)

        def backward(edges: Edges, kept: Pair, grad: Array, needs: Needs) -> Pair:
            left, right = map(At, _unwrap(kept), targets)
            return _gradients.of_messages(edges, op, left, right, At(grad, target), needs)

        return self._apply(run, forward, backward, (lhs.array, rhs.array))

    def softmax(self, scores: Array) -> Array:
        def run(graph: Graph, scores: Array, _: None) -> Array:
            return call("softmax.edges", graph.indptr, scores, graph.edge_ids).out

        def forward(edges: Edges, operands: Pair, _: Needs) -> Pair:
            y = edges.softmax(operands[0])
            return y, y

        def backward(edges: Edges, y: Array, grad: Array, _: Needs) -> Pair:
            return edges.softmax_backward(y, grad), None

        return self._apply(run, forward, backward, (scores, None))

    def softmax_backward(self, y: Array, grad: Array) -> Array:
        def run(graph: Graph, y: Array, grad: Array) -> Array:
            return call("softmax.edges.backward", graph.indptr, y, grad, graph.edge_ids).out

        def forward(edges: Edges, operands: Pair, _: Needs) -> tuple[Array, Pair]:
            return edges.softmax_backward(*operands), operands

        def backward(edges: Edges, saved: Pair, upstream: Array, needs: Needs) -> Pair:
            return _gradients.of_softmax_backward(edges, *saved, upstream, needs)

        return self._apply(run, forward, backward, (y, grad))

    def scatter(self, values: Array, arg: Array, num_rows: int) -> Array:
        return _scatter(values, arg, num_rows)

    def gather(self, values: Array, arg: Array) -> Array:
        return _gather(values, _computable(arg), values.shape[0])


def _spmm_backward(op: str, reduce: str) -> _Backward:
    def backward(edges: Edges, saved: tuple[Pair, Pair | None], grad: Array, needs: Needs) -> Pair:
        kept, args = saved
        if args is None:
            return _gradients.of_sum(edges, op, reduce, *_unwrap(kept), grad, needs)
        return _gradients.of_extremum(edges, op, *_unwrap(kept), args, grad, needs)

    return backward


def _scatter_rows(values: Array, arg: Array, num_rows: int) -> Array:
    return call("spmm.csr.backward", values, arg, num_rows).out


def _gather_rows(values: Array, arg: Array, num_rows: int) -> Array:
    if num_rows == 0:
        return jnp.zeros(arg.shape, values.dtype)
    return jnp.where(arg < 0, 0, jnp.take_along_axis(values, arg, 0))


# Each is the other's gradient. JAX's own for a gather would add with atomics, in any order.
_scatter = jax.custom_vjp(_scatter_rows, nondiff_argnums=(2,))
_gather = jax.custom_vjp(_gather_rows, nondiff_argnums=(2,))
_scatter.defvjp(
    lambda values, arg, num_rows: (_scatter(values, arg, num_rows), arg),
    lambda num_rows, arg, grad: (_gather(grad, arg, num_rows), None),
)
_gather.defvjp(
    lambda values, arg, num_rows: (_gather(values, arg, num_rows), arg),
    lambda num_rows, arg, grad: (_scatter(grad, arg, num_rows), None),
)
