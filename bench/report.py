"""What the benchmarks share: their options, and Markdown tables of their results."""

from __future__ import annotations

import argparse
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch

import hopkit
import workloads

Row = dict[str, Any]


def parse_options(
    parser: argparse.ArgumentParser, graphs: Sequence[str], cpu_scale: float
) -> argparse.Namespace:
    """Adds the common options to `parser`, and applies the number of threads."""
    has_gpu = torch.cuda.is_available()
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if has_gpu else "cpu")
    if graphs:
        parser.add_argument("--graphs", nargs="+", default=graphs, help="workloads, or .npz files")
    parser.add_argument("--scale", type=float, help=f"of the inputs: 1 on a GPU, else {cpu_scale}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="each side's")
    options = parser.parse_args()
    options.scale = options.scale or (1.0 if options.device == "cuda" else cpu_scale)
    torch.set_num_threads(options.threads)
    hopkit.set_num_threads(options.threads)
    return options


def build_graph(name: str, options: argparse.Namespace) -> workloads.Graph:
    """A workload, or a file with `indptr`, `indices` and `shape`, on the chosen device.

    A GPU builds a workload far sooner, also for the CPU.
    """
    if name.endswith(".npz"):
        with np.load(name) as saved:
            indptr, indices = (torch.from_numpy(saved[key]) for key in ("indptr", "indices"))
            return workloads.Graph(indptr, indices, int(saved["shape"][1])).to(options.device)
    builder = "cuda" if torch.cuda.is_available() else "cpu"
    return workloads.graph(name, options.scale, options.seed, builder).to(options.device)


def build_square_graph(name: str, options: argparse.Namespace) -> workloads.Graph:
    """The same, symmetrised if it has more columns than rows."""
    graph = build_graph(name, options)
    return graph if graph.num_cols == graph.num_rows else workloads.symmetrize(graph)


def require(holds: object, failure: str) -> None:
    """Ends the benchmark if what it times is wrong."""
    if not holds:
        raise SystemExit(failure)


def print_row(cells: Iterable[object]) -> None:
    def text(cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:.0f}" if cell >= 100 else f"{cell:#.3g}"

    print("| " + " | ".join(map(text, cells)) + " |", flush=True)


def print_table(title: str, rows: list[Row]) -> None:
    """Ends with the geometric mean and the range of each column of ratios."""
    print(f"\n{title}\n")
    print_row(rows[0])
    print_row("---" for _ in rows[0])
    ratios = defaultdict(list)
    for row in rows:
        print_row(row.values())
        for name, cell in row.items():
            if "/" in name or name.startswith("speed-up"):
                ratios[name].append(cell)
    summaries = (("geometric mean", geometric_mean), ("least", min), ("most", max))
    for label, summary in summaries if ratios else ():
        cells = (summary(ratios[name]) if name in ratios else "" for name in list(rows[0])[1:])
        print_row([f"**{label}**", *cells])


def describe_machine(device: str) -> str:
    if device == "cuda":
        return str(torch.cuda.get_device_name())
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    isa = hopkit.call("runtime.info").isa
    return f"{model[1] if model else 'CPU'}, {isa}, {torch.get_num_threads()} threads"
