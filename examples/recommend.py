"""Recommends items with PinSAGE (Ying et al., 2018), and compares it with the most popular ones.

    python examples/recommend.py [--data gowalla.npz]

An item's vector comes from those that walks from it visit most, and a user's is the mean of their
items'. Each epoch hides half of the pairs, and learns to tell them from random items.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

import graph_data
import hopkit
from hopkit import Graph
from hopkit.torch import PinSAGEConv
from torch_jobs import descend, fingerprint, graph_on, parser

WIDTH, NUM_NEGATIVES, TEMPERATURE, TOP = 64, 512, 0.05, 20


class PinSAGE(nn.Module):
    def __init__(self, num_items: int) -> None:
        super().__init__()
        self.items = nn.Parameter(0.1 * torch.randn(num_items, WIDTH))
        self.layers = nn.ModuleList(PinSAGEConv(WIDTH, WIDTH) for _ in range(2))
        self.head = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, neighbors: Graph, visits: Tensor) -> Tensor:
        x = self.items
        for layer in self.layers:
            x = layer(neighbors, x, visits)
        # After a ReLU all items point much the same way, which centring undoes.
        return nn.functional.normalize(self.head(x - x.mean(0)))


def find_neighbors(pairs: Graph, key: int) -> tuple[Graph, Tensor]:
    """For each item, the ten that walks by way of users reach most often, and how often."""
    num_items = pairs.num_cols
    items = torch.arange(num_items, device=pairs.device)
    found = hopkit.pinsage_neighbors(
        pairs.transpose(), items, key, back=pairs, num_walks=100, num_traversals=2, k=10
    )
    return Graph.from_coo(found.dst, found.src, num_items, num_items), found.visits


def loss_of(pairs: Graph, items: Tensor) -> Tensor:
    """The cross-entropy of each hidden pair among its user's pairs with some random items."""
    shown = torch.rand(pairs.num_edges, device=items.device).round()
    users = nn.functional.normalize(hopkit.spmm(pairs, items, shown)) / TEMPERATURE
    negatives = items[torch.randperm(len(items), device=items.device)[:NUM_NEGATIVES]]
    rivals = (users @ negatives.T).logsumexp(1)
    scores = hopkit.sddmm(pairs, items, users).squeeze(1)
    margins = hopkit.sddmm(pairs, rivals, scores, "sub", lhs_target="v", rhs_target="e")
    return (nn.functional.softplus(margins) * (1 - shown)).sum() / (1 - shown).sum()


def recall(known: Graph, test: Graph, score: Callable[[Tensor], Tensor]) -> float:
    """The share of a user's test items among their best-scored new ones, averaged over users."""
    hits = []
    for users in torch.arange(known.num_rows, device=known.device).split(1_024):
        old, new = (hopkit.sample_neighbors(pairs, users, -1, key=0) for pairs in (known, test))
        scores = score(users)
        scores[old.rows - users[0], old.cols] = -torch.inf
        wanted = torch.zeros_like(scores, dtype=torch.bool)
        wanted[new.rows - users[0], new.cols] = True
        hits.append(wanted.gather(1, scores.topk(TOP).indices).sum(1))
    return float((torch.cat(hits) / test.degrees()).nanmean())


def train(
    data: graph_data.Interactions, device: str, epochs: int, seed: int
) -> tuple[float, float]:
    torch.manual_seed(seed)
    pairs, test = graph_on(device, data.train), graph_on(device, data.test)
    neighbors, visits = find_neighbors(pairs, key=seed)
    model = PinSAGE(pairs.num_cols).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(1, epochs + 1):
        loss = descend(optimizer, loss_of(pairs, model(neighbors, visits)))
        if epoch % max(1, epochs // 10) == 0:
            print(f"epoch {epoch:4}: loss {loss.item():.4f}", flush=True)

    items = model(neighbors, visits).detach()
    tastes = hopkit.spmm(pairs, items, reduce="mean")
    popularity = pairs.transpose().degrees().float()
    learned = recall(pairs, test, lambda users: tastes[users] @ items.T)
    baseline = recall(pairs, test, lambda users: popularity.repeat(len(users), 1))
    print(f"recall@{TOP} {learned:.4f}, most popular {baseline:.4f}, weights {fingerprint(model)}")
    return learned, baseline


def main() -> None:
    options = parser(__doc__, epochs=300).parse_args()
    train(graph_data.interactions(options.data), options.device, options.epochs, options.seed)


if __name__ == "__main__":
    main()
