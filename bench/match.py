"""Matching for coarsening, beside a plain-torch loop on a GPU and DGL and torch-cluster on the CPU.

Each time is of a whole call. The weighted result is checked to be the greedy matching, and every
other to be maximal. A CPU peer that is not installed is left out. The `asymmetric` column has
another weight in each direction of an edge.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

import hopkit
import workloads
from report import Row, build_square_graph, describe_machine, parse_options, print_table, require
from timing import median_call_ms

WORST_CASE_EDGES = 1_000_000
SCRAMBLER = 0x9E3779B1
UNSCRAMBLER = pow(SCRAMBLER, -1, 2**32)


@dataclass
class Case:
    """A symmetric graph with symmetric weights."""

    name: str
    graph: workloads.Graph
    w: torch.Tensor

    @cached_property
    def ends(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.graph.rows(), self.graph.indices.long()

    def time(self, work: Callable[[], object]) -> float:
        return median_call_ms(self.w.device.type, work)

    def match(self, w: torch.Tensor | None) -> torch.Tensor:
        return hopkit.call("coarsen.match", self.graph.indptr, self.graph.indices, 1, w).labels

    def judge(self, labels: torch.Tensor, who: str, greedy: bool = False) -> tuple[int, float]:
        """Checks a matching, and returns its number of pairs and their weight."""
        rows, cols = self.ends
        labels = labels.long()
        sizes = torch.bincount(labels)
        inside = labels[rows] == labels[cols]
        held = torch.full_like(labels, -torch.inf, dtype=self.w.dtype)
        held[rows[inside]] = self.w[inside]
        paired = held > -torch.inf
        require(sizes.max() <= 2 and torch.equal(paired, sizes[labels] == 2), f"{who}: no matching")
        require((paired[rows] | paired[cols]).all(), f"{who}: not maximal")
        if greedy:
            require((held[rows].maximum(held[cols]) >= self.w).all(), f"{who}: not greedy")
        return int(paired.sum()) // 2, float(held[paired].double().sum()) / 2


def match_in_torch(case: Case, scrambled: bool) -> torch.Tensor:
    """Pairs mutual heaviest neighbours and drops their edges, until none are left.

    The row of each entry is ready. Breaking ties by id is cheaper than by the ends' scrambled sum,
    but equal weights then take a round for each pair of a chain.
    """
    (rows, cols), n = case.ends, case.graph.num_rows
    vertices = torch.arange(n, device=cols.device)
    labels = vertices.clone()
    ties = (rows + cols) * SCRAMBLER & 0xFFFFFFFF if scrambled else cols
    keys = case.w.view(torch.int32).long() << 32 | ties  # the weights are positive
    while len(keys):
        best = torch.zeros_like(labels).scatter_reduce_(0, rows, keys, "amax")
        chosen = best * UNSCRAMBLER - vertices if scrambled else best
        choice = torch.where(best > 0, chosen & 0xFFFFFFFF, vertices)
        single = (choice[choice] != vertices) | (best == 0)
        labels = torch.where(single, labels, choice.minimum(vertices))
        kept = (single[rows] & single[cols]).nonzero().squeeze(1)
        rows, keys = rows[kept], keys[kept]
        cols = cols[kept] if scrambled else keys & 0xFFFFFFFF
    return labels


def cpu_peers(case: Case, weighted: bool) -> Iterator[tuple[str, Callable[[], torch.Tensor]]]:
    """Each peer's kernel alone, on the graph in its own form, with no relabelling."""
    indptr, indices, w = case.graph.indptr, case.graph.indices, case.w if weighted else None
    if importlib.util.find_spec("dgl"):
        dgl: Any = importlib.import_module("dgl")
        capi: Any = importlib.import_module("dgl.geometry.capi")
        graph = dgl.graph(("csr", (indptr, indices, indices[:0])), num_nodes=case.graph.num_rows)
        yield "DGL", partial(capi._neighbor_matching, graph._graph, graph.num_nodes(), w, False)
    if importlib.util.find_spec("torch_cluster"):
        importlib.import_module("torch_cluster")
        yield (
            "torch-cluster",
            partial(torch.ops.torch_cluster.graclus, indptr.long(), case.ends[1], w),
        )


