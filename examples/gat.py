"""Classifies nodes with a GAT, by the recipe of Velickovic et al. (2018).

python examples/gat.py [--data cora.npz] [--runs 5]
"""

import torch
from torch import Tensor, nn

import graph_data
import hopkit
from hopkit.torch import GATConv, SparseFeatures
from torch_jobs import Task, descend, fit, graph_on, over_seeds, parser, word_shares


class GAT(nn.Module):
    def __init__(self, num_words: int, num_classes: int) -> None:
        super().__init__()
        self.first = GATConv(num_words, 8, heads=8, dropout=0.6)
        self.second = GATConv(8 * 8, num_classes, dropout=0.6)
        self.dropout = nn.Dropout(0.6)

    def forward(self, graph: hopkit.Graph, x: SparseFeatures) -> Tensor:
        hidden = self.first(graph, SparseFeatures(x.graph, self.dropout(x.values)))
        return self.second(graph, self.dropout(nn.functional.elu(hidden)))


def train(data: graph_data.Labelled, device: str, epochs: int, seed: int) -> float:
    torch.manual_seed(seed)
    graph, words = graph_on(device, data.graph), graph_on(device, data.words)
    x = SparseFeatures(words, word_shares(words))
    model = GAT(words.num_cols, data.num_classes).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)
    task = Task(data, device, lambda: model(graph, x))
    return fit(model, lambda: descend(optimizer, task.loss()), task.accuracy_on, epochs)


def main() -> None:
    over_seeds(train, parser(__doc__, epochs=500))


if __name__ == "__main__":
    main()
