"""Times hopkit's g-SpMM beside the best peer, and prints Markdown tables.

The peer is the fastest cuSPARSE algorithm for each case on a GPU, and torch.sparse.mm (MKL) on the
CPU. hopkit has a thorough plan, unless a column says otherwise. The result of everything that is
timed is checked.
"""

from __future__ import annotations

import argparse
import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

import cusparse
import hopkit
import workloads
from hopkit.torch._backend import BACKEND
from report import Row, build_graph, describe_machine, parse_options, print_table, require
from timing import Work, copy_bytes_per_ms, median_ms, once_ms

TYPES = {"f32": torch.float32, "f16": torch.float16}
WIDTHS = (16, 47, 64, 128, 256, 602)
USUAL_WIDTH, NUM_HEADS = 128, 8

# The best of DGL 2.3, cuSPARSE, torch and PyG in ms, from another H100 by the same method, at scale
# 1 and seed 0. Hubs is left out, since they take 12 to 260 ms there.
RECORDED_MAX_MS = {  # f32, at each of WIDTHS
    "arxiv": (1.74, 2.29, 2.28, 2.92, 3.69, 5.64),
    "reddit": (3.60, 8.20, 8.05, 15.2, 32.7, 82.6),
    "products": (6.02, 17.7, 14.4, 26.6, 51.9, 142),
    "mesh": (0.469, 2.19, 1.81, 4.05, 8.21, 24.2),
    "block": (0.049, 0.197, 0.161, 0.313, 0.616, 1.76),
}
RECORDED_HEADS_MS = {  # in each of TYPES
    "arxiv": (0.843, 1.48),
    "reddit": (14.1, 13.3),
    "products": (35.2, 30.9),
    "mesh": (4.43, 3.74),
    "block": (0.378, 0.336),
}

# Takes who computed it and what they gave, and ends the run if that is wrong.
Check = Callable[[str, Any], None]


