"""Times attention, forward and backward, fused and unfused, and prints Markdown tables.

The GAT layer has 128 inputs and 8 heads of 16, in f32, and its input gets a gradient too. The
unfused layer has the same dense work and a quick plan, with sddmm, edge_softmax and spmm in place
of the fused op. PyG is given the self-loops ready made, as hopkit keeps them. Times include the
host's. The result and the gradients of everything that is timed are compared with the unfused ones.

Memory is the peak of a step, with its inputs and the gradient that it is given. What is kept about
the graph comes on top: the graph with self-loops, its transpose and their plans.
"""

from __future__ import annotations

import argparse
import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch_geometric
from torch.nn import functional

import hopkit
import workloads
from hopkit.torch import GATConv
from hopkit.torch._convolutions import with_a_loop_on_each_row
from hopkit.torch._scores import with_node_scores
from report import Row, build_graph, describe_machine, parse_options, print_table, require
from timing import median_call_ms

INPUTS, HEADS, WIDTH = 128, 8, 16
TOLERANCE = 1e-3
# PyG rounds scores differently, and one on the other side of 0 changes the slope of its whole edge.
PYG_TOLERANCE = 1e-2

# Gives the result, and then the gradients.
Step = Callable[[], Sequence[Any]]


@dataclass
class Measured:
    ms: float
    step_gb: float
    kept_gb: float


def with_gradients(forward: Callable[[], Any], leaves: Sequence[Any], grad: Any) -> Step:
    def step() -> Sequence[Any]:
        out = forward()
        return out.detach(), *torch.autograd.grad(out, leaves, grad)

    return step


def measure(
    label: str,
    step: Step,
    given: Sequence[Any],
    expected: Sequence[Any],
    tolerance: float = TOLERANCE,
) -> Measured:
    """`given` are the step's inputs. Its first run makes what is kept about the graph."""
    device = given[0].device.type
    gc.collect()
    before = torch.cuda.memory_allocated()
    errors = [
        float((got - wanted).norm() / wanted.norm())
        for got, wanted in zip(step(), expected, strict=True)
    ]
    require(all(error <= tolerance for error in errors), f"{label} is wrong by {errors}")
    kept = peak = torch.cuda.memory_allocated()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        step()
        peak = torch.cuda.max_memory_allocated() + sum(each.nbytes for each in given)
    return Measured(median_call_ms(device, step), (peak - kept) / 1e9, (kept - before) / 1e9)


def compare(
    name: str,
    source: workloads.Graph,
    fused: Callable[[hopkit.Graph], Step],
    unfused: Callable[[hopkit.Graph], Step],
    given: Sequence[Any],
) -> tuple[Row, Sequence[Any]]:
    """A row of the table, and the unfused results."""

    def graph() -> hopkit.Graph:
        return hopkit.Graph.from_csr(source.indptr, source.indices, source.num_cols)

    expected = unfused(graph())()
    slow = measure(f"{name}, unfused", unfused(graph()), given, expected)
    quick = measure(f"{name}, quick", fused(graph()), given, expected)
    thorough = measure(f"{name}, thorough", fused(graph().with_thorough_plan()), given, expected)
    row: Row = {
        "graph": name,
        "quick ms": quick.ms,
        "thorough ms": thorough.ms,
        "unfused ms": slow.ms,
        "speed-up, quick": slow.ms / quick.ms,
        "speed-up, thorough": slow.ms / thorough.ms,
    }
    if given[0].is_cuda:
        row["fused GB"] = max(quick.step_gb, thorough.step_gb)
        row["unfused GB"] = slow.step_gb
        row["kept about the graph, GB"] = thorough.kept_gb
    return row, expected


def unfused_gat(layer: GATConv, graph: hopkit.Graph, x: Any) -> Any:
    edges, h = with_a_loop_on_each_row(graph), layer.lin(x).unflatten(1, (HEADS, WIDTH))
    h, sources, destinations = with_node_scores(h, layer.att_src, layer.att_dst)
    if graph.num_rows != graph.num_cols:
        destinations = destinations[: graph.num_rows]
    scores = hopkit.sddmm(edges, sources, destinations, "add")
    shares = hopkit.edge_softmax(edges, functional.leaky_relu_(scores, layer.negative_slope))
    return hopkit.spmm(edges, h, shares[:, :, None]).flatten(1) + layer.bias


def leaves_of(layer: Any, x: Any) -> list[Any]:
    return [x, *(parameter for _, parameter in sorted(layer.named_parameters()))]


