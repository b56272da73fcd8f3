"""Graph and the typed functions under jit and vmap."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hopkit
from hosts import GRAPH, SUM, WEIGHTED_SUM, W, X, on, run_python

jax = pytest.importorskip("jax")
jnp = jax.numpy
everywhere = on("jax-cpu", "jax-cuda")

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS, COLS = np.int32([2, 0, 2, 0]), np.int32([0, 1, 1, 2])  # GRAPH's edges, in another order
OUT_DEGREES = [[1, 1], [2, 2], [1, 1]]


@pytest.fixture(autouse=True)
def _on_the_hosts_device(host):
    with jax.default_device(jax.devices(host.device)[0]):
        yield


def gradient(graph, x):
    return jax.grad(lambda x: hopkit.spmm(graph, x).sum())(x)


def random_graph(seed=0):
    rows, cols = np.random.default_rng(seed).integers(200, size=(2, 3000))
    return hopkit.Graph.from_coo(rows, cols, 200)


def assert_equal_trees(got, expected):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert_array_equal(a, b, strict=True)


@everywhere
@pytest.mark.parametrize("library", ["numpy", "jax"])
@pytest.mark.parametrize("is_argument", [False, True])
def test_a_fixed_graph_is_transposed_once(host, library, is_argument, monkeypatch):
    graph = hopkit.Graph.from_csr(**(GRAPH if library == "numpy" else host.arrays(**GRAPH)))
    transposed, original = [], hopkit.Graph._transposed
    monkeypatch.setattr(
        hopkit.Graph, "_transposed", lambda self: transposed.append(1) or original(self)
    )
    for _ in range(2):  # the second trace must find no tracer of the first
        step = jax.jit(lambda given, x: gradient(given or graph, x))
        arguments = graph if is_argument else None, host.array(X)
        with jax.checking_leaks():
            assert step(*arguments).tolist() == OUT_DEGREES
        text = step.lower(*arguments).as_text()
        assert "spmm.csr" in text
        assert "graph.transpose" not in text
        assert "callback" not in text
    assert len(transposed) == 1


@on("jax-cpu")
def test_the_transpose_of_an_argument_has_gradients_without_sorting():
    step, graph = (
        jax.jit(lambda graph, x: gradient(graph.transpose(), x)),
        hopkit.Graph.from_csr(**GRAPH),
    )
    assert step(graph, X).tolist() == [[2, 2], [0, 0], [2, 2]]
    assert "graph.transpose" not in step.lower(graph, X).as_text()


@everywhere
def test_a_graph_is_built_inside_jit_and_returned(host):
    @jax.jit
    def build(rows, cols, x):
        graph = hopkit.Graph.from_coo(rows, cols, 3)
        return graph, graph.with_self_loops().to_coo(), hopkit.spmm(graph, x), gradient(graph, x)

    graph, looped, out, grad = build(ROWS, COLS, X)
    assert (out.tolist(), grad.tolist()) == (SUM, OUT_DEGREES)
    assert_array_equal(looped, [[*ROWS, 0, 1, 2], [*COLS, 0, 1, 2]])
    assert host.owns(graph.indptr)
    for copy in (graph, jax.device_get(graph), pickle.loads(pickle.dumps(graph))):
        assert hopkit.spmm(copy, X, W[[2, 0, 3, 1]]).tolist() == WEIGHTED_SUM
        assert jax.jit(gradient)(copy, X).tolist() == OUT_DEGREES


@everywhere
def test_constant_ids_are_checked_and_converted_while_tracing(host):
    rows, cols = host.array(ROWS), host.array(COLS)
    step = jax.jit(lambda x: gradient(hopkit.Graph.from_coo(rows, cols).with_self_loops(), x))
    assert_array_equal(step(X), np.add(OUT_DEGREES, 1))
    assert 'hopkit_op = "graph.' not in step.lower(X).as_text()
    with pytest.raises(IndexError, match="from_coo: the sources"):
        jax.jit(lambda: hopkit.Graph.from_coo(rows, cols, 3, 2))()


@on("jax-cpu")
@pytest.mark.parametrize("library", ["numpy", "jax"])
def test_a_memo_never_keeps_a_tracer(host, library):
    graph = hopkit.Graph.from_csr(**(GRAPH if library == "numpy" else host.arrays(**GRAPH)))

    def scales(graph):
        return graph.memo("scales", lambda: {"root": jnp.sqrt(2.0 * graph.degrees())})["root"]

    for function in (
        jax.jit(lambda: scales(graph)),
        lambda: jax.jit(scales)(graph),
        lambda: scales(graph),
    ):
        assert function().tolist() == [2, 0, 2]
    assert jax.jit(lambda x: graph.memo("x", lambda: x))(1) == 1
    assert graph.memo("x", lambda: 2) == 2


@everywhere
def test_vmap_over_graphs():
    graphs, x = [random_graph(seed) for seed in range(3)], np.arange(200, dtype=np.float32)
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *graphs)

    def both(graph):
        return hopkit.spmm(graph, jnp.asarray(x)), gradient(graph, x)

    assert_array_equal(np.stack(jax.vmap(both)(stacked), 1), [both(graph) for graph in graphs])
    rows, cols = np.stack([graph.to_coo() for graph in graphs], 1)
    built = jax.jit(jax.vmap(lambda r, c: hopkit.Graph.from_coo(r, c, 200)))(rows, cols)
    assert_equal_trees(built, stacked)


def two_hops(graph, targets, key, method, padded):
    """The mean of the mean of the neighbours' features, and the blocks that it was taken over."""
    blocks = []
    for layer, capacity in enumerate([60, 400]):
        sizes = {"node_capacity": capacity, "edge_capacity": capacity} if padded else {}
        blocks.append(
            hopkit.sample_block(graph, targets, 3, key, method=method, layer=layer, **sizes)
        )
        targets = blocks[-1].nodes

    def total(x):
        x = x[targets]
        for block in blocks[::-1]:
            x = hopkit.spmm(block.graph, x, reduce="mean")
        return (x**2).sum()

    return jax.jit(jax.value_and_grad(total))(np.linspace(0, 1, 200)), blocks


