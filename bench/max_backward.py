"""Times the backward pass of max beside torch's scatter_add_, and prints a Markdown table.

The winners are those of a max over random features. On a GPU, scatter_add_ uses float atomics,
whose sums differ from run to run, unless torch is told to be deterministic. It gets its int64 ids
and its masked gradient ready made. The result of everything that is timed is checked.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable

import torch

import hopkit
import workloads
from report import Row, build_graph, describe_machine, parse_options, print_table, require
from timing import median_ms

MAX_EDGE_VALUES = 1 << 28


def measure(label: Row, arg: torch.Tensor, num_rows: int) -> Row:
    device = str(arg.device.type)
    grad = torch.randn(arg.shape, device=device)
    index, masked = arg.clamp(min=0).long(), grad * (arg >= 0)

    def scatter(terms: torch.Tensor) -> torch.Tensor:
        return terms.new_zeros(num_rows, arg.shape[1]).scatter_add_(0, index, terms)

    expected, slack = scatter(masked.double()).float(), 1e-5 * scatter(masked.abs())

    def checked_ms(who: str, work: Callable[[], torch.Tensor]) -> float:
        require(((work() - expected).abs() <= slack).all(), f"{who} is wrong on {label}")
        return median_ms(device, work)

    ms = checked_ms("hopkit", lambda: hopkit.call("spmm.csr.backward", grad, arg, num_rows).out)
    peer = checked_ms("torch", lambda: scatter(masked))
    row = label | {"hopkit ms": ms, "torch ms": peer, "speed-up": peer / ms}
    if device == "cuda":
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False
        peer = checked_ms("deterministic torch", lambda: scatter(masked))
        torch.use_deterministic_algorithms(False)
        row |= {"deterministic ms": peer, "speed-up over that": peer / ms}
    return row


def winners(graph: workloads.Graph, **operand: torch.Tensor) -> torch.Tensor:
    csr = (graph.indptr, graph.indices)
    results = hopkit.call("spmm.csr", *csr, reduce="max", return_args=True, **operand)
    return results.arg_u if "x" in operand else results.arg_e


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=128)
    options = parse_options(parser, workloads.NAMES, cpu_scale=0.1)
    torch.manual_seed(options.seed)
    sources, edges = [], []
    for name in options.graphs:
        graph = build_graph(name, options)
        arg = winners(graph, x=torch.randn(graph.num_cols, options.width, device=options.device))
        sources.append(measure({"graph": name}, arg, graph.num_cols))
        width = min(options.width, max(int(MAX_EDGE_VALUES * options.scale) // graph.num_edges, 1))
        width = 1 << (width.bit_length() - 1)
        arg = winners(graph, w=torch.randn(graph.num_edges, width, device=options.device))
        edges.append(measure({"graph": name, "width": width}, arg, graph.num_edges))
    arg = torch.randint(len(arg), (len(arg), options.width), device=options.device).int()
    hub = measure({"rows": len(arg)}, arg * (torch.rand_like(arg.float()) < 0.25), len(arg))
    hopkit.check()

    print(f"{describe_machine(options.device)}; torch {torch.__version__}.")
    print(f"Graphs at scale {options.scale:g}, seed {options.seed}.")
    print_table(f"To the winning sources, in f32 at width {options.width}:", sources)
    print_table("To the winning edges:", edges)
    print_table("Where one source wins three quarters of the rows:", [hub])


if __name__ == "__main__":
    main()
