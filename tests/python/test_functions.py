"""The typed functions give what their ops give, in the caller's library, and their examples run."""

import dataclasses
import doctest
import inspect

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import hopkit
from hopkit import Graph, _aggregate
from hosts import GRAPH, WEIGHTED_SUM, W, X, on

RNG = np.random.default_rng(0)
ROWS, COLS = RNG.integers(0, 40, (2, 400), np.int32)
WEIGHTS = RNG.random(400, np.float32)
IDS = np.array([7, 3, 39], np.int32)
RANGES = np.array([0, 5, 40], np.int32)
WALKS = {"num_walks": 5, "num_traversals": 2, "k": 3, "stop_probability": 0.25}
LABOR = {"importance_rounds": 1, "key2": 9, "blend": 0.5, "layer": 2, "node_ids": COLS[:40]}

# The function, its op, whether it takes the graph, and the arguments that the two share.
CASES = [
    ("sample_labor", "sample.labor", True, {"targets": IDS, "fanout": 3, "w": WEIGHTS, **LABOR}),
    ("sample_labor", "sample.labor", True, {"targets": IDS, "fanout": 3, "fixed_fanout": True}),
    ("sample_neighbors", "sample.neighbors", True, {"targets": IDS, "fanout": 3, "layer": 1}),
    ("sample_neighbors", "sample.neighbors", True, {"targets": IDS, "fanout": 3, "capacity": 12}),
    ("sample_block", "sample.block", True, {"targets": IDS, "fanout": 3, "w": WEIGHTS, **LABOR}),
    ("sample_block", "sample.block", True, {"targets": IDS, "fanout": 3, "method": "neighbors"}),
    ("random_walk", "walk.random", True, {"starts": IDS, "length": 4, "w": WEIGHTS}),
    ("pinsage_neighbors", "pinsage.neighbors", True, {"starts": IDS, **WALKS}),
    ("match", "coarsen.match", True, {"w": WEIGHTS, "relabel": True}),
    ("contract", "coarsen.contract", True, {"labels": COLS[:40], "num_clusters": 40, "w": WEIGHTS}),
    ("compact", "graph.compact", False, {"targets": IDS, "ids": COLS, "capacity": 50}),
    ("pinsage_select", "pinsage.select", False, {"src": COLS, "dst": ROWS, "visits_per_node": 20}),
    ("partition", "partition.permutation", False, {"ids": COLS, "num_parts": 3}),
    ("to_local", "partition.to_local", False, {"ids": COLS, "ranges": RANGES}),
    ("to_global", "partition.to_global", False, {"ids": IDS, "part": 1, "num_parts": 3}),
]


def arrays_in(result):
    if isinstance(result, Graph):
        return [result.indptr, result.indices]
    if not dataclasses.is_dataclass(result):
        return [] if result is None else [result]
    fields = (getattr(result, field.name) for field in dataclasses.fields(result))
    return [array for field in fields for array in arrays_in(field)]


def complete(op, arguments):
    """With the parameters that every case of the op would have to repeat."""
    names = {param.name for param in hopkit.schema(op).params}
    return {k: v for k, v in {"key": 2**63 + 5, "k": 3}.items() if k in names} | arguments


@on()
@pytest.mark.parametrize(("function", "op", "on_graph", "arguments"), CASES)
def test_a_function_gives_its_ops_results(host, function, op, on_graph, arguments):
    arguments, graph = complete(op, arguments), Graph.from_coo(ROWS, COLS)
    csr = {"indptr": graph.indptr, "indices": graph.indices, "edge_ids": graph.edge_ids}
    expected = hopkit.call(op, **(csr if on_graph else {}), **arguments)
    expected = [array for array in vars(expected).values() if array is not None]
    first = [graph.to(host.array(X))] if on_graph else []
    found = arrays_in(getattr(hopkit, function)(*first, **host.arrays(**arguments)))
    if function == "sample_block":
        found.insert(0, found.pop(2))
    for got, wanted in zip(found, expected, strict=True):
        assert host.owns(got)
        assert_array_equal(host.numpy(got), wanted)


@on()
def test_walks_take_a_numpy_graph_beside_a_frameworks_back_graph(host):
    graph = Graph.from_coo(ROWS, COLS % 9, 40, 9)
    back = graph.transpose()
    legs = {"back_indptr": back.indptr, "back_indices": back.indices}
    weights = {"back_w": WEIGHTS, "back_edge_ids": back.edge_ids}
    expected = hopkit.call("walk.random", graph.indptr, graph.indices, IDS, 4, 1, **legs, **weights)
    traces = hopkit.random_walk(graph, IDS, 4, 1, back=back.to(host.array(X)), back_w=WEIGHTS)
    assert_array_equal(host.numpy(traces), expected.traces)
    with pytest.raises(ValueError, match="lead back"):
        hopkit.random_walk(graph, IDS, 4, 1, back=graph)


@on()
def test_coarsen_takes_a_graph_and_weights_by_edge_id(host):
    graph = Graph.from_coo(ROWS, COLS)
    expected = hopkit.coarsen(graph.indptr, graph.indices, WEIGHTS[graph.edge_ids], max_nodes=9)
    found = hopkit.coarsen(graph, host.array(WEIGHTS), max_nodes=9)
    assert_array_equal(host.numpy(found.levels[-1].w), expected.levels[-1].w)


