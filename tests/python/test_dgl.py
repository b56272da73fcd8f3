"""Switching DGL's adapter on and off, and whole models. The other test_dgl files import this."""

import contextlib
import copy
import gc
import importlib
import pickle
import re
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

import hopkit
import hopkit.dgl

dgl = pytest.importorskip("dgl")
torch = importlib.import_module("torch")
importlib.import_module("dgl.geometry")

ID_TYPES = [torch.int32, torch.int64]
FORMATS = [["coo", "csr", "csc"], ["coo"], ["csr"], ["csc"]]


@contextlib.contextmanager
def serving(*names, passed_on=()):
    """Enables hopkit. It must serve exactly `names`, and pass on exactly `passed_on`."""
    hopkit.dgl.enable()
    hopkit.dgl.counts(reset=True)
    try:
        yield
    finally:
        hopkit.dgl.disable()
    counts = hopkit.dgl.counts()
    assert (set(counts.served), set(counts.passed_on)) == (set(names), set(passed_on))


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def values(*shape, seed=0, dtype=torch.float64):
    """Of both signs, and away from 0."""
    drawn = torch.randn(shape, generator=generator(seed), dtype=torch.float64)
    return (drawn + drawn.sign() / 2).to(dtype)


def random_edges(num_src, num_dst, num_edges, seed=0):
    """In no order, with parallel edges. Nothing enters the last destination."""
    draw = generator(seed)
    return tuple(torch.randint(n, (num_edges,), generator=draw) for n in (num_src, num_dst - 1))


def square(num_nodes=30, num_edges=200, idtype=torch.int64):
    edges = random_edges(num_nodes, num_nodes, num_edges)
    return dgl.graph(edges, num_nodes=num_nodes, idtype=idtype)


def shop(idtype=torch.int64):
    """Two relations enter "item", one "user", and none "tag"."""
    edges = {
        ("user", "buys", "item"): random_edges(12, 9, 60, seed=1),
        ("item", "like", "item"): random_edges(9, 9, 40, seed=2),
        ("item", "sold", "user"): random_edges(9, 12, 50, seed=3),
    }
    return dgl.heterograph(edges, {"user": 12, "item": 9, "tag": 3}, idtype=idtype)


def with_gradients(function, *inputs, parameters=()):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves)
    upstream = values(*out.shape, seed=9, dtype=out.dtype)
    return out, *torch.autograd.grad(out, [*leaves, *parameters], upstream)


def assert_as_dgl(names, function, *inputs, parameters=(), passed_on=(), **tolerances):
    """The result and the gradients are those of DGL alone."""
    expected = with_gradients(function, *inputs, parameters=parameters)
    with serving(*names, passed_on=passed_on):
        actual = with_gradients(function, *inputs, parameters=parameters)
    torch.testing.assert_close(actual, expected, **tolerances)


