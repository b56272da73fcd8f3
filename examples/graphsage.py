"""Classifies nodes with GraphSAGE, trained on mini-batches that LABOR samples.

python examples/graphsage.py [--data facebook_pages.npz] [--method labor|neighbors|full]
"""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

import graph_data
import hopkit
from hopkit.torch import BlockLoader, BlockSampler, SAGEConv
from torch_jobs import Task, descend, fit, graph_on, parser

Method = Literal["labor", "neighbors", "full"]

WIDTH, FANOUTS, BATCH_SIZE, EPOCHS, LEARNING_RATE = 128, (10, 10), 1_024, 30, 0.01
GENERATED = {"num_nodes": 6_000, "num_train": 3_000}


class GraphSAGE(nn.Module):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.first = SAGEConv(WIDTH, WIDTH)
        self.second = SAGEConv(WIDTH, num_classes)
        self.dropout = nn.Dropout(0.5)

    def forward(self, graphs: Sequence[hopkit.Graph], x: Tensor) -> Tensor:
        """Takes a graph for each layer: a batch's blocks, or the whole graph twice."""
        return self.second(graphs[1], self.dropout(self.first(graphs[0], x).relu()))


def dense_features(words: hopkit.Graph) -> Tensor:
    """Each bag of words along about its `WIDTH` main directions, found by subspace iteration."""
    basis = torch.randn(words.num_cols, WIDTH, generator=torch.Generator().manual_seed(0))
    for _ in range(4):
        basis = torch.linalg.qr(hopkit.spmm(words.transpose(), hopkit.spmm(words, basis))).Q
    x = hopkit.spmm(words, basis)
    return (x - x.mean(0)) / x.std()


def train(data: graph_data.Labelled, device: str, epochs: int, seed: int, method: Method) -> float:
    torch.manual_seed(seed)
    graph, x = graph_on(device, data.graph), dense_features(graph_on("cpu", data.words)).to(device)
    model = GraphSAGE(data.num_classes).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    task = Task(data, device, lambda: model([graph, graph], x))
    if method == "full":
        # An epoch is one step here, so it takes as many as the mini-batches get.
        steps = epochs * -(-len(data.train) // BATCH_SIZE)
        return fit(model, lambda: descend(optimizer, task.loss()), task.accuracy_on, steps)

    sampler = BlockSampler(graph, FANOUTS, method=method)
    loader = BlockLoader(sampler, task.splits["train"], BATCH_SIZE, shuffle=True)

    def train_epoch() -> Tensor:
        losses = []
        for batch in loader:
            logits = model([block.graph for block in batch.blocks], x[batch.nodes])
            loss = nn.functional.cross_entropy(logits, task.labels[batch.targets])
            losses.append(descend(optimizer, loss))
        return torch.stack(losses).mean()

    return fit(model, train_epoch, task.accuracy_on, epochs)


def main() -> None:
    arguments = parser(__doc__, epochs=EPOCHS)
    arguments.add_argument("--method", choices=["labor", "neighbors", "full"], default="labor")
    options = arguments.parse_args()
    data = graph_data.labelled(options.data, **GENERATED)
    train(data, options.device, options.epochs, options.seed, options.method)


if __name__ == "__main__":
    main()
