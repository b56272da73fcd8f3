"""PyG's own layers, with and without the adapter. The counts show who did the work."""

import copy
import io

import pytest
import torch
from torch.testing import assert_close

import hopkit
from hosts import on, run_python

pyg = pytest.importorskip("torch_geometric")
import hopkit.pyg  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*[Ss]parse"),
    pytest.mark.usefixtures("seeded_torch"),
]
on_both = on("torch-cpu", "torch-cuda")

N, IN = 30, 5
LAYERS = {
    "gcn": lambda **how: pyg.nn.GCNConv(IN, 4, **how),
    "gcn-improved": lambda **how: pyg.nn.GCNConv(IN, 4, improved=True, **how),
    "gcn-cached": lambda **how: pyg.nn.GCNConv(IN, 4, cached=True, **how),
    "gcn-no-loops": lambda **how: pyg.nn.GCNConv(IN, 4, add_self_loops=False, bias=False, **how),
    "gcn-plain": lambda **how: pyg.nn.GCNConv(IN, 4, normalize=False, **how),
    "sage": lambda **how: pyg.nn.SAGEConv(IN, 4, **how),
    "sage-max": lambda **how: pyg.nn.SAGEConv(IN, 4, "max", **how),
    "gin": lambda **how: pyg.nn.GINConv(torch.nn.Linear(IN, 4), 0.5, True, **how),
    "graph": lambda **how: pyg.nn.GraphConv(IN, 4, **how),
    "graph-mean": lambda **how: pyg.nn.GraphConv(IN, 4, "mean", **how),
    "graph-min": lambda **how: pyg.nn.GraphConv(IN, 4, "min", **how),
    "gat": lambda **how: pyg.nn.GATConv(IN, 2, heads=3, **how),
}
WEIGHTED = [name for name in LAYERS if name.startswith(("gcn", "graph"))]
every_layer = pytest.mark.parametrize("name", LAYERS)
main_layers = pytest.mark.parametrize("name", ["gcn", "sage", "gin", "graph", "gat"])


def edges(num_sources=N, num_targets=N, repeats=True):
    """Directed and unsorted, with self-loops, and with nodes that nothing reaches."""
    found = torch.stack([torch.randint(num_sources, (90,)), torch.randint(num_targets - 2, (90,))])
    found = torch.cat([found, torch.arange(3).repeat(2, 1)], 1).unique(dim=1)
    if repeats:
        found = torch.cat([found, found[:, found[0] != found[1]][:, :5]], 1)
    return found[:, torch.randperm(found.shape[1])]


def reals(*shape):
    return (torch.rand(shape, dtype=torch.float64) + 0.1).requires_grad_()


def leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for each in value for leaf in leaves(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def moved(value, device):
    if isinstance(value, tuple):
        return tuple(moved(each, device) for each in value)
    if not isinstance(value, torch.Tensor) or device == "cpu":
        return value
    if value.requires_grad:
        return value.detach().to(device).requires_grad_()
    return value.to(device)


def results(layer, arguments, **options):
    """The outputs, and the gradient of every input and parameter."""
    outputs = leaves(layer(*arguments, **options))
    inputs = [each for each in (*leaves(arguments), *layer.parameters()) if each.requires_grad]
    grads = torch.autograd.grad(outputs[0].sin().sum(), inputs, allow_unused=True)
    return [None if each is None else each.detach().to_dense().cpu() for each in (*outputs, *grads)]


def assert_same(layer, *arguments, device="cpu", reason=None, **options):
    """PyG on the CPU is the reference, since it lacks some cases on a GPU."""
    hopkit.pyg.disable()
    expected = results(copy.deepcopy(layer.double()), arguments, **options)
    hopkit.pyg.enable()
    hopkit.pyg.counts(reset=True)
    assert_close(results(layer.to(device), moved(arguments, device), **options), expected)
    name = type(layer).__name__
    counts = ({name: 1}, {}) if reason is None else ({}, {(name, reason): 1})
    assert hopkit.pyg.counts() == counts


def matrix(layout, edge_index, values, shape=(N, N)):
    entries = torch.sparse_coo_tensor(edge_index.flip(0), values, shape)
    return entries if layout == "uncoalesced" else entries.coalesce().to_sparse(layout=layout)


# ---- The same answers


@on_both
@every_layer
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_an_edge_index(host, name, flow):
    assert_same(LAYERS[name](flow=flow), reals(N, IN), edges(), device=host.device)


@on_both
@pytest.mark.parametrize("name", WEIGHTED)
@pytest.mark.parametrize("learnt", [False, True])
def test_edge_weights(host, name, learnt):
    edge_index = edges()
    w = reals(edge_index.shape[1]).requires_grad_(learnt)
    assert_same(LAYERS[name](), reals(N, IN), edge_index, w, device=host.device)


@on_both
@every_layer
def test_a_csr_matrix(host, name):
    edge_index = edges(repeats=False)
    adjacency = matrix(torch.sparse_csr, edge_index, reals(edge_index.shape[1]).detach())
    assert_same(LAYERS[name](), reals(N, IN), adjacency, device=host.device)


@on_both
@pytest.mark.parametrize("name", ["gcn", "gcn-plain", "sage", "sage-max", "gin", "graph"])
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csc, "uncoalesced"])
def test_other_layouts(host, name, layout):
    edge_index = edges(repeats=name != "gcn")
    adjacency = matrix(layout, edge_index, reals(edge_index.shape[1]).detach())
    if (name, layout) == ("gcn", torch.sparse_csc):
        hopkit.pyg.enable()
        with pytest.raises(NotImplementedError, match="CSC"):
            LAYERS[name]().double()(reals(N, IN), adjacency)
    else:
        assert_same(LAYERS[name](), reals(N, IN), adjacency, device=host.device)


