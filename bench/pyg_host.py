"""Times one unmodified PyG training step with and without hopkit, and prints Markdown tables.

The model is PyG's own, with three layers. Each form of graph comes in two variants: PyG gets the
faster, and hopkit the first. "new_edge_index" is a fresh tensor in each step, as a mini-batch is.
The logits and gradients of both sides are compared.
"""

from __future__ import annotations

import argparse
import copy
import dataclasses
import gc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch_geometric
from torch_geometric.nn import GAT, GCN, GraphSAGE

import hopkit.pyg
import workloads
from report import Row, build_square_graph, describe_machine, parse_options, print_table, require
from timing import median_call_ms

NUM_LAYERS, NUM_CLASSES = 3, 47
MODELS: dict[str, Callable[..., Any]] = {
    "GCN": GCN,
    "GCN, cached": partial(GCN, cached=True),
    "GraphSAGE": GraphSAGE,
    "GraphSAGE, max": partial(GraphSAGE, aggr="max"),
    "GAT": partial(GAT, heads=8),
}


def edge_indices(graph: workloads.Graph) -> Iterator[Any]:
    """Sorted by source, as PyG's data sets are, and then by destination. The graph is symmetric."""
    by_source = torch.stack([graph.rows(), graph.indices.long()])
    yield by_source
    yield by_source.flip(0)


def matrices(graph: workloads.Graph) -> Iterator[Any]:
    """With the ids of ToSparseTensor, and then with narrow ones."""
    for dtype in (torch.int64, torch.int32):
        ones = torch.ones_like(graph.indices, dtype=torch.float32)
        ids = graph.indptr.to(dtype), graph.indices.to(dtype)
        yield torch.sparse_csr_tensor(*ids, ones, (graph.num_rows, graph.num_cols))


FORMS = {"edge_index": edge_indices, "matrix": matrices, "new_edge_index": edge_indices}


@dataclasses.dataclass
class Measured:
    ms: float
    gib: float
    results: list[Any]


def measure(model: Any, x: Any, y: Any, graph: Any, is_new: bool) -> Measured:
    median_call_ms(x.device.type, list)  # the timer's own memory must not count
    model, before = copy.deepcopy(model), torch.cuda.memory_allocated()
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)

    def step() -> Any:
        optimizer.zero_grad()
        logits = model(x, graph.clone() if is_new else graph)
        torch.nn.functional.cross_entropy(logits, y).backward()
        optimizer.step()
        return logits.detach()

    results = [
        step()[::16].clone(),
        torch.cat([each.grad.flatten() for each in model.parameters()]),
    ]
    if x.is_cuda:
        torch.cuda.reset_peak_memory_stats()
    ms = median_call_ms(x.device.type, step)
    return Measured(ms, (torch.cuda.max_memory_allocated() - before) / 2**30, results)


def agree(ours: Measured, theirs: Measured) -> bool:
    """Gradients get more slack, since a ReLU or a max that rounding tips changes them outright."""
    pairs = zip(ours.results, theirs.results, (1e-4, 2e-2), strict=True)
    return all((one - other).norm() <= slack * other.norm() for one, other, slack in pairs)


def compare(label: Row, graph: workloads.Graph, form: str, width: int) -> Row | None:
    """None if PyG cannot run it."""
    device = graph.indices.device
    model = MODELS[label["model"]](width, width, NUM_LAYERS, NUM_CLASSES).to(device)
    x = torch.randn(graph.num_rows, width, device=device)
    run = partial(measure, model, x, torch.randint(NUM_CLASSES, (len(x),), device=device))
    hopkit.pyg.enable()
    ours = run(next(FORMS[form](graph)), form.startswith("new"))
    counts = hopkit.pyg.counts(reset=True)
    require(counts.served and not counts.passed_on, f"hopkit did not serve {label}: {counts}")
    hopkit.pyg.disable()
    peers, failure = [], ""
    for given in FORMS[form](graph):
        try:
            peers.append(run(given, form.startswith("new")))
            require(agree(ours, peers[-1]), f"the results differ on {label}, {form}")
        except (RuntimeError, NotImplementedError) as error:  # out of memory, or not offered
            failure = str(error).splitlines()[0][:50]
        gc.collect()
    if not peers:
        print(f"{label}, {form}: hopkit {ours.ms:.3g} ms, {ours.gib:.3g} GiB; PyG fails: {failure}")
        return None
    best = min(peers, key=lambda each: each.ms)
    row = label | {"hopkit ms": ours.ms, "PyG ms": best.ms, "speed-up": best.ms / ours.ms}
    return row | ({"hopkit GiB": ours.gib, "PyG GiB": best.gib} if x.is_cuda else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    options = parse_options(parser, ("arxiv", "products"), cpu_scale=0.01)
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
    torch.manual_seed(options.seed)
    tables: dict[str, list[Row]] = {form: [] for form in options.forms}
    for name in options.graphs:
        graph = build_square_graph(name, options)
        for form, rows in tables.items():
            for model in options.models:
                if not (form.startswith("new") and model.endswith("cached")):
                    label = {"graph": name, "model": model}
                    rows += filter(None, [compare(label, graph, form, options.width)])

    versions = f"torch {torch.__version__}, PyG {torch_geometric.__version__}"
    print(f"\n{describe_machine(options.device)}; {versions}; graphs at scale {options.scale:g}.")
    for form, rows in tables.items():
        if rows:
            print_table(f"A training step at width {options.width} ({form}):", rows)


if __name__ == "__main__":
    main()
