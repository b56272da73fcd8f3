"""Times coarsen.contract beside its peers, and prints Markdown tables.

Times are of whole calls from Python, with f32 weights. The peers are a sort and merge in torch and,
on the CPU, SciPy's P^T A P with its rows sorted. The result of everything that is timed is checked.
"""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import hopkit
import workloads
from report import Row, build_square_graph, describe_machine, parse_options, print_table, require
from timing import median_call_ms

Tensors = tuple[torch.Tensor, ...]
Clusters = tuple[torch.Tensor, int]  # the labels, and their bound

NUM_PARTS = 64


def matched(graph: workloads.Graph, w: torch.Tensor) -> Clusters:
    pairs = hopkit.call("coarsen.match", graph.indptr, graph.indices, 1, w, relabel=True)
    return pairs.labels, int(pairs.num_clusters)


def in_parts(graph: workloads.Graph, w: torch.Tensor) -> Clusters:
    return workloads.ids(graph.num_rows, NUM_PARTS, device=str(w.device)).int(), NUM_PARTS


def half_in_one(graph: workloads.Graph, w: torch.Tensor) -> Clusters:
    alone = workloads.ids(graph.num_rows, 2, device=str(w.device))
    return (alone.cumsum(0) * alone).int(), int(alone.sum()) + 1


CLUSTERINGS: dict[str, Callable[[workloads.Graph, torch.Tensor], Clusters]] = {
    "The pairs of a matching": matched,
    f"{NUM_PARTS} random parts": in_parts,
    "Half of the vertices in one cluster, and the others alone": half_in_one,
}


def in_torch(graph: workloads.Graph, w: torch.Tensor, labels: torch.Tensor, count: int) -> Tensors:
    """Rows, columns and sums. Like SciPy, it is spared taking the diagonal out.

    Sums are differences of a running sum: `coalesce` gives a long one to a single GPU thread.
    """
    rows = (labels.long() * count).repeat_interleave(graph.degrees(), output_size=graph.num_edges)
    keys, order = rows.add_(labels.index_select(0, graph.indices)).sort()
    keys, lengths = keys.unique_consecutive(return_counts=True)
    running = w[order].cumsum(0, dtype=torch.float64)[lengths.cumsum(0) - 1]
    return keys // count, keys % count, running.diff(prepend=running.new_zeros(1)).float()


def check(who: str, got: Tensors, expected: Tensors, tolerance: float = 0) -> None:
    same = all(map(torch.equal, (ids.long() for ids in got[:-1]), expected[:-1]))
    close = same and torch.allclose(got[-1], expected[-1], rtol=tolerance, atol=0)
    require(close, f"{who} gave a wrong result")


def time_scipy(
    graph: workloads.Graph, w: torch.Tensor, clusters: Clusters, expected: Tensors
) -> float:
    """The matrices are made beforehand."""
    sparse = importlib.import_module("scipy.sparse")
    (labels, count), n = clusters, graph.num_rows
    a = sparse.csr_array((w.numpy(), graph.indices.numpy(), graph.indptr.numpy()), (n, n))
    offsets = torch.arange(n + 1, dtype=torch.int32).numpy()
    p = sparse.csr_array((torch.ones(n).numpy(), labels.numpy(), offsets), (n, count))
    transposed = p.T.tocsr()

    def contract() -> Any:
        product = transposed @ (a @ p)
        product.sort_indices()
        return product

    product = contract().tocoo()
    got = tuple(map(torch.from_numpy, (product.row, product.col, product.data)))
    check("SciPy", got, expected, 1e-2)
    return median_call_ms("cpu", contract)


def measure(device: str, graph: workloads.Graph, w: torch.Tensor, clusters: Clusters) -> Row:
    ours = partial(hopkit.call, "coarsen.contract", graph.indptr, graph.indices, *clusters, w)
    peer = partial(in_torch, graph, w, *clusters)
    # The weights are multiples of 2^-24, so both sides round an exact sum once.
    rows, cols, sums = expected = peer()
    coarse, outer = ours(), rows != cols
    got = torch.repeat_interleave(coarse.out_indptr.diff()), coarse.out_indices, coarse.out_w
    inner = sums.new_zeros(clusters[1]).index_put_((rows[~outer],), sums[~outer])
    check("coarsen.contract", got, (rows[outer], cols[outer], sums[outer]))
    check("coarsen.contract", (coarse.inner_w,), (inner,))

    row: Row = {"clusters": clusters[1], "edges left": len(coarse.out_w)}
    row["ms"] = median_call_ms(device, ours)
    peers = {"torch": median_call_ms(device, peer)}
    if device == "cpu":
        peers["SciPy"] = time_scipy(graph, w, clusters, expected)
    for name, ms in peers.items():
        row |= {f"{name} ms": ms, f"speed-up over {name}": ms / row["ms"]}
    return row


def main() -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), workloads.NAMES, 0.1)
    print(
        f"{describe_machine(options.device)}; torch {torch.__version__}; scale {options.scale:g}."
    )
    tables: dict[str, list[Row]] = {title: [] for title in CLUSTERINGS}
    for name in options.graphs:
        graph = build_square_graph(name, options)
        w = workloads.weights(graph)
        for title, cluster in CLUSTERINGS.items():
            tables[title].append(
                {"graph": name} | measure(options.device, graph, w, cluster(graph, w))
            )
    for title, rows in tables.items():
        print_table(f"{title}:", rows)
    hopkit.check()


if __name__ == "__main__":
    main()