def pyg_step(layer: GATConv, source: workloads.Graph, x: Any, grad: Any) -> Step:
    theirs = torch_geometric.nn.GATConv(INPUTS, WIDTH, HEADS, add_self_loops=False).to(x.device)
    theirs.load_state_dict(layer.state_dict())
    graph = hopkit.Graph.from_csr(source.indptr, source.indices, source.num_cols, check=False)
    rows, cols = with_a_loop_on_each_row(graph).to_coo()
    edges = torch.stack([cols, rows])[:, rows >= 0].long()

    def forward() -> Any:
        is_square = source.num_rows == source.num_cols
        return theirs(x if is_square else (x, x[: source.num_rows]), edges)

    return with_gradients(forward, leaves_of(theirs, x), grad)


def measure_gat(name: str, source: workloads.Graph) -> tuple[Row, Row | None]:
    """The row beside the unfused layer, and that beside PyG's if it fits."""
    device = source.indices.device
    layer = GATConv(INPUTS, WIDTH, HEADS).to(device)
    x = torch.randn(source.num_cols, INPUTS, device=device, requires_grad=True)
    grad = torch.randn(source.num_rows, HEADS * WIDTH, device=device)
    leaves = leaves_of(layer, x)
    row, expected = compare(
        name,
        source,
        lambda graph: with_gradients(partial(layer, graph, x), leaves, grad),
        lambda graph: with_gradients(partial(unfused_gat, layer, graph, x), leaves, grad),
        (x, grad),
    )
    # It holds the gathered sources, the messages and their gradient at once.
    pyg_bytes = 3 * source.num_edges * grad[0].nbytes
    if x.is_cuda and pyg_bytes > torch.cuda.mem_get_info()[1]:
        print(f"{name}: PyG would need over {pyg_bytes / 1e9:.0f} GB.")
        return row, None
    try:
        peer = measure(
            f"{name}, PyG", pyg_step(layer, source, x, grad), (x, grad), expected, PYG_TOLERANCE
        )
    except torch.cuda.OutOfMemoryError:
        print(f"{name}: PyG is out of memory")
        return row, None
    beside: Row = {key: row[key] for key in ("graph", "quick ms", "thorough ms")}
    beside["PyG ms"] = peer.ms
    beside |= {f"speed-up, {plan}": peer.ms / row[f"{plan} ms"] for plan in ("quick", "thorough")}
    if x.is_cuda:
        beside |= {"fused GB": row["fused GB"], "PyG GB": peer.step_gb}
    return row, beside


def unfused_dot(graph: hopkit.Graph, q: Any, k: Any, v: Any) -> Any:
    """The queries are scaled, since they are fewer than the scores."""
    return hopkit.spmm(
        graph, v, hopkit.edge_softmax(graph, hopkit.sddmm(graph, k, q * WIDTH**-0.5))
    )


def measure_dot(name: str, source: workloads.Graph) -> Row:
    q, k, v, grad = (
        torch.randn(count, HEADS, WIDTH, device=source.indices.device)
        for count in (source.num_rows, source.num_cols, source.num_cols, source.num_rows)
    )
    leaves = [each.requires_grad_() for each in (q, k, v)]
    return compare(
        name,
        source,
        lambda graph: with_gradients(partial(hopkit.dot_attention, graph, *leaves), leaves, grad),
        lambda graph: with_gradients(partial(unfused_dot, graph, *leaves), leaves, grad),
        (*leaves, grad),
    )[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options = parse_options(parser, workloads.NAMES, cpu_scale=0.005)
    torch.manual_seed(options.seed)
    gc.freeze()  # or each collection would search all of PyG and torch
    gat, pyg, dot = [], [], []
    for name in options.graphs:
        source = build_graph(name, options)
        row, beside = measure_gat(name, source)
        gat.append(row)
        pyg += [beside] if beside else []
        dot.append(measure_dot(name, source))
    hopkit.check()

    versions = f"torch {torch.__version__}, PyG {torch_geometric.__version__}"
    print(f"\n{describe_machine(options.device)}; {versions}; graphs at scale {options.scale:g}.")
    print_table("A GAT layer, forward and backward, fused and unfused:", gat)
    if pyg:
        print_table("The same layer beside PyG's GATConv:", pyg)
    print_table(f"Dot-product attention, {HEADS} heads of {WIDTH}, forward and backward:", dot)


if __name__ == "__main__":
    main()
