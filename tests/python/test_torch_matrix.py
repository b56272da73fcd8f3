"""Constant weights: SparseMatrix, and those that a GCN keeps."""

import copy
import io

import pytest
import torch
from torch.testing import assert_close

import hopkit
from hopkit import Graph
from hopkit.torch import GCNConv, SparseMatrix, _constants
from hosts import on
from test_layers import IN, dense, make_inputs
from test_torch_ops import captured

on_both = on("torch-cpu", "torch-cuda")


def inputs(host, shape=(10, 30)):
    graph, x, w = make_inputs(host.device, shape, torch.float64)
    return graph, x, w.detach()


def step(matrix, x, product=lambda matrix, x: matrix.matmul(x)):
    out = product(matrix, x)
    return out.detach(), *torch.autograd.grad(out.sin().sum(), x)


@pytest.fixture
def gathers(monkeypatch):
    """Grows by one whenever constant weights are put in the transpose's order."""
    seen, by_slot = [], _constants.by_slot
    monkeypatch.setattr(_constants, "by_slot", lambda *args: seen.append(1) or by_slot(*args))
    return seen


@on_both
@pytest.mark.parametrize("compiled", [False, True])
def test_the_weights_are_reordered_once_and_only_for_a_gradient(host, compiled, gathers):
    torch._dynamo.reset()
    graph, x, w = inputs(host)

    def product(matrix, x):
        return matrix.matmul(x)

    product = torch.compile(product, fullgraph=True, backend="aot_eager") if compiled else product
    matrix = SparseMatrix(graph, w)
    with torch.no_grad():
        product(matrix, x)
    assert not gathers and matrix.shape == graph.shape
    for _ in range(2):
        assert_close(step(matrix, x, product), step(dense(graph, w), x))
    assert len(gathers) == 1


@on_both
def test_the_edge_id_of_padding_is_never_followed(host):
    indptr, indices, edge_ids = map(host.array, ([0, 2, 3], [0, 1, 1, 0], [2, 0, 1, 99]))
    graph = Graph.from_csr(indptr, indices, edge_ids=edge_ids)
    w, x = host.array([1.0, 2.0, 3.0, 4.0]), host.array([[1.0], [2.0]]).requires_grad_()
    expected = step(graph, x, lambda graph, x: hopkit.spmm(graph, x, w))
    assert_close(step(SparseMatrix(graph, w), x), expected)


@on_both
@pytest.mark.parametrize("in_order", [False, True])
def test_writes_to_the_callers_weights_reach_spmm_and_not_a_matrix(host, in_order):
    graph, x, w = inputs(host)
    graph = graph.in_slot_order() if in_order else graph
    matrix, before = SparseMatrix(graph, w), step(dense(graph, w), x)
    for _ in range(2):
        assert_close(step(matrix, x), before)
        assert_close(step(w, x, lambda w, x: hopkit.spmm(graph, x, w)), step(dense(graph, w), x))
        w.data.neg_()  # which torch's version counter misses


@on_both
def test_second_derivatives_with_padding(host):
    graph, x, w = inputs(host, (30, 30))
    rows, cols = graph.to_coo()
    is_kept = cols % 4 > 0
    matrix = SparseMatrix(Graph.from_coo(rows.where(is_kept, -1), cols, 30), w)
    assert_close(step(matrix, x), step(dense(graph, w * is_kept), x))
    assert torch.autograd.gradgradcheck(lambda x: matrix.matmul(x).sin(), x, fast_mode=True)


@on_both
def test_a_matrix_is_copied_saved_and_moved(host):
    graph, x, w = inputs(host)
    matrix, file = SparseMatrix(graph, w), io.BytesIO()
    torch.save(matrix, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=torch.__version__ >= "2.6")
    for other in loaded, copy.deepcopy(matrix), matrix.to("cpu").to(host.device):
        assert_close(step(other, x), step(matrix, x))


@on("torch-cuda")
def test_a_capture_keeps_no_reordered_weights(host):
    graph, x, w = inputs(host)
    matrix, expected = SparseMatrix(graph, w), step(dense(graph, w), x)
    recording, results = captured(lambda: step(matrix, x))
    assert_close(step(matrix, x), expected)
    recording.replay()
    assert_close(results, expected)


@on_both
@pytest.mark.parametrize("library", ["hopkit", "PyG"])
def test_a_gcn_reorders_its_normalisation_once(host, library, gathers):
    graph, x, _ = inputs(host, (30, 30))
    if library == "PyG":
        layer = pytest.importorskip("torch_geometric.nn").GCNConv(IN, 4)
        hopkit.pyg.enable()
        arguments = x, torch.stack(graph.to_coo())
    else:
        layer, arguments = GCNConv(IN, 4), (graph, x)
    for _ in range(2):
        layer.to(x)(*arguments).sum().backward()
    assert len(gathers) == 1


def test_bad_weights_are_refused():
    graph, _, w = make_inputs("cpu")
    with pytest.raises(ValueError, match="w requires grad"):
        SparseMatrix(graph, w)
    with pytest.raises(ValueError, match="needs one per edge"):
        SparseMatrix(graph, w.detach()[1:])
