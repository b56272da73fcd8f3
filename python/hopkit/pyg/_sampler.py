"""Samplers for PyG's NodeLoader and LinkLoader. docs/pyg-sampling.md describes their batches."""

from __future__ import annotations

import abc
import operator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NodeSamplerInput,
    NumNeighbors,
    SamplerOutput,
)

import hopkit
from hopkit import Graph, Sample
from hopkit.pyg._importance import WeighedCounts
from hopkit.pyg._links import link_seeds
from hopkit.pyg._operands import draw_key, plain_ids, plain_weights
from hopkit.pyg._subgraph import EdgeType, Subgraph

# A Data is sampled as a HeteroData with just these types.
_NODE = "node"
_EDGE = (_NODE, "to", _NODE)


def why_unfit(data: object) -> str | None:
    """What `data` has that the samplers do not take."""
    if not isinstance(data, (Data, HeteroData)):
        return "neither a Data nor a HeteroData"
    if any("adj_t" in store or "adj" in store for store in data.edge_stores):
        return "a sparse adjacency in place of edge_index"
    if isinstance(data, HeteroData):
        kinds = {edge_type[side] for edge_type in data.edge_types for side in (0, 2)}
        if not kinds <= set(data.node_types):
            return "a node type without num_nodes"
    if any(store.num_nodes is None for store in data.node_stores):
        return "a node type without num_nodes"
    return None


def _graph_of(store: Any, sizes: tuple[int, int], device: torch.device) -> Graph:
    edge_index = store.get("edge_index", torch.empty(2, 0, dtype=torch.long, device=device))
    return Graph.from_edge_index(plain_ids(edge_index).to(device), sizes)


def _weights_of(store: Any, name: str, graph: Graph) -> Tensor:
    w = plain_weights(store[name]).to(graph.device)
    if w.shape != (graph.num_edges,):
        raise ValueError(
            f"{name} has shape {list(w.shape)}; needs one per edge ({graph.num_edges})"
        )
    if not (w.isfinite() & (w >= 0)).all():
        raise ValueError(f"{name} has a negative, NaN or infinite weight")
    return w


