"""spmm.csr as the typed API runs it, in any library."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from hopkit._library import Array
from hopkit._support import Results

# Weights that outgrow the caches, beside rows that a GPU may take in several slabs.
MIN_WEIGHT_BYTES, _MIN_ROW_BYTES = 32 << 20, 256


def _gains_by_slot_order(x: Array, w: Array) -> bool:
    return bool(
        w.shape[0] * w.dtype.itemsize >= MIN_WEIGHT_BYTES
        and math.prod(w.shape[1:]) == 1
        and math.prod(x.shape[1:]) * x.dtype.itemsize >= _MIN_ROW_BYTES
    )


def by_slot(call: Callable[..., Results], indptr: Array, edge_ids: Array, w: Array) -> Array:
    """`w[edge_ids]`. With the edge ids for its sources, a copy from each source is that gather."""
    return call("sddmm.csr", indptr, edge_ids, w, None, "copy_lhs").out


def aggregate(
    call: Callable[..., Results],
    graph: Iterable[Array],
    x: Array,
    w: Array,
    op: str | None,
    reduce: str = "sum",
    empty: str = "zero",
) -> Array:
    """Each slab would read the weights out of sequence again, so many are put in order first.

    The op cannot do that itself, since it stores nothing per edge.
    """
    indptr, indices, edge_ids, plan = graph
    if edge_ids is not None and x is not None and w is not None and _gains_by_slot_order(x, w):
        w, edge_ids = by_slot(call, indptr, edge_ids, w), None
    return call("spmm.csr", indptr, indices, x, w, op, reduce, edge_ids, empty, False, plan).out
