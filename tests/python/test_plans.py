"""Graph.with_thorough_plan: which plan the ops are given, wherever the graph goes."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hopkit
from hopkit import Graph
from hosts import on

NUM_NODES, DEGREE = 4096, 32


def make_ends():
    """Directed communities of 64 nodes, under shuffled ids."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(NUM_NODES), DEGREE)
    cols = rows // 64 * 64 + rng.integers(64, size=len(rows))
    return rng.permutation(NUM_NODES).astype(np.int32)[np.stack([rows, cols])]


ROWS, COLS = make_ends()
X = np.random.default_rng(1).standard_normal((NUM_NODES, 2, 32)).astype(np.float32)


def plan_of(graph, effort):
    graph = graph.to(X)
    plan = hopkit.call("spmm.plan", graph.indptr, graph.indices, graph.num_cols, effort=effort).plan
    return plan[: len(plan) - int(plan[-1])]


def assert_thorough(graph):
    assert_array_equal(graph.to(X)._plan, plan_of(graph, "thorough"))


def make_graph(host, **options):
    return Graph.from_coo(host.array(ROWS), host.array(COLS), NUM_NODES, **options)


def attend(graph, x):
    """Uses every op that takes a plan."""
    fused = hopkit.dot_attention(graph, x, x, x) + hopkit.gat_attention(graph, x, *[x.sum(2)] * 2)
    return fused + hopkit.spmm(graph, x, hopkit.sddmm(graph, x, x) / 32, reduce="mean")


def test_the_two_plans_of_this_graph_differ():
    graph = Graph.from_coo(ROWS, COLS)
    for each in graph, graph.transpose(), graph.with_self_loops():
        assert len(plan_of(each, "thorough")) > len(plan_of(each, "quick"))


@on()
@pytest.mark.parametrize("check", [True, False])
def test_a_graph_and_those_that_derive_from_it_get_the_plan(host, check):
    quick = make_graph(host, check=check)
    graph = quick.with_thorough_plan()
    assert graph is quick.with_thorough_plan() is graph.with_thorough_plan()
    assert graph.indices is quick.indices and graph.edge_ids is quick.edge_ids
    for each in graph, graph.in_slot_order(), graph.with_self_loops():
        assert_thorough(each)
        assert_thorough(each.transpose())
    assert (quick.transpose()._plan is None) != check
    found, expected = (host.numpy(attend(each, host.array(X))) for each in (graph, quick))
    assert_allclose(found, expected, atol=1e-4)


@on()
def test_the_plan_survives_moving_and_pickling(host):
    graph = Graph.from_coo(ROWS, COLS).with_thorough_plan().to(host.array(X))
    for other in graph, graph.to("cpu"), copy.deepcopy(graph), pickle.loads(pickle.dumps(graph)):
        assert_thorough(other)
        assert_thorough(other.transpose())


def of_another_release(plan):
    assert plan[:6].tobytes() == b"hkplan"
    return np.concatenate([np.frombuffer(b"hkplan00", np.uint8), plan[8:]])


def with_every_planned_op():
    """Each op that takes a plan, and its other arguments. The graph is its own transpose."""
    graph = Graph.from_coo(np.concatenate([ROWS, COLS]), np.concatenate([COLS, ROWS]))
    csr = {"indptr": graph.indptr, "indices": graph.indices}
    gat = csr | {"x": X, "src_scores": X.sum(2), "dst_scores": X.sum(2)}
    dot = csr | {"q": X, "k": X, "v": X}
    saved = {"out": X, "log_sum": X.sum(2), "grad": X}
    return graph, {
        "attention.dot": dot,
        "attention.dot.backward": dot | saved | {f"back_{name}": csr[name] for name in csr},
        "attention.gat": gat,
        "attention.gat.backward": gat
        | saved
        | vars(hopkit.call("attention.gat", **gat, return_tangent=True)),
        "sddmm.csr": csr | {"lhs": X, "rhs": X},
        "spmm.csr": csr | {"x": X},
    }


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("effort", ["quick", "thorough"])
def test_every_op_refuses_a_plan_of_another_release(host, effort):
    graph, calls = with_every_planned_op()
    plan = plan_of(graph, effort)
    for op in hopkit.ops():
        for name in (p.name for p in hopkit.schema(op).params if p.name.endswith("plan")):
            host.call(op, **calls[op], **{name: plan})
            with pytest.raises(ValueError, match=rf"{op}: {name}\b"):
                host.call(op, **calls[op], **{name: of_another_release(plan)})