@everywhere
@pytest.mark.parametrize("method", ["labor", "neighbors"])
def test_a_padded_chain_of_samplers_under_jit_equals_an_exact_one(method):
    graph, targets, keys = random_graph(), np.arange(8), jax.random.split(jax.random.key(3))
    chain = jax.jit(jax.vmap(lambda key: two_hops(graph, targets, key, method, padded=True)))
    assert "callback" not in chain.lower(keys).as_text()
    (totals, grads), padded = jax.device_get(chain(keys))
    assert totals[0] != totals[1]
    for i, key in enumerate(np.asarray(jax.random.key_data(keys))):
        (total, grad), exact = two_hops(graph, targets, key, method, padded=False)
        assert_allclose(totals[i], total, rtol=1e-5)
        assert_allclose(grads[i], grad, atol=1e-6)
        for ours, theirs in zip(padded, exact, strict=True):
            assert ours.nodes[i].tolist() == theirs.nodes.tolist() + [-1] * (
                ours.nodes.shape[1] - len(theirs.nodes)
            )
            assert ours.edge_ids[i].tolist()[: ours.num_edges[i].item()] == theirs.edge_ids.tolist()


@everywhere
def test_every_typed_function_runs_under_jit():
    graph, ids = random_graph(), np.int32([5, 9, 2, 9])
    walks = {"num_walks": 5, "num_traversals": 2, "k": 2, "capacity": 8}

    def everything(graph, ids, key):
        matching = hopkit.match(graph, key)
        return (
            hopkit.sample_labor(graph, ids, 2, key, capacity=40),
            hopkit.sample_neighbors(graph, ids, 2, key, capacity=8),
            hopkit.compact(ids[:1], ids, capacity=4),
            hopkit.random_walk(graph, ids, 3, key, back=graph.transpose()),
            hopkit.pinsage_neighbors(graph, ids, key, **walks),
            hopkit.pinsage_select(ids, ids * 0, 4, 2, capacity=2),
            matching,
            hopkit.contract(graph, matching.labels, 200, capacity=3000),
            hopkit.partition(ids, 2),
            hopkit.to_global(hopkit.to_local(ids, 2), 1, 2),
        )

    expected = everything(graph, ids, 7)
    assert isinstance(expected[0].rows, np.ndarray)
    for got in (
        jax.jit(everything)(graph, ids, 7),
        jax.jit(lambda key: everything(graph, ids, key))(7),
    ):
        assert [type(each) for each in got[:3]] == [type(each) for each in expected[:3]]
        for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
            assert_array_equal(a, b)


@on("jax-cpu")
def test_a_sampler_passes_no_gradient_to_its_weights():
    graph = random_graph()

    def total(w):
        return hopkit.sample_labor(graph, [0, 1], 2, 7, w=w, capacity=30).importance.sum()

    assert not jax.grad(total)(jnp.ones(3000)).any()


