"""hopkit.torch's layers, against dense formulas and PyG, and under torch's transformations."""

import contextlib
import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import hopkit
from hopkit import Graph
from hopkit.torch import (
    GATConv,
    GCNConv,
    GraclusPool,
    PinSAGEConv,
    SAGEConv,
    SparseFeatures,
    gcn_norm,
)
from hosts import on

on_both = on("torch-cpu", "torch-cuda")

IN = 6
LAYERS = {
    "gcn-narrowing": (GCNConv, 4, {}),
    "gcn-widening": (GCNConv, 9, {"bias": False}),
    "gcn-no-loops": (GCNConv, 4, {"add_self_loops": False}),
    "gcn-plain": (GCNConv, 4, {"normalize": False}),
    "sage-mean": (SAGEConv, 4, {}),
    "sage-sum": (SAGEConv, 9, {"aggr": "sum", "normalize": True, "bias": False}),
    "sage-max": (SAGEConv, 4, {"aggr": "max"}),
    "sage-no-root": (SAGEConv, 4, {"root_weight": False}),
    "gat": (GATConv, 4, {"heads": 3}),
    "gat-mean": (GATConv, 4, {"heads": 2, "concat": False, "negative_slope": 0.1}),
    "gat-no-loops": (GATConv, 4, {"add_self_loops": False, "bias": False}),
    "pinsage": (PinSAGEConv, 8, {"hidden_channels": 5}),
}
MAIN = ["gcn-narrowing", "sage-mean", "sage-max", "gat", "pinsage"]

every_layer = pytest.mark.parametrize("name", LAYERS)
main_layers = pytest.mark.parametrize("name", MAIN)
with_and_without_w = pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])


def make_layer(name, device, dtype=torch.float32):
    """With random biases too, which would otherwise start at 0."""
    torch.manual_seed(0)
    kind, out_channels, options = LAYERS[name]
    layer = kind(IN, out_channels, **options)
    for parameter in layer.parameters():
        torch.nn.init.uniform_(parameter, -1, 1)
    return layer.to(device, dtype)


def make_inputs(device, shape=(30, 30), dtype=torch.float32, weighted=True):
    """A directed graph with shuffled edges, an empty row, a full one and some self-loops."""
    random = torch.Generator().manual_seed(shape[0])
    present = torch.rand(shape, generator=random) < 0.2
    present[1], present[2] = False, True
    edges = present.nonzero()
    rows, cols = edges[torch.randperm(len(edges), generator=random)].T.to(device)
    x = torch.randn(shape[1], IN, generator=random).to(device, dtype).requires_grad_()
    w = (0.5 + torch.rand(len(rows), generator=random)).to(device, dtype).requires_grad_()
    return Graph.from_coo(rows, cols, *shape), x, w if weighted else None


def dense(graph, w, dtype=torch.float64):
    rows, cols = (ids.long() for ids in graph.to_coo())
    matrix = torch.zeros(graph.shape, dtype=dtype, device=rows.device)
    return matrix.index_put((rows, cols), matrix.new_ones(()) if w is None else w, accumulate=True)


def with_loops(a):
    return a + torch.eye(*a.shape).to(a) * (a == 0)


def dense_gcn(layer, a, x):
    square = functional.pad(a, (0, 0, 0, len(x) - len(a)))
    if layer.add_self_loops:
        square = with_loops(square)
    if layer.normalize:
        degrees = square.sum(1)
        scale = (degrees > 0) / degrees.clamp(min=1e-9).sqrt()
        square = scale[:, None] * square * scale
    return layer.lin(square @ x)[: len(a)] + (0 if layer.bias is None else layer.bias)


def dense_sage(layer, a, x):
    counts = (a != 0).sum(1, keepdim=True)
    if layer.aggr == "max":
        messages = (a[:, :, None] * x).masked_fill(a[:, :, None] == 0, -torch.inf)
        neighbors = messages.amax(1).masked_fill(counts == 0, 0)
    else:
        neighbors = a @ x / (counts.clamp(min=1) if layer.aggr == "mean" else 1)
    out = layer.lin_l(neighbors) + (layer.lin_r(x[: len(a)]) if layer.lin_r else 0)
    return functional.normalize(out) if layer.normalize else out


