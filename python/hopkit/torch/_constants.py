"""Weights that never change, which a backward pass reads in the order of the transpose's slots.

A caller's tensor cannot be treated so: torch's version counter misses writes by NumPy and through
`.data`. So only tensors that no caller can reach are held. As with transposes, an op finds them by
their memory, which cannot be reused while they are held.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence

from hopkit._aggregate import by_slot
from hopkit._core import call
from hopkit._graph import Graph
from hopkit._library import Array
from hopkit.torch import _transposes

_HELD: weakref.WeakValueDictionary[Hashable, Constant] = weakref.WeakValueDictionary()


class Constant:
    """While this lives, `w` has been promised to stay as it is."""

    def __init__(self, graph: Graph, w: Array) -> None:
        self.w = w
        # Held too, so that the key stays theirs. The Graph is not, since it may keep this.
        self._ids = tuple(graph._operands().values())
        self.reversed: Array = None
        if graph._backend.is_eager(w):
            _HELD[_key(self._ids, w)] = self


def _key(graph: Sequence[Array], w: Array) -> Hashable:
    return tuple(map(_transposes.memory_of, (*graph, w)))


def on_transpose(graph: Sequence[Array], transpose: Graph, w: Array) -> tuple[Array, ...]:
    """The four arrays of the graph's kept `transpose`, and the weights that go with them."""
    indptr, indices, edge_ids, plan = transpose._operands().values()
    constant = _HELD.get(_key(graph, w)) if _HELD and w is not None else None
    if constant is None or (constant.reversed is None and not _transposes.may_keep(w)):
        return indptr, indices, edge_ids, plan, w
    if constant.reversed is None:
        made, lasts = transpose._backend.make_lasting(
            transpose, lambda: by_slot(call, indptr, edge_ids, constant.w)
        )
        if not lasts:
            return indptr, indices, None, plan, made
        constant.reversed = made
    return indptr, indices, None, plan, constant.reversed
