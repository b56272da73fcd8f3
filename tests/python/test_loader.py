"""hopkit.torch's mini-batches: what they hold, and that only the seed and the epoch decide it."""

import io
import os

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

import hopkit
from hopkit import Graph
from hopkit.torch import BlockLoader, BlockSampler, SAGEConv
from hosts import on

on_both = on("torch-cpu", "torch-cuda")

NUM_NODES, NUM_EDGES, FANOUTS = 300, 6_000, (3, 5)
TARGETS = torch.arange(0, NUM_NODES, 3)
every_sampler = pytest.mark.parametrize(
    "options",
    [
        {},
        {"w": True},
        {"importance_rounds": 2},
        {"method": "neighbors"},
        {"method": "neighbors", "w": True},
    ],
    ids=lambda options: "-".join(options) or "labor",
)


def make_sampler(device="cpu", fanouts=FANOUTS, w=False, **options):
    random = torch.Generator().manual_seed(0)
    rows, cols = torch.randint(NUM_NODES, (2, NUM_EDGES), generator=random).to(device)
    weights = torch.rand(NUM_EDGES, generator=random).to(device) if w else None
    graph = Graph.from_coo(rows, cols, NUM_NODES, NUM_NODES)
    return BlockSampler(graph, fanouts, w=weights, **options), weights


def make_loader(sampler=None, **options):
    options = {"shuffle": True, "seed": 7} | options
    return BlockLoader(sampler or make_sampler()[0], TARGETS, 32, **options)


def tensors_of(batch):
    found = [batch.targets]
    for block in batch.blocks:
        found += [block.graph.indptr, block.graph.indices, block.nodes, block.edge_ids]
        found += [] if block.importance is None else [block.importance]
    return found


def contents(batches):
    return [[tensor.tolist() for tensor in tensors_of(batch)] for batch in batches]


@on_both
@every_sampler
def test_a_batch_is_a_chain_of_samples(host, options):
    sampler, w = make_sampler(host.device, **options)
    batch = sampler([5, 9, 200], key=4)
    nodes = batch.targets
    assert nodes.tolist() == [5, 9, 200] and len(batch.blocks) == 2
    for layer, block in enumerate(reversed(batch.blocks)):
        arguments = options | {"w": w, "layer": layer}
        expected = hopkit.sample_block(sampler.graph, nodes, FANOUTS[layer], 4, **arguments)
        assert block.graph.shape == (len(nodes), len(expected.nodes))
        assert_close((block.edge_ids, block.importance), (expected.edge_ids, expected.importance))
        nodes = expected.nodes
    assert torch.equal(batch.nodes, nodes)


@on_both
def test_batches_of_all_neighbours_give_the_whole_graphs_output(host):
    sampler, _ = make_sampler(host.device, fanouts=(-1, -1))
    layer, x = SAGEConv(4, 4).to(host.device), torch.randn(NUM_NODES, 4, device=host.device)
    expected = layer(sampler.graph, layer(sampler.graph, x))
    for batch in make_loader(sampler):
        out = x[batch.nodes]
        for block in batch.blocks:
            out = layer(block.graph, out, block.importance)
        assert_close(out, expected[batch.targets])


@on_both
def test_a_model_of_batches_compiles_once(host):
    def model(batch, x):
        for block in batch.blocks:
            x = layer(block.graph, x, block.importance)
        return x

    torch._dynamo.reset()
    layer = SAGEConv(7, 7).to(host.device)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for number, batch in enumerate(make_loader(make_sampler(host.device, w=True)[0])):
        x = torch.randn(len(batch.nodes), 7, device=host.device)
        with torch._dynamo.config.patch(error_on_recompile=number > 0):
            assert_close(compiled(batch, x), model(batch, x))