def dense_gat(layer, a, x):
    a = with_loops(a) if layer.add_self_loops else a
    h = layer.lin(x).view(len(x), layer.heads, -1)
    scores = (h[: len(a), None] * layer.att_dst + h * layer.att_src).sum(3)
    shares = a[:, :, None] * functional.leaky_relu(scores, layer.negative_slope).exp()
    out = torch.einsum("vuh,uhc->vhc", shares / shares.sum(1, keepdim=True).clamp(min=1e-30), h)
    return (out.flatten(1) if layer.concat else out.mean(1)) + (
        0 if layer.bias is None else layer.bias
    )


def dense_pinsage(layer, a, x):
    neighbors = functional.normalize(a, p=1) @ layer.lin_src(x).relu()
    return functional.normalize(layer.lin_out(torch.cat([neighbors, x[: len(a)]], 1)).relu())


FORMULAS = {
    GCNConv: dense_gcn,
    SAGEConv: dense_sage,
    GATConv: dense_gat,
    PinSAGEConv: dense_pinsage,
}


def with_gradients(out, layer, *inputs):
    """The output, and the gradient of a function of it in each input and parameter."""
    parameters = [parameter for _, parameter in sorted(layer.named_parameters())]
    leaves = [leaf for leaf in inputs if leaf is not None] + parameters
    return out, *torch.autograd.grad(out.sin().sum(), leaves)


@on_both
@every_layer
@with_and_without_w
@pytest.mark.parametrize("shape", [(30, 30), (10, 30)], ids=["whole", "block"])
def test_a_layer_and_its_gradients_follow_the_formula(host, name, weighted, shape):
    layer = make_layer(name, host.device, torch.float64)
    graph, x, w = make_inputs(host.device, shape, torch.float64, weighted)
    expected = with_gradients(FORMULAS[type(layer)](layer, dense(graph, w), x), layer, x, w)
    for _ in range(2):  # the second call finds what the first has kept with the graph
        assert_close(with_gradients(layer(graph, x, w), layer, x, w), expected)


@on_both
@pytest.mark.parametrize("name", [name for name in LAYERS if name != "pinsage"])
@pytest.mark.parametrize("shape", [(30, 30), (10, 30)], ids=["whole", "block"])
def test_a_layer_is_pygs(host, name, shape):
    pyg = pytest.importorskip("torch_geometric.nn")
    kind, out_channels, options = LAYERS[name]
    layer = make_layer(name, host.device, torch.float64)
    theirs = getattr(pyg, kind.__name__)(IN, out_channels, **options).to(host.device).double()
    theirs.load_state_dict(layer.state_dict())
    graph, x, w = make_inputs(host.device, shape, torch.float64, weighted=kind is GCNConv)
    edge_index = torch.stack(graph.to_coo()).flip(0).long()
    for weights in {w, None}:
        out = theirs(x, edge_index, weights)[: graph.num_rows]
        expected = with_gradients(out, theirs, x, weights)
        assert_close(with_gradients(layer(graph, x, weights), layer, x, weights), expected)


@pytest.mark.parametrize("kind", [GCNConv, SAGEConv, GATConv])
def test_parameters_start_in_pygs_ranges(kind):
    pyg = pytest.importorskip("torch_geometric.nn")
    torch.manual_seed(0)
    ours, theirs = (make(300, 200).state_dict() for make in (kind, getattr(pyg, kind.__name__)))
    assert ours.keys() == theirs.keys()
    for key, values in ours.items():
        assert_close(values.abs().max(), theirs[key].abs().max(), rtol=0.05, atol=0)


@on_both
@pytest.mark.parametrize("name", ["gcn-widening", "sage-mean", "gat", "pinsage"])
def test_sparse_features_act_as_their_matrix(host, name):
    layer = make_layer(name, host.device, torch.float64)
    graph, _, w = make_inputs(host.device, (10, 30), torch.float64)
    words, _, values = make_inputs(host.device, (30, IN), torch.float64)
    found = with_gradients(layer(graph, SparseFeatures(words, values), w), layer, values)
    assert_close(found, with_gradients(layer(graph, dense(words, values), w), layer, values))


