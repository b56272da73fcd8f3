"""Classifies nodes with a GCN, by the recipe of Kipf and Welling (2017).

python examples/gcn.py [--data cora.npz] [--runs 5]
"""

import torch
from torch import Tensor, nn

import graph_data
import hopkit
from hopkit.torch import GCNConv, SparseFeatures
from torch_jobs import Task, descend, fit, graph_on, over_seeds, parser, word_shares


class GCN(nn.Module):
    def __init__(self, num_words: int, num_classes: int) -> None:
        super().__init__()
        self.first = GCNConv(num_words, 16, bias=False)
        self.second = GCNConv(16, num_classes, bias=False)
        self.dropout = nn.Dropout(0.5)

    def forward(self, graph: hopkit.Graph, x: SparseFeatures) -> Tensor:
        hidden = self.first(graph, SparseFeatures(x.graph, self.dropout(x.values))).relu()
        return self.second(graph, self.dropout(hidden))


def train(data: graph_data.Labelled, device: str, epochs: int, seed: int) -> float:
    torch.manual_seed(seed)
    graph, words = graph_on(device, data.graph), graph_on(device, data.words)
    x = SparseFeatures(words, word_shares(words))
    model = GCN(words.num_cols, data.num_classes).to(device)
    decayed = {"params": model.first.parameters(), "weight_decay": 5e-4}
    optimizer = torch.optim.Adam([decayed, {"params": model.second.parameters()}], lr=0.01)
    task = Task(data, device, lambda: model(graph, x))
    return fit(
        model, lambda: descend(optimizer, task.loss()), task.accuracy_on, epochs, keep_best=False
    )


def main() -> None:
    over_seeds(train, parser(__doc__, epochs=200))


if __name__ == "__main__":
    main()
