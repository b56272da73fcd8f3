"""Times hopkit's samplers as whole calls from Python, and prints Markdown tables.

On the CPU, DGL and GraphBolt run beside them if they are installed. DGL has no build for current
GPU stacks, so on a GPU its times are those recorded below. Every sample that is timed is checked.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

import hopkit
import workloads
from report import Row, build_graph, describe_machine, parse_options, print_table, require
from timing import Work, median_call_ms

FANOUT, KEY, NUM_LAYERS = 10, 1, 3
GRAPHS, BATCHES = ("arxiv", "reddit", "products", "hubs"), (1024, 100_000)

# Each variant's op and arguments.
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "LABOR-0": ("sample.labor", {}),
    "LABOR-1": ("sample.labor", {"importance_rounds": 1}),
    "LABOR-*": ("sample.labor", {"importance_rounds": -1}),
    "fixed fanout": ("sample.labor", {"fixed_fanout": True}),
    "neighbors": ("sample.neighbors", {}),
}

# dgl.sampling.sample_labors 2.3.0 on an H100 80GB HBM3, in ms, timed as median_call_ms does it, on
# these graphs at scale 1 and seed 0: LABOR-0, LABOR-1 and LABOR-*.
DGL_ON_H100 = {
    ("arxiv", 1024): (0.452, 0.674, 0.917),
    ("arxiv", 100_000): (0.433, 1.08, 3.09),
    ("reddit", 1024): (0.426, 0.710, 1.39),
    ("reddit", 100_000): (1.06, 7.33, 24.2),
    ("products", 1024): (0.434, 0.670, 0.863),
    ("products", 100_000): (0.505, 1.77, 7.11),
    ("hubs", 1024): (1.01, 1.38, 1.47),
    ("hubs", 100_000): (1.50, 2.08, 7.42),
}


@dataclass
class Case:
    """A batch of a graph."""

    name: str
    graph: workloads.Graph
    targets: torch.Tensor

    @property
    def device(self) -> str:
        return str(self.targets.device.type)

    def labels(self) -> Row:
        return {"graph": self.name, "targets": len(self.targets)}

    @cached_property
    def on_cpu(self) -> Case:
        return Case(self.name, self.graph.to("cpu"), self.targets.cpu())

    def call(self, op: str, **arguments: Any) -> Work:
        graph = self.graph
        return partial(
            hopkit.call, op, graph.indptr, graph.indices, self.targets, FANOUT, KEY, **arguments
        )

    def check_edges(self, who: str, rows: Any, cols: Any, slots: Any) -> None:
        """They must be distinct edges of the targets, and at least about as many as were asked."""
        indptr, rows, slots = self.graph.indptr, rows.long(), slots.long()
        wanted = self.graph.degrees()[self.targets.long()].clamp(max=FANOUT).sum()
        require(
            torch.equal(self.graph.indices[slots], cols.int())
            and bool(((indptr[rows] <= slots) & (slots < indptr[rows + 1])).all())
            and bool(torch.isin(rows, self.targets).all())
            and len(slots.unique()) == len(slots) > 0.7 * wanted,
            f"{who} gave a wrong sample of {self.name}",
        )

    def time(self, variant: str) -> float:
        """On a GPU, the sample must also be the CPU's."""
        op, arguments = VARIANTS[variant]
        work = self.call(op, **arguments)
        got: Any = work()
        self.check_edges(variant, got.out_rows, got.out_cols, got.out_edge_ids)
        if self.device == "cuda":
            twin: Any = self.on_cpu.call(op, **arguments)()
            require(torch.equal(got.out_edge_ids.cpu(), twin.out_edge_ids), f"{variant} differs")
        return median_call_ms(self.device, work)


class Dgl:
    """DGL's and GraphBolt's CPU samplers, on a ready CSC whose edge ids are its slots."""

    def __init__(self, graph: workloads.Graph) -> None:
        self.dgl: Any = importlib.import_module("dgl")
        self.graph = self.dgl.graph(("csc", (graph.indptr, graph.indices, graph.indices[:0])))
        bolt: Any = importlib.import_module("dgl.graphbolt")
        self.bolt = bolt.fused_csc_sampling_graph(graph.indptr, graph.indices)
        self.edges = graph.rows() * graph.num_cols + graph.indices  # sorted

    def _check(self, who: str, case: Case, rows: Any, cols: Any) -> None:
        """At their fastest they return no edge ids, so those are searched for."""
        slots = torch.searchsorted(self.edges, rows.long() * case.graph.num_cols + cols)
        case.check_edges(who, rows, cols, slots)

    def _time_dgl(self, case: Case, sampler: str, **arguments: Any) -> float:
        function = getattr(self.dgl.sampling, sampler)
        arguments |= {"copy_ndata": False, "copy_edata": False}
        work = partial(function, self.graph, case.targets, FANOUT, **arguments)
        sample = work()[0] if sampler == "sample_labors" else work()
        cols, rows = sample.edges()
        self._check("DGL", case, rows, cols)
        return median_call_ms("cpu", work)

    def _time_bolt(self, case: Case, sampler: str) -> float:
        work = partial(getattr(self.bolt, sampler), case.targets, torch.tensor([FANOUT]))
        sample = work().sampled_csc
        rows = case.targets.repeat_interleave(sample.indptr.diff())
        self._check("GraphBolt", case, rows, sample.indices)
        return median_call_ms("cpu", work)

    def time(self, case: Case, variant: str) -> float:
        """The faster of the two, where both have the variant."""
        if variant == "fixed fanout":
            return self._time_bolt(case, "sample_layer_neighbors")
        if variant == "neighbors":
            return min(time(case, "sample_neighbors") for time in (self._time_dgl, self._time_bolt))
        rounds = VARIANTS[variant][1].get("importance_rounds", 0)
        return self._time_dgl(case, "sample_labors", importance_sampling=rounds)


