"""PyG's own neighbour loaders, which `enable` gives hopkit's sampler."""

import contextlib

import pytest

pytest.importorskip("torch_geometric")

import torch
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.nn import GraphSAGE

import hopkit.pyg
import test_pyg_sampler
from hopkit.pyg import NeighborSampler
from test_pyg_sampler import N, check, devices, make_data, make_hetero

pytestmark = test_pyg_sampler.pytestmark


@devices
def test_enable_serves_the_neighbor_loaders(host):
    hopkit.pyg.enable()
    data, hetero = make_data(host.device), make_hetero(host.device)
    loaders = [
        NeighborLoader(data, [3, 2], batch_size=100, weight_attr="w"),
        NeighborLoader(hetero, [3, 2], "item", batch_size=20),
        LinkNeighborLoader(data, [3, 2], batch_size=800, neg_sampling="triplet"),
    ]
    for loader in loaders:
        for batch in loader:
            assert all(store.n_id.is_cpu for store in batch.node_stores)
            check(loader.data, batch.to(host.device))
    assert hopkit.pyg.counts() == ({"NeighborLoader": 2, "LinkNeighborLoader": 1}, {})


def test_layerwise_inference_runs_on_a_served_loader():
    hopkit.pyg.enable()
    data, model = make_data(), GraphSAGE(4, 8, 2).eval()
    loader = NeighborLoader(data, [1, 1], batch_size=64)
    loader.node_sampler.num_neighbors = [-1]
    torch.testing.assert_close(model.inference(loader), model(data.x, data.edge_index))


@pytest.mark.parametrize(
    ("reason", "options"),
    [
        ("replace", {"replace": True}),
        ("disjoint", {"disjoint": True}),
        ("directed", {"directed": False}),
        ("subgraph_type", {"subgraph_type": "induced"}),
        ("time_attr", {"time_attr": "time"}),
        ("a weight of 0", {"weight_attr": "gaps"}),
    ],
)
def test_other_options_go_to_pyg(reason, options):
    hopkit.pyg.enable()
    data = make_data()
    data.time, data.gaps = torch.arange(N), data.w.round()
    with contextlib.suppress(ImportError):  # PyG's, for weights without pyg-lib
        assert not isinstance(NeighborLoader(data, [2], **options).node_sampler, NeighborSampler)
    assert hopkit.pyg.counts() == ({}, {("NeighborLoader", reason): 1})


def test_disable_gives_the_loaders_their_sampler_back():
    hopkit.pyg.enable()
    hopkit.pyg.disable()
    data = make_data()
    for sampler in (
        NeighborLoader(data, [2]).node_sampler,
        LinkNeighborLoader(data, [2]).link_sampler,
    ):
        assert type(sampler).__module__.startswith("torch_geometric.")
    assert hopkit.pyg.counts() == ({}, {})
