"""ShardedGraph on real ranks, against the ops on the whole graph."""

import pytest
import torch

import hopkit
from hopkit.distributed import Partition, Shard, ShardedGraph, shard_csr
from ranks import World, assert_same, on_every_rank, partitions, refused

NUM_ROWS = 400
I32, I64 = torch.int32, torch.int64


def whole_graph(offsets=I64, vertices=I64, w=None, edge_ids=False, num_cols=None):
    """The ops' arguments. There is a hub, and there are empty rows, parallel edges and padding."""
    draws = torch.Generator().manual_seed(0)
    degrees = (torch.rand(NUM_ROWS, generator=draws) ** 2 * 40).long()
    degrees[7] = 3000
    num_slots = int(degrees.sum()) + 5
    graph = {
        "indptr": torch.cat([degrees.new_zeros(1), degrees.cumsum(0)]).to(offsets),
        "indices": torch.randint(num_cols or NUM_ROWS, (num_slots,), generator=draws).to(vertices),
        "num_cols": num_cols,
    }
    if w:
        graph["w"] = (torch.rand(num_slots, generator=draws) - 0.1).relu().to(w)
    if edge_ids:
        graph["edge_ids"] = torch.randperm(num_slots, generator=draws).to(offsets)
    return graph


def own_shard(world, whole, partition):
    on_device = {k: v.to(world.device) if torch.is_tensor(v) else v for k, v in whole.items()}
    return shard_csr(partition=partition, part=world.rank, **on_device)


def sharded(world, whole, partition=None):
    partition = partition or Partition.by_remainder(NUM_ROWS, world.size)
    return ShardedGraph(own_shard(world, whole, partition), partition)


def targets_of(rank):
    """Rank 2 has none. The others have repeats, and share the hub."""
    ids = torch.randint(NUM_ROWS, (30 + rank,), generator=torch.Generator().manual_seed(rank))
    return (
        ids[:0]
        if rank == 2
        else torch.cat([torch.tensor([7, 7, -1]), ids, ids[:3], ids[:1] * 0 - 1])
    )


def assert_like_op(result, op, whole, targets, **options):
    expected = hopkit.call(op, **whole, targets=targets.cpu(), **options)
    for name, value in vars(result).items():
        assert value is None or value.device == targets.device
        assert_same(value, getattr(expected, name))


# The graph's form, and the sampler's options.
CASES = {
    "plain": ({}, {}),
    "int32": ({"offsets": I32, "vertices": I32}, {}),
    "int32 vertices": ({"vertices": I32, "edge_ids": True}, {"layer": 3}),
    "int32 offsets": ({"offsets": I32}, {"key": 2**63 + 5}),
    "wide": ({"num_cols": 5000}, {}),
    "narrow": ({"num_cols": 50}, {}),
    "weights": ({"w": torch.float32}, {}),
    "weights by edge id": ({"w": torch.float64, "edge_ids": True}, {}),
    "bfloat16 weights": ({"w": torch.bfloat16, "vertices": I32}, {}),
    "fixed fanout": ({"w": torch.float32}, {"fixed_fanout": True}),
    "blended": ({}, {"key2": 9, "blend": 0.3}),
    "every edge": ({}, {"fanout": -1}),
    "no edge": ({"w": torch.float32}, {"fanout": 0}),
}


@pytest.mark.parametrize("case", CASES)
@on_every_rank
def test_each_rank_gets_the_ops_results_on_the_whole_graph(world, case):
    whole, options = whole_graph(**CASES[case][0]), {"fanout": 5, "key": 1, **CASES[case][1]}
    targets = targets_of(world.rank).to(world.device, [I64, I32][world.rank % 2])
    for partition in partitions(NUM_ROWS, world.size):
        graph = sharded(world, whole, partition)
        sample, block = (f(targets, **options) for f in (graph.sample_labor, graph.sample_block))
        assert_like_op(sample, "sample.labor", whole, targets, **options)
        assert_like_op(block, "sample.block", whole, targets, **options)