@on_both
@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_has_each_target_once_and_new_samples(host, shuffle):
    loader = make_loader(make_sampler(host.device)[0], shuffle=shuffle)
    first, second = list(loader), list(loader)
    assert [len(batch.targets) for batch in first] == [32, 32, 32, 4] and len(loader) == 4
    orders = [torch.cat([batch.targets for batch in epoch]).tolist() for epoch in (first, second)]
    assert sorted(orders[0]) == sorted(orders[1]) == TARGETS.tolist()
    assert (orders[0] != orders[1]) == (orders[0] != TARGETS.tolist()) == shuffle
    assert all(a != b for a, b in zip(contents(first), contents(second), strict=True))


def test_each_batch_has_a_key_of_its_own():
    first, second = contents(BlockLoader(make_sampler()[0], [1, 2, 1, 2], 2, seed=0))
    assert first[0] == second[0] and first != second


def test_a_short_batch_can_be_dropped():
    loader = make_loader(drop_last=True)
    assert [len(batch.targets) for batch in loader] == [32] * len(loader) == [32, 32, 32]


def test_targets_may_be_a_mask_or_none_at_all():
    sampler, mask = make_sampler()[0], torch.arange(NUM_NODES) % 3 == 0
    masked = BlockLoader(sampler, mask, 32, shuffle=True, seed=7)
    assert contents(masked) == contents(make_loader())
    assert list(BlockLoader(sampler, [], 32)) == []


def test_a_run_resumes_at_any_epoch_even_after_an_unfinished_one():
    loader, resumed = make_loader(), make_loader()
    next(iter(loader))
    resumed.epoch = 1
    assert contents(loader) == contents(resumed) != contents(make_loader(seed=8))


def test_torchs_generator_gives_the_default_seed_and_nothing_else():
    def epoch(seed):
        torch.manual_seed(seed)
        loader = make_loader(seed=None)
        state = torch.get_rng_state()
        found = contents(loader)
        assert torch.equal(torch.get_rng_state(), state)
        return found

    assert epoch(1) == epoch(1) != epoch(2)


@pytest.mark.parametrize(
    ("start", "num_workers", "persistent"),
    [("fork", 1, False), ("fork", 2, False), ("fork", 2, True), ("spawn", 1, True)],
)
def test_workers_give_the_same_batches(start, num_workers, persistent):
    sampler, _ = make_sampler(w=True, importance_rounds=1)
    alone = make_loader(sampler)
    workers = {"multiprocessing_context": start, "persistent_workers": persistent, "timeout": 120}
    shared = make_loader(sampler, num_workers=num_workers, **workers)
    for _ in range(2):
        assert contents(alone) == contents(shared)


def test_a_sampler_collates_for_a_plain_dataloader():
    def two_epochs(**options):
        random = torch.Generator().manual_seed(0)
        loader = DataLoader(TARGETS, 32, True, collate_fn=sampler, generator=random, **options)
        return contents(loader), contents(loader)

    sampler, _ = make_sampler()
    first, second = two_epochs()
    assert first != second and (first, second) == two_epochs(num_workers=2)


@on("torch-cuda")
@every_sampler
def test_both_devices_give_the_same_batches(host, options):
    on_cpu, on_gpu = (make_loader(make_sampler(name, **options)[0]) for name in ("cpu", "cuda"))
    batches = list(on_gpu)
    assert all(tensor.is_cuda for batch in batches for tensor in tensors_of(batch))
    assert contents(batches) == contents(on_cpu)


@on_both
def test_a_batch_moves(host):
    batch = make_sampler(w=True)[0](TARGETS, key=0)
    moved = batch.to(host.device)
    assert {tensor.device.type for tensor in tensors_of(moved)} == {host.device}
    assert contents([moved, moved.to("cpu")]) == contents([batch, batch])
    assert [b.graph.shape for b in moved.blocks] == [b.graph.shape for b in batch.blocks]


