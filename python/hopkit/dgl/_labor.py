"""LABOR, in the place of the C function under `sample_labors`.

DGL has by then checked the arguments and listed them by type, and afterwards adds the features.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import dgl
import torch
from dgl import heterograph_index
from dgl.sampling import labor

from hopkit._adapter import Uncovered
from hopkit._library import Array
from hopkit.dgl._csr import Csr, GraphIndex, csr_of
from hopkit.dgl._dispatch import call, hook, tensor_of, weights_of

_MAX_ROUNDS = 256


class _Subgraph(NamedTuple):
    """What DGL reads of the object that its C function returns."""

    graph: GraphIndex
    induced_edges: list[Array]


class _Edges(NamedTuple):
    rows: Array
    cols: Array
    ids: Array
    importance: Array

    def without(self, excluded: Array) -> _Edges:
        if not excluded.shape[0]:
            return self
        kept = torch.isin(self.ids, excluded, invert=True)
        return _Edges(*(None if values is None else values[kept] for values in self))


def _sample_relation(
    csr: Csr, targets: Array, fanout: int, weights: Array, options: dict[str, Any]
) -> _Edges:
    if (least := targets.min().item()) < 0:  # hopkit would take -1 for padding
        raise dgl.DGLError(f"a node to sample from is {least}; must not be negative")
    found = call(
        "sample.labor",
        csr.indptr,
        csr.indices,
        targets,
        max(fanout, -1),
        w=weights_of(weights, csr.num_edges),
        edge_ids=csr.edge_ids,
        num_cols=csr.num_cols,
        **options,
    )
    return _Edges(found.out_rows, found.out_cols, found.out_edge_ids, found.importance)


def _options(rounds: int, seed: Array, blend: float) -> dict[str, Any]:
    """One key serves every relation, so they agree on which sources to keep."""
    is_array = torch.is_tensor(seed) or isinstance(seed, dgl.ndarray.NDArrayBase)
    if not is_array or tuple(seed.shape) not in ((1,), (2,)):
        raise Uncovered("an unusual random_seed")
    keys = tensor_of(seed).tolist()
    options = {"importance_rounds": min(max(int(rounds), -1), _MAX_ROUNDS)}
    if len(keys) == 1 or blend == 1:
        return options | {"key": keys[-1]}
    if not 0 <= blend < 1:
        raise Uncovered("an unusual random_seed")
    return options | {"key": keys[0], "key2": keys[1], "blend": blend}


def _joined(metagraph: Any, relations: list[GraphIndex], num_nodes: list[int]) -> GraphIndex:
    if len(relations) == len(num_nodes) == 1:
        return relations[0]
    counts = dgl.utils.toindex(num_nodes)
    return heterograph_index.create_heterograph_from_relations(metagraph, relations, counts)


def _sample(
    index: GraphIndex,
    nodes: list[Array],
    fanouts: Array,
    direction: str,
    weights: list[Array],
    excluded: list[Array],
    rounds: int,
    seed: Array,
    blend: float,
    _node_ids: list[Array],  # always empty
) -> list[Any]:
    if direction not in ("in", "out"):
        raise Uncovered("an unknown edge_dir")
    inward, options = direction == "in", _options(rounds, seed, blend)
    targets_by_type = [tensor_of(ids) for ids in nodes]
    num_nodes = [index.num_nodes(node_type) for node_type in range(len(nodes))]
    metagraph = index.metagraph
    no_ids = torch.empty(0, dtype=getattr(torch, index.dtype), device="cpu")
    relations, edge_ids, importances = [], [], []
    for relation, fanout in enumerate(tensor_of(fanouts).tolist()):
        source, destination = metagraph.find_edge(relation)
        targets = targets_by_type[destination if inward else source]
        edges = _Edges(no_ids, no_ids, no_ids, None)
        if fanout and targets.shape[0]:
            csr = csr_of(index, relation, by_destination=inward)
            edges = _sample_relation(csr, targets, fanout, weights[relation], options)
        if excluded:
            edges = edges.without(tensor_of(excluded[relation]))
        relations.append(
            heterograph_index.create_unitgraph_from_coo(
                1 if source == destination else 2,
                num_nodes[source],
                num_nodes[destination],
                *((edges.cols, edges.rows) if inward else (edges.rows, edges.cols)),
                ["coo", "csr", "csc"],
            )
        )
        edge_ids.append(edges.ids)
        importances.append(edges.importance)
    absent = dgl.ndarray.NULL["int64"]
    return [
        _Subgraph(_joined(metagraph, relations, num_nodes), edge_ids),
        *(absent if values is None else dgl.backend.to_dgl_nd(values) for values in importances),
    ]


def install() -> None:
    hook(labor, "_CAPI_DGLSampleLabors", "sample_labors", _sample)