@on_every_rank
def test_the_ranks_samples_join_up_to_that_of_one_batch(world):
    whole = whole_graph()
    sample = sharded(world, whole).sample_labor(targets_of(world.rank).to(world.device), 5, key=3)
    samples = [None] * world.size
    own = {name: getattr(sample, name).cpu() for name in ("out_rows", "out_cols", "out_edge_ids")}
    torch.distributed.all_gather_object(samples, own)
    batch = torch.cat([targets_of(rank) for rank in range(world.size)])
    expected = hopkit.call("sample.labor", **whole, targets=batch, fanout=5, key=3)
    assert len(expected.out_rows) > len(batch)
    for name in own:
        assert_same(torch.cat([found[name] for found in samples]), getattr(expected, name))


@on_every_rank
def test_blocks_chain(world):
    whole = whole_graph(vertices=I32)
    graph, nodes = sharded(world, whole), targets_of(world.rank)[:5].to(world.device)
    for layer in range(3):
        block = graph.sample_block(nodes, 3, key=torch.tensor([4]), layer=layer)
        assert_like_op(block, "sample.block", whole, nodes, fanout=3, key=4, layer=layer)
        nodes = block.nodes


@pytest.mark.parametrize("num_rows", [0, 1])
@on_every_rank
def test_a_graph_may_have_no_edges_and_a_batch_no_targets(world, num_rows):
    nothing = torch.zeros(0, dtype=I64)
    whole = {"indptr": nothing.new_zeros(num_rows + 1), "indices": nothing, "w": nothing.float()}
    for partition in partitions(num_rows, world.size):
        graph = sharded(world, whole, partition)
        for targets in (nothing.to(world.device), torch.arange(-1, num_rows, device=world.device)):
            options = {"targets": targets, "fanout": 5, "key": 1}
            assert_like_op(graph.sample_labor(**options), "sample.labor", whole, **options)
            assert_like_op(graph.sample_block(**options), "sample.block", whole, **options)


@on_every_rank
def test_a_shard_can_be_built_without_the_whole_graph_or_edge_ids(world):
    partition = Partition.by_remainder(20, world.size)
    rows = partition.ids(world.rank, world.device)
    ring = Shard(torch.arange(len(rows) + 1, device=world.device), (rows + 1) % 20)
    sample = ShardedGraph(ring, partition).sample_labor(rows.new_tensor([19, 2, 5]), 1, key=0)
    assert sample.out_cols.tolist() == [0, 3, 6]
    assert sample.out_edge_ids is None


@on_every_rank
def test_one_ranks_bad_argument_raises_everywhere(world):
    whole, culprit = whole_graph(), world.size - 1
    graph, targets = sharded(world, whole), torch.arange(9, device=world.device)
    good = {"targets": targets, "fanout": 5, "key": 1}
    for change, kind, cause in [
        ({"targets": targets + NUM_ROWS - 8}, IndexError, "targets[8] is 400"),
        ({"targets": targets - 2}, IndexError, "targets[0] is -2; must be in [-1, 400)"),
        ({"targets": targets.cpu().numpy()}, TypeError, "targets is of type ndarray"),
        ({"fanout": 2.5}, TypeError, "fanout is 2.5"),
        ({"key": None}, TypeError, "key is None"),
    ]:
        with refused(kind, f"ShardedGraph.sample_block: on rank {culprit}: {cause}"):
            graph.sample_block(**(good | change if world.rank == culprit else good))
    with refused(ValueError, "on rank 0: ", "fanout is -2"):
        graph.sample_labor(targets, -2, key=1)
    if world.size > 1:
        for name in ("fanout", "key", "layer", "key2", "fixed_fanout", "blend"):
            with refused(ValueError, f": {name} is ", "on rank 0 but", f"on rank {culprit}"):
                graph.sample_labor(**(good | {name: 2} if world.rank == culprit else good))
    assert_like_op(graph.sample_labor(**good), "sample.labor", whole, **good)


