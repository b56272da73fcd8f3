"""LABOR, in the place of the Python function under `sample_labors`.

That function wraps each argument for DGL's C code, which takes as long as sampling a small batch.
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
from hopkit.dgl._dispatch import NOT_ON_CPU, call, hook, is_on_cpu, tensor_of, weights_of

_MAX_ROUNDS = 256
_MALFORMED = "arguments that do not fit the graph's types"


class _Edges(NamedTuple):
    rows: Array
    cols: Array
    ids: Array
    importance: Array

    def without(self, excluded: Array) -> _Edges:
        if excluded is None:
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
        w=None if weights is None else weights_of(weights, csr.num_edges),
        edge_ids=csr.edge_ids,
        num_cols=csr.num_cols,
        **options,
    )
    return _Edges(found.out_rows, found.out_cols, found.out_edge_ids, found.importance)


def _options(rounds: int, seed: Array, blend: float) -> dict[str, Any]:
    """One key serves every relation, so they agree on which sources to keep."""
    if seed is None:
        seed = dgl.random.choice(1e18, 1)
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


def _ids_by_type(graph: Any, ids: Any, types: list[Any], name: str) -> list[Array]:
    """None for a type that is left out."""
    if not isinstance(ids, dict):
        if len(types) > 1:
            raise Uncovered(_MALFORMED)
        ids = {types[0]: ids}
    checked = dgl.utils.prepare_tensor_dict(graph, ids, name)
    return [tensor_of(checked[key]) if key in checked else None for key in types]


def _fanouts_by_relation(graph: Any, fanout: Any) -> list[int]:
    relations = range(len(graph.etypes))
    if isinstance(fanout, dict):
        given = {graph.get_etype_id(etype): value for etype, value in fanout.items()}
    elif isinstance(fanout, dgl.ndarray.NDArray):
        given = dict(enumerate(tensor_of(fanout).tolist()))
    else:
        given = dict.fromkeys(relations, fanout)
    if len(given) != len(relations):
        raise Uncovered(_MALFORMED)
    return [int(given[relation]) for relation in relations]


def _weights_by_relation(graph: Any, prob: Any) -> list[Array]:
    if isinstance(prob, list):
        if len(prob) != len(graph.etypes) or not isinstance(prob[0], dgl.ndarray.NDArray):
            raise Uncovered(_MALFORMED)
        return prob
    return [frame[prob].detach() if prob in frame else None for frame in graph._edge_frames]


def _sample(
    graph: Any,
    nodes: Any,
    fanout: Any,
    *,
    edge_dir: str,
    prob: Any,
    importance_sampling: int,
    random_seed: Array,
    seed2_contribution: float,
    copy_ndata: bool,
    copy_edata: bool,
    exclude_edges: Any = None,
) -> tuple[Any, list[Array]]:
    index, inward = graph._graph, edge_dir == "in"
    if not is_on_cpu(index):
        raise Uncovered(NOT_ON_CPU)
    if edge_dir not in ("in", "out"):
        raise Uncovered("an unknown edge_dir")
    if isinstance(nodes, dict) and not nodes:
        raise Uncovered(_MALFORMED)
    targets_by_type = _ids_by_type(graph, nodes, graph.ntypes, "nodes")
    fanouts, weights = _fanouts_by_relation(graph, fanout), _weights_by_relation(graph, prob)
    exclusions = {} if exclude_edges is None else exclude_edges
    excluded = _ids_by_type(graph, exclusions, graph.canonical_etypes, "edges")
    options = _options(importance_sampling, random_seed, seed2_contribution)
    num_nodes = [index.num_nodes(node_type) for node_type in range(len(targets_by_type))]
    metagraph, no_ids = index.metagraph, torch.empty(0, dtype=graph.idtype, device="cpu")
    relations, edge_ids, importances = [], [], []
    for relation, count in enumerate(fanouts):
        source, destination = metagraph.find_edge(relation)
        targets = targets_by_type[destination if inward else source]
        edges = _Edges(no_ids, no_ids, no_ids, None)
        if count and targets is not None and targets.shape[0]:
            csr = csr_of(index, relation, by_destination=inward)
            edges = _sample_relation(csr, targets, count, weights[relation], options)
        edges = edges.without(excluded[relation])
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
        importances.append(no_ids.long() if edges.importance is None else edges.importance)
    sample = dgl.DGLGraph(_joined(metagraph, relations, num_nodes), graph.ntypes, graph.etypes)
    dgl.utils.set_new_frames(
        sample,
        node_frames=dgl.utils.extract_node_subframes(graph, None) if copy_ndata else None,
        edge_frames=dgl.utils.extract_edge_subframes(graph, edge_ids) if copy_edata else None,
    )
    return sample, importances


def install() -> None:
    hook(labor, "_sample_labors", "sample_labors", _sample)
