"""What tables and graphs share: rows that follow a partition, and the way to their owners."""

from typing import NamedTuple

import torch

import hopkit
from hopkit.distributed._partition import Partition
from hopkit.distributed._peers import Peers


def require_part(peers: Peers, partition: Partition, name: str, num_rows: int) -> None:
    """Checks that the partition has a part for each rank, and that this one holds its own."""
    if not isinstance(partition, Partition):
        raise TypeError(f"partition is of type {type(partition).__name__}; must be a Partition")
    if partition.num_parts != peers.size:
        raise ValueError(
            f"partition has {partition.num_parts} parts; needs one per rank ({peers.size})"
        )
    if num_rows != (size := partition.size(peers.rank)):
        raise ValueError(f"{name} has {num_rows} rows; needs one per id of its part ({size})")


class Request(NamedTuple):
    """Ids as their owners will get them: grouped by rank, and each only once."""

    local_ids: torch.Tensor
    counts: list[int]
    places: torch.Tensor
    """Where each of the caller's ids is in `local_ids`, and so in the reply; -1 for -1."""


def request_for(ids: torch.Tensor, partition: Partition) -> Request:
    """`ids` are int64, and in range or -1."""
    distinct = hopkit.call("graph.compact", ids[:0], ids, num_ids=partition.num_ids)
    order, counts = partition.permutation(distinct.nodes)
    places = order.new_full((len(order) + 1,), -1)  # the last is for an index of -1
    places[order] = torch.arange(len(order), device=order.device)
    local_ids = partition.to_local(distinct.nodes[order])
    return Request(local_ids, counts.tolist(), places[distinct.local_ids])