@on_both
@main_layers
def test_padding_changes_no_real_row(host, name):
    layer, (graph, x, w) = make_layer(name, host.device), make_inputs(host.device)
    targets, results = torch.tensor([2, 1, 7], device=host.device), []
    for room in ({}, {"node_capacity": 40, "edge_capacity": 60}):
        block = hopkit.sample_block(graph, targets, 3, key=1, w=w.detach(), **room)
        out = layer(block.graph, x[block.nodes], block.importance)
        results.append(with_gradients(out, layer, x))
    assert_close(*results)


@on_both
@main_layers
@with_and_without_w
@pytest.mark.parametrize("num_nodes", [0, 3])
def test_a_graph_may_have_no_edges(host, name, weighted, num_nodes):
    layer, none = make_layer(name, host.device), torch.arange(0, device=host.device)
    graph = Graph.from_coo(none, none, num_nodes, num_nodes)
    x = torch.ones(num_nodes, IN, device=host.device, requires_grad=True)
    found = with_gradients(layer(graph, x, none.float() if weighted else None), layer, x)
    assert len(found[0]) == num_nodes and all(values.isfinite().all() for values in found)


@on_both
@pytest.mark.parametrize("name", ["gcn-no-loops", "gat", "pinsage"])
def test_weights_of_zero_count_as_no_edge(host, name):
    layer, (graph, x, w) = make_layer(name, host.device), make_inputs(host.device)
    rows, cols = graph.to_coo()
    kept = ((rows > 5) & (cols % 3 > 0)) | (rows == cols)
    smaller = Graph.from_coo(rows[kept], cols[kept], *graph.shape)
    found = with_gradients(layer(graph, x, w * kept), layer, x, w)
    assert_close(found, with_gradients(layer(smaller, x, w[kept]), layer, x, w))


@on_both
def test_blocks_can_carry_the_whole_graphs_normalisation(host):
    layer, (graph, x, _) = make_layer("gcn-narrowing", host.device), make_inputs(host.device)
    plain = GCNConv(IN, 4, normalize=False).to(host.device)
    plain.load_state_dict(layer.state_dict())
    looped, w = gcn_norm(graph)
    gcn_norm(graph)[1].zero_()  # must not reach what the layer keeps
    targets = torch.tensor([9, 1, 4], device=host.device)
    block = hopkit.sample_block(looped, targets, -1, key=0)
    assert_close(plain(block.graph, x[block.nodes], w[block.edge_ids]), layer(graph, x)[targets])


@on_both
@main_layers
def test_a_graph_first_met_in_half_precision_inference_trains_as_usual(host, name):
    layer, (graph, x, _) = make_layer(name, host.device), make_inputs(host.device)
    with torch.inference_mode(), torch.autocast(host.device, torch.bfloat16):
        layer(graph, x)
    fresh, _, _ = make_inputs(host.device)
    assert_close(*(with_gradients(layer(each, x), layer, x) for each in (graph, fresh)))


@on_both
def test_attention_is_dropped_in_training_only(host):
    layer, (graph, x, _) = make_layer("gat", host.device), make_inputs(host.device)
    expected, layer.dropout = layer(graph, x), 1.0
    assert_close(layer(graph, x), layer.bias.expand_as(expected))
    assert_close(layer.eval()(graph, x), expected)


@on_both
@main_layers
@with_and_without_w
def test_a_layer_compiles_once_for_all_batch_sizes(host, name, weighted):
    torch._dynamo.reset()
    layer = make_layer(name, host.device)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for number, shape in enumerate([(10, 30), (13, 47), (21, 25)]):
        graph, x, w = make_inputs(host.device, shape, weighted=weighted)
        with torch._dynamo.config.patch(error_on_recompile=number > 0):
            found = with_gradients(compiled(graph, x, w), layer, x, w)
        assert_close(found, with_gradients(layer(graph, x, w), layer, x, w))