class _Sampler(BaseSampler, abc.ABC):
    def __init__(
        self,
        data: Data | HeteroData,
        num_neighbors: list[int] | dict[EdgeType, list[int]] | NumNeighbors,
        *,
        weight_attr: str | None = None,
        device: torch.device | str | int | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        if reason := why_unfit(data):
            raise TypeError(f"{type(self).__name__} cannot sample this data: {reason}")
        self.is_hetero = isinstance(data, HeteroData)
        nodes = dict(data.node_items()) if self.is_hetero else {_NODE: data}
        stores = dict(data.edge_items()) if self.is_hetero else {_EDGE: data.edge_stores[0]}
        if weight_attr is not None and not any(weight_attr in store for store in stores.values()):
            raise ValueError(f"weight_attr is {weight_attr!r}; no edges have that attribute")
        if device is None:
            homes = (store.edge_index.device for store in stores.values() if "edge_index" in store)
            device = next(homes, "cpu")
        self.device = torch.empty(0, device=device).device  # "cuda" becomes the current one
        self.generator = generator
        self._sizes = {kind: int(store.num_nodes) for kind, store in nodes.items()}
        self._graphs = {
            name: _graph_of(store, (self._sizes[name[0]], self._sizes[name[2]]), self.device)
            for name, store in stores.items()
        }
        self._weights = {
            name: _weights_of(store, weight_attr, self._graphs[name])
            for name, store in stores.items()
            if weight_attr is not None and weight_attr in store
        }
        self.num_neighbors = num_neighbors

    @property
    def num_neighbors(self) -> NumNeighbors:
        """The fanouts, from the seeds outwards. They may be set."""
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, given: list[int] | dict[EdgeType, list[int]] | NumNeighbors) -> None:
        given = given if isinstance(given, NumNeighbors) else NumNeighbors(given)
        if not self.is_hetero and isinstance(given.values, dict):
            raise ValueError("num_neighbors is by edge type; must be a list for a Data")
        # A new one, since get_values keeps its first answer whatever the edge types.
        by_type = NumNeighbors(given.values, given.default).get_values(list(self._graphs))
        fanouts = {name: [max(operator.index(n), -1) for n in by_type[name]] for name in by_type}
        self._num_neighbors, self._fanouts = given, fanouts

    def sample_from_nodes(self, index: NodeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        generator = self._begin(index)
        seeds = {index.input_type if self.is_hetero else _NODE: plain_ids(index.node)}
        return self._sample(seeds, draw_key(generator), (index.input_id, None))

    def sample_from_edges(
        self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> SamplerOutput | HeteroSamplerOutput:
        generator = self._begin(index)
        source, _, target = index.input_type if self.is_hetero else _EDGE
        seeds, metadata = link_seeds(
            index, neg_sampling, (source, target), self._sizes, self.device, generator
        )
        return self._sample(seeds, draw_key(generator), metadata)

    def _begin(self, index: NodeSamplerInput | EdgeSamplerInput) -> torch.Generator | None:
        """Refuses what cannot be sampled, and gives the batch's source of chance."""
        if index.time is not None:
            raise NotImplementedError(f"{type(self).__name__} does not sample by time")
        if (index.input_type is not None) != self.is_hetero:
            raise ValueError("the seeds must have a type for a HeteroData, and none for a Data")
        if torch.utils.data.get_worker_info() is None:
            return self.generator
        if self.device.type != "cpu":
            raise ValueError(f"the sampler is on {self.device}; workers need it on the CPU")
        # Every worker has the same copy of ours in every epoch. torch seeds its own anew.
        return None

    def _sample(
        self, seeds: dict[str, Tensor], key: int, metadata: tuple[Any, ...]
    ) -> SamplerOutput | HeteroSamplerOutput:
        for kind, ids in seeds.items():
            if kind not in self._sizes:
                raise ValueError(f"the seeds are of type {kind!r}, which the graph does not have")
            if len(bad := ids[(ids < 0) | (ids >= self._sizes[kind])]):
                raise IndexError(f"a seed is {int(bad[0])}; must be in [0, {self._sizes[kind]})")
        subgraph = Subgraph(self._sizes, self._graphs, seeds, self.device)
        for hop, fanouts in enumerate(zip(*self._fanouts.values(), strict=True)):
            samples = {}
            for name, fanout in zip(self._fanouts, fanouts, strict=True):
                targets = subgraph.frontier(name[2])
                if fanout and len(targets) and self._graphs[name].num_edges:
                    samples[name] = self._draw(name, targets, fanout, key, hop)
            subgraph.add_hop(samples)
        return self._output(subgraph, metadata)

    def _output(
        self, subgraph: Subgraph, metadata: tuple[Any, ...]
    ) -> SamplerOutput | HeteroSamplerOutput:
        edges = {name: subgraph.edges(name) for name in self._graphs}
        fields: dict[str, dict[Any, Any]] = {
            "node": subgraph.nodes,
            "row": {name: found.sources for name, found in edges.items()},
            "col": {name: found.targets for name, found in edges.items()},
            "edge": {name: found.ids for name, found in edges.items()},
            "num_sampled_nodes": subgraph.nodes_per_hop,
            "num_sampled_edges": {
                name: self._edge_counts(subgraph.edges_per_hop(name), found.importance)
                for name, found in edges.items()
            },
        }
        if self.is_hetero:
            return HeteroSamplerOutput(**fields, metadata=metadata)
        only = {field: value for field, by_type in fields.items() for value in by_type.values()}
        return SamplerOutput(**only, metadata=metadata)

    def _edge_counts(self, counts: list[int], importance: Tensor | None) -> list[int]:
        return counts

    @abc.abstractmethod
    def _draw(
        self, name: EdgeType, targets: Tensor, fanout: int, key: int, hop: int
    ) -> Sample[Tensor]: ...


def _room(graph: Graph, targets: Tensor, fanout: int) -> int | None:
    """A capacity for up to `fanout` edges a target, which saves a wait, unless it is wasteful."""
    most = len(targets) * fanout
    return most if 0 < most <= graph.num_edges else None


class NeighborSampler(_Sampler):
    """Draws up to `num_neighbors[hop]` edges into each node, without replacement; -1 keeps all.

    Args:
        num_neighbors: a list, or for a HeteroData also a list for each edge type.
        weight_attr: the edges' attribute to which draws are proportional.
        device: where to keep the graph and sample; by default that of `edge_index`.
        generator: a CPU generator to use outside workers, in place of torch's global one.
    """

    __module__ = "hopkit.pyg"

    def _draw(
        self, name: EdgeType, targets: Tensor, fanout: int, key: int, hop: int
    ) -> Sample[Tensor]:
        graph, names = self._graphs[name], list(self._graphs)
        return hopkit.sample_neighbors(
            graph,
            targets,
            fanout,
            key,
            w=self._weights.get(name),
            layer=hop * len(names) + names.index(name),  # or a node's rows would draw alike
            capacity=_room(graph, targets, fanout),
        )


class LaborSampler(_Sampler):
    """LABOR: about `num_neighbors[hop]` edges into each node, from as few sources as it can.

    `importance_rounds` and `fixed_fanout` are those of `hopkit.sample_labor`, and the other
    arguments those of `NeighborSampler`. `add_importance` gives batches the estimator's weights.
    """

    __module__ = "hopkit.pyg"

    def __init__(
        self,
        data: Data | HeteroData,
        num_neighbors: list[int] | dict[EdgeType, list[int]] | NumNeighbors,
        *,
        importance_rounds: int = 0,
        fixed_fanout: bool = False,
        weight_attr: str | None = None,
        device: torch.device | str | int | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        if importance_rounds and fixed_fanout:
            raise ValueError(
                f"importance_rounds is {importance_rounds}; must be 0 with fixed_fanout"
            )
        super().__init__(
            data, num_neighbors, weight_attr=weight_attr, device=device, generator=generator
        )
        self.importance_rounds, self.fixed_fanout = operator.index(importance_rounds), fixed_fanout

    def _draw(
        self, name: EdgeType, targets: Tensor, fanout: int, key: int, hop: int
    ) -> Sample[Tensor]:
        graph, kinds = self._graphs[name], list(self._sizes)
        return hopkit.sample_labor(
            graph,
            targets,
            fanout,
            key,
            w=self._weights.get(name),
            importance_rounds=self.importance_rounds,
            fixed_fanout=self.fixed_fanout,
            layer=hop * len(kinds) + kinds.index(name[0]),  # a source has one draw in a hop
            capacity=_room(graph, targets, fanout) if self.fixed_fanout else None,
        )

    def _edge_counts(self, counts: list[int], importance: Tensor | None) -> list[int]:
        return WeighedCounts(counts, importance)
