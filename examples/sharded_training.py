"""Learns the communities of a graph whose rows, labels and embeddings are spread over the ranks.

    torchrun --standalone --nproc-per-node 2 examples/sharded_training.py [--device cuda]

A node's logits are the mean embedding of its sampled neighbours.
"""

import argparse
import os

import torch
import torch.distributed as dist

import hopkit
from hopkit.distributed import Partition, ShardedGraph, ShardedTable, shard_csr

NUM_NODES, NUM_CLASSES, DEGREE = 20_000, 8, 30
NUM_TEST_NODES, BATCH_SIZE, FANOUT, LEARNING_RATE = 2_000, 1_024, 10, 5.0


def generate(device: torch.device) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A CSR and its labels, the same on every rank. Half the edges stay within their class."""
    torch.manual_seed(0)
    labels = torch.arange(NUM_NODES) % NUM_CLASSES
    sources = torch.randint(NUM_NODES, (NUM_NODES, DEGREE))
    sources[:, ::2] += labels[:, None] - labels[sources[:, ::2]]
    indptr = torch.arange(NUM_NODES + 1) * DEGREE
    return indptr.to(device), sources.flatten().to(device), labels.to(device)


class Model:
    def __init__(self, device: torch.device) -> None:
        # A job too large for this would cut its shards ahead of time, and load one per rank.
        indptr, indices, labels = generate(device)
        partition, rank = Partition.by_remainder(NUM_NODES, dist.get_world_size()), dist.get_rank()
        own = partition.ids(rank, device)
        self.graph = ShardedGraph(shard_csr(indptr, indices, partition, rank), partition)
        self.labels = ShardedTable(labels[own], partition)
        self.embeddings = ShardedTable(torch.zeros(len(own), NUM_CLASSES, device=device), partition)

    def train(self, batch: torch.Tensor, step: int) -> None:
        block = self.graph.sample_block(batch, FANOUT, key=step)
        csr = block.out_indptr, block.out_indices
        logits = hopkit.call("spmm.csr", *csr, self.embeddings.pull(block.nodes), reduce="mean").out

        # The gradient of the cross-entropy goes back along the sampled edges.
        wanted = torch.nn.functional.one_hot(self.labels.pull(batch), NUM_CLASSES)
        errors = (logits.softmax(1) - wanted) / block.out_indptr.diff().clamp(min=1)[:, None]
        back = hopkit.call("graph.transpose", *csr, len(block.nodes))
        gradient = hopkit.call("spmm.csr", back.out_indptr, back.out_indices, errors).out
        self.embeddings.add_(block.nodes, gradient, alpha=-LEARNING_RATE)

    def count_correct(self, nodes: torch.Tensor) -> torch.Tensor:
        """How many of the nodes are classified rightly from all their neighbours."""
        block = self.graph.sample_block(nodes, fanout=-1, key=0)
        x = self.embeddings.pull(block.nodes)
        logits = hopkit.call("spmm.csr", block.out_indptr, block.out_indices, x, reduce="mean").out
        return (logits.argmax(1) == self.labels.pull(nodes)).sum()


def own_share(nodes: torch.Tensor, device: torch.device) -> torch.Tensor:
    return nodes.tensor_split(dist.get_world_size())[dist.get_rank()].to(device)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains sharded embeddings. Start it by torchrun.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_args()
    device = torch.device(options.device)
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    model = Model(device)
    test_nodes = own_share(torch.arange(NUM_TEST_NODES), device)
    for step in range(options.steps + 1):
        if step > 0:
            batch = torch.randint(NUM_TEST_NODES, NUM_NODES, (BATCH_SIZE,))
            model.train(own_share(batch, device), step)
        if step % 10 == 0 or step == options.steps:
            correct = model.count_correct(test_nodes)
            dist.all_reduce(correct)
            if dist.get_rank() == 0:
                print(f"step {step:3}: test accuracy {correct / NUM_TEST_NODES:.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
