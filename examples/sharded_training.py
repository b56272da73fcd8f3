"""Trains graphsage.py's model on a graph whose rows, features and labels are spread over the ranks.

    torchrun --standalone --nproc-per-node 2 examples/sharded_training.py [--data FILE]

The ranks split each batch, and average their gradients.
"""

import contextlib
import itertools
import os

import torch
import torch.distributed as dist
import torch.distributed.nn  # imported any later, it keeps the group alive; see docs/distributed.md
from torch import Tensor, nn

import graph_data
import hopkit
from graphsage import (
    BATCH_SIZE,
    EPOCHS,
    FANOUTS,
    GENERATED,
    LEARNING_RATE,
    GraphSAGE,
    dense_features,
)
from hopkit.distributed import Partition, ShardedGraph, ShardedTable, shard_csr
from torch_jobs import descend, fit, graph_on, parser


class Shards:
    """This rank's part of the data."""

    def __init__(self, data: graph_data.Labelled, device: str) -> None:
        # A job too large for this would cut its shards ahead of time, and load one per rank.
        graph, x = graph_on(device, data.graph), dense_features(graph_on("cpu", data.words))
        partition = Partition.by_remainder(graph.num_rows, dist.get_world_size())
        shard = shard_csr(graph.indptr, graph.indices, partition, dist.get_rank())
        own = partition.ids(dist.get_rank())
        self.graph = ShardedGraph(shard, partition)
        self.x = ShardedTable(x[own].to(device), partition)
        self.labels = ShardedTable(torch.as_tensor(data.labels)[own].to(device), partition)

    def predict(
        self, model: nn.Module, batch: Tensor, fanouts: tuple[int, ...], key: int
    ) -> tuple[Tensor, Tensor]:
        """The logits and the labels of this rank's share of the batch."""
        share = batch.tensor_split(dist.get_world_size())[dist.get_rank()]
        nodes = targets = share.to(self.x.local.device)
        graphs: list[hopkit.Graph] = []
        for layer, fanout in enumerate(fanouts):
            block = self.graph.sample_block(nodes, fanout, key, layer=layer)
            nodes, csr = block.nodes, (block.out_indptr, block.out_indices)
            graphs.insert(0, hopkit.Graph.from_csr(*csr, len(nodes), check=False))
        return model(graphs, self.x.pull(nodes)), self.labels.pull(targets)


def train(data: graph_data.Labelled, device: str, epochs: int, seed: int) -> None:
    shards = Shards(data, device)
    torch.manual_seed(seed + dist.get_rank())  # for dropout; the weights are rank 0's
    model = GraphSAGE(data.num_classes).to(device)
    replicas = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    common = torch.Generator().manual_seed(seed)  # all ranks draw the same batches and keys
    keys = itertools.count(int(torch.randint(2**62, (), generator=common)))

    def train_epoch() -> Tensor:
        order = torch.as_tensor(data.train)[torch.randperm(len(data.train), generator=common)]
        losses = []
        for batch in order.tensor_split(-(-len(order) // BATCH_SIZE)):
            logits, labels = shards.predict(replicas, batch, FANOUTS, next(keys))
            losses.append(descend(optimizer, nn.functional.cross_entropy(logits, labels)))
        return torch.stack(losses).mean()

    def accuracy_on(split: str) -> float:
        nodes = torch.as_tensor(getattr(data, split))
        with torch.no_grad():
            logits, labels = shards.predict(model, nodes, fanouts=(-1, -1), key=0)
        right = (logits.argmax(1) == labels).sum()
        dist.all_reduce(right)
        return 100 * int(right) / len(nodes)

    with contextlib.redirect_stdout(None) if dist.get_rank() else contextlib.nullcontext():
        fit(model, train_epoch, accuracy_on, epochs)


def main() -> None:
    arguments = parser(__doc__, epochs=EPOCHS)
    options = arguments.parse_args()
    if "LOCAL_RANK" not in os.environ:
        arguments.error("start it with torchrun --standalone --nproc-per-node 2")
    data = graph_data.labelled(options.data, **GENERATED)
    num_gpus = torch.cuda.device_count() if options.device == "cuda" else 0
    if num_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % num_gpus)
    # NCCL needs a GPU for each rank. With Gloo they can share one.
    dist.init_process_group("nccl" if num_gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    train(data, options.device, options.epochs, options.seed)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