@on("numpy", "torch-cpu", "torch-cuda", "cupy")
def test_any_layout_works(host):
    def strided(array):
        return host.array(np.stack([array, array], -1))[..., 0]

    graph = Graph.from_csr(strided(GRAPH["indptr"]), strided(GRAPH["indices"]))
    assert host.numpy(hopkit.spmm(graph, strided(X), strided(W))).tolist() == WEIGHTED_SUM
    dots = hopkit.sddmm(graph, host.array(X.T.copy()).T, strided(X))
    assert host.numpy(dots).tolist() == [[11], [17], [17], [39]]
    shares = hopkit.edge_softmax(graph, strided(np.log(W)))
    assert_allclose(host.numpy(shares), [1 / 3, 2 / 3, 3 / 7, 4 / 7], rtol=1e-5)


@on()
def test_a_mistake_is_named(host):
    graph, x, w = Graph.from_csr(**host.arrays(**GRAPH)), host.array(X), host.array(W)
    narrow = Graph.from_csr(**host.arrays(**GRAPH), num_cols=4)
    for mistake, error, message in [
        (lambda: hopkit.spmm(narrow, x), ValueError, r"x has shape \[3, 2\].*source \(4\)"),
        (lambda: hopkit.spmm(graph, x, x), ValueError, r"w has shape .* edge \(4\)"),
        (lambda: hopkit.spmm(graph, x, op="mul"), ValueError, "w is missing"),
        (lambda: hopkit.spmm(graph, x, reduce="prod"), ValueError, "reduce"),
        (lambda: hopkit.spmm(graph, x, reduce=None), ValueError, "reduce"),
        (lambda: hopkit.spmm(graph), TypeError, "x or w"),
        (lambda: hopkit.spmm(x, x), TypeError, "must be a hopkit.Graph"),
        (lambda: hopkit.spmm(graph, 1.0), TypeError, "must be an array"),
        (lambda: hopkit.sddmm(graph, x, w), ValueError, "rhs .* destination"),
        (lambda: hopkit.sddmm(graph, x, x, lhs_target="src"), ValueError, "lhs_target"),
        (lambda: hopkit.edge_softmax(graph, x), ValueError, "scores"),
        (lambda: hopkit.edge_softmax(graph, None), TypeError, "scores"),
        (lambda: hopkit.match(narrow), ValueError, "square"),
    ]:
        with pytest.raises(error, match=message):
            mistake()


@on("torch-cpu")
def test_two_frameworks_cannot_share_a_call(host):
    x = pytest.importorskip("jax").numpy.asarray(X)
    with pytest.raises(TypeError, match="x is from JAX, but the graph is from PyTorch"):
        hopkit.spmm(Graph.from_csr(**host.arrays(**GRAPH)), x)


PUBLIC = [
    getattr(owner, name) for owner in (hopkit, Graph) for name in vars(owner) if name[0] != "_"
]
TYPED = [
    each
    for each in PUBLIC
    if inspect.isfunction(each) and each.__module__ not in ("hopkit", "hopkit._schema")
]


@on("torch-cpu")
@pytest.mark.parametrize("documented", [hopkit, Graph, *TYPED], ids=lambda each: each.__name__)
def test_a_docstring_has_an_example_that_runs(host, documented):
    names = {"hopkit": hopkit, "np": np, "torch": host.module, "scipy": scipy}
    example = doctest.DocTestParser().get_doctest(documented.__doc__, names, "example", None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert (outcome.failed, outcome.attempted > 0) == (0, True)


@on()
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_putting_weights_in_slot_order_changes_no_result(host, monkeypatch, reduce):
    rows = np.where(np.arange(400) % 7, ROWS, -1)
    graph = Graph.from_coo(host.array(rows), host.array(COLS), 40)
    x, w = host.array(RNG.integers(9, size=(40, 64)), "float32"), host.array(WEIGHTS)
    expected = host.numpy(hopkit.spmm(graph, x, w, reduce=reduce))
    monkeypatch.setattr(_aggregate, "MIN_WEIGHT_BYTES", 0)
    assert_array_equal(host.numpy(hopkit.spmm(graph, x, w, reduce=reduce)), expected)


@pytest.mark.parametrize(
    ("least_bytes", "x_shape", "w_shape", "gathers"),
    [
        (1600, (64,), (), True),
        (1601, (64,), (), False),
        (0, (63,), (), False),
        (0, (8, 8), (8, 1), False),
    ],
)
def test_only_many_single_weights_for_wide_rows_are_gathered(
    monkeypatch, least_bytes, x_shape, w_shape, gathers
):
    def call(name, *arguments):
        called.append(name)
        return hopkit.call(name, *arguments)

    called, graph = [], Graph.from_coo(ROWS, COLS, 40)
    x, w = np.ones((40, *x_shape), np.float32), np.ones((400, *w_shape), np.float32)
    monkeypatch.setattr(_aggregate, "MIN_WEIGHT_BYTES", least_bytes)
    _aggregate.aggregate(call, graph._operands().values(), x, w, None)
    assert called == ["sddmm.csr"] * gathers + ["spmm.csr"]
