"""The gradients of message passing, for any framework.

They are written in the framework's own differentiable ops, so they have gradients in turn. g-SpMM's
sum and g-SDDMM share one rule: each edge has a message `op(lhs, rhs)` and an upstream gradient, and
each of the three is indexed by the edge's source "u", its destination "v" or its id "e".
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Protocol

from hopkit._library import Array


class Edges(Protocol):
    """Differentiable ops on one graph."""

    xp: Any

    def cast(self, array: Array, dtype: Any) -> Array: ...

    def degrees(self) -> Array: ...

    def sum_onto(self, end: str, x: Array, w: Array, op: str) -> Array:
        """spmm.csr's sum at the end "v", or at "u" on the transpose. `x` is at the other end."""

    def sddmm(self, lhs: Array, rhs: Array, op: str, lhs_target: str, rhs_target: str) -> Array: ...

    def softmax_backward(self, y: Array, grad: Array) -> Array: ...

    def scatter(self, values: Array, arg: Array, num_rows: int) -> Array:
        """spmm.csr.backward, on matrices."""

    def gather(self, values: Array, arg: Array) -> Array:
        """Its adjoint: `values[arg[i, c], c]`, or 0 where the arg is -1."""


class At(NamedTuple):
    """An array, or None, and what indexes it."""

    array: Array
    target: str


class Like(NamedTuple):
    """Stands for an operand whose values no gradient reads, and which so need not be kept."""

    shape: tuple[int, ...]
    dtype: Any


Pair = tuple[Array, Array]


def default_op(op: str | None, x: Array, w: Array) -> str:
    """The op that spmm.csr takes `op` for."""
    return op or ("copy_lhs" if w is None else "copy_rhs" if x is None else "mul")


# ---- Broadcasting


def _with_axes(array: Array, ndim: int) -> Array:
    """With axes of extent 1 after the first, where broadcasting would put them."""
    return array if array.ndim == ndim else array.reshape(_padded_shape(array, ndim))


def _padded_shape(like: Array, ndim: int) -> tuple[int, ...]:
    return (like.shape[0], *[1] * (ndim - len(like.shape)), *like.shape[1:])


def _stretched_axes(like: Array, shape: tuple[int, ...]) -> list[int]:
    """The axes of `shape` along which `like` was repeated."""
    padded = _padded_shape(like, len(shape))
    return [axis for axis in range(1, len(shape)) if padded[axis] == 1 and shape[axis] != 1]


def _sum_to(grad: Array, like: Array) -> Array:
    """`grad` summed to the shape that `like` has after its first axis."""
    axes = _stretched_axes(like, grad.shape)
    if not axes and grad.ndim == len(like.shape):
        return grad
    return (grad.sum(tuple(axes)) if axes else grad).reshape((grad.shape[0], *like.shape[1:]))


def _merge_last(array: Array, count: int) -> Array:
    kept = array.shape[: array.ndim - count]
    return array.reshape((*kept, math.prod(array.shape[len(kept) :]))) if count > 1 else array


# ---- Sums


def _per_edge(edges: Edges, grad: At, other: At, op: str, like: Array) -> Array:
    """`op(grad, other)` on each edge; as a dot product where `like` would have it summed."""
    left, right = grad.array, other.array
    if op == "mul":
        right, padded = _with_axes(right, left.ndim), _padded_shape(like, left.ndim)
        count = 0
        while count < left.ndim - 1 and padded[-1 - count] == 1:
            if left.shape[-1 - count] != right.shape[-1 - count]:
                break
            count += 1
        if count:
            merged = _merge_last(left, count), _merge_last(right, count)
            dots = edges.sddmm(*merged, "dot", grad.target, other.target)
            return dots.reshape((*dots.shape, *[1] * (count - 1))) if count > 1 else dots
    return edges.sddmm(left, right, op, grad.target, other.target)


def _collect(edges: Edges, onto: At, grad: At, other: At, op: str) -> Array:
    """For each row of `onto`, the sum of `op(grad, other)` over the edges that read it."""
    end, far = onto.target, "u" if onto.target == "v" else "v"
    if op == "copy_lhs":
        grad = At(_sum_to(grad.array, onto.array), grad.target)
        if end != "e" and grad.target == far:
            return edges.sum_onto(end, grad.array, None, op)
        if end != "e" and grad.target == "e":
            return edges.sum_onto(end, None, grad.array, "copy_rhs")
    elif end != "e":
        x, w = (other, grad) if op == "mul" and grad.target == "e" else (grad, other)
        if (x.target, w.target) == (far, "e"):
            weights = w.array
            if weights.dtype.itemsize < x.array.dtype.itemsize:
                weights = edges.cast(weights, x.array.dtype)
            return _sum_to(edges.sum_onto(end, x.array, weights, op), onto.array)
    terms = _sum_to(_per_edge(edges, grad, other, op, onto.array), onto.array)
    return terms if end == "e" else edges.sum_onto(end, None, terms, "copy_rhs")


def _finish(edges: Edges, op: str, totals: Pair, lhs: Array, rhs: Array) -> Pair:
    """Applies the factors of the derivative that depend on `rhs` alone."""
    left, right = totals
    if right is not None and op == "sub":
        right = -right
    elif right is not None and op == "div":
        # A row that no edge reads, such as padding, may hold 0 and must still get 0.
        divisor = edges.xp.where((right == 0) & ((rhs == 0) | (rhs != rhs)), 1, rhs)
        right = -(right / divisor) / divisor
    return (
        None if left is None else edges.cast(left, lhs.dtype),
        None if right is None else edges.cast(right, rhs.dtype),
    )


