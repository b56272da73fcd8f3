"""PyG's adapter converts a graph once, notices when it changes, and frees what it kept."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import hopkit
import test_pyg_layers
from hosts import on
from test_pyg_layers import (
    IN,
    LAYERS,
    N,
    assert_same,
    edges,
    every_layer,
    main_layers,
    matrix,
    on_both,
    reals,
)

pytestmark = test_pyg_layers.pytestmark


@pytest.fixture
def conversions(monkeypatch):
    """Grows by one whenever a graph is converted."""
    seen, convert = [], hopkit.Graph.from_coo
    monkeypatch.setattr(
        hopkit.Graph, "from_coo", lambda *args, **how: seen.append(1) or convert(*args, **how)
    )
    return seen


@on_both
@main_layers
@pytest.mark.parametrize("form", ["edge_index", "csr"])
def test_layers_and_steps_share_one_conversion(host, name, form, conversions):
    hopkit.pyg.enable()
    graph = edges(repeats=False).to(host.device)
    if form == "csr":
        graph = matrix(torch.sparse_csr, graph, torch.ones(graph.shape[1], device=host.device))
    x = torch.rand(N, IN, device=host.device, requires_grad=True)
    with torch.inference_mode():  # what is kept here must still serve training
        LAYERS[name]().to(host.device)(x, graph)
    for _ in range(2):
        LAYERS[name]().to(host.device)(x, graph).sum().backward()
    assert len(conversions) == 1


def test_each_normalisation_is_made_once_even_after_an_explanation(monkeypatch):
    layers = [LAYERS[name]() for name in ("gcn", "gcn-improved", "gcn-no-loops")]
    layers.append(LAYERS["gcn"](flow="target_to_source"))
    x, edge_index, made, gcn_norm = torch.rand(N, IN), edges(), [], hopkit.pyg._gcn.gcn_norm
    w = torch.rand(edge_index.shape[1])
    expected = [layer(x, edge_index, w) for layer in layers]
    monkeypatch.setattr(hopkit.pyg._gcn, "gcn_norm", lambda *all: made.append(1) or gcn_norm(*all))
    hopkit.pyg.enable()
    for _ in range(2):
        assert_close([layer(x, edge_index, w) for layer in layers], expected)
        layers[0].explain = True
        layers[0].explain = False
    assert len(made) == len(layers)
    hopkit.pyg.disable()
    assert not hopkit.pyg._kept._ENTRIES


def test_a_layers_own_cache_still_comes_first():
    layer = LAYERS["gcn-cached"]().double()
    layer(reals(N, IN), edges())
    layer.cached = False
    assert_same(layer, reals(N, IN), edges())


@main_layers
def test_selective_checkpointing_sees_the_same_ops_twice(name):
    checkpoints = torch.utils.checkpoint
    if not hasattr(checkpoints, "create_selective_checkpoint_contexts"):
        pytest.skip("this torch has no selective checkpointing")
    layer, x, edge_index = LAYERS[name]().double(), reals(N, IN), edges()
    expected = torch.autograd.grad(layer(x, edge_index).sin().sum(), x)
    saved = [torch.ops.aten.mul.Tensor, torch.ops.aten.clone.default]
    hopkit.pyg.enable()
    out = checkpoints.checkpoint(
        lambda x: layer(x, edge_index).sin(),
        x,
        use_reentrant=False,
        context_fn=lambda: checkpoints.create_selective_checkpoint_contexts(saved),
    )
    assert_close(torch.autograd.grad(out.sum(), x), expected)
    assert not hopkit.pyg.counts().passed_on


def test_learnt_weights_do_not_convert_the_graph_again(conversions):
    layer, edge_index = LAYERS["gcn"](), edges()
    w = reals(edge_index.shape[1])
    hopkit.pyg.enable()
    with torch.no_grad():
        layer.double()(reals(N, IN), edge_index, w)
    for _ in range(2):
        assert torch.autograd.grad(layer(reals(N, IN), edge_index, w).sum(), w)[0].any()
    assert len(conversions) == 1


CHANGES = {
    "in place": lambda edge_index: edge_index[0].add_(1).remainder_(N),
    "new data": lambda edge_index: setattr(edge_index, "data", edge_index.flip(0)),
    "through data": lambda edge_index: edge_index.data[0].add_(1).remainder_(N),
    "numpy": lambda edge_index: np.random.default_rng(0).shuffle(edge_index.numpy()[0]),
}


@main_layers
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("inference", [False, True])
def test_a_changed_edge_index_is_noticed(name, change, inference):
    layer, x = LAYERS[name](), torch.rand(N, IN)
    hopkit.pyg.enable()
    with torch.inference_mode(inference):
        edge_index = edges()
        for _ in range(2):
            before = layer(x, edge_index)
            CHANGES[change](edge_index)
            assert torch.equal(layer(x, edge_index), layer(x, edge_index.clone()))
            assert not torch.equal(layer(x, edge_index), before)


@on_both
def test_a_write_to_what_a_matrix_was_made_from_is_noticed(host):
    layer, x = LAYERS["sage"]().to(host.device), torch.rand(N, IN, device=host.device)
    entries = edges().to(host.device)
    adjacency = torch.sparse_coo_tensor(entries, x.new_ones(entries.shape[1]), (N, N))
    hopkit.pyg.enable()
    before = layer(x, adjacency)
    CHANGES["in place"](entries)
    assert torch.equal(layer(x, adjacency), layer(x, adjacency.clone()))
    assert not torch.equal(layer(x, adjacency), before)


@on_both
@pytest.mark.parametrize("name", ["gcn", "graph"])
@pytest.mark.parametrize("as_matrix", [False, True])
def test_changed_weights_are_noticed(host, name, as_matrix):
    layer, x = LAYERS[name]().to(host.device), torch.rand(N, IN, device=host.device)
    edge_index = edges(repeats=False).to(host.device)
    w = torch.rand(edge_index.shape[1], device=host.device)
    graph = (matrix(torch.sparse_csr, edge_index, w),) if as_matrix else (edge_index, w)
    hopkit.pyg.enable()
    layer(x, *graph)
    (graph[0].values() if as_matrix else w).data.square_()
    found = layer(x, *graph)
    hopkit.pyg.disable()
    assert_close(found, layer(x, *graph))


@every_layer
@pytest.mark.parametrize("form", ["edge_index", torch.sparse_csr, torch.sparse_coo])
def test_what_is_kept_goes_with_the_graph(name, form):
    hopkit.pyg.enable()
    graph = edges(repeats=False)
    graph = graph if form == "edge_index" else matrix(form, graph, torch.ones(graph.shape[1]))
    LAYERS[name]()(torch.rand(N, IN), graph).sum().backward()
    graph = weakref.ref(graph)
    if name == "gcn-cached":
        gc.collect()
    assert graph() is None and not hopkit.pyg._kept._ENTRIES


@on("torch-cuda")
def test_a_captured_step_follows_an_overwritten_graph(host):
    hopkit.pyg.enable()
    layer, x, edge_index = LAYERS["sage"]().cuda(), torch.rand(N, IN).cuda(), edges().cuda()
    layer(x, edge_index)
    with torch.no_grad(), torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        out = layer(x, edge_index)
    CHANGES["in place"](edge_index)
    captured.replay()
    assert_close(out, layer(x, edge_index))