@on_both
@pytest.mark.parametrize(
    ("name", "layout"),
    [("gcn", torch.sparse_csr)]  # PyG's own normalisation of a COO matrix has no gradient
    + [
        (name, layout)
        for name in ("gcn-plain", "sage", "graph")
        for layout in (torch.sparse_csr, torch.sparse_coo)
    ],
)
def test_a_matrix_of_learnt_values(host, name, layout):
    """The reference takes the same weights beside an edge_index, or through GraphConv."""
    edge_index = edges(repeats=False)
    edge_index = edge_index[:, edge_index[0] != edge_index[1]].to(host.device)
    layer, x = LAYERS[name]().to(host.device, torch.float64), reals(N, IN).to(host.device)
    w, twin = moved(reals(edge_index.shape[1]), host.device), layer
    if name == "sage":
        twin = LAYERS["graph-mean"]()
        twin.lin_rel, twin.lin_root = layer.lin_l, layer.lin_r
    expected = torch.autograd.grad(twin(x, edge_index, w).sin().sum(), w)
    hopkit.pyg.enable()
    out = layer(x, matrix(layout, edge_index, w))
    assert_close(torch.autograd.grad(out.sin().sum(), w), expected)
    assert hopkit.pyg.counts() == ({type(layer).__name__: 1}, {})


@every_layer
@pytest.mark.parametrize("has_values", [False, True])
def test_a_sparse_tensor(name, has_values):
    torch_sparse = pytest.importorskip("torch_sparse")
    sources, targets = edges(repeats=False)
    values = reals(len(sources)) if has_values else None
    adjacency = torch_sparse.SparseTensor(targets, None, sources, values, (N, N))
    layer = LAYERS[name]()
    assert_same(layer, reals(N, IN), adjacency.detach())
    assert layer.float()(torch.rand(N, IN), adjacency.detach()).dtype == torch.float32


@on_both
@main_layers
@pytest.mark.parametrize("order", [None, "row", "col"])
def test_pygs_own_edge_index_class(host, name, order):
    edge_index = pyg.EdgeIndex(edges(), sparse_size=(N, N))
    edge_index = edge_index.sort_by(order).values if order else edge_index
    w = [reals(edge_index.shape[1]).detach()] * (name == "graph")  # PyG's ones would be float32
    assert_same(LAYERS[name](), reals(N, IN), edge_index, *w, device=host.device)


@on_both
@pytest.mark.parametrize("name", ["sage", "sage-max", "gin", "graph", "gat"])
def test_a_bipartite_graph(host, name):
    layer, edge_index, x = LAYERS[name](), edges(N, 10), reals(N, IN)
    assert_same(layer, (x, reals(10, IN)), edge_index, device=host.device)
    assert_same(layer.cpu(), (x, None), edge_index, size=(N, 10), device=host.device)
    assert_same(layer.cpu(), (x, None), edge_index, device=host.device)


@on_both
@every_layer
@pytest.mark.parametrize("num_nodes", [0, N])
def test_no_edges(host, name, num_nodes):
    assert_same(LAYERS[name](), reals(num_nodes, IN), edges()[:, :0], device=host.device)


