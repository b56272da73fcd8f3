"""Times hopkit's g-SpMM beside the best peer, and prints Markdown tables.

The peer is the fastest cuSPARSE algorithm for each case on a GPU, and torch.sparse.mm (MKL) on the
CPU. The result of everything that is timed is checked.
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
from report import build_graph, describe_machine, parse_options, print_table
from timing import Work, copy_bytes_per_ms, median_ms

VARIANT_WIDTH, NUM_HEADS = 128, 8

# Takes who computed it and what they gave, and ends the run if that is wrong.
Check = Callable[[str, Any], None]


@dataclass
class Case:
    """A graph with its weights and its plan."""

    name: str
    graph: workloads.Graph
    w: torch.Tensor
    plan: torch.Tensor

    @property
    def device(self) -> str:
        return str(self.w.device.type)

    def features(self, width: int) -> torch.Tensor:
        return torch.randn(self.graph.num_cols, width, device=self.device)

    def spmm(self, x: torch.Tensor, **arguments: Any) -> Work:
        """hopkit's call, planned unless `plan` is given as None."""
        csr = {"indptr": self.graph.indptr, "indices": self.graph.indices, "plan": self.plan}
        return partial(hopkit.call, "spmm.csr", **{**csr, **arguments}, x=x)

    def reduce(self, messages: torch.Tensor, how: str) -> torch.Tensor:
        offsets = self.graph.indptr.long()
        result = torch.segment_reduce(messages, how, offsets=offsets, unsafe=True)
        return result.masked_fill(self.graph.degrees() == 0, 0)

    def sum_check(self, x: torch.Tensor, w: torch.Tensor) -> Check:
        """Compares a random mix of all of a result's columns with the sum of that mix of x."""
        num_heads = w[0].numel()
        x, w = x.view(len(x), num_heads, -1), w.view(len(w), num_heads)
        mix = torch.randn(x.shape[1:], device=self.device)
        mixed = (x * mix).sum(2, dtype=torch.float64)
        expected = self.reduce(
            sum(mixed[:, h][self.graph.indices] * w[:, h] for h in range(num_heads)), "sum"
        )

        def check(label: str, results: Any) -> None:
            out = getattr(results, "out", results)
            error = float(
                (out.flatten(1).float() @ mix.flatten() - expected).norm() / expected.norm()
            )
            if not error < (1e-3 if out.dtype == torch.float16 else 1e-4):
                raise SystemExit(f"{label} is wrong on {self.name}: relative error {error:.1e}")

        return check

    def max_check(self, x: torch.Tensor) -> Check:
        """Every value must be its winner's, and the maximum in one column of every 16."""

        def check(label: str, results: Any) -> None:
            out, winners = results.out, results.arg_u
            right = torch.equal(out, x.gather(0, winners.clamp(min=0).long()) * (winners >= 0))
            for column in range(15, x.shape[1], 16):
                right &= torch.equal(
                    out[:, column], self.reduce(x[:, column][self.graph.indices], "max")
                )
            if not right:
                raise SystemExit(f"{label} is wrong on {self.name}")

        return check


def checked_ms(case: Case, work: Work, check: Check) -> float:
    check("hopkit", work())
    return median_ms(case.device, work)


def cusparse_ms(case: Case, x: torch.Tensor, check: Check) -> dict[str, float]:
    times = {}
    csr = (case.graph.indptr, case.graph.indices, case.w)
    for algorithm in cusparse.ALGORITHMS:
        out = x.new_full((case.graph.num_rows, x.shape[1]), torch.nan)
        with cusparse.prepared(algorithm, csr, x, out) as multiply:
            times[algorithm] = median_ms("cuda", multiply)
        check(algorithm, out)
    return times


def mkl_ms(case: Case, x: torch.Tensor, check: Check) -> tuple[float, float]:
    """The times with a new result and into an existing one."""
    graph = case.graph
    shape = (graph.num_rows, graph.num_cols)
    matrix = torch.sparse_csr_tensor(graph.indptr, graph.indices, case.w, shape)
    out = torch.sparse.mm(matrix, x)
    check("MKL", out)
    fresh = median_ms("cpu", lambda: torch.sparse.mm(matrix, x))
    reused = median_ms("cpu", lambda: torch.addmm(out, matrix, x, beta=0, out=out))
    check("MKL", out)
    return fresh, reused