def measure_variants(case: Case, dgl: Dgl | None, recorded: bool) -> Row:
    row = case.labels()
    peers = DGL_ON_H100[case.name, len(case.targets)] if recorded else ()
    for position, variant in enumerate(VARIANTS):
        ours = row[f"{variant} ms"] = case.time(variant)
        if dgl or position < len(peers):
            theirs = dgl.time(case, variant) if dgl else peers[position]
            row[f"speed-up, {variant}"] = theirs / ours
    return row


def measure_scaling(case: Case, many: Row, num_threads: int) -> Row:
    hopkit.set_num_threads(1)
    ratios = {f"speed-up, {name}": case.time(name) / many[f"{name} ms"] for name in VARIANTS}
    hopkit.set_num_threads(num_threads)
    return case.labels() | ratios


def sample_layers(case: Case, key: Any, room: list[dict[str, int]]) -> list[Any]:
    blocks, targets = [], case.targets
    for layer, capacities in enumerate(room):
        graph = case.graph
        arguments = (graph.indptr, graph.indices, targets, FANOUT, key)
        blocks.append(hopkit.call("sample.block", *arguments, layer=layer, **capacities))
        targets = blocks[-1].nodes
    return blocks


def measure_layers(case: Case) -> Row:
    """Three compacted layers. The capacities are half as much again as one exact sample needs."""
    exact = partial(sample_layers, case, KEY, [{}] * NUM_LAYERS)
    blocks = exact()
    row = case.labels() | {"nodes": len(blocks[-1].nodes)}
    row["exact ms"] = median_call_ms(case.device, exact)
    if case.device == "cpu":
        return row
    room = [
        {"node_capacity": len(b.nodes) * 3 // 2, "edge_capacity": len(b.out_indices) * 3 // 2}
        for b in blocks
    ]
    key = torch.tensor([KEY + 1], device="cuda")
    row["padded ms"] = median_call_ms("cuda", partial(sample_layers, case, key, room))
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        padded = sample_layers(case, key, room)[-1]
    key.fill_(KEY)
    row["CUDA graph ms"] = median_call_ms("cuda", captured.replay)
    for name in ("nodes", "out_indices"):
        wanted = getattr(blocks[-1], name)
        require(torch.equal(getattr(padded, name)[: len(wanted)], wanted), "the replay differs")
    indptr, indices = (a.cpu().pin_memory() for a in (case.graph.indptr, case.graph.indices))
    pinned = Case(case.name, workloads.Graph(indptr, indices, case.graph.num_cols), case.targets)
    on_host = partial(sample_layers, pinned, KEY, [{}] * NUM_LAYERS)
    require(torch.equal(on_host()[-1].nodes, blocks[-1].nodes), "the pinned graph's sample differs")
    row["exact, pinned graph ms"] = median_call_ms("cuda", on_host)
    return row


def cases(options: argparse.Namespace) -> Iterator[list[Case]]:
    for name in options.graphs:
        graph = build_graph(name, options)
        yield [Case(name, graph, workloads.seeds(graph, count, options.seed)) for count in BATCHES]


def main() -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), GRAPHS, cpu_scale=1)
    on_cpu = options.device == "cpu"
    machine = describe_machine(options.device)
    recorded = "H100" in machine and (options.scale, options.seed) == (1, 0)
    variants, scaling, layers = [], [], []
    for small, large in cases(options):
        dgl = Dgl(small.graph) if on_cpu and importlib.util.find_spec("dgl") else None
        variants += [measure_variants(case, dgl, recorded) for case in (small, large)]
        if on_cpu and options.threads > 1:
            scaling.append(measure_scaling(large, variants[-1], options.threads))
        layers.append(measure_layers(small))
    hopkit.check()

    print(f"{machine}; torch {torch.__version__}.")
    print(f"Graphs at scale {options.scale:g}, seed {options.seed}; fanout {FANOUT}.")
    print_table("One layer:", variants)
    if scaling:
        print_table(f"{options.threads} threads against one:", scaling)
    print_table(f"{NUM_LAYERS} layers of sample.block:", layers)


if __name__ == "__main__":
    main()