@dataclass
class Case:
    """A graph with its weights and its plans."""

    name: str
    graph: workloads.Graph
    w: torch.Tensor
    quick: torch.Tensor
    plan: torch.Tensor
    plan_ms: float
    # By type and cuSPARSE algorithm: the widest width so far, and its time.
    slowest: dict[Any, tuple[int, float]] = field(
        default_factory=lambda: defaultdict(lambda: (0, 0.0))
    )

    @property
    def device(self) -> str:
        return str(self.w.device.type)

    def features(self, width: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(self.graph.num_cols, width, device=self.device, dtype=dtype)

    def spmm(self, x: torch.Tensor, **arguments: Any) -> Work:
        """hopkit's call, with the thorough plan unless `plan` is given."""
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
            # Some of cuSPARSE's algorithms add a long row's pieces in f16.
            in_halves = 1e-3 if label == "hopkit" else 0.1
            allowed = in_halves if out.dtype == torch.float16 else 1e-4
            require(error < allowed, f"{label} is wrong on {self.name}: relative error {error:.1e}")

        return check

    def max_check(self, x: torch.Tensor) -> Check:
        """Every value must be its winner's, and the maximum in the first and the last column."""

        def check(label: str, results: Any) -> None:
            out, winners = results.out, results.arg_u
            right = torch.equal(out, x.gather(0, winners.clamp(min=0).long()) * (winners >= 0))
            for column in (0, -1):
                right &= torch.equal(
                    out[:, column], self.reduce(x[:, column][self.graph.indices], "max")
                )
            require(right, f"{label} is wrong on {self.name}")

        return check


def checked_ms(case: Case, work: Work, check: Check) -> float:
    check("hopkit", work())
    return median_ms(case.device, work)


def best_cusparse(case: Case, x: torch.Tensor, w: torch.Tensor, check: Check) -> tuple[str, float]:
    """The fastest algorithm and its time. The slow ones take seconds, so they run once at most."""
    best, best_ms, width = "", math.inf, x.shape[1]
    out = x.new_empty((case.graph.num_rows, width))
    for algorithm in cusparse.ALGORITHMS:
        earlier_width, earlier_ms = case.slowest[x.dtype, algorithm]
        if earlier_width <= width and earlier_ms > 3 * best_ms:
            continue
        csr = (case.graph.indptr, case.graph.indices, w)
        with cusparse.prepared(algorithm, csr, x, out.fill_(torch.nan)) as multiply:
            ms = once_ms("cuda", multiply)
            if earlier_width == 0:  # a first run may spend its time on loading the kernel
                ms = once_ms("cuda", multiply)
            if ms < 1.5 * best_ms + 50:
                ms = median_ms("cuda", multiply)
        case.slowest[x.dtype, algorithm] = (width, ms)
        if ms < best_ms:
            best, best_ms, best_out = algorithm, ms, out.clone()
    check(best, best_out)
    return best, best_ms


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


def floor_ms(case: Case, *arrays: torch.Tensor) -> float:
    total_bytes = sum(array.nbytes for array in (case.graph.indptr, case.graph.indices, *arrays))
    return float(total_bytes / copy_bytes_per_ms(case.device))


def measure_sum(case: Case, type_name: str, width: int) -> Row:
    x, w = case.features(width, TYPES[type_name]), case.w.to(TYPES[type_name])
    out = x.new_full((case.graph.num_rows, width), torch.nan)
    check = case.sum_check(x, w)
    row: Row = {"graph": case.name, "type": type_name, "width": width}
    into_out = checked_ms(case, case.spmm(x, w=w, out=out), check)
    if case.device == "cuda":
        quick = checked_ms(
            case, case.spmm(x, w=w, out=out.fill_(torch.nan), plan=case.quick), check
        )
        algorithm, peer = best_cusparse(case, x, w, check)
        row |= {"hopkit ms": into_out, "cuSPARSE ms": peer, "algorithm": algorithm}
        row["speed-up"] = peer / into_out
    else:
        fresh = checked_ms(case, case.spmm(x, w=w), check)
        quick = checked_ms(case, case.spmm(x, w=w, plan=case.quick), check)
        peer, peer_reused = mkl_ms(case, x, check)
        row |= {"hopkit ms": fresh, "MKL ms": peer, "speed-up": peer / fresh}
        row["speed-up, result reused"] = peer_reused / into_out
    row["speed-up, quick plan"] = peer / quick
    row["floor / hopkit"] = floor_ms(case, w, x, out) / into_out
    return row


def beside_recorded(case: Case, labels: Row, work: Work, check: Check, peer_ms: float) -> Row:
    ms = checked_ms(case, work, check)
    times = {"hopkit ms": ms, "best peer ms": float(peer_ms), "speed-up": peer_ms / ms}
    return {"graph": case.name, **labels, **times}


def measure_max(case: Case, width: int, peer_ms: float) -> Row:
    x = case.features(width)
    work = case.spmm(x, reduce="max", return_args=True)
    return beside_recorded(case, {"width": width}, work, case.max_check(x), peer_ms)


def measure_heads(case: Case, type_name: str, peer_ms: float) -> Row:
    x = case.features(USUAL_WIDTH, TYPES[type_name])
    w = torch.rand(case.graph.num_edges, NUM_HEADS, 1, device=case.device, dtype=x.dtype)
    work = case.spmm(x.view(len(x), NUM_HEADS, -1), w=w)
    return beside_recorded(case, {"type": type_name}, work, case.sum_check(x, w), peer_ms)


def measure_plan(case: Case) -> Row:
    """What the thorough plan costs, and what it gains over the quick one."""
    graph, x = case.graph, case.features(USUAL_WIDTH)
    check, plans = case.sum_check(x, case.w), (case.quick, case.plan)
    y = torch.randn(graph.num_rows, USUAL_WIDTH, device=case.device)
    quick, thorough = (
        checked_ms(case, case.spmm(x, w=case.w, plan=plan, out=torch.zeros_like(y)), check)
        for plan in plans
    )
    sddmm = partial(hopkit.call, "sddmm.csr", graph.indptr, graph.indices, lhs=x, rhs=y)
    outs = x.new_zeros(len(plans), graph.num_edges, 1)
    dots = [
        median_ms(case.device, partial(sddmm, plan=plan, out=out))
        for plan, out in zip(plans, outs, strict=True)
    ]
    require(outs.any() and torch.equal(*outs), f"the plan changes SDDMM on {case.name}")
    pays = quick > 1.03 * thorough
    return {
        "graph": case.name,
        "planning ms": case.plan_ms,
        "plan / graph, in bytes": case.plan.nbytes / (graph.indptr.nbytes + graph.indices.nbytes),
        "sum: quick / thorough": quick / thorough,
        "pays after": math.ceil(case.plan_ms / (quick - thorough)) if pays else "never",
        "SDDMM: quick / thorough": dots[0] / dots[1],
    }


def make_case(name: str, options: argparse.Namespace) -> Case:
    graph = build_graph(name, options)
    plan = partial(hopkit.call, "spmm.plan", graph.indptr, graph.indices, graph.num_cols)
    plans = [plan().plan]
    for _ in range(2 if options.device == "cuda" else 1):  # the first run fills torch's allocator
        plan_ms = once_ms(options.device, lambda: plans.append(plan(effort="thorough").plan))
    thorough = BACKEND.cut_short(plans[-1])
    return Case(Path(name).stem, graph, workloads.weights(graph), plans[0], thorough, plan_ms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", nargs="+", type=int, default=WIDTHS)
    parser.add_argument("--types", nargs="+", choices=TYPES, help="both on a GPU, else f32")
    parser.add_argument("--sums-only", action="store_true", help="leave out the other tables")
    options = parse_options(parser, workloads.NAMES, cpu_scale=0.1)
    on_gpu = options.device == "cuda"
    types = options.types or (TYPES if on_gpu else ["f32"])
    as_recorded = on_gpu and (options.scale, options.seed) == (1, 0)
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
    torch.manual_seed(options.seed)
    sums, plans, maxima, heads = (list[Row]() for _ in range(4))
    for name in options.graphs:
        case = make_case(name, options)
        sums += [measure_sum(case, each, width) for each in types for width in options.widths]
        if options.sums_only:
            continue
        plans.append(measure_plan(case))
        if as_recorded and name in RECORDED_MAX_MS:
            maxima += map(partial(measure_max, case), WIDTHS, RECORDED_MAX_MS[name])
            heads += map(partial(measure_heads, case), TYPES, RECORDED_HEADS_MS[name])
    hopkit.check()

    rate = copy_bytes_per_ms(options.device) / 1e6
    print(f"{describe_machine(options.device)}; torch {torch.__version__}; copies {rate:.0f} GB/s.")
    print(f"Workloads at scale {options.scale:g}, seed {options.seed}.")
    tables = {
        "Weighted sum:": sums,
        f"The thorough plan, at width {USUAL_WIDTH} in f32:": plans,
        "Max with its winners, in f32, beside peers recorded on an H100:": maxima,
        f"Sum of {NUM_HEADS} heads of {USUAL_WIDTH // NUM_HEADS}, likewise:": heads,
    }
    for title, rows in tables.items():
        if rows:
            print_table(title, rows)


if __name__ == "__main__":
    main()
