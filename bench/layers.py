"""Counts the vertices and edges that each sampler touches in three layers, as Table 2 of the LABOR
paper does. Prints a Markdown table, and with --plot draws it, which needs matplotlib.
"""

from __future__ import annotations

import argparse
import importlib
from pathlib import Path
from typing import Any

import torch

import hopkit
import workloads
from report import Row, build_graph, parse_options, print_table

NUM_TARGETS, FANOUT, NUM_LAYERS, NUM_BATCHES = 1000, 10, 3, 20
LAYERS = range(1, NUM_LAYERS + 1)

SAMPLERS: dict[str, dict[str, Any]] = {
    "neighbors": {"method": "neighbors"},
    "LABOR-0": {},
    "LABOR-1": {"importance_rounds": 1},
    "LABOR-*": {"importance_rounds": -1},
}


def mean_sizes(
    graph: workloads.Graph, batches: list[torch.Tensor], arguments: dict[str, Any]
) -> Row:
    """A layer's vertices include its targets."""
    totals = {f"{what} {layer}": 0 for what in ("vertices", "edges") for layer in LAYERS}
    for key, nodes in enumerate(batches):
        for layer in LAYERS:
            batch_of = (graph.indptr, graph.indices, nodes, FANOUT, key)
            block = hopkit.call("sample.block", *batch_of, layer=layer, **arguments)
            nodes = block.nodes
            totals[f"vertices {layer}"] += len(nodes)
            totals[f"edges {layer}"] += len(block.out_indices)
    return {name: round(total / NUM_BATCHES) for name, total in totals.items()}


def plot(tables: dict[str, list[Row]], path: Path) -> None:
    pyplot: Any = importlib.import_module("matplotlib.pyplot")
    # Text stays text, and equal figures give equal files.
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "hopkit"})
    size = (4 * len(tables), 3.2)
    figure, axes = pyplot.subplots(1, len(tables), figsize=size, squeeze=False, layout="tight")
    for panel, (name, rows) in zip(axes[0], tables.items(), strict=True):
        for row, marker in zip(rows, "os^D", strict=True):
            thousands = [NUM_TARGETS / 1e3] + [row[f"vertices {layer}"] / 1e3 for layer in LAYERS]
            panel.plot(thousands, marker=marker, markersize=4, label=row["sampler"])
        panel.set(title=name, xlabel="layer", ylabel="vertices, thousands", xticks=[0, *LAYERS])
        panel.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="an SVG or PNG file to write")
    options = parse_options(parser, ("reddit", "products"), cpu_scale=1)
    tables = {}
    for name in options.graphs:
        graph = build_graph(name, options)
        batches = [workloads.seeds(graph, NUM_TARGETS, seed) for seed in range(NUM_BATCHES)]
        tables[name] = [
            {"graph": name, "sampler": sampler} | mean_sizes(graph, batches, arguments)
            for sampler, arguments in SAMPLERS.items()
        ]
    title = f"{NUM_TARGETS} targets, fanout {FANOUT}; means of {NUM_BATCHES} batches:"
    print_table(title, [row for rows in tables.values() for row in rows])
    if options.plot:
        plot(tables, options.plot)


if __name__ == "__main__":
    main()