@pytest.mark.parametrize("effort", ["quick", "thorough"])
def test_a_graph_from_another_release_gets_a_new_plan(effort):
    graph = Graph.from_coo(ROWS, COLS)._planned(effort)
    graph._plan = of_another_release(graph._plan)
    assert_array_equal(pickle.loads(pickle.dumps(graph))._plan, plan_of(graph, effort))


def test_an_unchecked_graph_is_checked_first():
    graph = Graph.from_csr([0, 2], [0, 0], edge_ids=[1, 1], check=False)
    with pytest.raises(ValueError, match="twice"):
        graph.with_thorough_plan()


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("compiled", [False, True])
def test_torchs_backward_pass_tells_twin_graphs_apart(host, compiled, monkeypatch):
    def call(name, *arguments):
        plans.update(len(each) for each in arguments if getattr(each, "dtype", 0) == torch.uint8)
        return hopkit.call(name, *arguments)

    torch, quick = host.module, make_graph(host)
    graphs = {"quick": quick, "thorough": quick.with_thorough_plan()}
    model = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiled else attend
    for module in "_ops", "_attention":
        monkeypatch.setattr(f"hopkit.torch.{module}.call", call)
    x, grads, plans = host.array(X).requires_grad_(), [], set()
    totals = {effort: model(graph, x).sin().sum() for effort, graph in graphs.items()}
    for effort, total in totals.items():
        plans.clear()
        grads += torch.autograd.grad(total, x)
        assert plans == {len(plan_of(quick, effort))}
    torch.testing.assert_close(*grads, atol=1e-3, rtol=1e-3)


@on("jax-cpu", "jax-cuda")
@pytest.mark.parametrize("is_argument", [False, True])
def test_jit_hands_the_plans_to_every_op(host, is_argument):
    jax, quick = host.module, make_graph(host)
    graph, x = quick.with_thorough_plan(), host.array(X)

    def gradient(graph, x):
        return jax.grad(lambda x: jax.numpy.sin(attend(graph, x)).sum())(x)

    step = jax.jit(lambda given, x: gradient(given or graph, x))
    arguments = graph if is_argument else None, x
    assert_allclose(step(*arguments), gradient(quick, x), atol=1e-3, rtol=1e-3)
    calls = [line for line in step.lower(*arguments).as_text().splitlines() if "hopkit_op" in line]
    assert calls and all(f"{len(graph._plan)}xui8" in line for line in calls)
    assert_thorough(jax.jit(lambda graph: graph)(graph).transpose())
    with pytest.raises(ValueError, match="before the trace"):
        jax.jit(Graph.with_thorough_plan)(quick)


@on("jax-cpu", "jax-cuda")
def test_planning_passes_jaxs_transfer_guard(host):
    graph = make_graph(host).with_thorough_plan()
    with host.module.transfer_guard("disallow"):
        transpose = graph.transpose()
    assert_thorough(transpose)


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv"])
def test_pygs_layers_can_ask_for_it(host, name, monkeypatch):
    def noting(graph, effort):
        efforts.append(effort)
        return make_plan(graph, effort)

    layer = getattr(pytest.importorskip("torch_geometric.nn"), name)(32, 4).to(host.device)
    x, edge_index = host.array(X[:, 0]).requires_grad_(), host.array([COLS, ROWS], "int64")
    expected, make_plan = layer(x, edge_index), Graph._make_plan
    monkeypatch.setattr(Graph, "_make_plan", noting)
    for effort in "quick", "thorough", "quick":
        efforts = []
        hopkit.pyg.enable(thorough_plans=effort == "thorough")
        host.module.testing.assert_close(layer(x, edge_index), expected, atol=1e-4, rtol=1e-4)
        assert efforts == [effort] * 2  # the graph's and its transpose's
