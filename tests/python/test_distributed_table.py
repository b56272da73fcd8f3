"""ShardedTable on real ranks, against one process that holds the whole table."""

import pytest
import torch

import hopkit
from hopkit.distributed import Partition, ShardedTable
from ranks import World, assert_same, on_every_rank, partitions, refused

NUM_IDS = 103
REALS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def random_rows(count, shape=(3,), dtype=torch.float32, seed=0):
    """Of many sizes, so that the order of a sum shows in its bits."""
    draws = torch.Generator().manual_seed(seed)
    scales = 2.0 ** torch.randint(-6, 6, (count, *shape), generator=draws)
    return (torch.randn(count, *shape, generator=draws, dtype=torch.float64) * scales).to(dtype)


def skewed_ids(count, seed=0):
    """Id 0 is a fifth of them, and many others come once or not at all."""
    return (torch.rand(count, generator=torch.Generator().manual_seed(seed)) ** 3 * NUM_IDS).long()


def own_share(world, tensor):
    """Uneven shares that join up to the tensor. The third of four is empty."""
    count = len(tensor)
    cuts = {1: [], 2: [count // 3], 4: [count // 7, count // 2, count // 2]}[world.size]
    return tensor.tensor_split(cuts)[world.rank].to(world.device)


def table_of(world, whole, partition=None):
    partition = partition or Partition.by_remainder(len(whole), world.size)
    return ShardedTable(whole[partition.ids(world.rank)].to(world.device), partition)


def pairwise_sum(rows):
    rows = list(rows.double() if rows.dtype == torch.float64 else rows.float())
    while len(rows) > 1:
        rows = [sum(rows[i + 1 : i + 2], rows[i]) for i in range(0, len(rows), 2)]
    return rows[0]


def sums_by_id(ids, values):
    return {id_: pairwise_sum(values[ids == id_]) for id_ in sorted(set(ids.tolist()))}


def assert_pushed(world, table, pushed, sums):
    owned = table.partition.ids(world.rank).tolist()
    local_ids = [local_id for local_id, id_ in enumerate(owned) if id_ in sums]
    assert_same(pushed.local_ids, torch.tensor(local_ids, dtype=torch.int64))
    expected = torch.empty(len(local_ids), *table.local.shape[1:], dtype=table.local.dtype)
    for row, local_id in enumerate(local_ids):
        expected[row] = sums[owned[local_id]]
    assert_same(pushed.values, expected)


@pytest.mark.parametrize("dtype", [*REALS, torch.bool, torch.int16, torch.complex64], ids=str)
@on_every_rank
def test_pull_gives_the_rows_of_the_whole_table(world, dtype):
    ids = own_share(world, skewed_ids(500)).to([torch.int32, torch.int64][world.rank % 2])
    for partition in partitions(NUM_IDS, world.size):
        for shape in [(), (5,), (2, 3), (0,)]:
            whole = random_rows(NUM_IDS, shape, dtype)
            rows = table_of(world, whole, partition).pull(ids)
            assert rows.device == ids.device
            assert_same(rows, whole[ids.cpu()])


@on_every_rank
def test_pull_takes_wide_unsigned_types(world):
    local = torch.full((1,), -1 - world.rank, dtype=torch.int32, device=world.device)
    table = ShardedTable(local.view(torch.uint32), Partition.by_remainder(world.size, world.size))
    ids = torch.arange(world.size, device=world.device)
    assert table.pull(ids).tolist() == [2**32 - 1 - rank for rank in range(world.size)]


@on_every_rank
def test_a_shard_that_has_shrunk_raises_everywhere_and_changes_nothing(world):
    table, culprit = table_of(world, torch.zeros(NUM_IDS)), world.size - 1
    if world.rank == culprit:
        table.local.data = table.local[:2]
    ids = torch.arange(NUM_IDS, device=world.device)
    with refused(ValueError, f"on rank {culprit}: local has 2 rows"):
        table.add_(ids, ids.float())
    assert not table.local.any()


@pytest.mark.parametrize("dtype", REALS, ids=str)
@on_every_rank
def test_push_sums_in_one_order_at_every_world_size(world, dtype):
    ids = skewed_ids(700)
    own_ids = own_share(world, ids).to([torch.int64, torch.int32][world.rank % 2])
    for shape in [(), (2, 19)]:
        whole, values = random_rows(NUM_IDS, shape, dtype), random_rows(700, shape, dtype, seed=1)
        sums = sums_by_id(ids, values)
        for partition in partitions(NUM_IDS, world.size):
            table, own_values = table_of(world, whole, partition), own_share(world, values).clone()
            assert_pushed(world, table, table.push(own_ids, own_values), sums)
            assert_same(table.local, whole[partition.ids(world.rank)])
            assert_same(own_values, own_share(world, values))


@on_every_rank
def test_presum_sums_within_each_rank_first(world):
    ids, values = skewed_ids(700), random_rows(700)
    members = [world._replace(rank=rank, device="cpu") for rank in range(world.size)]
    parts = [sums_by_id(own_share(member, ids), own_share(member, values)) for member in members]
    sent_ids = torch.tensor([id_ for part in parts for id_ in part])
    sent_values = torch.stack([row for part in parts for row in part.values()])
    table = table_of(world, random_rows(NUM_IDS))
    pushed = table.push(own_share(world, ids), own_share(world, values), presum=True)
    assert_pushed(world, table, pushed, sums_by_id(sent_ids, sent_values))


@pytest.mark.parametrize("dtype", REALS, ids=str)
@on_every_rank
def test_add_scales_each_sum_and_rounds_it_into_its_row(world, dtype):
    ids, values = skewed_ids(300), random_rows(300, (19,), dtype, seed=1)
    whole = random_rows(NUM_IDS, (19,), dtype)
    expected = whole.clone()
    for id_, total in sums_by_id(ids, values).items():
        expected[id_] = whole[id_] + total * -0.3
    for partition in partitions(NUM_IDS, world.size):
        table = table_of(world, whole, partition)
        table.add_(own_share(world, ids), own_share(world, values), alpha=-0.3)
        assert_same(table.pull(torch.arange(NUM_IDS, device=world.device)), expected)


@pytest.mark.parametrize("num_ids", [0, 1])
@on_every_rank
def test_ranks_may_own_nothing_and_send_nothing(world, num_ids):
    for partition in partitions(num_ids, world.size):
        table = table_of(world, torch.ones(num_ids, 2), partition)
        for count in (0, num_ids):
            ids = torch.zeros(count, dtype=torch.int64, device=world.device)
            table.add_(ids, table.pull(ids))
        assert_same(table.pull(ids), torch.full((num_ids, 2), 1.0 + world.size))


@on_every_rank
def test_tensors_may_be_strided_or_track_gradients(world):
    whole, partition = random_rows(NUM_IDS), Partition.by_remainder(NUM_IDS, world.size)
    local = torch.nn.Parameter(whole.T.contiguous().to(world.device).T[world.rank :: world.size])
    table = ShardedTable(local, partition)
    ids = torch.arange(10, device=world.device)[::2]
    assert table.local is local
    assert not table.pull(ids).requires_grad
    table.add_(ids, torch.ones(1, 1, device=world.device, requires_grad=True).expand(5, 3))
    with torch.inference_mode():
        assert_same(table.pull(ids), whole[:10:2] + world.size)


@on_every_rank
def test_a_repeated_id_travels_once_and_calls_take_few_collectives(world):
    table = table_of(world, random_rows(NUM_IDS, (1000,)))
    ids = torch.arange(200, device=world.device) % world.size
    values = table.pull(ids)
    exchange, sizes = torch.distributed.all_to_all_single, []

    def record(incoming, outgoing, *splits, **options):
        sizes.append(outgoing.nbytes)
        exchange(incoming, outgoing, *splits, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.distributed, "all_to_all_single", record)
        table.pull(ids)
        table.push(ids, values, presum=True)
    assert len(sizes) == 3 + 2
    assert sum(sizes) < 3 * world.size * values[0].nbytes


def changed(tensor, position, value):
    copy = tensor.clone()
    copy[position] = value
    return copy


# How the last rank spoils (ids, values), and the error that every rank must get.
BAD_PUSHES = {
    "id too large": (lambda i, v: (changed(i, 4, NUM_IDS), v), IndexError, "ids[4] is 103"),
    "id of -1": (lambda i, v: (changed(i, 2, -1), v), IndexError, "ids[2] is -1"),
    "id past int32": (lambda i, v: (changed(i, 0, 2**32), v), IndexError, "is 4294967296"),
    "float ids": (lambda i, v: (i.float(), v), TypeError, "ids is torch.float32"),
    "listed ids": (lambda i, v: (i.tolist(), v), TypeError, "ids is of type list"),
    "matrix of ids": (lambda i, v: (i[None], v), ValueError, "ids has shape [1, 8]"),
    "ids elsewhere": (lambda i, v: (i.to("meta"), v), ValueError, "ids is on meta"),
    "few values": (lambda i, v: (i, v[1:]), ValueError, "values has shape [7, 3]"),
    "narrow values": (lambda i, v: (i, v[:, 1:]), ValueError, "values has shape [8, 2]"),
    "double values": (lambda i, v: (i, v.double()), ValueError, "values is torch.float64"),
    "sparse values": (lambda i, v: (i, v.to_sparse()), TypeError, "values is sparse"),
}


@pytest.mark.parametrize("case", BAD_PUSHES)
@on_every_rank
def test_one_ranks_bad_argument_raises_everywhere_and_changes_nothing(world, case):
    spoil, kind, cause = BAD_PUSHES[case]
    whole, culprit = random_rows(NUM_IDS), world.size - 1
    table = table_of(world, whole)
    good = torch.arange(8, device=world.device), torch.ones(8, 3, device=world.device)
    ids, values = spoil(*good) if world.rank == culprit else good
    for method in ("push", "add_"):
        with refused(kind, f"ShardedTable.{method}: on rank {culprit}: ", cause):
            getattr(table, method)(ids, values)
    if "values" not in case:
        with refused(kind, f"ShardedTable.pull: on rank {culprit}: ", cause):
            table.pull(ids)
    assert_same(table.pull(good[0]), whole[:8])
    hopkit.check()


@on_every_rank
def test_a_table_that_one_rank_cannot_write_is_written_nowhere(world):
    with torch.inference_mode(world.rank == 0):
        table = table_of(world, torch.zeros(NUM_IDS))
    ids = torch.arange(8, device=world.device)
    with refused(RuntimeError, "on rank 0: ", "inference"):
        table.add_(ids, torch.ones(8, device=world.device))
    assert not table.pull(ids).any()
    with refused(TypeError, "the table is torch.int64"):
        table_of(world, torch.arange(NUM_IDS)).push(ids, ids)


@on_every_rank
def test_a_bad_shard_on_one_rank_raises_everywhere(world):
    partition, culprit = Partition.by_remainder(5 * world.size, world.size), world.size - 1
    good = torch.zeros(5, 3, device=world.device)
    for arguments, kind, cause in [
        ((good[1:], partition), ValueError, "local has 4 rows; needs one per id of its part (5)"),
        ((good[0, 0], partition), ValueError, "local has no axes"),
        ((None, partition), TypeError, "local is of type NoneType"),
        ((good.to("meta"), partition), ValueError, "local is on meta; the group's backend"),
        ((good, world.size), TypeError, "partition is of type int"),
        ((good, Partition.by_remainder(35, 7)), ValueError, "partition has 7 parts"),
    ]:
        with refused(kind, f"on rank {culprit}: {cause}"):
            ShardedTable(*(arguments if world.rank == culprit else (good, partition)))


def disagree(world):
    is_odd, where = world.rank == world.size - 1, f"on rank {world.size - 1}"
    partition = Partition.by_remainder(5 * world.size, world.size)
    local = torch.zeros(5, 2, 3, device=world.device)
    for arguments, cause in [
        ((local.int(), partition), "dtype is torch.float32 on rank 0 but torch.int32"),
        ((local.mT, partition), "shape of a row is [2, 3] on rank 0 but [3, 2]"),
        ((local, Partition.by_ranges(range(0, 5 * world.size + 1, 5))), "partition is"),
    ]:
        with refused(ValueError, cause, where):
            ShardedTable(*(arguments if is_odd else (local, partition)))

    table, twin = ShardedTable(local, partition), ShardedTable(local + 1, partition)
    ids, values = torch.arange(5, device=world.device), local + 1
    with refused(ValueError, "the object's number is", where):
        (twin if is_odd else table).pull(ids)
    with refused(ValueError, f"is ShardedTable.add_ on rank 0 but ShardedTable.push {where}"):
        (table.push if is_odd else table.add_)(ids, values)
    with refused(ValueError, f"alpha is 1.0 on rank 0 but 2.0 {where}"):
        table.add_(ids, values, alpha=2 if is_odd else 1)
    assert not table.pull(ids).any()


@pytest.mark.parametrize("size", [2, 4])
def test_ranks_must_agree_on_the_table_and_the_call(size):
    with World(size) as world:
        world.run(disagree)
