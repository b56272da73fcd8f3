"""Times PinSAGE's selection, random walks and the two fused, and prints Markdown tables.

Times are of whole calls from Python. The peers are plain torch on a GPU, and DGL where it is
installed. The result of everything that is timed is checked.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import hopkit
import workloads
from report import Row, build_graph, describe_machine, parse_options, print_table, require
from timing import median_call_ms

K, NUM_WALKS, NUM_TRAVERSALS, STOP_PROBABILITY = 10, 100, 2, 0.5
NUM_VISITS = NUM_WALKS * NUM_TRAVERSALS
SEED_COUNTS = (1_000, 100_000)
WALK_LENGTH, WALK_COUNTS = 8, (1_000, 100_000)

Tensors = tuple[torch.Tensor, ...]


def top_k_in_torch(visits: torch.Tensor) -> Tensors:
    """Each row's K best ids and their counts, which are 0 where it has too few."""
    ids = visits.sort(dim=1).values
    places = torch.arange(ids.shape[1], device=ids.device, dtype=torch.int32)
    differs = ids[:, 1:] != ids[:, :-1]
    begins, ends = (torch.nn.functional.pad(differs, pad, value=True) for pad in ((1, 0), (0, 1)))
    counts = (places + 1 - (places * begins).cummax(dim=1).values) * (ends & (ids >= 0))
    best = (counts * len(places) + places).topk(K, dim=1).indices
    return ids.gather(1, best), counts.gather(1, best)


def selection_of(visits: torch.Tensor, seeds: torch.Tensor) -> Tensors:
    ids, counts = top_k_in_torch(visits)
    return tuple(array[counts > 0] for array in (ids, seeds[:, None].expand_as(ids), counts))


def check_selection(who: str, got: Tensors, expected: Tensors) -> None:
    same = all(torch.equal(a.long(), b.long()) for a, b in zip(got, expected, strict=True))
    require(same, f"{who} gave a wrong result")


def selected(results: Any) -> Tensors:
    return results.out_src, results.out_dst, results.out_count


