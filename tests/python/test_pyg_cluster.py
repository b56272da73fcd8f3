"""PyG's graclus and random walks, on hopkit."""

import contextlib
import importlib
import pickle
import sys
from types import SimpleNamespace

import pytest

from hosts import on

pytest.importorskip("torch_geometric")

import torch
import torch_geometric
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.nn import Node2Vec, graclus, max_pool
from torch_geometric.utils import dropout_path, to_undirected

import hopkit.pyg
from hopkit.pyg import random_walk

devices = on("torch-cpu", "torch-cuda")
BIASED = "p or q is not 1"
# 0 -> 1 -> 2 -> 3, a dead end, and 4 -> 5 -> 4, out of order.
CHAINS = torch.tensor([[2, 5, 0, 4, 1], [3, 4, 1, 5, 2]])


@pytest.fixture(autouse=True)
def _enabled(seeded_torch):
    hopkit.pyg.enable()


def undirected(device="cpu"):
    """With loops, and in no order."""
    edge_index = to_undirected(torch.randint(100, (2, 300)))
    return edge_index[:, torch.randperm(edge_index.shape[1])].to(device)


def pairs(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


# ---- graclus


@devices
@pytest.mark.parametrize("bad", [-1.0, float("nan")])
def test_graclus_matches_along_no_negative_or_nan_edge(host, bad):
    path, w = to_undirected(torch.tensor([[0, 1, 2], [1, 2, 3]]), torch.tensor([bad, bad, 0.0]))
    assert graclus(path.to(host.device), w.to(host.device)).tolist() == [0, 1, 2, 2]


unsortable = pytest.mark.xfail(
    not torch_geometric.__version__.startswith("2.7."),
    reason="from 2.8, graclus first calls sort_edge_index, which fails on an EdgeIndex",
    raises=AttributeError,
)


@devices
@pytest.mark.parametrize(
    "form", [torch.clone, torch.Tensor.int, pytest.param(EdgeIndex, marks=unsortable)]
)
def test_graclus_is_a_maximal_matching_named_by_lower_ends(host, form):
    edge_index = undirected(host.device)
    labels = graclus(form(edge_index), num_nodes=103)
    assert host.owns(labels) and labels.dtype == torch.long and len(labels) == 103
    matched = [(label, node) for node, label in enumerate(labels.tolist()) if label != node]
    taken = [node for pair in matched for node in pair]
    assert len(set(taken)) == len(taken) and all(low < high for low, high in matched)
    assert set(matched) <= pairs(edge_index)
    assert all(u == v or u in taken or v in taken for u, v in pairs(edge_index))
    assert hopkit.pyg.counts() == ({"graclus": 1}, {})


@devices
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_graclus_takes_the_heaviest_edges_first(host, dtype):
    edge_index = undirected(host.device)
    table = torch.randperm(10_000, device=host.device).view(100, 100)
    w = table[edge_index.amin(0), edge_index.amax(0)].to(dtype)
    expected, taken = list(range(100)), set()
    for u, v in edge_index[:, w.argsort(descending=True)].T.tolist():
        if u != v and not {u, v} & taken:
            taken |= {u, v}
            expected[max(u, v)] = min(u, v)
    assert graclus(edge_index, w.requires_grad_(w.is_floating_point()), 100).tolist() == expected


@devices
def test_graclus_pools_and_takes_a_graph_without_edges(host):
    edge_index = torch.tensor([[0, 2], [2, 0]], device=host.device)
    data = Data(x=torch.tensor([[1.0], [2.0], [3.0]], device=host.device), edge_index=edge_index)
    assert max_pool(graclus(edge_index), data).x.tolist() == [[3], [2]]
    assert graclus(edge_index[:, :0], num_nodes=3).tolist() == [0, 1, 2]


# ---- Walks


@devices
def test_a_walk_stays_put_at_a_dead_end(host):
    row, col = CHAINS.to(host.device)
    start = torch.tensor([1, 4, 6], device=host.device)
    nodes = [[1, 2, 3, 3, 3], [4, 5, 4, 5, 4], [6] * 5]
    found = random_walk(row, col, start, 4)
    assert host.owns(found) and found.tolist() == nodes
    for coalesced, edges in {
        True: [[1, 2, -1, -1], [3, 4, 3, 4], [-1] * 4],
        False: [[4, 0, -1, -1], [3, 1, 3, 1], [-1] * 4],
    }.items():
        found = random_walk(row, col, start, 4, coalesced=coalesced, return_edge_indices=True)
        assert [ids.tolist() for ids in found] == [nodes, edges]
    assert hopkit.pyg.counts() == ({"random_walk": 3}, {})


@devices
@pytest.mark.parametrize(("count", "starts", "length"), [(0, 2, 3), (5, 0, 3), (5, 2, 0)])
def test_walks_without_edges_starts_or_steps(host, count, starts, length):
    row, col = CHAINS[:, :count].to(host.device)
    start = torch.arange(starts, device=host.device)
    nodes, edges = random_walk(row, col, start, length, return_edge_indices=True)
    assert torch.equal(nodes, start[:, None].expand(starts, length + 1))
    assert torch.equal(nodes, random_walk(row, col, start, length))
    assert edges.shape == (starts, length) and (edges == -1).all()


@devices
def test_steps_are_uniform_over_parallel_edges_too(host):
    row, col = torch.tensor([[0, 0, 0, 0], [1, 1, 2, 1]], device=host.device)
    start = torch.zeros(8000, dtype=torch.long, device=host.device)
    nodes, edges = random_walk(row, col, start, 1, coalesced=False, return_edge_indices=True)
    assert torch.equal(col[edges], nodes[:, 1:])
    assert edges.flatten().bincount().tolist() == pytest.approx([2000] * 4, abs=180)
    ends = random_walk(row, col, start, 1)[:, 1]
    assert ends.bincount().tolist() == pytest.approx([0, 6000, 2000], abs=180)


@devices
def test_node2vec_walks_along_edges_and_trains(host):
    edge_index = torch.cat([undirected(), torch.tensor([[0], [100]])], 1).to(host.device)
    model = Node2Vec(edge_index, 4, walk_length=5, context_size=2, walks_per_node=3).to(host.device)
    model = pickle.loads(pickle.dumps(model))  # as a spawned worker gets it
    stuck = {(node, node) for node in set(range(101)) - set(edge_index[0].tolist())}
    ((walks, noise),) = model.loader(batch_size=101)
    assert walks.shape == (101 * 3 * 4, 2)
    assert stuck <= pairs(walks.T) <= pairs(edge_index) | stuck
    model.loss(walks.to(host.device), noise.to(host.device)).backward()
    assert model.embedding.weight.grad.any()
    assert hopkit.pyg.counts() == ({"random_walk": 1}, {})


@devices
def test_dropout_path_drops_whole_paths(host):
    """Edge 2k leads to edge 2k + 1, and that to a dead end."""
    firsts = 3 * torch.arange(300, device=host.device)
    row = torch.stack([firsts, firsts + 1], 1).flatten()
    order = torch.randperm(600, device=host.device)
    edge_index = torch.stack([row, row + 1])[:, order]
    rest, is_kept = dropout_path(edge_index, p=0.3)
    assert torch.equal(rest, edge_index[:, is_kept])
    first, second = is_kept[order.argsort()].view(300, 2).T
    assert not (second & ~first).any()
    assert [int(first.sum()), int(second.sum())] == pytest.approx([210, 147], abs=38)
    assert hopkit.pyg.counts() == ({"random_walk": 1}, {})


# ---- Both


@pytest.mark.parametrize(
    "draw", [graclus, lambda edge_index: random_walk(*edge_index, torch.arange(100), 3)]
)
def test_draws_follow_torchs_seed(draw):
    edge_index = undirected()
    torch.manual_seed(1)
    first, second = draw(edge_index), draw(edge_index)
    torch.manual_seed(1)
    assert torch.equal(draw(edge_index), first) and not torch.equal(first, second)


def test_biased_walks_go_to_the_package_that_has_them(monkeypatch):
    hopkit.pyg.disable()
    monkeypatch.setattr(torch.ops.pyg, "random_walk", lambda *given: given[3:], raising=False)
    peer = SimpleNamespace(random_walk=lambda *given: given[3:6])
    monkeypatch.setitem(sys.modules, "torch_cluster", peer)
    hopkit.pyg.enable()
    model = Node2Vec(CHAINS, 4, 3, 2)
    assert model.random_walk_fn(model.rowptr, model.col, CHAINS[0], 2, 0.5, 1) == (2, 0.5, 1)
    assert random_walk(*CHAINS, CHAINS[0], 2, q=3) == (2, 1, 3)
    hopkit.pyg.disable()
    names = "random_walk", "hopkit.pyg.random_walk"
    assert hopkit.pyg.counts() == ({}, {(name, BIASED): 1 for name in names})


def outcome(attempt):
    try:
        return type(attempt())
    except ImportError as error:
        return str(error)


def test_a_biased_node2vec_is_left_to_pyg():
    enabled = outcome(lambda: Node2Vec(CHAINS, 4, 3, 2, 1, 0.5))
    assert hopkit.pyg.counts() == ({}, {("Node2Vec", BIASED): 1})
    hopkit.pyg.disable()
    assert enabled == outcome(lambda: Node2Vec(CHAINS, 4, 3, 2, 1, 0.5))


def test_other_ops_stay_locked_and_disable_leaves_nothing():
    names = "typing", "nn.pool.graclus", "nn.models.node2vec", "utils.dropout"
    owners = [importlib.import_module(f"torch_geometric.{name}") for name in names]
    owners += [Node2Vec, torch.ops.pyg, torch.ops.torch_cluster]

    def use():
        for attempt in graclus, dropout_path, lambda edges: Node2Vec(edges, 4, 3, 2).sample([0]):
            with contextlib.suppress(ImportError):
                attempt(CHAINS)

    hopkit.pyg.disable()
    before = [dict(vars(owner)) for owner in owners]
    hopkit.pyg.enable()
    use()
    for flag in "WITH_PYG_LIB", "WITH_TORCH_CLUSTER":
        assert getattr(torch_geometric.typing, flag, None) == before[0].get(flag)
    hopkit.pyg.disable()
    use()
    assert [dict(vars(owner)) for owner in owners] == before
    assert hopkit.pyg.counts() == ({"graclus": 1, "random_walk": 2}, {})
