"""hopkit.distributed: partitions, process groups and lost ranks."""

import datetime
import functools
import os
import pickle
import re
import signal
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import hopkit
from hopkit.distributed import Partition, Shard, ShardedGraph, ShardedTable
from ranks import World, assert_same, refused

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    ("partition", "parts"),
    [
        (Partition.by_remainder(7, 3), [[0, 3, 6], [1, 4], [2, 5]]),
        (Partition.by_remainder(2, 3), [[0], [1], []]),
        (Partition.by_ranges(torch.tensor([0, 2, 2, 5])), [[0, 1], [], [2, 3, 4]]),
    ],
)
def test_a_partition_numbers_each_parts_ids_in_order(partition, parts):
    for part, ids in enumerate(parts):
        assert (partition.size(part), partition.ids(part).tolist()) == (len(ids), ids)
        local_ids = partition.to_local(torch.tensor(ids, dtype=torch.int32))
        assert_same(local_ids, torch.arange(len(ids), dtype=torch.int32))
        assert partition.to_global(local_ids, part).tolist() == ids
    ids = torch.arange(partition.num_ids).flip(0)
    order, counts = partition.permutation(ids)
    assert [group.flip(0).tolist() for group in ids[order].split(counts.tolist())] == parts
    assert {pickle.loads(pickle.dumps(partition))} == {partition}
    with pytest.raises(IndexError):
        partition.to_local(ids + 1)
    with refused(ValueError, "part is 3; must be in [0, 3)"):
        partition.ids(3)


@pytest.mark.parametrize(
    ("make", "arguments", "kind", "cause"),
    [
        (Partition.by_remainder, (5, 0), ValueError, "num_parts is 0"),
        (Partition.by_remainder, (-1, 2), ValueError, "num_ids is -1"),
        (Partition.by_remainder, (5.0, 2), TypeError, "float"),
        (Partition.by_ranges, ([0],), ValueError, "needs one more entry"),
        (Partition.by_ranges, ([1, 5],), ValueError, "must start at 0"),
        (Partition.by_ranges, ([0, 5, 4],), ValueError, "never fall"),
        (Partition, (6, 1, (0, 5)), ValueError, "end at num_ids"),
    ],
)
def test_a_bad_partition_is_refused(make, arguments, kind, cause):
    with refused(kind, cause):
        make(*arguments)


def use_two_groups(world):
    groups = [dist.new_group([0, 2]), dist.new_group([1, 3])]
    parity, partition = world.rank % 2, Partition.by_remainder(6, 2)
    whole = torch.arange(6) + 10 * parity
    local = whole[partition.ids(world.rank // 2)]
    with refused(ValueError, f"rank {world.rank} is not in the group"):
        ShardedTable(local, partition, groups[1 - parity])
    table = ShardedTable(local, partition, groups[parity])
    with refused(IndexError, f"on rank {2 + parity}: ids[0] is 6"):
        table.pull(torch.tensor([5 + world.rank // 2]))
    assert_same(table.pull(torch.arange(6)), whole)
    graph = ShardedGraph(Shard(torch.arange(4), local, num_cols=16), partition, groups[parity])
    assert_same(graph.sample_labor(torch.arange(6), 1, key=0).out_cols, whole)


def test_groups_work_apart_and_errors_name_the_global_rank():
    with World(4) as world:
        world.run(use_two_groups)


@functools.cache
def impatient_table(world):
    """On a group that gives up long before the test would."""
    dist.barrier()
    group = dist.new_group(timeout=datetime.timedelta(seconds=5))
    partition = Partition.by_remainder(world.size, world.size)
    return ShardedTable(torch.zeros(1), partition, group)


def connect(world):
    impatient_table(world)


def kill_the_last_rank(world, after):
    """It dies once it has been through that many of a pull's collectives."""
    table, exchange = impatient_table(world), dist.all_to_all_single
    ids, lives = torch.arange(world.size), iter(range(after))

    def exchange_or_die(*arguments, **options):
        if next(lives, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        exchange(*arguments, **options)

    if world.rank == world.size - 1:
        dist.all_to_all_single = exchange_or_die
    with pytest.raises(RuntimeError):
        table.pull(ids)


@pytest.mark.parametrize(("size", "after"), [(2, 0), (2, 1), (4, 2)])
def test_a_killed_rank_ends_the_others_with_an_error(size, after):
    with World(size) as world:
        world.run(connect)  # so that no rank is still connecting when the last one dies
        world.run(kill_the_last_rank, dying=[size - 1], after=after)


def pull_alone(world):
    table = impatient_table(world)
    if world.rank == 0:
        with pytest.raises(RuntimeError, match=r"(?i)timed out"):
            table.pull(torch.tensor([1]))
    dist.barrier()


def test_a_rank_that_never_calls_ends_the_others_at_the_time_out():
    with World(2) as world:
        world.run(pull_alone)


def leave_a_fault_pending(world):
    table = ShardedTable(torch.ones(1, device=world.device), Partition.by_remainder(2, 2))
    ids = torch.arange(2, device=world.device)
    if world.rank == 1:
        hopkit.call("spmm.csr", ids, ids + 9, table.local)
    with refused(IndexError, "on rank 1: spmm.csr: ", "in an earlier call"):
        table.add_(ids, ids.float())
    assert table.pull(ids).tolist() == [1, 1]


@pytest.mark.gpu
def test_a_deferred_fault_from_before_the_call_raises_on_every_rank(torch_cuda):
    with World(2, "gloo", "cuda:0") as world:
        world.run(leave_a_fault_pending)


def follow_the_manual(world):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs/distributed.md").read_text(), re.S)[1]
    names = {}
    exec(re.sub(r"dist\.\w+_process_group.*", "", source), names)
    assert (names["table"].pull(names["block"].nodes) < 1).all()


def test_the_manuals_example_runs():
    with World(2) as world:
        world.run(follow_the_manual)