class Bench:
    def __init__(self, device: str, graph: workloads.Graph, w: torch.Tensor) -> None:
        self.device, self.graph, self.w = device, graph, w
        self.csr = graph.indptr, graph.indices
        self.edges = graph.rows() * graph.num_cols + graph.indices  # sorted
        self.time = partial(median_call_ms, device)
        # DGL's GPU selection breaks ties at random, so its result could not be checked.
        has_dgl = device == "cpu" and importlib.util.find_spec("dgl")
        self.dgl: Any = importlib.import_module("dgl") if has_dgl else None
        if self.dgl:
            self.dgl_graph = self.dgl.graph(("csr", (*self.csr, graph.indices[:0])))
            self.dgl_graph.edata["w"] = w

    def starts(self, count: int) -> torch.Tensor:
        """Distinct rows, for as long as there are any."""
        seeds = workloads.seeds(self.graph, count)
        return seeds.repeat(-(-count // len(seeds)))[:count]

    def time_dgl_select(self, src: torch.Tensor, dst: torch.Tensor, expected: Tensors) -> float:
        """DGL sorts its input in place, so each run gets a copy, whose time is taken off."""

        def select() -> Tensors:
            function = self.dgl.sampling.pinsage._select_pinsage_neighbors
            return tuple(function(src.clone(), dst, NUM_VISITS, K))

        check_selection("DGL", select(), expected)
        return self.time(select) - self.time(src.clone)

    def select(self, count: int, dtype: torch.dtype) -> Row:
        seeds = self.starts(count).to(dtype)
        visits = workloads.visits(self.graph, seeds, NUM_WALKS, NUM_TRAVERSALS).to(dtype)
        src, dst = visits.flatten(), seeds.repeat_interleave(NUM_VISITS)
        expected = selection_of(visits, seeds)
        ours = partial(hopkit.call, "pinsage.select", src, dst, NUM_VISITS, K)
        check_selection("pinsage.select", selected(ours()), expected)
        row = {"seeds": count, "ids": str(dtype).removeprefix("torch."), "ms": self.time(ours)}
        if self.device == "cuda":
            add_peer(row, "torch", self.time(partial(top_k_in_torch, visits)))
        if self.dgl:
            add_peer(row, "DGL", self.time_dgl_select(src, dst, expected))
        return row

    def check_traces(self, who: str, traces: torch.Tensor, starts: torch.Tensor) -> None:
        """Every step follows an edge, and only a row with none ends a walk."""
        here, there = traces[:, :-1].long(), traces[:, 1:].long()
        steps = (here * self.graph.num_cols + there)[there >= 0]
        found = self.edges[torch.searchsorted(self.edges, steps).clamp(max=len(self.edges) - 1)]
        ends = here[(here >= 0) & (there < 0)]
        require(torch.equal(traces[:, 0], starts) and torch.equal(found, steps), f"{who} strayed")
        require(not self.graph.degrees()[ends].any(), f"{who} stopped early")

    def walk_in_torch(self, starts: torch.Tensor) -> torch.Tensor:
        indptr, indices = self.csr
        trace = [starts]
        for _ in range(WALK_LENGTH):
            begin = indptr[trace[-1]]
            degree = (indptr[trace[-1] + 1] - begin) * (trace[-1] >= 0)
            slot = begin + torch.randint_like(begin, 2**31 - 1) % degree.clamp(min=1)
            trace.append(torch.where(degree > 0, indices[slot * (degree > 0)], -1))
        return torch.stack(trace, 1)

    def walk(self, count: int, weighted: bool) -> Row:
        starts = self.starts(count)

        def time(who: str, work: Callable[[], torch.Tensor]) -> float:
            self.check_traces(who, work(), starts)
            return self.time(work)

        w = self.w if weighted else None
        ours = partial(hopkit.call, "walk.random", *self.csr, starts, WALK_LENGTH, key=1, w=w)
        row = {"walks": count, "ms": time("walk.random", lambda: ours().traces)}
        if self.device == "cuda" and not weighted:
            add_peer(row, "torch", time("torch", partial(self.walk_in_torch, starts)))
        if self.dgl:
            walk = partial(self.dgl.sampling.random_walk, self.dgl_graph, starts)
            prob = "w" if weighted else None
            add_peer(row, "DGL", time("DGL", lambda: walk(length=WALK_LENGTH, prob=prob)[0]))
        return row

    def neighbors(self, count: int) -> Row:
        seeds = self.starts(count)
        shared = {"key": 1, "stop_probability": STOP_PROBABILITY}

        def visit() -> torch.Tensor:
            starts = seeds.repeat_interleave(NUM_WALKS)
            traces = hopkit.call("walk.random", *self.csr, starts, NUM_TRAVERSALS, **shared).traces
            return traces[:, 1:].reshape(count, NUM_VISITS)

        def in_two_calls() -> Tensors:
            dst = seeds.repeat_interleave(NUM_VISITS)
            return selected(hopkit.call("pinsage.select", visit().flatten(), dst, NUM_VISITS, K))

        sizes = {"num_walks": NUM_WALKS, "num_traversals": NUM_TRAVERSALS, "k": K}
        fused = partial(hopkit.call, "pinsage.neighbors", *self.csr, seeds, **sizes, **shared)
        expected = selection_of(visit(), seeds)
        check_selection("pinsage.neighbors", selected(fused()), expected)
        check_selection("pinsage.select", in_two_calls(), expected)
        row = {"seeds": count, "ms": self.time(fused)}
        add_peer(row, "two calls", self.time(in_two_calls))
        if self.dgl:
            sampler = self.dgl.sampling.RandomWalkNeighborSampler(
                self.dgl_graph, NUM_TRAVERSALS, STOP_PROBABILITY, NUM_WALKS, K
            )
            # Its walks are its own, so only the size of its result can agree.
            share = sampler(seeds).num_edges() / len(expected[0])
            require(abs(share - 1) < 0.02, "DGL found another number of neighbours")
            add_peer(row, "DGL", self.time(partial(sampler, seeds)))
        return row


def add_peer(row: Row, name: str, ms: float) -> None:
    row |= {f"{name} ms": ms, f"speed-up over {name}": ms / row["ms"]}


def report_on(name: str, options: argparse.Namespace) -> None:
    graph = build_graph(name, options)
    bench = Bench(options.device, graph, workloads.weights(graph))
    print(f"\n{name} at scale {options.scale:g}, seed {options.seed}.")

    cases = itertools.product(SEED_COUNTS, (torch.int32, torch.int64))
    print_table(
        f"pinsage.select, {NUM_VISITS} visits a seed, k = {K}:",
        list(itertools.starmap(bench.select, cases)),
    )
    if not options.select_only:
        for weighted in (False, True):
            print_table(
                f"walk.random, {WALK_LENGTH} {'weighted' if weighted else 'uniform'} steps:",
                [bench.walk(count, weighted) for count in WALK_COUNTS],
            )
        print_table(
            f"pinsage.neighbors, {NUM_WALKS} walks of up to {NUM_TRAVERSALS} steps, k = {K}:",
            [bench.neighbors(count) for count in SEED_COUNTS],
        )
    hopkit.check()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--select-only", action="store_true", help="leave out the walks")
    options = parse_options(parser, ["products"], cpu_scale=0.1)
    print(f"{describe_machine(options.device)}; torch {torch.__version__}.")
    for name in options.graphs:
        report_on(name, options)


if __name__ == "__main__":
    main()
