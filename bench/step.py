"""Times hopkit's share of a mini-batch training step, and prints a Markdown table.

The step is that of a three-layer GraphSAGE with means, on LABOR-0 blocks: 1,024 targets, fanout 10,
width 128, f32. hopkit's share is the step without its gather of features and its dense layers, so
each mean feeds the next. The features need no gradient, so the outermost block is not transposed.

The step is cut off after sampling, after a forward pass under no_grad, after one that prepares for
the gradient, and at its end. Each is timed from an idle GPU with an empty L2, so the host's time
counts, and a part is the difference between two of them. "Eager" has exact sizes, for which it
waits. "Padded" has capacities half as large again as the largest of eight other batches needs, and
"replayed" is that as a CUDA graph. "One thread" keeps torch from handing the backward pass to a
thread of its own, which a whole step pays for once, with or without hopkit. All are compared
with a reference in plain torch.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import hopkit
import workloads
from hopkit.torch import BlockSampler, SAGEConv
from report import Row, build_graph, describe_machine, parse_options, print_table, require
from timing import median_call_ms

NUM_TARGETS, FANOUTS, WIDTH, KEY = 1024, (10, 10, 10), 128, 0
PARTS = ("sampling", "forward", "transposes", "backward")

Blocks = Sequence[hopkit.Block[Any]]


@dataclass
class Case:
    sampler: BlockSampler
    targets: Any
    features: Any
    """Its first rows stand for those that a step would gather."""
    grad: Any

    def exact(self) -> Blocks:
        return self.sampler(self.targets, KEY).blocks

    def padded(self, key: Any, room: Sequence[dict[str, Any]]) -> Blocks:
        nodes, blocks = self.targets, list[hopkit.Block[Any]]()
        for layer, fanout in enumerate(FANOUTS):
            graph = self.sampler.graph
            blocks.insert(
                0, hopkit.sample_block(graph, nodes, fanout, key, layer=layer, **room[layer])
            )
            nodes = blocks[0].nodes
        return blocks

    def share(self, sample: Callable[[], Blocks], last_part: str, mean: Callable[..., Any]) -> Any:
        """In the end, the result and the gradient of the first layer's output."""
        outer, *inner = sample()
        if last_part == "sampling":
            return None
        out = hidden = mean(outer.graph, self.features[: outer.graph.num_cols])
        hidden.requires_grad_(last_part != "forward")
        for block in inner:
            out = mean(block.graph, out)
        if last_part != "backward":
            return None
        return out.detach(), torch.autograd.grad(out, hidden, self.grad)[0]


def hopkit_mean(graph: hopkit.Graph, x: Any) -> Any:
    return hopkit.spmm(graph, x, reduce="mean")


def torch_mean(graph: hopkit.Graph, x: Any) -> Any:
    degrees = graph.indptr.diff().long()
    sums = x.new_zeros(graph.num_rows, WIDTH)
    sums = sums.index_add(0, torch.repeat_interleave(degrees), x[graph.indices])
    return sums / degrees.clamp(min=1)[:, None]


def capacities(sampler: BlockSampler, source: workloads.Graph) -> list[dict[str, Any]]:
    """From the targets outwards."""
    batches = workloads.seeds(source, 8 * NUM_TARGETS, seed=1).split(NUM_TARGETS)
    drawn = [sampler(targets, key + 1).blocks[::-1] for key, targets in enumerate(batches)]
    return [
        {
            "node_capacity": max(block.graph.num_cols for block in blocks) * 3 // 2,
            "edge_capacity": max(block.graph.num_edges for block in blocks) * 3 // 2,
        }
        for blocks in zip(*drawn, strict=True)
    ]


def captured(work: Callable[[], Any]) -> Callable[[], Any]:
    side, recording = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(recording):
        results = work()

    def replay() -> Any:
        recording.replay()
        return results

    return replay


def measure(name: str, how: str, case: Case, sample: Callable[[], Blocks]) -> Row:
    row: Row = {"graph": name, "how": how}
    so_far = 0.0
    for part in PARTS:
        work: Callable[[], Any] = partial(case.share, sample, part, hopkit_mean)
        work = captured(work) if how == "replayed" else work
        ms = median_call_ms(case.features.device.type, work)
        row[f"{part} ms"], so_far = ms - so_far, ms
    for got, wanted in zip(work(), case.share(case.exact, "backward", torch_mean), strict=True):
        is_close = (got[: len(wanted)] - wanted).norm() <= 1e-5 * wanted.norm()
        require(is_close and not got[len(wanted) :].any(), f"{name}, {how}: the step is wrong")
    return row | {"in all, ms": so_far}


def whole_step_ms(case: Case) -> float:
    """Eager, with the gather and the dense layers, but with no optimiser."""
    layers = torch.nn.ModuleList(SAGEConv(WIDTH, WIDTH) for _ in FANOUTS).to(case.features.device)

    def step() -> object:
        blocks = case.exact()
        x = case.features[blocks[0].nodes]
        for layer, block in zip(layers, blocks, strict=True):
            x = layer(block.graph, x).relu()
        return torch.autograd.grad(x, list(layers.parameters()), case.grad)

    return median_call_ms(case.features.device.type, step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options = parse_options(parser, ("products",), cpu_scale=0.02)
    torch.manual_seed(options.seed)
    rows = []
    for name in options.graphs:
        source = build_graph(name, options)
        sampler = BlockSampler(hopkit.Graph.from_csr(source.indptr, source.indices), FANOUTS)
        room = capacities(sampler, source)
        features, grad = (
            torch.randn(count, WIDTH, device=options.device)
            for count in (max(source.num_rows, room[-1]["node_capacity"]), NUM_TARGETS)
        )
        case = Case(sampler, workloads.seeds(source, NUM_TARGETS), features, grad)
        padded = partial(case.padded, torch.tensor([KEY], device=options.device), room)
        rows += [measure(name, "eager", case, case.exact), measure(name, "padded", case, padded)]
        if options.device == "cuda":
            with torch.autograd.set_multithreading_enabled(False):
                rows.append(measure(name, "eager, one thread", case, case.exact))
                rows.append(measure(name, "padded, one thread", case, padded))
            rows.append(measure(name, "replayed", case, padded))
        sizes = [(block.graph.num_cols, block.graph.num_edges) for block in case.exact()]
        print(f"{name}: the blocks' sources and edges are {sizes}")
        print(f"{name}: with its dense layers, an eager step takes {whole_step_ms(case):.3g} ms")
    hopkit.check()

    versions = f"torch {torch.__version__}"
    print(f"\n{describe_machine(options.device)}; {versions}; graphs at scale {options.scale:g}.")
    print_table(f"hopkit's share of a GraphSAGE step for {NUM_TARGETS} targets:", rows)


if __name__ == "__main__":
    main()
