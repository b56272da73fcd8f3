"""Times hopkit's g-SDDMM beside its peers, and prints Markdown tables.

The peer for dot products is cuSPARSE on a GPU, and torch.sparse.sampled_addmm on the CPU. Other
messages are held against their byte floor. The result of everything that is timed is checked.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import cusparse
import hopkit
import workloads
from report import Row, build_graph, describe_machine, parse_options, print_table, require
from timing import copy_bytes_per_ms, median_ms

NUM_CHECKED = 50_000
TYPES = {"f32": torch.float32, "f16": torch.float16}

# Name -> op, the shape of a row, and whether edge ids scatter the results.
VARIANTS: dict[str, tuple[str, tuple[int, ...], bool]] = {
    "dot 8x8": ("dot", (8, 8), False),
    "dot 8x16": ("dot", (8, 16), False),
    "dot 47": ("dot", (47,), False),
    "dot 64, edge ids": ("dot", (64,), True),
    "add 1": ("add", (1,), False),
    "add 3": ("add", (3,), False),
    "add 8": ("add", (8,), False),
    "add 8, edge ids": ("add", (8,), True),
    "copy 32": ("copy_lhs", (32,), False),
    "mul 32": ("mul", (32,), False),
}
EXPECTED = {
    "dot": lambda u, v: (u * v).sum(-1, keepdim=True),
    "add": torch.add,
    "mul": torch.mul,
    "copy_lhs": lambda u, v: u,
}


@dataclass
class Case:
    """A graph with its plan, and operands by source and by destination."""

    name: str
    graph: workloads.Graph
    plan: torch.Tensor
    op: str
    by_source: torch.Tensor
    by_destination: torch.Tensor
    edge_ids: torch.Tensor | None = None

    @property
    def device(self) -> str:
        return str(self.plan.device.type)

    def sddmm(self, **changes: Any) -> Callable[[], torch.Tensor]:
        arguments = {"lhs": self.by_source, "op": self.op, "plan": self.plan}
        arguments |= {"rhs": None if self.op == "copy_lhs" else self.by_destination}
        arguments |= {"edge_ids": self.edge_ids, **changes}
        csr = (self.graph.indptr, self.graph.indices)
        return lambda: hopkit.call("sddmm.csr", *csr, **arguments).out

    def check(self, label: str, out: torch.Tensor) -> None:
        """Compares a random sample of the edges with float64."""
        graph = self.graph
        slots = torch.randint(graph.num_edges, (NUM_CHECKED,), device=self.device)
        rows = torch.searchsorted(graph.indptr, slots.int(), right=True) - 1
        expected = EXPECTED[self.op](
            self.by_source[graph.indices[slots]].double(), self.by_destination[rows].double()
        )
        actual = out[slots if self.edge_ids is None else self.edge_ids[slots]].view_as(expected)
        error = float((actual - expected).abs().max() / expected.abs().max())
        limit = 2e-3 if out.dtype == torch.float16 else 1e-5
        require(error < limit, f"{label} is wrong on {self.name}: relative error {error:.1e}")

    def hopkit_ms(self, **changes: Any) -> float:
        self.check("hopkit", self.sddmm(**changes)())
        return median_ms(self.device, self.sddmm(**changes))

    def floor_ms(self) -> float:
        arrays = [self.graph.indptr, self.graph.indices, self.by_source, self.sddmm()()]
        arrays += [] if self.op == "copy_lhs" else [self.by_destination]
        arrays += [] if self.edge_ids is None else [self.edge_ids]
        return sum(int(array.nbytes) for array in arrays) / copy_bytes_per_ms(self.device)


def make_case(
    name: str, graph: workloads.Graph, op: str, shape: tuple[int, ...], dtype: torch.dtype
) -> Case:
    plan = hopkit.call("spmm.plan", graph.indptr, graph.indices, graph.num_cols).plan
    by_source, by_destination = (
        torch.randn(rows, *shape, dtype=dtype, device=plan.device)
        for rows in (graph.num_cols, graph.num_rows)
    )
    return Case(name, graph, plan, op, by_source, by_destination)


def cusparse_ms(case: Case) -> float:
    """The better of its times with and without preprocessing."""
    times = []
    for preprocess in (False, True):
        out = case.by_source.new_zeros(case.graph.num_edges)
        csr = (case.graph.indptr, case.graph.indices, out)
        with cusparse.prepared_sddmm(csr, case.by_destination, case.by_source, preprocess) as work:
            times.append(median_ms("cuda", work))
        case.check("cuSPARSE", out)
    return min(times)


def torch_ms(case: Case) -> float:
    """Into an existing matrix, which spares it a copy of the graph."""
    graph, shape = case.graph, (case.graph.num_rows, case.graph.num_cols)
    out = torch.sparse_csr_tensor(graph.indptr, graph.indices, torch.zeros(graph.num_edges), shape)
    factors = (case.by_destination, case.by_source.T)
    time = median_ms("cpu", partial(torch.sparse.sampled_addmm, out, *factors, beta=0, out=out))
    case.check("torch", out.values())
    return time


def measure_dot(case: Case) -> Row:
    out = case.by_source.new_full((case.graph.num_edges, 1), torch.nan)
    ours = case.hopkit_ms(out=out)
    peer, theirs = ("cuSPARSE", cusparse_ms) if case.device == "cuda" else ("torch", torch_ms)
    row: Row = {"graph": case.name, "width": case.by_source.shape[1], "hopkit ms": ours}
    row[f"{peer} ms"] = theirs(case)
    row["speed-up"] = row[f"{peer} ms"] / ours
    row["no plan / planned"] = case.hopkit_ms(out=out.fill_(torch.nan), plan=None) / ours
    row["floor / hopkit"] = case.floor_ms() / ours
    return row


def measure_variants(name: str, graph: workloads.Graph) -> Row:
    row: Row = {"graph": name}
    for label, (op, shape, scattered) in VARIANTS.items():
        case = make_case(name, graph, op, shape, torch.float32)
        if scattered:
            case.edge_ids = torch.randperm(graph.num_edges, dtype=torch.int32, device=case.device)
        ours = case.hopkit_ms(out=case.sddmm()().fill_(torch.nan))
        row[label] = f"{ours:#.3g} ({case.floor_ms() / ours:.2f})"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 64, 128, 256])
    parser.add_argument("--dots-only", action="store_true", help="leave out the last table")
    options = parse_options(parser, workloads.NAMES, cpu_scale=0.1)
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
    torch.manual_seed(options.seed)
    dots: dict[str, list[Row]] = {"f32": [], "f16": []} if options.device == "cuda" else {"f32": []}
    variants = []
    for name in options.graphs:
        graph = build_graph(name, options)
        for label, rows in dots.items():
            for width in options.widths:
                rows.append(measure_dot(make_case(name, graph, "dot", (width,), TYPES[label])))
        if not options.dots_only:
            variants.append(measure_variants(name, graph))
    hopkit.check()

    print(f"{describe_machine(options.device)}; torch {torch.__version__}.")
    print(f"Graphs at scale {options.scale:g}, seed {options.seed}.")
    for label, rows in dots.items():
        print_table(f"Dot products in {label}:", rows)
    if variants:
        print_table("Other messages in f32, in ms (and floor / hopkit):", variants)


if __name__ == "__main__":
    main()
