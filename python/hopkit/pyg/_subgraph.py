"""A batch's subgraph, grown one hop at a time and numbered as PyG numbers it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

import hopkit
from hopkit import Compaction, Sample

EdgeType = tuple[str, str, str]


class Edges(NamedTuple):
    sources: Tensor
    """Places among the subgraph's nodes of their type, as are `targets`."""
    targets: Tensor
    ids: Tensor
    importance: Tensor | None


class Subgraph:
    """Each type's nodes are its seeds, and then the others in the order of the hops."""

    def __init__(
        self,
        sizes: dict[str, int],
        edge_types: Iterable[EdgeType],
        seeds: dict[str, Tensor],
        device: torch.device,
    ) -> None:
        """`sizes` counts the whole graph's nodes, and `seeds` are on the CPU."""
        self._sizes = sizes
        self._empty = torch.empty(0, dtype=torch.long, device=device)
        self._hops: dict[EdgeType, list[Edges]] = {edge_type: [] for edge_type in edge_types}
        self._repeated = {kind for kind, ids in seeds.items() if len(ids.unique()) < len(ids)}
        self.nodes = {
            kind: seeds.get(kind, self._empty).to(device, non_blocking=True) for kind in sizes
        }
        self.nodes_per_hop = {kind: [len(ids)] for kind, ids in self.nodes.items()}

    def frontier(self, kind: str) -> Tensor:
        """The nodes whose edges have yet to be sampled."""
        nodes = self.nodes[kind]
        return nodes[len(nodes) - self.nodes_per_hop[kind][-1] :]

    def add_hop(self, samples: dict[EdgeType, Sample[Tensor]]) -> None:
        """Takes edges into the frontiers, which may be padded. It waits for the device once."""
        samples = {name: found for name, found in samples.items() if len(found.rows)}
        sources: dict[EdgeType, Tensor] = {}
        targets: dict[EdgeType, Tensor] = {}
        touched = {name[side] for name in samples for side in (0, 2)}
        grown = {kind: self._number(kind, samples, sources, targets) for kind in touched}
        pending: dict[object, Tensor] = {kind: found.count for kind, found in grown.items()}
        pending.update((name, found.count) for name, found in samples.items())
        read = torch.cat([self._empty, *pending.values()]).tolist()
        counts = dict(zip(pending, read, strict=True))
        for name, hops in self._hops.items():
            if count := counts.get(name):
                places, sample = targets[name][:count], samples[name]
                if name[2] in self._repeated:
                    places = _deal_to_copies(places, self.nodes[name[2]])
                ids = sample.edge_ids[:count]
                hops.append(Edges(sources[name][:count], places, ids, sample.importance))
            else:
                hops.append(Edges(self._empty, self._empty, self._empty, None))
        self._repeated.clear()
        for kind, per_hop in self.nodes_per_hop.items():
            if kind in grown:
                self.nodes[kind] = grown[kind].nodes[: counts[kind]]
            per_hop.append(len(self.nodes[kind]) - sum(per_hop))

    def _number(
        self,
        kind: str,
        samples: dict[EdgeType, Sample[Tensor]],
        sources: dict[EdgeType, Tensor],
        targets: dict[EdgeType, Tensor],
    ) -> Compaction[Tensor]:
        """Puts the places of the samples' ends of this type in `sources` and `targets`."""
        ends = [(sources, name, found.cols) for name, found in samples.items() if name[0] == kind]
        most_new = min(sum(len(ids) for _, _, ids in ends), self._sizes[kind])
        ends += [(targets, name, found.rows) for name, found in samples.items() if name[2] == kind]
        known, parts = self.nodes[kind], [ids for _, _, ids in ends]
        compaction = hopkit.compact(
            known, torch.cat(parts), num_ids=self._sizes[kind], capacity=len(known) + most_new
        )
        pieces = compaction.local_ids.split([len(ids) for ids in parts])
        for (side, name, _), places in zip(ends, pieces, strict=True):
            side[name] = places
        return compaction

    def edges_per_hop(self, edge_type: EdgeType) -> list[int]:
        return [len(hop.ids) for hop in self._hops[edge_type]]

    def edges(self, edge_type: EdgeType) -> Edges:
        hops = self._hops[edge_type]
        sources, targets, ids = (
            torch.cat([self._empty, *(hop[field] for hop in hops)]) for field in range(3)
        )
        weights = [hop.importance for hop in hops if hop.importance is not None]
        return Edges(sources, targets, ids, torch.cat(weights) if weights else None)


def _deal_to_copies(places: Tensor, seeds: Tensor) -> Tensor:
    """Gives each copy of a repeated seed its own edges, where `places` name only its first.

    Edges come in the order of the seeds, and every copy has drawn the same ones.
    """
    _, group, copies = seeds.unique(return_inverse=True, return_counts=True)
    degrees = group[places].bincount(minlength=len(copies)) // copies
    return torch.repeat_interleave(degrees[group], output_size=len(places))