def compare(case: Case, weighted: bool) -> Row:
    """Quality is the weight, or without weights the pairs, over the best peer's."""
    ours = partial(case.match, case.w if weighted else None)
    quality = case.judge(ours(), "hopkit", greedy=weighted)[weighted]
    row: Row = {"graph": case.name, "hopkit": case.time(ours)}
    peers: dict[str, Callable[[], torch.Tensor]] = {}
    if not case.w.is_cuda:
        peers.update(cpu_peers(case, weighted))
    elif weighted:
        peers["torch, ties by id"] = partial(match_in_torch, case, scrambled=False)
        peers["torch, scrambled"] = partial(match_in_torch, case, scrambled=True)
    if peers:
        best = max(case.judge(work(), name)[weighted] for name, work in peers.items())
        row |= {name: case.time(work) for name, work in peers.items()}
        row["speed-up"] = min(row[name] for name in peers) / row["hopkit"]
        row["weight / peer's" if weighted else "pairs / peer's"] = quality / best
    return row


def time_variants(case: Case) -> Row:
    doubles, unequal = case.w.double(), torch.rand_like(case.w)
    require(torch.equal(case.match(doubles), case.match(case.w)), "hopkit: f64 differs")
    case.judge(case.match(unequal), "hopkit")
    variants = {"f64": doubles, "asymmetric": unequal}
    return {name: case.time(partial(case.match, w)) for name, w in variants.items()}


def undirected(name: str, u: torch.Tensor, v: torch.Tensor, w: torch.Tensor) -> Case:
    n = int(u.maximum(v).max()) + 1
    csr = hopkit.call("graph.coo_to_csr", torch.cat([u, v]).int(), torch.cat([v, u]).int(), n)
    graph = workloads.Graph(csr.out_indptr, csr.out_indices, n)
    return Case(name, graph, w.float().repeat(2)[csr.out_edge_ids.long()])


def worst_cases(num_edges: int, device: str) -> Iterator[Case]:
    """Graphs on which bids are displaced many times, or in one long chain."""
    side = round((2 * num_edges) ** 0.5)
    u, v = torch.triu_indices(side, side, 1, device=device)
    yield undirected("clique, equal weights", u, v, torch.ones_like(u))
    yield undirected("clique, weights u + v", u, v, u + v)
    f = torch.randperm(side, device=device)
    yield undirected("clique, weights abs(f(u) - f(v))", u, v, (f[u] - f[v]).abs())
    yield undirected("clique, weights f(u) + f(v)", u, v, f[u] + f[v])

    # Each of the hub's neighbours has a better one, which comes in the order of the hub's wishes.
    d = num_edges // 2
    i = torch.arange(1, d + 1, device=device)
    hub_w = 2 * (d - i) + 1
    u, v = torch.cat([0 * i, i]), torch.cat([i, d + i])
    yield undirected("hub, displaced by each neighbour", u, v, torch.cat([hub_w, hub_w + 1]))

    i = torch.arange(num_edges, device=device)
    yield undirected("star", 0 * i, i + 1, i + 1)
    yield undirected("path, equal weights", i, i + 1, torch.ones_like(i))
    yield undirected("path, rising weights", i, i + 1, i + 1)
    ids = torch.randperm(num_edges + 1, device=device)
    yield undirected("the same with shuffled ids", ids[:-1], ids[1:], i + 1)


def time_worst_case(case: Case) -> Row:
    row: Row = {"graph": case.name}
    for name, w in {"f32": case.w, "f64": case.w.double(), "no weights": None}.items():
        case.judge(case.match(w), "hopkit", greedy=w is not None)
        row[name] = case.time(partial(case.match, w))
    for name, work in () if case.w.is_cuda else cpu_peers(case, weighted=True):
        case.judge(work(), name)
        row[name] = case.time(work)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options = parse_options(parser, workloads.NAMES, cpu_scale=0.1)
    torch.manual_seed(options.seed)
    print(f"{describe_machine(options.device)}; scale {options.scale:g}; times in ms.")
    weighted, by_degree, unweighted = [], [], []
    for name in options.graphs:
        graph = build_square_graph(name, options)
        case = Case(name, graph, workloads.weights(graph))
        weighted.append(compare(case, weighted=True))
        weighted[-1] |= time_variants(case)
        unweighted.append(compare(case, weighted=False))
        shares = 1 / graph.degrees()
        case.w = shares[case.ends[0]] + shares[case.ends[1]]
        by_degree.append(compare(case, weighted=True))
    print_table("Random weights", weighted)
    print_table("A normalised cut's weights, 1 / d(u) + 1 / d(v)", by_degree)
    print_table("Without weights", unweighted)
    num_edges = round(WORST_CASE_EDGES * options.scale)
    worst = [time_worst_case(case) for case in worst_cases(num_edges, options.device)]
    print_table(f"Worst cases, of {num_edges:,} undirected edges", worst)


if __name__ == "__main__":
    main()
