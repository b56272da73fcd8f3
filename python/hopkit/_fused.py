"""The attention ops as the typed API runs them, in any library."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from hopkit._library import Array
from hopkit._support import Results

Triple = tuple[Array, Array, Array]


class Scoring(NamedTuple):
    """Which attention. Its operands are `x, src_scores, dst_scores`, or else `q, k, v`."""

    kind: str
    """Either "gat" or "dot"."""
    factor: float | None
    """The slope, or the scale."""
    dropout: float

    def values(self, operands: Sequence[Array]) -> Array:
        """The operand that is summed."""
        return operands[0 if self.kind == "gat" else 2]


def attend(
    call: Callable[..., Results],
    graph: Iterable[Array],
    how: Scoring,
    operands: Sequence[Array],
    key: Array,
    for_gradient: bool = False,
) -> Triple:
    """`out`, `log_sum` and `tangent`, which is None unless the gradient of "gat" is to follow."""
    indptr, indices, edge_ids, plan = graph
    arguments = indptr, indices, *operands, how.factor, how.dropout, key, edge_ids, plan
    if how.kind == "gat":
        found = call("attention.gat", *arguments, for_gradient)
        return found.out, found.log_sum, found.tangent
    found = call("attention.dot", *arguments)
    return found.out, found.log_sum, None


def gradients(
    call: Callable[..., Results],
    graph: Iterable[Array],
    reverse: Iterable[Array],
    how: Scoring,
    operands: Sequence[Array],
    key: Array,
    results: Sequence[Array],
    grad: Array,
) -> Triple:
    """Those of the operands, given what `attend` made of them. `reverse` is the transpose."""
    indptr, indices, edge_ids, plan = graph
    *back, back_edge_ids, back_plan = reverse
    rest = grad, how.factor, how.dropout, key
    if how.kind == "gat":
        arguments = *back, *operands, *results, *rest, back_edge_ids, back_plan
        found = call("attention.gat.backward", *arguments)
        return found.grad_x, found.grad_src_scores, found.grad_dst_scores
    arguments = indptr, indices, *back, *operands, *results[:2], *rest, edge_ids, back_edge_ids
    found = call("attention.dot.backward", *arguments, plan, back_plan)
    return found.grad_q, found.grad_k, found.grad_v