def _factors(op: str) -> tuple[str, str]:
    """How the upstream gradient meets the other operand, in the gradients of lhs and of rhs."""
    if op in ("mul", "dot"):
        return "mul", "mul"
    return ("div", "mul") if op == "div" else ("copy_lhs", "copy_lhs")


def reads_operands(op: str) -> bool:
    """Whether the gradients need the operands' values, or only their shapes and types."""
    return _factors(op)[0] != "copy_lhs"


def of_messages(
    edges: Edges, op: str, lhs: At, rhs: At, grad: At, needs: tuple[bool, bool]
) -> Pair:
    """The gradients of `lhs` and `rhs`, each where `needs` asks for it and else None."""
    left_op, right_op = _factors(op)
    unread = At(None, "v")
    left = right = None
    if needs[0]:
        left = _collect(edges, lhs, grad, rhs if reads_operands(op) else unread, left_op)
    if needs[1]:
        right = _collect(edges, rhs, grad, lhs if reads_operands(op) else unread, right_op)
    return _finish(edges, op, (left, right), lhs.array, rhs.array)


def of_sum(
    edges: Edges, op: str, reduce: str, x: Array, w: Array, grad: Array, needs: tuple[bool, bool]
) -> Pair:
    """The gradients of `x` and `w` in spmm.csr's sum or mean."""
    if reduce == "mean":
        wide = grad.dtype if grad.dtype.itemsize >= 4 else edges.xp.float32
        degrees = edges.cast(edges.degrees().clip(1), wide)
        grad = edges.cast(edges.cast(grad, wide) / _with_axes(degrees, grad.ndim), grad.dtype)
    return of_messages(edges, op, At(x, "u"), At(w, "e"), At(grad, "v"), needs)


# ---- Max and min

MAX_SCATTER_ROWS = 1 << 30  # that spmm.csr.backward takes


class _Winners:
    """One operand's winners, with the axes along which it was stretched counted as more rows.

    So a gradient is never wider than its operand: one weight per edge gets one sum per edge.
    """

    def __init__(self, edges: Edges, operand: Array, arg: Array) -> None:
        self.edges, self.operand = edges, operand
        self.axes = tuple(_stretched_axes(operand, arg.shape))
        self.front = tuple(range(1, len(self.axes) + 1))
        self.moved_shape = self._to_front(arg).shape
        self.width = math.prod(operand.shape[1:])
        self.arg = self._fold(arg)

    def _to_front(self, array: Array) -> Array:
        return self.edges.xp.moveaxis(array, self.axes, self.front) if self.axes else array

    def _fold(self, array: Array) -> Array:
        num_rows = math.prod(self.moved_shape[: len(self.axes) + 1])
        return self._to_front(array).reshape((num_rows, self.width))

    def values(self) -> Array:
        """The operand's value at each element's winner."""
        rows = self.operand.reshape((self.operand.shape[0], self.width))
        picked = self.edges.gather(rows, self.arg).reshape(self.moved_shape)
        return self.edges.xp.moveaxis(picked, self.front, self.axes) if self.axes else picked

    def collect(self, grad: Array) -> Array:
        return self._scatter(self._fold(grad), self.arg).reshape(self.operand.shape)

    def _scatter(self, terms: Array, arg: Array) -> Array:
        most = MAX_SCATTER_ROWS
        if arg.shape[0] > most:
            return self._scatter(terms[:most], arg[:most]) + self._scatter(terms[most:], arg[most:])
        return self.edges.scatter(terms, arg, self.operand.shape[0])


def of_extremum(
    edges: Edges, op: str, x: Array, w: Array, args: Pair, grad: Array, needs: tuple[bool, bool]
) -> Pair:
    """The gradients of `x` and `w` in spmm.csr's max or min, given `arg_u` and `arg_e`."""
    left = right = None
    if needs[0]:
        terms = grad
        if reads_operands(op):
            weights = _Winners(edges, w, args[1]).values()
            terms, is_div = edges.cast(grad, w.dtype), op == "div"
            terms = terms / edges.xp.where(args[1] < 0, 1, weights) if is_div else terms * weights
        left = _Winners(edges, x, args[0]).collect(terms)
    if needs[1]:
        terms = edges.cast(grad, w.dtype)
        if reads_operands(op):
            terms = terms * edges.cast(_Winners(edges, x, args[0]).values(), w.dtype)
        right = _Winners(edges, w, args[1]).collect(terms)
    return _finish(edges, op, (left, right), x, w)


# ---- Softmax


def of_softmax_backward(
    edges: Edges, y: Array, grad: Array, upstream: Array, needs: tuple[bool, bool]
) -> Pair:
    """The gradients of `y` and `grad` in `y * (grad - the row's sum of y * grad)`."""

    def row_sums(values: Array) -> Array:
        return edges.sum_onto("v", None, y * values, "copy_rhs")

    of_y = None
    if needs[0]:
        centred = edges.sddmm(grad, row_sums(grad), "sub", "e", "v")
        of_y = upstream * centred - edges.sddmm(grad, row_sums(upstream), "mul", "e", "v")
    return of_y, edges.softmax_backward(y, upstream) if needs[1] else None