def scratch_bytes(work: Work) -> int:
    """Scratch comes from torch's allocator, and `work` has a destination."""
    torch.cuda.reset_peak_memory_stats()
    work()
    return int(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())


def measure_sum(case: Case, width: int) -> dict[str, Any]:
    graph, x = case.graph, case.features(width)
    out = x.new_full((graph.num_rows, width), torch.nan)
    check = case.sum_check(x, case.w)
    total_bytes = sum(array.nbytes for array in (graph.indptr, graph.indices, case.w, x, out))
    row: dict[str, Any] = {"graph": case.name, "width": width}
    into_out = checked_ms(case, case.spmm(x, w=case.w, out=out), check)
    if case.device == "cuda":
        unplanned = case.spmm(x, w=case.w, out=out.fill_(torch.nan), plan=None)
        peers = cusparse_ms(case, x, check)
        best = min(peers, key=peers.__getitem__)
        row |= {"hopkit ms": into_out, "cuSPARSE ms": peers[best], "algorithm": best}
        row["speed-up"] = peers[best] / into_out
        row["no plan / planned"] = checked_ms(case, unplanned, check) / into_out
        row["scratch %"] = 100 * scratch_bytes(unplanned) / total_bytes
    else:
        fresh = checked_ms(case, case.spmm(x, w=case.w), check)
        peer_fresh, peer_reused = mkl_ms(case, x, check)
        row |= {"hopkit ms": fresh, "MKL ms": peer_fresh, "speed-up": peer_fresh / fresh}
        row["speed-up, output reused"] = peer_reused / into_out
    row["floor ms"] = total_bytes / copy_bytes_per_ms(case.device)
    row["floor / hopkit"] = row["floor ms"] / row["hopkit ms"]
    return row


def measure_variants(case: Case) -> dict[str, Any]:
    """Other kinds of message, each against hopkit's own weighted sum."""
    graph, x = case.graph, case.features(VARIANT_WIDTH)
    sum_ms = checked_ms(case, case.spmm(x, w=case.w), case.sum_check(x, case.w))

    max_ms = checked_ms(case, case.spmm(x, reduce="max", return_args=True), case.max_check(x))

    w = torch.rand(graph.num_edges, NUM_HEADS, 1, device=case.device)
    heads = case.spmm(x.view(len(x), NUM_HEADS, -1), w=w)
    heads_ms = checked_ms(case, heads, case.sum_check(x, w))

    x, w = x.half(), case.w.half()
    half_ms = checked_ms(case, case.spmm(x, w=w), case.sum_check(x, w))

    plan = partial(hopkit.call, "spmm.plan", graph.indptr, graph.indices, graph.num_cols)
    product = case.spmm(case.features(64), w=case.w)
    return {
        "graph": case.name,
        "sum ms": sum_ms,
        "max with arg_u / sum": max_ms / sum_ms,
        "8 heads of 16 / sum": heads_ms / sum_ms,
        "f32 / f16": sum_ms / half_ms,
        "plan / width-64 sum": median_ms(case.device, plan) / median_ms(case.device, product),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 64, 128, 256])
    parser.add_argument("--sums-only", action="store_true", help="leave out the second table")
    options = parse_options(parser, workloads.NAMES, cpu_scale=0.1)
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
    torch.manual_seed(options.seed)
    sums, variants = [], []
    for name in options.graphs:
        built = build_graph(name, options)
        indptr, indices, w = built.indptr, built.indices, workloads.weights(built)
        plan = hopkit.call("spmm.plan", indptr, indices, built.num_cols).plan
        case = Case(name, workloads.Graph(indptr, indices, built.num_cols), w, plan)
        sums += [measure_sum(case, width) for width in options.widths]
        if not options.sums_only:
            variants.append(measure_variants(case))
    hopkit.check()

    rate = copy_bytes_per_ms(options.device) / 1e6
    print(f"{describe_machine(options.device)}; torch {torch.__version__}; copies {rate:.0f} GB/s.")
    print(f"Graphs at scale {options.scale:g}, seed {options.seed}.")
    print_table("Weighted sum in f32:", sums)
    if variants:
        print_table(f"Other messages at width {VARIANT_WIDTH}, and the plan:", variants)


if __name__ == "__main__":
    main()
