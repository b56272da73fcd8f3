"""Times the forward and backward pass of one aggregation beside PyG, and prints Markdown tables.

Every route that PyG offers is tried, and the fastest is the peer. Times include the host's. The
result and the gradients of everything that is timed are compared with a reference.
"""

from __future__ import annotations

import argparse
import gc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch_geometric
from torch_geometric import EdgeIndex
from torch_geometric.nn import SimpleConv
from torch_geometric.utils import spmm as pyg_spmm

import hopkit
import workloads
from hopkit.torch import SparseMatrix
from report import Row, build_graph, describe_machine, parse_options, print_table, require
from timing import median_call_ms

# From x and w, which may be None, to the result.
Layer = Callable[[Any, Any], Any]
# Builds a layer and all that it keeps about the graph.
Route = Callable[[], Layer]

# Name -> the reducer, whether there are weights, and whether they are learnt. hopkit is handed
# "weighted" ones as a tensor in each step, and "constant" ones once, as a SparseMatrix.
KINDS = {
    "sum": ("sum", False, False),
    "mean": ("mean", False, False),
    "weighted": ("sum", True, False),
    "constant": ("sum", True, False),
    "learnt": ("sum", True, True),
    "max": ("max", False, False),
}


def edge_index_of(graph: workloads.Graph, dtype: Any) -> Any:
    """Sources and then destinations, sorted by destination."""
    rows = torch.repeat_interleave(graph.indptr.diff().long())
    return torch.stack([graph.indices.to(dtype), rows.to(dtype)])


def by_hopkit(graph: workloads.Graph, reduce: Any, constant: Any) -> Layer:
    ours = hopkit.Graph.from_csr(graph.indptr.clone(), graph.indices.clone(), graph.num_cols)
    if constant is not None:
        matrix = SparseMatrix(ours, constant)
        return lambda x, _: matrix.matmul(x)
    return lambda x, w: hopkit.spmm(ours, x, w, reduce=reduce)


def by_scatter(graph: workloads.Graph, reduce: str) -> Layer:
    edges, conv = edge_index_of(graph, torch.int64), SimpleConv(reduce)
    return lambda x, w: conv((x, None), edges, w, size=(graph.num_cols, graph.num_rows))


def by_edge_index(graph: workloads.Graph, reduce: str, dtype: Any) -> Layer:
    """Destinations first, since the transposed product's gradient fails unless it is square."""
    ends, size = edge_index_of(graph, dtype).flip(0), (graph.num_rows, graph.num_cols)
    edges = EdgeIndex(ends, sparse_size=size, sort_order="row").fill_cache_()
    return lambda x, w: edges.matmul(x, w, reduce=reduce)


def by_sparse_tensor(graph: workloads.Graph, reduce: str) -> Layer:
    csr = partial(torch.sparse_csr_tensor, graph.indptr.clone(), graph.indices.clone())
    size = (graph.num_rows, graph.num_cols)
    ones = csr(torch.ones_like(graph.indices, dtype=torch.float32), size)
    return lambda x, w: pyg_spmm(ones if w is None else csr(w, size), x, reduce)


def peer_routes(graph: workloads.Graph, reduce: str) -> Iterator[tuple[str, Route]]:
    yield "EdgeIndex, int32", partial(by_edge_index, graph, reduce, torch.int32)
    yield "EdgeIndex, int64", partial(by_edge_index, graph, reduce, torch.int64)
    yield "torch CSR", partial(by_sparse_tensor, graph, reduce)
    yield "edge_index", partial(by_scatter, graph, reduce)


@dataclass
class Measured:
    ms: float
    step_mib: float
    """The most that a step allocates."""
    total_mib: float
    """That, and what the route keeps about the graph."""


