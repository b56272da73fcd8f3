"""Tables and graphs whose rows are spread over the ranks of a torch.distributed process group.

>>> partition = Partition.by_remainder(num_nodes, torch.distributed.get_world_size())
>>> graph = ShardedGraph(shard_csr(indptr, indices, partition, rank), partition)
>>> features = ShardedTable(x[partition.ids(rank)], partition)
>>> block = graph.sample_block(batch, fanout=10, key=step)
>>> inputs = features.pull(block.nodes)

Making or calling a sharded object is collective: every rank of its group must do so, in the same
order. An argument that is refused on one rank raises on all of them, and changes nothing.
"""

from hopkit.distributed._graph import Block, Sample, Shard, ShardedGraph, shard_csr
from hopkit.distributed._partition import Partition
from hopkit.distributed._table import Pushed, ShardedTable

__all__ = [
    "Block",
    "Partition",
    "Pushed",
    "Sample",
    "Shard",
    "ShardedGraph",
    "ShardedTable",
    "shard_csr",
]
