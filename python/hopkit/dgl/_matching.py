"""Matching, in the place of the C function under `dgl.geometry.neighbor_matching`."""

from __future__ import annotations

import dgl
from dgl.geometry import capi

from hopkit._library import Array
from hopkit.dgl._csr import GraphIndex, csr_of
from hopkit.dgl._dispatch import call, hook, tensor_of, weights_of


def _match(index: GraphIndex, weights: Array, labels: Array) -> None:
    csr = csr_of(index, by_destination=False)
    call(
        "coarsen.match",
        csr.indptr,
        csr.indices,
        key=int(dgl.random.choice(2**62, 1)),  # so that dgl.seed decides it
        w=weights_of(weights, csr.num_edges),
        edge_ids=csr.edge_ids,
        labels=tensor_of(labels),
    )


def install() -> None:
    hook(capi, "_CAPI_NeighborMatching", "neighbor_matching", _match)