@on_both
@pytest.mark.parametrize("name", ["gcn", "gcn-plain", "sage-max", "gin", "graph"])
def test_a_batch_of_features_on_one_graph(host, name):
    assert_same(LAYERS[name](), reals(2, N, IN), edges(), device=host.device)


@on_both
@main_layers
def test_autocast_gives_pygs_types(host, name):
    layer, x = LAYERS[name]().to(host.device), torch.rand(N, IN, device=host.device)
    edge_index = edges().to(host.device)
    with torch.autocast(host.device, torch.bfloat16):
        expected = layer(x, edge_index)
        hopkit.pyg.enable()
        assert_close(layer(x, edge_index), expected, atol=0.05, rtol=0.02)
    assert hopkit.pyg.counts().served


@main_layers
def test_second_derivatives(name):
    hopkit.pyg.enable()
    layer, edge_index = LAYERS[name]().double(), edges()
    assert torch.autograd.gradgradcheck(
        lambda x: layer(x, edge_index), reals(N, IN), fast_mode=True
    )
    assert not hopkit.pyg.counts().passed_on


@on_both
def test_whole_models_train_alike(host):
    def train():
        torch.manual_seed(1)
        data = pyg.data.HeteroData()
        data["a"].x, data["b"].x = reals(N, IN).detach(), reals(10, 3).detach()
        data["a", "b"].edge_index, data["b", "a"].edge_index = edges(N, 10), edges(10, N)
        model = pyg.nn.to_hetero(pyg.nn.GraphSAGE(-1, 8, 2), data.metadata())
        model, data = model.to(host.device, torch.float64), data.to(host.device)
        for _ in range(3):
            out = model(data.x_dict, data.edge_index_dict)
            (out["a"].square().mean() + out["b"].square().mean()).backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
        return model.state_dict()

    expected = train()
    hopkit.pyg.enable()
    assert_close(train(), expected)
    assert hopkit.pyg.counts() == ({"SAGEConv": 12}, {})


# ---- GAT


@on_both
@pytest.mark.parametrize(
    "options",
    [
        {"edge_dim": 2},
        {"edge_dim": 1, "fill_value": 0.5, "concat": False, "residual": True},
        {"edge_dim": 2, "add_self_loops": False, "negative_slope": 0.5, "bias": False},
        {"edge_dim": 2, "flow": "target_to_source"},
        {"aggr": "max"},
    ],
    ids=str,
)
@pytest.mark.parametrize("shares", [None, False, True])
def test_the_drop_in_gat_gives_a_stock_ones_results(host, options, shares):
    stock = pyg.nn.GATConv((IN, IN), 2, heads=3, **options).double()
    ours = hopkit.pyg.GATConv((IN, IN), 2, heads=3, **options).to(host.device, torch.float64)
    ours.load_state_dict(stock.state_dict())
    edge_index = edges(repeats="aggr" not in options)
    edge_attr = reals(edge_index.shape[1], *[2] * (options.get("edge_dim") == 2))
    arguments = reals(N, IN), edge_index, edge_attr, None, shares
    assert_close(results(ours, moved(arguments, host.device)), results(stock, arguments))
    assert hopkit.pyg.counts() == ({"GATConv": 1}, {})


def test_gat_drops_attention_only_in_training():
    layer, arguments = hopkit.pyg.GATConv(IN, 2, heads=8, dropout=0.5), (torch.rand(N, IN), edges())
    _, (_, dropped) = layer(*arguments, return_attention_weights=True)
    _, (_, whole) = layer.eval()(*arguments, return_attention_weights=True)
    assert whole.all() and 0.4 < (dropped == 0).float().mean() < 0.6
    assert_close(dropped, 2 * whole * (dropped != 0))


ATTENDING = {
    "gat": lambda **how: pyg.nn.GATConv(IN, 2, heads=3, bias=False, **how),
    "transformer": lambda **how: pyg.nn.TransformerConv(IN, 2, heads=3, root_weight=False, **how),
}


@on_both
@pytest.mark.parametrize("name", ATTENDING)
def test_attention_drops_in_training_and_saves_nothing_for_each_edge(host, name):
    layer, saved = ATTENDING[name](dropout=0.5).to(host.device), []
    arguments = moved((torch.rand(N, IN), edges()), host.device)
    whole = layer.eval()(*arguments)
    hopkit.pyg.enable()
    assert_close(layer(*arguments), whole)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        dropped = layer.train()(*arguments)
    assert max(len(each) for each in saved if each.is_floating_point()) == N
    assert not torch.allclose(dropped, whole, atol=1e-3)