@everywhere
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("x64", "library"), [(False, "numpy"), (False, "jax"), (True, "numpy")])
def test_int64_ids(host, x64, library):
    ids = {"rows": ROWS.astype(np.int64), "cols": COLS.astype(np.int64)}
    with jax.enable_x64(x64):
        graph = hopkit.Graph.from_coo(**(ids if library == "numpy" else host.arrays(**ids)))
        assert jax.jit(gradient)(graph, X).tolist() == OUT_DEGREES
        assert_array_equal(
            jax.jit(lambda graph: graph.with_self_loops().to_coo())(graph)[0][:4], ROWS
        )
        for reduce, expected in (("mean", [0.5, 1, 0.5]), ("max", [0, 1, 1])):
            grad = jax.grad(
                lambda x, r=reduce: hopkit.spmm(graph, x, np.ones(4, "f"), reduce=r).sum()
            )
            assert jax.jit(grad)(X[:, 0]).tolist() == expected


@on("jax-cpu")
def test_ids_that_do_not_fit_are_refused_while_x64_is_off():
    graph = hopkit.Graph.from_csr(np.array([0, 1]), np.array([2**32 + 1]), num_cols=2**33)

    def sample():
        return hopkit.sample_neighbors(graph, jnp.array([0]), 1, 0, capacity=1).cols

    with pytest.raises(ValueError, match="do not fit int32; set jax_enable_x64"):
        sample()
    with jax.enable_x64(True):
        assert jax.jit(sample)().tolist() == [2**32 + 1]


@on("jax-cpu")
def test_nothing_need_be_imported_by_hand():
    run_python("""
        import sys, hopkit, numpy as np
        early = hopkit.Graph.from_csr(np.array([0, 2]), np.array([0, 0]))
        assert not {"jax", "hopkit.jax"} & set(sys.modules)
        import jax
        assert jax.jit(lambda x: hopkit.spmm(early, x))(np.ones(1)).tolist() == [2]
    """)
    run_python("""
        import hopkit, jax, numpy as np
        graph = hopkit.Graph.from_csr(np.array([0, 2]), np.array([0, 0]))
        assert jax.jit(hopkit.spmm)(graph, np.ones(1)).tolist() == [2]
    """)


@everywhere
def test_two_trainings_end_with_the_same_bits(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import gcn_jax
    import graph_data

    data = graph_data.labelled(None)
    first, second = (
        gcn_jax.train(data, gcn_jax.prepare(data), seed=0, epochs=40) for _ in range(2)
    )
    assert_equal_trees(first, second)
    assert gcn_jax.accuracy(first, gcn_jax.prepare(data), data.test) > 70


@on("jax-cpu")
def test_the_example_reaches_the_published_accuracy_on_cora(shared):
    command = [
        sys.executable,
        EXAMPLES / "gcn_jax.py",
        "--data",
        shared / "data/cora.npz",
        "--runs=5",
    ]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(output.split()[-1].rstrip("%")) == pytest.approx(81.5, abs=1)


@on("jax-cpu")
def test_gradients_under_shard_map_and_on_sharded_arrays():
    run_python("""
        import hopkit, jax, numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 2)
        mesh, columns = Mesh(jax.devices(), "d"), P(None, "d")
        graph = hopkit.Graph.from_csr(np.array([0, 2, 3]), np.array([0, 1, 0]))
        x, w = np.arange(8.0).reshape(2, 4), np.arange(3.0)

        def loss(x, w):
            return (hopkit.spmm(graph, x, w) ** 2).sum()

        def gradients(function, x):
            return [grad.tolist() for grad in jax.jit(jax.grad(function, (0, 1)))(x, w)]

        specs = {"mesh": mesh, "in_specs": (columns, P()), "out_specs": P()}
        by_parts = jax.shard_map(lambda x, w: jax.lax.psum(loss(x, w), "d"), **specs)
        sharded = jax.device_put(x, NamedSharding(mesh, columns))
        assert gradients(by_parts, sharded) == gradients(loss, sharded) == gradients(loss, x)
    """)


@everywhere
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_gradients_of_halves_need_no_implicit_promotion(reduce):
    def total(x, w):
        return hopkit.spmm(hopkit.Graph.from_csr(**GRAPH), x, w, reduce=reduce).sum()

    operands = jnp.asarray(X, jnp.bfloat16), jnp.asarray(W)
    with jax.numpy_dtype_promotion("strict"):
        found = jax.grad(total, (0, 1))(*operands)
    assert_equal_trees(found, jax.grad(total, (0, 1))(*operands))