@on_every_rank
def test_a_bad_weight_raises_everywhere_when_its_owner_meets_it(world):
    whole = whole_graph(w=torch.float32)
    whole["w"][whole["indptr"][7]] = -1
    graph, targets = sharded(world, whole), torch.tensor([7 - world.rank], device=world.device)
    with refused(ValueError, f"on rank {7 % world.size}: ", "not negative"):
        graph.sample_labor(targets, 5, key=1)
    good = {"targets": targets + 10, "fanout": 5, "key": 1}
    assert_like_op(graph.sample_labor(**good), "sample.labor", whole, **good)


@on_every_rank
def test_a_bad_shard_on_one_rank_raises_everywhere(world):
    partition, culprit = Partition.by_remainder(NUM_ROWS, world.size), world.size - 1
    good = own_shard(world, whole_graph(w=torch.float32), partition)
    faults = [
        (tuple(good), TypeError, "shard is of type tuple"),
        (good._replace(indptr=good.indptr[:-1]), ValueError, "needs one per id of its part"),
        (good._replace(indptr=good.indptr + 1), IndexError, "indptr"),
        (good._replace(indices=good.indices + 1), IndexError, "indices"),
        (good._replace(edge_ids=good.edge_ids[1:]), ValueError, "needs one per slot"),
        (good._replace(origin=(7, *good.origin[1:])), ValueError, "shard was cut for"),
        (good._replace(w=good.w[1:]), ValueError, "w has"),
        (good._replace(w=good.w * torch.nan), ValueError, "NaN"),
    ]
    disagreements = [
        (good._replace(indices=good.indices.int()), ValueError, "must be the same"),
        (good._replace(edge_ids=None), ValueError, "must be the same"),
        (good._replace(w=None), ValueError, "must be the same"),
        (good._replace(num_cols=NUM_ROWS + 1), ValueError, "must be the same"),
    ]
    for shard, kind, cause in faults + (disagreements if world.size > 1 else []):
        with refused(kind, f"on rank {culprit}", cause):
            ShardedGraph(shard if world.rank == culprit else good, partition)


def load_a_saved_shard(world, folder):
    ranges, path = Partition.by_ranges([0, 2, 4]), folder / f"{world.rank}.pt"
    torch.save(tuple(shard_csr(torch.arange(5), torch.arange(4).flip(0), ranges, world.rank)), path)
    shard = Shard(*torch.load(path, weights_only=True))
    with refused(ValueError, "shard was cut for", "(0, 2, 4)"):
        ShardedGraph(shard, Partition.by_remainder(4, 2))
    sample = ShardedGraph(shard, ranges).sample_labor(torch.arange(4), 1, key=0)
    assert sample.out_cols.tolist() == [3, 2, 1, 0]


def test_a_saved_shard_serves_only_its_own_partition(tmp_path):
    with World(2) as world:
        world.run(load_a_saved_shard, folder=tmp_path)


def test_a_shard_holds_its_rows_with_weights_by_slot():
    indptr, indices = torch.tensor([0, 2, 3, 3, 5]), torch.tensor([1, 2, 3, 0, 1])
    per_edge = {"w": torch.arange(5.0) * 10, "edge_ids": torch.tensor([4, 3, 2, 1, 0])}
    shard = shard_csr(indptr, indices, Partition.by_remainder(4, 2), 1, **per_edge)
    assert [part.tolist() for part in shard[:4]] == [[0, 1, 3], [3, 0, 1], [2, 1, 0], [20, 10, 0]]
    with refused(ValueError, "indptr has 4 rows; needs one per id of the partition (5)"):
        shard_csr(indptr, indices, Partition.by_remainder(5, 2), 1)
    with refused(ValueError, "w has 4 rows"):
        shard_csr(indptr, indices, Partition.by_remainder(4, 2), 0, w=per_edge["w"][1:])
    with refused(IndexError, "edge_ids"):
        shard_csr(
            indptr, indices, Partition.by_remainder(4, 2), 0, **per_edge | {"w": torch.ones(4)}
        )