@pytest.mark.parametrize("name", ATTENDING)
def test_the_result_of_attention_may_be_changed_in_place(name):
    layer = ATTENDING[name]()
    layer.register_forward_hook(lambda _, inputs, out: out.relu_())
    assert_same(layer, reals(N, IN), edges())


# ---- TransformerConv


@on_both
@pytest.mark.parametrize(
    "options",
    [{}, {"concat": False, "beta": True}, {"flow": "target_to_source", "bias": False}],
    ids=str,
)
def test_a_transformer(host, options):
    layer = pyg.nn.TransformerConv(IN, 2, heads=3, **options)
    assert_same(layer, reals(N, IN), edges(), device=host.device)


@on_both
def test_a_bipartite_transformer(host):
    layer = pyg.nn.TransformerConv((IN, 3), 2, heads=3)
    assert_same(layer, (reals(N, IN), reals(10, 3)), edges(N, 10), device=host.device)


def test_a_transformer_is_passed_on_where_it_needs_each_edge():
    x, edge_index, make = reals(N, IN), edges(), ATTENDING["transformer"]
    assert_same(
        make(edge_dim=2), x, edge_index, reals(edge_index.shape[1], 2), reason="values by edge"
    )
    assert_same(make(), x, edge_index, return_attention_weights=True, reason="values by edge")
    assert_same(make(aggr="mean"), x, edge_index, reason="aggregator")
    hooked = make()
    hooked.register_message_forward_hook(lambda _, inputs, out: 2 * out)
    assert_same(hooked, x, edge_index, reason="hooks")


# ---- What goes to PyG


def test_other_cases_are_passed_on_with_a_reason():
    x, edge_index = reals(N, IN), edges()
    assert_same(pyg.nn.SAGEConv(IN, 4, ["mean", "max"]), x, edge_index, reason="aggregator")
    assert_same(LAYERS["gcn"](aggr="median"), x, edge_index, reason="aggregator")
    assert_same(LAYERS["gat"](aggr="mul"), x, edge_index, reason="aggregator")
    assert_same(LAYERS["gcn"](decomposed_layers=2), x, edge_index, reason="decomposed_layers")
    reverse = LAYERS["sage"](flow="target_to_source")
    assert_same(reverse, (x, reals(N, IN)), edge_index, reason="flow")
    unfused = pyg.nn.SAGEConv(IN, 4, pyg.nn.MeanAggregation())
    adjacency = matrix(torch.sparse_csr, edge_index, reals(edge_index.shape[1]).detach())
    assert_same(unfused, x, adjacency, reason="not fused")
    hooked, replaced = LAYERS["sage"](), LAYERS["sage"]()
    hooked.aggr_module.register_full_backward_hook(lambda _, of, __: (2 * of[0], *of[1:]))
    assert_same(hooked, x, edge_index, reason="hooks")
    replaced.update = torch.tanh
    assert_same(replaced, x, edge_index, reason="replaced method")


@main_layers
@pytest.mark.parametrize("step", ["message", "aggregate"])
def test_a_hook_on_a_fused_step_still_runs(name, step):
    layer = LAYERS[name]()
    getattr(layer, f"register_{step}_forward_hook")(lambda _, inputs, out: 2 * out)
    assert_same(layer, reals(N, IN), edges(), reason="hooks")


@pytest.mark.parametrize("name", ["gcn", "sage", "gin", "graph"])
@pytest.mark.parametrize("reason", [None, "tensor type"])
def test_hooks_around_propagate_run_once(name, reason):
    def before(_, inputs):
        edge_index, size, values = inputs
        seen.append(size)
        x = values["x"]
        if reason:
            x = x.cdouble() if isinstance(x, torch.Tensor) else (x[0].cdouble(), x[1])
        return edge_index.flip(0), size, values | {"x": x}

    layer, seen = LAYERS[name](aggr="add"), []
    layer.register_propagate_forward_pre_hook(before)
    layer.register_propagate_forward_hook(lambda _, got, out: seen.append(got[1]) or 2 * out.real)
    assert_same(layer, reals(N, IN), edges(), reason=reason)
    assert len(seen) == 4 and seen[:2] == seen[2:]


