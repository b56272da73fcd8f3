"""Times each family on a graph and on ten copies of it, and prints a Markdown table.

The copies' ids are interleaved, so the caches meet all ten at once. Batches grow tenfold too. Times
are of whole calls. Memory is the peak of results and scratch: from torch's allocator on a GPU, and
the growth of the resident set on the CPU. Every result is checked against what the graph implies.
"""

from __future__ import annotations

import argparse
import ctypes
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import hopkit
import workloads
from report import Row, build_graph, describe_machine, parse_options, print_table, require
from timing import Work, median_call_ms

COPIES, WIDTH, HEADS, FANOUT, NUM_PARTS = 10, 32, 2, 10, 8

# A label, the call, and whether its results are right.
Trial = tuple[str, Work, Callable[[Any], object]]


def interleaved_copies(graph: workloads.Graph) -> workloads.Graph:
    """Vertex v of copy c is v * COPIES + c."""
    rows, degrees = graph.rows(), graph.degrees()
    places = torch.arange(len(rows), device=rows.device) + (COPIES - 1) * graph.indptr[rows].long()
    indices = graph.indices.new_empty(COPIES * len(rows))
    for copy in range(COPIES):
        indices[places + copy * degrees[rows]] = graph.indices * COPIES + copy
    ends = degrees.repeat_interleave(COPIES).cumsum(0, dtype=torch.int32)
    return workloads.Graph(torch.cat([graph.indptr[:1], ends]), indices, COPIES * graph.num_cols)


def message_trials(graph: workloads.Graph) -> Iterator[Trial]:
    csr, degrees = (graph.indptr, graph.indices), graph.degrees()
    ones = torch.ones(graph.num_rows, HEADS, WIDTH // HEADS, device=degrees.device)
    scores = ones[:, :, 0].contiguous()

    def counts_edges(results: Any) -> bool:
        return bool((results.out == degrees[:, None, None]).all())

    spmm = partial(hopkit.call, "spmm.csr", *csr, ones)
    yield "spmm.csr", spmm, counts_edges
    plan = partial(hopkit.call, "spmm.plan", *csr, graph.num_cols, effort="thorough")
    yield "spmm.plan, thorough", plan, lambda results: counts_edges(spmm(plan=results.plan))
    yield "spmm.csr with that plan", partial(spmm, plan=plan().plan), counts_edges
    dot = partial(hopkit.call, "sddmm.csr", *csr, ones.flatten(1), ones.flatten(1))
    yield "sddmm.csr", dot, lambda results: (results.out == WIDTH).all()
    yield (
        "attention.gat",
        partial(hopkit.call, "attention.gat", *csr, ones, scores, scores),
        lambda results: ((results.out - degrees.sign()[:, None, None]).abs() < 1e-4).all(),
    )


def structure_trials(graph: workloads.Graph) -> Iterator[Trial]:
    csr, degrees = (graph.indptr, graph.indices), graph.degrees()
    batch = workloads.seeds(graph, graph.num_rows // 25)
    yield (
        "graph.transpose",
        partial(hopkit.call, "graph.transpose", *csr, graph.num_cols),
        lambda results: torch.equal(results.out_indices, graph.indices),
    )
    yield (
        "sample.labor",
        partial(hopkit.call, "sample.labor", *csr, batch, FANOUT, 1),
        lambda results: abs(len(results.out_cols) / degrees[batch].clamp(max=FANOUT).sum() - 1)
        < 0.1,
    )
    yield (
        "pinsage.neighbors",
        partial(hopkit.call, "pinsage.neighbors", *csr, batch, 1, 20, 2, k=1),
        lambda results: torch.equal(results.out_dst, batch[degrees[batch] > 0]),
    )
    match = partial(hopkit.call, "coarsen.match", *csr, 1, relabel=True)
    yield "coarsen.match", match, lambda results: results.labels.bincount().max() == 2
    pairs = match()
    yield (
        "coarsen.contract",
        partial(hopkit.call, "coarsen.contract", *csr, pairs.labels, pairs.num_clusters),
        lambda results: sum(w.sum(dtype=torch.float64) for w in (results.out_w, results.inner_w))
        == graph.num_edges,
    )
    yield (
        "partition.permutation",
        partial(hopkit.call, "partition.permutation", graph.indices, NUM_PARTS),
        lambda results: (graph.indices[results.perm].remainder_(NUM_PARTS).diff() >= 0).all(),
    )


def status_bytes(field: str) -> int:
    (kib,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) << 10


def with_peak_bytes(device: str, work: Work) -> tuple[Any, int]:
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return work(), torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    before = status_bytes("VmRSS")
    return work(), status_bytes("VmHWM") - before


def measure(graph: workloads.Graph, device: str) -> dict[str, tuple[float, float]]:
    """Each trial's ms and MB."""
    measured = {}
    for trials in (message_trials, structure_trials):
        for label, work, is_right in trials(graph):
            results, peak_bytes = with_peak_bytes(device, work)
            require(is_right(results), f"{label} is wrong on {graph.num_edges} edges")
            del results
            measured[label] = median_call_ms(device, work), peak_bytes / 1e6
    return measured


def main() -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), (), cpu_scale=0.1)
    graph = build_graph("products", options)
    small, large = (measure(each, options.device) for each in (graph, interleaved_copies(graph)))
    hopkit.check()
    rows: list[Row] = [
        {
            "call": label,
            "ms": ms,
            "MB": mb,
            "time, ten / one": large[label][0] / ms,
            "memory, ten / one": large[label][1] / mb,
        }
        for label, (ms, mb) in small.items()
    ]
    print(f"{describe_machine(options.device)}; products at scale {options.scale:g}.")
    print_table(f"{graph.num_edges:,} edges, and ten copies of them:", rows)


if __name__ == "__main__":
    main()
