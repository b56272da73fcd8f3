"""Times edge softmax and its gradient beside PyG's two routes, and prints Markdown tables.

PyG's gradient is autograd's, from a forward pass that is not timed. The result of everything that
is timed is checked against float64.
"""

from __future__ import annotations

import argparse
import importlib
from functools import partial
from typing import Any

import torch

import hopkit
import workloads
from report import Row, build_graph, describe_machine, parse_options, print_table, require
from timing import Work, copy_bytes_per_ms, median_ms


class Case:
    """Scores and a gradient for each edge of a graph, and what they should give."""

    def __init__(self, name: str, graph: workloads.Graph, heads: int) -> None:
        self.label: Row = {"graph": name, "heads": heads}
        self.indptr, self.rows, self.num_rows = graph.indptr, graph.rows(), graph.num_rows
        self.device = str(graph.indptr.device.type)
        shape = (graph.num_edges, heads) if heads > 1 else (graph.num_edges,)
        # Halves hold these exactly, so one expected result serves every type.
        self.scores = torch.randn(shape, device=self.device).half().float()
        self.grad = torch.randn(shape, device=self.device)
        y = self.scores.double().exp()
        y /= self.row_sums(y)
        self.y = y.float()
        self.scores_grad = (y * (self.grad - self.row_sums(y * self.grad))).float()

    def row_sums(self, values: torch.Tensor) -> torch.Tensor:
        sums = values.new_zeros(self.num_rows, *values.shape[1:])
        return sums.index_add_(0, self.rows, values)[self.rows]

    def checked_ms(self, who: str, work: Work, expected: torch.Tensor) -> float:
        """Errors count in units of y, or else short rows would hide those of long ones."""
        results = work()
        out: Any = results[0] if isinstance(results, tuple) else getattr(results, "out", results)
        # PyG adds a hub's terms one by one.
        slack = (1e-4 if who.startswith("hopkit") else 2e-2) * self.y
        if out.dtype == torch.float16:
            slack = 1e-3 * self.y + 6e-8
        require(((out - expected).abs() <= slack).all(), f"{who} is wrong on {self.label}")
        del results, out, slack
        return median_ms(self.device, work)

    def forward_ms(self, dtype: torch.dtype = torch.float32) -> float:
        work = partial(hopkit.call, "softmax.edges", self.indptr, self.scores.to(dtype))
        return self.checked_ms("hopkit", work, self.y)

    def backward_ms(self) -> float:
        work = partial(hopkit.call, "softmax.edges.backward", self.indptr, self.y, self.grad)
        return self.checked_ms("hopkit's gradient", work, self.scores_grad)

    def shuffled_ms(self) -> float:
        """With edge ids in random order."""
        edge_ids = torch.randperm(len(self.y), device=self.device)
        scores = torch.empty_like(self.y).index_copy_(0, edge_ids, self.scores)
        work = partial(hopkit.call, "softmax.edges", self.indptr, scores, edge_ids.to(self.indptr))
        require(torch.allclose(work().out[edge_ids], self.y, 1e-4, 0), "edge ids are wrong")
        return median_ms(self.device, work)

    def peer_ms(self, **route: object) -> tuple[float, float]:
        """Forward and backward."""
        softmax = importlib.import_module("torch_geometric.utils").softmax
        forward = partial(softmax, num_nodes=self.num_rows, **route)
        forward_ms = self.checked_ms("PyG", partial(forward, self.scores), self.y)
        scores = self.scores.detach().requires_grad_()
        work = partial(torch.autograd.grad, forward(scores), scores, self.grad, retain_graph=True)
        return forward_ms, self.checked_ms("PyG's gradient", work, self.scores_grad)

    def compare(self, ms: float, by_index: float, by_ptr: float, num_arrays: int) -> Row:
        floor = (num_arrays * self.y.nbytes + self.indptr.nbytes) / copy_bytes_per_ms(self.device)
        times = {"hopkit ms": ms, "PyG index ms": by_index, "PyG ptr ms": by_ptr}
        ratios = {"speed-up": min(by_index, by_ptr) / ms, "floor / hopkit": floor / ms}
        return self.label | times | ratios


def measure(case: Case) -> tuple[Row, Row]:
    by_index, by_ptr = case.peer_ms(index=case.rows), case.peer_ms(ptr=case.indptr.long())
    ms = case.forward_ms()
    forward = case.compare(ms, by_index[0], by_ptr[0], num_arrays=2)
    forward["f32 / f16"] = ms / case.forward_ms(torch.float16)
    forward["shuffled ids / none"] = case.shuffled_ms() / ms
    return forward, case.compare(case.backward_ms(), by_index[1], by_ptr[1], num_arrays=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heads", nargs="+", type=int, default=[1, 8])
    options = parse_options(parser, workloads.NAMES, cpu_scale=0.02)
    torch.manual_seed(options.seed)
    rows = []
    for name in options.graphs:
        graph = build_graph(name, options)
        rows += [measure(Case(name, graph, heads)) for heads in options.heads]
    hopkit.check()

    print(f"{describe_machine(options.device)}; torch {torch.__version__}.")
    print(f"Graphs at scale {options.scale:g}, seed {options.seed}.")
    print_table("Forward, in f32:", [forward for forward, _ in rows])
    print_table("Backward, in f32:", [backward for _, backward in rows])


if __name__ == "__main__":
    main()