def test_importing_the_adapter_imports_no_framework():
    script = (
        "import sys, hopkit.dgl; hopkit.dgl.disable(); print({'dgl', 'torch'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_enable_says_that_dgl_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)
    with pytest.raises(ImportError, match=r"hopkit\.dgl needs DGL"):
        hopkit.dgl.enable()
    assert not hopkit.dgl.is_enabled()


def test_enable_refuses_another_backend(monkeypatch):
    monkeypatch.setattr(dgl.backend, "backend_name", "tensorflow")
    with pytest.raises(RuntimeError, match=r"is tensorflow; .* DGLBACKEND=pytorch"):
        hopkit.dgl.enable()


def test_an_untested_version_must_be_asked_for(monkeypatch):
    monkeypatch.setattr(dgl, "__version__", "2.4.0+cu121")
    with pytest.raises(RuntimeError, match=r"DGL 2\.3, and this is 2\.4\.0.*untested=True"):
        hopkit.dgl.enable()
    assert not hopkit.dgl.is_enabled()
    hopkit.dgl.enable(untested=True)
    assert hopkit.dgl.is_enabled()
    hopkit.dgl.disable()


def test_disable_puts_every_name_back():
    owners = [module for name, module in sys.modules.items() if name.startswith("dgl.")]
    owners += [dgl.partition.NDArrayPartition, dgl.heterograph_index.HeteroGraphIndex]

    def names():
        return [{name: id(value) for name, value in vars(owner).items()} for owner in owners]

    before = names()
    with serving():
        hopkit.dgl.enable()
        assert names() != before
    assert names() == before
    dgl.ops.copy_u_sum(square(), values(30))
    assert not hopkit.dgl.counts().served


def test_each_call_is_counted_once():
    graph, x = square(), values(30, 2).requires_grad_()
    with serving("gspmm", "gspmm.backward"):
        dgl.ops.copy_u_sum(graph, x).sum().backward()
        dgl.ops.copy_u_max(graph, x).sum().backward()
    assert hopkit.dgl.counts().served == {"gspmm": 3, "gspmm.backward": 1}


@pytest.fixture
def calls(monkeypatch):
    """The name and the positional arguments of each op that is called."""
    seen, call = [], hopkit.call

    def record(op, /, *args, **kwargs):
        seen.append((op, args))
        return call(op, *args, **kwargs)

    monkeypatch.setattr(hopkit, "call", record)
    return seen


@pytest.mark.parametrize(("make", "etype"), [(square, None), (shop, "sold")])
def test_training_reads_dgls_arrays_in_place(calls, make, etype):
    graph = make()
    source, _, destination = graph.to_canonical_etype(etype)
    x = graph.nodes[source].data["x"] = values(graph.num_nodes(source), 4).requires_grad_()
    with serving("gspmm"):
        for _ in range(3):
            graph.update_all(dgl.function.copy_u("x", "m"), dgl.function.sum("m", "y"), etype=etype)
            graph.nodes[destination].data["y"].sum().backward()
    passes = [[tensor.data_ptr() for tensor in args[:3]] for op, args in calls if op == "spmm.csr"]
    for addresses, transpose in zip(passes[-2:], (True, False), strict=True):
        own = graph._graph.adjacency_matrix_tensors(graph.get_etype_id(etype), transpose, "csr")
        assert addresses[:2] == [tensor.data_ptr() for tensor in own[2:4]]
    assert passes[0][2] == x.data_ptr()


def test_graphs_made_from_a_served_one_are_not_mistaken_for_it():
    def sums():
        graph, x, found = square(), values(30, 2), []
        for change in (
            lambda: graph,
            lambda: graph.reverse(),
            lambda: graph.reverse().reverse(),
            lambda: pickle.loads(pickle.dumps(graph)),
            lambda: copy.deepcopy(graph).int(),
            lambda: graph.add_edges([0], [29]) or graph,
            lambda: graph.remove_edges([3, 4]) or graph,
        ):
            found.append(dgl.ops.copy_u_sum(change(), x))
        mixed = shop()
        for parent in (mixed, mixed.reverse()):
            for part in (parent[etype] for etype in parent.etypes):
                found += [
                    dgl.ops.copy_u_sum(g, x[: g.num_src_nodes()]) for g in (part, part.reverse())
                ]
        return found

    expected = sums()
    with serving("gspmm"):
        torch.testing.assert_close(sums(), expected)


def test_a_slice_keeps_no_other_relation_alive(calls):
    graph = shop()
    with serving("gspmm"):
        dgl.ops.copy_u_sum(graph["buys"], values(12))
        indices, part = weakref.ref(calls.pop()[1][1]), graph["like"]
    assert indices() is not None
    del graph
    gc.collect()
    assert indices() is None and part.num_edges() == 40


def test_dgl_may_sort_the_rows_in_place():
    graph, x, w = square(), values(30, 2), values(200)
    expected, indices = dgl.ops.u_mul_e_sum(graph, x, w), graph.adj_tensors("csc")[1].clone()
    with serving("gspmm"):
        dgl.ops.u_mul_e_sum(graph, x, w)
        graph.global_uniform_negative_sampling(5)
        assert not torch.equal(graph.adj_tensors("csc")[1], indices)
        torch.testing.assert_close(dgl.ops.u_mul_e_sum(graph, x, w), expected)


ATTENTION = ["gspmm", "gsddmm", "edge_softmax", "edge_softmax.backward"]
LAYERS = {
    "GraphConv": (lambda: dgl.nn.GraphConv(6, 4), ["gspmm"]),
    "SAGEConv mean": (lambda: dgl.nn.SAGEConv(6, 4, "mean"), ["gspmm"]),
    "SAGEConv pool": (lambda: dgl.nn.SAGEConv(6, 4, "pool"), ["gspmm", "gspmm.backward"]),
    "GINConv max": (lambda: dgl.nn.GINConv(None, "max"), ["gspmm", "gspmm.backward"]),
    "GATConv": (lambda: dgl.nn.GATConv(6, 8, 3), ATTENTION),
    "GATv2Conv": (lambda: dgl.nn.GATv2Conv(6, 4, 2), ATTENTION),
    "DotGatConv": (lambda: dgl.nn.DotGatConv(6, 4, 2), ATTENTION),
    "EdgeConv": (lambda: dgl.nn.EdgeConv(6, 4), ["gspmm", "gsddmm", "gspmm.backward"]),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("as_block", [False, True], ids=["graph", "block"])
def test_a_stock_layer_gives_dgls_outputs_and_gradients(name, as_block):
    torch.manual_seed(0)
    make, names = LAYERS[name]
    layer, graph = make(), square().to_simple().remove_self_loop().add_self_loop()
    if as_block:
        graph = dgl.to_block(graph.in_subgraph([5, 2, 29]), torch.tensor([5, 2, 29]))
    x = values(graph.num_src_nodes(), 6, dtype=torch.float32)
    assert_as_dgl(names, lambda x: layer(graph, x), x, parameters=list(layer.parameters()))


def test_graphconv_learns_edge_weights():
    layer, graph = dgl.nn.GraphConv(6, 4, allow_zero_in_degree=True).double(), square()
    inputs = values(30, 6), values(200)
    assert_as_dgl(["gspmm", "gsddmm"], lambda x, w: layer(graph, x, edge_weight=w), *inputs)


def test_a_heterogeneous_layer_is_served_one_relation_at_a_time():
    graph = shop()
    layer = dgl.nn.HeteroGraphConv({etype: dgl.nn.SAGEConv(6, 4, "mean") for etype in graph.etypes})

    def run(users, items):
        out = layer(graph, {"user": users, "item": items})
        return torch.cat([out["user"], out["item"]])

    layer.double()
    assert_as_dgl(["gspmm"], run, values(12, 6), values(9, 6), parameters=list(layer.parameters()))


def test_the_manuals_example_prints_what_it_says(capsys):
    page = Path(__file__).resolve().parents[2] / "docs/dgl.md"
    example = re.search(r"```python\n(.*?)```", page.read_text(), re.S)[1]
    with serving("gspmm"):
        exec(example, {})
    assert capsys.readouterr().out == example.rpartition("  # ")[2]