@on("torch-cuda")
def test_a_model_compiles_with_inductor(host):
    torch._dynamo.reset()
    layers = torch.nn.ModuleList(make_layer(name, host.device) for name in MAIN)
    graph, x, _ = make_inputs(host.device)

    def model(graph, x):
        return torch.cat([layer(graph, x) for layer in layers], dim=1)

    found = with_gradients(torch.compile(model, fullgraph=True)(graph, x), layers, x)
    assert_close(found, with_gradients(model(graph, x), layers, x), rtol=1e-4, atol=1e-4)


@on_both
@main_layers
@with_and_without_w
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_layer_runs_in_half_precision(host, name, weighted, dtype):
    layer = make_layer(name, host.device)
    graph, x, w = make_inputs(host.device, weighted=weighted)
    expected = layer(graph, x, w)
    with torch.autocast(host.device, dtype):
        mixed = layer(graph, x, w)
    for out in mixed, copy.deepcopy(layer).to(dtype)(graph, x.to(dtype), w):
        assert out.dtype == dtype
        assert (out - expected).norm() < 4 * torch.finfo(dtype).eps * expected.norm()
    gradients = with_gradients(mixed, layer, x, w)[1:]
    assert all(found.dtype == torch.float32 and found.isfinite().all() for found in gradients)


@on("torch-cuda")
@main_layers
@with_and_without_w
def test_a_step_on_a_new_graph_can_be_captured(host, name, weighted):
    """So nothing in it waits for the device, and nothing of the capture is kept with the graph."""
    layer = make_layer(name, "cuda")
    graph, x, w = make_inputs("cuda", (10, 30), weighted=weighted)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        with_gradients(layer(*make_inputs("cuda")), layer)
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph(), stream=stream):
        found = [values.detach() for values in with_gradients(layer(graph, x, w), layer, x, w)]
    x.detach().neg_()
    expected = with_gradients(layer(graph, x, w), layer, x, w)
    captured.replay()
    assert_close(found, expected)


