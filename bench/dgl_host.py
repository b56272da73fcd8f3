"""Times the same DGL programs on the CPU with and without hopkit.dgl.enable().

DGL is at its best: libxsmm is on, every format is built beforehand, and each program is warm. Every
result is checked, and so is that hopkit passed no call on. Prints Markdown tables.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import hopkit.dgl
import workloads
from report import Row, build_graph, describe_machine, parse_options, print_table, require
from timing import Work, median_ms

dgl: Any = importlib.import_module("dgl")

WIDTH, NUM_HEADS, FANOUT = 128, 4, 10
MAX_TURNS, SECONDS_FOR_TURNS = 5, 3
BATCHES, SMALL_NODES, SMALL_EDGES = (1024, 100_000), 100, 1000

# Whether hopkit's result, the second, may stand for DGL's.
Check = Callable[[Any, Any], bool]


@contextlib.contextmanager
def with_hopkit() -> Iterator[None]:
    hopkit.dgl.enable()
    yield
    hopkit.dgl.disable()
    counts = hopkit.dgl.counts(reset=True)
    require(counts.served and not counts.passed_on, f"hopkit did not serve every call: {counts}")


def is_close(theirs: Any, ours: Any) -> bool:
    """To rounding, which in a sum follows its largest terms."""
    margin = 1e-4 * float(theirs.detach().nan_to_num(0, 0, 0).abs().max())
    return bool(theirs.shape == ours.shape and torch.allclose(ours, theirs, rtol=0, atol=margin))


def compare(name: str, work: Work, agree: Check = is_close) -> Row:
    """The sides take turns, so that a drift of the machine's speed meets both."""
    expected = work()
    with with_hopkit():
        require(agree(expected, work()), f"{name}: the results differ")
    del expected
    theirs: list[float] = []
    ours, deadline = [], time.monotonic() + SECONDS_FOR_TURNS
    while len(theirs) < MAX_TURNS and time.monotonic() < deadline:
        theirs.append(median_ms("cpu", work))
        with with_hopkit():
            ours.append(median_ms("cpu", work))
    before, after = statistics.median(theirs), statistics.median(ours)
    return {"program": name, "DGL ms": before, "with hopkit ms": after, "speed-up": before / after}


def prepared(src: Any, dst: Any, num_nodes: int) -> Any:
    graph = dgl.graph((src.long(), dst.long()), num_nodes=num_nodes)
    graph.create_formats_()
    return graph


def training_step(layer: Any, graph: Any, x: Any) -> Work:
    """Gives the gradient of the features."""
    x = x.detach().requires_grad_()
    return lambda: torch.autograd.grad(layer(graph, x).square().sum(), x)[0]


def measure_copies(graph: Any) -> list[Row]:
    x = torch.randn(graph.num_nodes(), WIDTH)
    learnt = x.detach().requires_grad_()
    return [
        compare("sum", partial(dgl.ops.copy_u_sum, graph, x)),
        compare("max", partial(dgl.ops.copy_u_max, graph, x)),
        compare("max, keeping its winners", partial(dgl.ops.copy_u_max, graph, learnt)),
    ]


def measure_edge_values(graph: Any) -> list[Row]:
    """The programs that the order of the edges matters to."""
    x, w = torch.randn(graph.num_nodes(), WIDTH), torch.rand(graph.num_edges(), 1)
    heads, scores = x[:, :NUM_HEADS].contiguous(), torch.randn(graph.num_edges(), NUM_HEADS)
    return [
        compare("weighted sum", partial(dgl.ops.u_mul_e_sum, graph, x, w)),
        compare("u_dot_v", partial(dgl.ops.u_dot_v, graph, x, x)),
        compare(f"u_add_v, width {NUM_HEADS}", partial(dgl.ops.u_add_v, graph, heads, heads)),
        compare(f"edge softmax, width {NUM_HEADS}", partial(dgl.ops.edge_softmax, graph, scores)),
    ]


def measure_layers(graph: Any) -> list[Row]:
    x = torch.randn(graph.num_nodes(), WIDTH)
    layers = (
        dgl.nn.GraphConv(WIDTH, WIDTH, allow_zero_in_degree=True),
        dgl.nn.GATConv(WIDTH, WIDTH // NUM_HEADS, NUM_HEADS, allow_zero_in_degree=True),
    )
    return [
        compare(f"{type(layer).__name__}, forward and backward", training_step(layer, graph, x))
        for layer in layers
    ]


def measure_messages(graph: Any) -> list[Row]:
    return measure_copies(graph) + measure_edge_values(graph) + measure_layers(graph)


def are_alike(graph: Any, targets: Any, theirs: Any, ours: Any) -> bool:
    """The draws differ. Our sample must hold distinct edges of the targets, and about as many."""
    ids, (src, dst) = ours[0].edata[dgl.EID], ours[0].edges()
    return (
        all(map(torch.equal, graph.find_edges(ids), (src, dst)))
        and bool(torch.isin(dst, targets).all())
        and len(ids.unique()) == len(ids)
        and 0.8 < len(ids) / theirs[0].num_edges() < 1.25
    )


def measure_labor(graph: Any, targets: Any) -> list[Row]:
    key = dgl.backend.to_dgl_nd(torch.tensor([1]))
    sample = partial(graph.sample_labors, targets, FANOUT, random_seed=key)
    return [
        compare(
            f"{name}, {len(targets):,} targets",
            partial(sample, importance_sampling=rounds),
            partial(are_alike, graph, targets),
        )
        for name, rounds in (("LABOR-0", 0), ("LABOR to convergence", -1))
    ]


def main() -> None:
    options = parse_options(argparse.ArgumentParser(description=__doc__), (), cpu_scale=1)
    require(options.device == "cpu", "hopkit.dgl serves only the CPU; pass --device cpu")
    dgl.utils.set_num_threads(options.threads)
    dgl.use_libxsmm(True)
    torch.manual_seed(options.seed)
    arxiv = build_graph("arxiv", options)
    src, dst, order = arxiv.indices, arxiv.rows(), torch.randperm(arxiv.num_edges)
    graph = prepared(src, dst, arxiv.num_rows)
    ends = torch.randint(SMALL_NODES, (2, SMALL_EDGES))
    small = prepared(ends[0], ends[1], SMALL_NODES)

    print(f"{describe_machine('cpu')}; torch {torch.__version__}, DGL {dgl.__version__}.")
    print(f"arxiv at scale {options.scale:g}, seed {options.seed}; width {WIDTH}; int64 ids.")
    print_table("Edges in order of destination:", measure_messages(graph))
    shuffled = prepared(src[order], dst[order], arxiv.num_rows)
    print_table("Edges shuffled:", measure_edge_values(shuffled))
    batches = (workloads.seeds(arxiv, count, options.seed).long() for count in BATCHES)
    samples = [row for targets in batches for row in measure_labor(graph, targets)]
    print_table(f"sample_labors at fanout {FANOUT}:", samples)
    rows = measure_messages(small) + measure_labor(small, torch.arange(50))
    print_table(f"{SMALL_NODES} nodes and {SMALL_EDGES:,} edges:", rows)


if __name__ == "__main__":
    main()