@dataclass
class Case:
    graph: workloads.Graph
    reduce: str
    x: Any
    w: Any
    grad: Any

    def step(self, layer: Layer) -> tuple[Any, ...]:
        out = layer(self.x, self.w)
        learnt = [each for each in (self.x, self.w) if each is not None and each.requires_grad]
        return out.detach(), *torch.autograd.grad(out, learnt, self.grad)

    def reference(self) -> tuple[Any, ...]:
        """The last column of the result and of x's gradient, and a sample of w's gradient."""
        sources, rows = edge_index_of(self.graph, torch.int64)
        x = self.x.detach()[:, -1].double().requires_grad_()
        messages = x[sources] if self.w is None else x[sources] * self.w.detach()
        how = {"max": "amax"}.get(self.reduce, self.reduce)
        out = x.new_zeros(self.graph.num_rows)
        out = out.scatter_reduce(0, rows, messages, how, include_self=False)
        (of_x,) = torch.autograd.grad(out, x, self.grad[:, -1].double())
        of_w = (self.x.detach()[sources[::997]] * self.grad[rows[::997]]).sum(1)
        return out.detach(), of_x, of_w

    def is_right(self, results: tuple[Any, ...], expected: tuple[Any, ...]) -> bool:
        found = [results[0][:, -1], results[1][:, -1], *(each[::997] for each in results[2:])]
        # Under max, equal values share the gradient in the reference, and a few are equal.
        tolerance = 1e-2 if self.reduce == "max" else 1e-4
        return all(
            (got - wanted).norm() <= tolerance * wanted.norm()
            for got, wanted in zip(found, expected, strict=False)
        )

    def measure(self, route: Route, expected: tuple[Any, ...]) -> Measured | None:
        """None if the route is wrong."""
        device = self.x.device.type
        gc.collect()
        before = torch.cuda.memory_allocated()
        layer = route()
        if not self.is_right(self.step(layer), expected):
            return None
        kept, peak = torch.cuda.memory_allocated(), torch.cuda.memory_allocated()
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
            self.step(layer)
            peak = torch.cuda.max_memory_allocated()
        ms = median_call_ms(device, partial(self.step, layer))
        return Measured(ms, (peak - kept) / 2**20, (peak - before) / 2**20)


def measure_peers(case: Case, expected: tuple[Any, ...], label: str) -> dict[str, Measured]:
    peers = {}
    for name, route in peer_routes(case.graph, case.reduce):
        try:
            measured = case.measure(route, expected)
        except (RuntimeError, NotImplementedError) as error:  # out of memory, or not offered
            print(f"{label}: {name} fails: {str(error).splitlines()[0][:60]}")
            continue
        if measured is None:
            print(f"{label}: {name} gives a wrong result")
        else:
            peers[name] = measured
    return peers


def measure(name: str, graph: workloads.Graph, kind: str, width: int) -> Row | None:
    """None if no route of PyG can do it."""
    reduce, weighted, learnt = KINDS[kind]
    device = graph.indices.device
    x = torch.randn(graph.num_cols, width, device=device, requires_grad=True)
    w = workloads.weights(graph).requires_grad_(learnt) if weighted else None
    case = Case(graph, reduce, x, w, torch.randn(graph.num_rows, width, device=device))
    expected = case.reference()
    constant = w if kind == "constant" else None
    ours = case.measure(partial(by_hopkit, graph, reduce, constant), expected)
    require(ours, f"hopkit is wrong on {name}, {kind}")
    assert ours
    peers = measure_peers(case, expected, f"{name}, {kind}")
    if not peers:
        print(f"{name}, {kind}: hopkit takes {ours.ms:.3g} ms and {ours.total_mib:.0f} MiB")
        return None
    route = min(peers, key=lambda each: peers[each].ms)
    best = peers[route]
    row: Row = {"graph": name, "hopkit ms": ours.ms, "PyG ms": best.ms, "route": route}
    row["speed-up"] = best.ms / ours.ms
    if device.type == "cuda":
        row["step's memory, hopkit / PyG"] = ours.step_mib / best.step_mib
        row["with the graph, hopkit / PyG"] = ours.total_mib / best.total_mib
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    options = parse_options(parser, workloads.NAMES, cpu_scale=0.02)
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
    torch.manual_seed(options.seed)
    tables: dict[str, list[Row]] = {kind: [] for kind in options.kinds}
    for name in options.graphs:
        graph = build_graph(name, options)
        for kind, rows in tables.items():
            rows += filter(None, [measure(name, graph, kind, options.width)])
    hopkit.check()

    versions = f"torch {torch.__version__}, PyG {torch_geometric.__version__}"
    print(f"\n{describe_machine(options.device)}; {versions}; graphs at scale {options.scale:g}.")
    for kind, rows in tables.items():
        if rows:
            print_table(f"Forward and backward at width {options.width}, {kind}:", rows)


if __name__ == "__main__":
    main()