class Pooling(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.pool, self.after = GCNConv(IN, 8), GraclusPool(), GCNConv(8, 4)

    def forward(self, graph, x, w):
        pooled = self.pool(graph, self.before(graph, x, w), w)
        return pooled.unpool(self.after(pooled.graph, pooled.x, pooled.w))


def make_model(name, device):
    torch.manual_seed(0)
    return Pooling().to(device) if name == "pooling" else make_layer(name, device)


@on_both
@pytest.mark.parametrize("name", [*MAIN, "pooling"])
def test_two_runs_end_with_the_same_bits(host, name):
    def train():
        model = make_model(name, host.device)
        # Most edges meet a few hubs, where atomics would collide.
        rows, cols = (torch.rand(2, 40_000, device=host.device) ** 4 * 2_000).long()
        graph = Graph.from_coo(rows, cols, 2_000, 2_000)
        x = torch.randn(2_000, IN, device=host.device, requires_grad=True)
        w = torch.ones(40_000, device=host.device, requires_grad=True)
        leaves = [x, w, *model.parameters()]
        optimizer = torch.optim.Adam(leaves, lr=0.01)
        for step in range(6):
            optimizer.zero_grad()
            model(graph, x, w if step % 2 else None).sin().sum().backward()
            optimizer.step()
        return leaves + [leaf.grad for leaf in leaves]

    assert_close(train(), train(), rtol=0, atol=0)


@on_both
@pytest.mark.parametrize("name", [*MAIN, "pooling"])
def test_no_gradient_is_scattered_by_torch(host, name):
    seen = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "aten" and any(getattr(a, "dtype", 0) == x.dtype for a in args):
                seen.add(op.__name__)
            return op(*args, **kwargs or {})

    model, (graph, x, w) = make_model(name, host.device), make_inputs(host.device)
    loss = model(graph, x, w).sum()
    with Recorder():
        loss.backward()
    assert "mm.default" in seen
    assert not [op for op in seen if any(s in op for s in ("scatter", "index_add", "index_put"))]


@on_both
@with_and_without_w
@pytest.mark.parametrize("reduce", ["max", "mean", "sum", "min"])
def test_pooling_merges_matched_neighbours(host, weighted, reduce):
    graph, x, w = make_inputs(host.device, dtype=torch.float64, weighted=weighted)
    pool = GraclusPool(reduce)
    pooled, a = pool(graph, x, w, key=3), dense(graph, w).detach()
    labels = pooled.labels.long()
    assert torch.equal(pooled.labels, hopkit.match(graph, 3, w if w is None else w.detach()).labels)
    members = functional.one_hot(labels).T.double()
    assert len(members) < 20 and torch.equal(dense(pooled.members, None), members)
    between = (members @ a @ members.T).fill_diagonal_(0)
    assert_close(dense(pooled.graph, pooled.w.double()), between)
    fold = getattr(torch, {"max": "amax", "min": "amin"}.get(reduce, reduce))
    expected = torch.stack([fold(x[row > 0], 0) for row in members])
    found = with_gradients(pooled.unpool(pooled.x), pool, x)
    assert_close(found, with_gradients(expected[labels], pool, x))


@on_both
@main_layers
@with_and_without_w
def test_a_graph_of_numpy_arrays_serves_a_layer(host, name, weighted):
    layer, (graph, x, w) = (
        make_layer(name, host.device),
        make_inputs(host.device, weighted=weighted),
    )
    of_arrays = graph.to(np.empty(0)), x, w if w is None else w.numpy(force=True)
    assert torch.equal(layer(*of_arrays), layer(graph, x, w))


@on_both
def test_a_graph_of_numpy_arrays_serves_pooling(host):
    graph, x, _ = make_inputs(host.device)
    assert torch.equal(GraclusPool()(graph.to(np.empty(0)), x).x, GraclusPool()(graph, x).x)


@pytest.mark.parametrize("name", ["gcn-widening", "sage-mean", "gat", "pinsage"])
def test_a_layer_compiles_with_sparse_features(name):
    torch._dynamo.reset()
    layer, (graph, _, _) = make_layer(name, "cpu"), make_inputs("cpu")
    words, _, values = make_inputs("cpu", (30, IN))
    x = SparseFeatures(words, values)
    assert_close(torch.compile(layer, fullgraph=True, backend="eager")(graph, x), layer(graph, x))


@main_layers
@pytest.mark.parametrize("shape", [(30, 30), (10, 30)], ids=["whole", "block"])
def test_weights_that_a_hook_works_out_are_trained(name, shape):
    layer, (graph, x, _) = make_layer(name, "cpu"), make_inputs("cpu", shape)
    linears = [torch.nn.utils.spectral_norm(child) for child in layer.children()]
    for _ in range(2):
        layer(graph, x).sum().backward()
    assert all(lin.weight_orig.grad.any() for lin in linears)


@every_layer
def test_a_graph_is_freed_without_the_cycle_collector(name):
    layer, (graph, x, _) = make_layer(name, "cpu"), make_inputs("cpu")
    graph = Graph.from_csr(graph.indptr, graph.indices)
    gc.disable()
    try:
        layer(graph, x).sum().backward()
        graph = weakref.ref(graph)
        assert graph() is None
    finally:
        gc.enable()


@main_layers
def test_selective_checkpointing_works_on_a_new_graph(name):
    checkpoints = torch.utils.checkpoint
    if not hasattr(checkpoints, "create_selective_checkpoint_contexts"):
        pytest.skip("this torch has no selective checkpointing")
    layer, (graph, x, _) = make_layer(name, "cpu"), make_inputs("cpu")
    saved = [torch.ops.aten.mul.Tensor, torch.ops.hopkit.spmm.default]
    out = checkpoints.checkpoint(
        lambda x: layer(graph, x),
        x,
        use_reentrant=False,
        context_fn=lambda: checkpoints.create_selective_checkpoint_contexts(saved),
    )
    assert_close(with_gradients(out, layer, x), with_gradients(layer(graph, x), layer, x))


@main_layers
@pytest.mark.parametrize("watched", ["forward", "backward"])
def test_a_checkpoint_may_be_watched_in_one_pass_only(name, watched):
    def watching(part):
        return FlopCounterMode(display=False) if part == watched else contextlib.nullcontext()

    if not hasattr(torch._C._autograd, "_top_saved_tensors_default_hooks"):
        pytest.skip("this torch does not tell when a checkpoint is recording")
    layer, (graph, x, _) = make_layer(name, "cpu"), make_inputs("cpu")
    expected = with_gradients(layer(graph, x), layer, x)
    with watching("forward"):
        out = torch.utils.checkpoint.checkpoint(lambda x: layer(graph, x), x, use_reentrant=False)
    with watching("backward"):
        out.sum().backward(retain_graph=True)
    assert_close(with_gradients(out, layer, x), expected)


@on_both
def test_gat_saves_nothing_for_each_edge(host):
    layer, (graph, x, _), saved = make_layer("gat", host.device), make_inputs(host.device), []
    layer.dropout = 0.5
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        layer(graph, x)
    assert max(len(each) for each in saved if each.is_floating_point()) == len(x)


@every_layer
def test_a_result_may_be_changed_in_place(name):
    layer, (graph, x, _) = make_layer(name, "cpu"), make_inputs("cpu")
    found = with_gradients(layer(graph, x).relu_(), layer, x)
    assert_close(found, with_gradients(layer(graph, x).relu(), layer, x))


@pytest.mark.parametrize("bias", [False, True])
def test_gats_backward_pass_writes_to_nothing_of_the_callers(bias):
    layer, (graph, x, _) = GATConv(IN, 3, 2, bias=bias), make_inputs("cpu")
    out = layer(graph, x)
    grads = torch.randn(2, *out.shape)
    given = grads.clone()
    apart = [torch.autograd.grad(out, x, grad, retain_graph=True)[0] for grad in given]
    assert torch.equal(given, grads)
    assert_close(torch.autograd.grad(out, x, given[0], create_graph=True)[0], apart[0])
    assert_close(torch.autograd.grad(out, x, given, is_grads_batched=True)[0], torch.stack(apart))


@on_both
def test_gat_has_second_derivatives_under_dropout(host):
    layer = make_layer("gat", host.device, torch.float64)
    graph, x, _ = make_inputs(host.device, dtype=torch.float64)
    layer.dropout = 0.3

    def seeded(x):
        torch.manual_seed(1)
        return layer(graph, x)

    assert torch.autograd.gradgradcheck(seeded, x, fast_mode=True)


@with_and_without_w
def test_gat_in_one_type_of_half_runs_under_autocast_to_the_other(weighted):
    layer = make_layer("gat", "cpu", torch.float16)
    graph, x, w = make_inputs("cpu", dtype=torch.float16, weighted=weighted)
    with torch.autocast("cpu", torch.bfloat16):
        out = layer(graph, x, w)
    expected = layer(graph, x, w).float()
    assert (out - expected).norm() < 0.05 * expected.norm()


def test_a_row_without_weight_attends_to_nothing():
    layer, (graph, x, w) = make_layer("gat-no-loops", "cpu"), make_inputs("cpu")
    assert not layer(graph, x, 0 * w).any()


@main_layers
def test_a_layer_says_what_is_wrong_with_its_arguments(name):
    layer, (graph, x, w) = make_layer(name, "cpu"), make_inputs("cpu", (10, 30))
    for arguments, kind, message in [
        ((x, graph), TypeError, "graph is of type Tensor"),
        ((graph.transpose(), x[:10]), ValueError, "30 rows and 10 columns"),
        ((graph, x[:10]), ValueError, r"x has shape \[10, 6\].*\[30, 6\]"),
        ((graph, x[:, 1:]), ValueError, r"x has shape \[30, 5\]"),
        ((graph, x, w[:, None]), ValueError, "needs one per edge"),
    ]:
        with pytest.raises(kind, match=message):
            layer(*arguments)


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="aggr is 'lstm'"):
        SAGEConv(2, 2, "lstm")
    with pytest.raises(ValueError, match="add_self_loops needs normalize"):
        GCNConv(2, 2, add_self_loops=True, normalize=False)
    with pytest.raises(ValueError, match="reduce is 'add'"):
        GraclusPool("add")
    graph, _, _ = make_inputs("cpu")
    with pytest.raises(TypeError, match="a maximum needs dense features"):
        SAGEConv(30, 2, "max")(graph, SparseFeatures(graph))