def test_a_subclass_keeps_its_messages():
    hopkit.pyg.enable()
    stock = LAYERS["sage"]()

    class Doubled(pyg.nn.SAGEConv):
        def message(self, x_j):
            return 2 * x_j

    layer, x, edge_index = Doubled(IN, 4), torch.rand(N, IN), edges()
    found = layer.propagate(edge_index, x=(x, x))
    assert not hopkit.pyg.counts().served
    assert_close(found, 2 * stock.propagate(edge_index, x=(x, x)))


@main_layers
def test_a_layer_is_served_again_after_it_is_explained(name):
    layer, x, edge_index = LAYERS[name](), torch.rand(N, IN), edges()
    mask = torch.rand(edge_index.shape[1])

    def explained():
        pyg.explain.algorithm.utils.set_masks(layer, mask, edge_index)
        out = layer(x, edge_index)
        pyg.explain.algorithm.utils.clear_masks(layer)
        return out, layer(x, edge_index)

    twin = copy.deepcopy(layer)
    hopkit.pyg.enable()
    found, kind = explained(), type(layer).__name__
    assert hopkit.pyg.counts(reset=True) == ({kind: 1}, {(kind, "explain"): 1})
    hopkit.pyg.disable()
    assert_close(layer(x, edge_index), found[1])
    layer = twin
    assert_close(found, explained())
    assert hopkit.pyg.counts() == ({}, {})


@main_layers
def test_torchs_transformations_still_work(name):
    layer, x, edge_index = LAYERS[name](), torch.rand(N, IN), edges()

    def total(x):
        return layer(x, edge_index).sin().sum()

    expected = total(x), torch.func.grad(total)(x)
    hopkit.pyg.enable()
    torch._dynamo.reset()
    assert_close((torch.compile(total, backend="eager")(x), torch.func.grad(total)(x)), expected)
    assert hopkit.pyg.counts().passed_on[type(layer).__name__, "torch.func"] == 1


@main_layers
def test_bad_input_gets_pygs_own_error(name):
    layer, x, edge_index = LAYERS[name](), torch.rand(N, IN), edges()
    wide = edge_index + torch.tensor([[2**32], [0]])
    for bad in (edge_index + 5, edge_index - 1, wide, edge_index.float(), edge_index[0]):
        errors = []
        for switch in (hopkit.pyg.disable, hopkit.pyg.enable):
            switch()
            with pytest.raises((IndexError, RuntimeError, ValueError)) as caught:
                layer(x, bad)
            errors.append(repr(caught.value))
        assert errors[0] == errors[1]
    assert not hopkit.pyg.counts().served


# ---- Switching


def test_disable_restores_every_name():
    layers = [LAYERS[name]() for name in ("gcn", "sage", "gin", "graph", "gat")]
    classes = [pyg.nn.MessagePassing, pyg.nn.TransformerConv, *map(type, layers)]
    before = [dict(vars(kind)) for kind in classes]
    hopkit.pyg.enable()
    hopkit.pyg.enable()
    assert hopkit.pyg.is_enabled()
    file = io.BytesIO()
    torch.save([LAYERS[name]() for name in LAYERS] + [hopkit.pyg.GATConv(IN, 2)], file)
    file.seek(0)
    assert type(torch.load(file, weights_only=False)[-1]) is hopkit.pyg.GATConv
    hopkit.pyg.disable()
    assert not hopkit.pyg.is_enabled()
    assert [dict(vars(kind)) for kind in classes] == before


def test_one_line_before_any_layer_exists_is_enough():
    run_python("""
        import hopkit, torch

        state = torch.get_rng_state()
        hopkit.pyg.enable()
        assert torch.equal(torch.get_rng_state(), state)
        from torch_geometric.nn import SAGEConv

        layers = SAGEConv(1, 1), SAGEConv(1, 1)
        for switch in (lambda: None, hopkit.pyg.disable, hopkit.pyg.enable):
            switch()
            layers[0](torch.ones(2, 1), torch.tensor([[0], [1]]))
        assert hopkit.pyg.counts() == ({"SAGEConv": 2}, {})
        hopkit.pyg.disable()
        assert not any(hasattr(value, "__wrapped__") for value in vars(SAGEConv).values())
    """)


def test_an_untested_version_is_named(monkeypatch):
    monkeypatch.setattr(pyg, "__version__", "2.70.1")
    with pytest.raises(RuntimeError, match=r"tested with PyG 2\.7 and 2\.8, and this is 2\.70\.1"):
        hopkit.pyg.enable()
    assert not hopkit.pyg.is_enabled()
    hopkit.pyg.enable(untested=True)
    assert hopkit.pyg.is_enabled()