@on("torch-cuda")
@pytest.mark.parametrize("num_workers", [0, 2])
def test_batches_come_pinned(host, num_workers):
    sampler, _ = make_sampler(w=True)
    batches = list(make_loader(sampler, num_workers=num_workers, pin_memory=True))
    assert all(tensor.is_pinned() for batch in batches for tensor in tensors_of(batch))
    moved = [batch.to("cuda", non_blocking=True) for batch in batches]
    assert contents(moved) == contents(make_loader(sampler))


@on("torch-cuda")
def test_a_batch_waits_for_the_gpu_twice_for_each_layer(host):
    batches = iter(make_loader(make_sampler("cuda")[0]))
    next(batches)
    with torch.profiler.profile() as profile:
        next(batches)
    waits = [event for event in profile.events() if "StreamSynchronize" in event.name]
    assert len(waits) == 2 * len(FANOUTS)  # for the numbers of edges and of nodes


@on("torch-cuda")
@pytest.mark.parametrize("options", [{"num_workers": 1}, {"pin_memory": True}])
def test_a_graph_on_the_gpu_takes_no_workers(host, options):
    with pytest.raises(ValueError, match="need it on the CPU"):
        make_loader(make_sampler("cuda")[0], **options)


@pytest.mark.parametrize(
    ("targets", "batch_size", "kind", "message"),
    [
        ([0, NUM_NODES], 1, IndexError, r"targets\[1\] is 300; must be in \[0, 300\)"),
        ([-1], 1, IndexError, r"targets\[0\] is -1"),
        ([0.5], 1, TypeError, "must be integers or a mask"),
        ([[0]], 1, ValueError, "must be a vector"),
        ([True], 1, ValueError, "a mask of 1; needs one per node"),
        ([0], 0, ValueError, "batch_size is 0"),
    ],
)
def test_a_loader_refuses_bad_arguments_at_once(targets, batch_size, kind, message):
    with pytest.raises(kind, match=message):
        BlockLoader(make_sampler()[0], targets, batch_size)


def test_a_graph_of_numpy_arrays_gives_the_same_tensors():
    sampler = make_sampler()[0]
    of_arrays = BlockSampler(sampler.graph.to(np.empty(0)), FANOUTS)
    assert_close(tensors_of(of_arrays(TARGETS)), tensors_of(sampler(TARGETS)))


def test_numpy_weights_and_seeds_and_no_targets_are_taken():
    sampler, w = make_sampler(w=True)
    of_arrays = BlockSampler(sampler.graph, FANOUTS, w=w.numpy())
    assert contents(make_loader(of_arrays, seed=np.int64(7))) == contents(make_loader(sampler))
    assert len(sampler([]).nodes) == 0


def test_batches_from_a_worker_hold_no_files_and_can_be_saved():
    list(make_loader(num_workers=1))  # opens what torch keeps for all its workers
    before = len(os.listdir("/proc/self/fd"))
    batches = list(make_loader(num_workers=1))
    assert len(os.listdir("/proc/self/fd")) < before + len(batches)
    file = io.BytesIO()
    torch.save(batches, file)
    file.seek(0)
    assert contents(torch.load(file, weights_only=torch.__version__ >= "2.6")) == contents(batches)


def test_a_sampler_refuses_bad_arguments_at_once():
    graph = make_sampler()[0].graph
    wide = Graph.from_csr(graph.indptr, graph.indices, NUM_NODES + 1)
    for arguments, options, kind, message in [
        ((graph.indptr, [3]), {}, TypeError, "must be a hopkit.Graph"),
        ((wide, [3]), {}, ValueError, "must be square"),
        ((graph, []), {}, ValueError, "fanouts is empty"),
        ((graph, [3, -2]), {}, ValueError, "fanout"),
        ((graph, [3]), {"method": "walks"}, ValueError, "method"),
        ((graph, [3]), {"method": "neighbors", "importance_rounds": 1}, ValueError, "rounds"),
    ]:
        with pytest.raises(kind, match=message):
            BlockSampler(*arguments, **options)
