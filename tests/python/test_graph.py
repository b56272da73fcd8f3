"""hopkit.Graph in every array library: making, checking, deriving, moving and storing one."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import hopkit
from hopkit import Graph
from hosts import GRAPH, SUM, WEIGHTED_SUM, W, X, on, run_python

# The shared graph's edges in another order, which ORDER gives.
ORDER = [2, 0, 3, 1]
ROWS, COLS = np.array([2, 0, 2, 0], np.int32), np.array([0, 1, 1, 2], np.int32)


def coo(host, graph):
    return [host.numpy(ids).tolist() for ids in graph.to_coo()]


def weighted_sum(host, graph, w=W):
    out = hopkit.spmm(graph, host.array(X), host.array(w))
    assert host.owns(out)
    return host.numpy(out).tolist()


@on()
def test_every_form_keeps_its_own_order_of_edges(host):
    assert weighted_sum(host, Graph.from_csr(**host.arrays(**GRAPH))) == WEIGHTED_SUM
    for graph in (
        Graph.from_coo(host.array(ROWS), host.array(COLS)),
        Graph.from_edge_index(host.array([COLS, ROWS])),
        Graph.from_csr(**host.arrays(**GRAPH, edge_ids=np.argsort(ORDER).astype(np.int32))),
    ):
        assert (graph.shape, graph.num_edges) == ((3, 3), 4)
        assert host.owns(graph.indptr)
        assert weighted_sum(host, graph, W[ORDER]) == WEIGHTED_SUM
        assert coo(host, graph) == [ROWS.tolist(), COLS.tolist()]


def test_sorted_entries_need_no_edge_ids():
    assert Graph.from_coo([0, 0, 2], [2, 1, 0]).edge_ids is None


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil"])
@pytest.mark.parametrize("kind", [scipy.sparse.coo_array, scipy.sparse.coo_matrix])
def test_a_scipy_matrix_multiplies_as_it_does_in_scipy(form, kind):
    rng = np.random.default_rng(0)
    matrix = kind((rng.random(30), (rng.integers(0, 5, 30), rng.integers(0, 8, 30))), (6, 9))
    matrix, x = matrix.asformat(form), rng.random((9, 2))
    w = matrix.tocoo().data if form == "lil" else matrix.data
    assert_allclose(hopkit.spmm(Graph.from_scipy(matrix), x, w), matrix @ x)


def test_sizes_that_are_left_out():
    assert Graph.from_coo([0], [4]).shape == (5, 5)
    assert Graph.from_coo([1], [4], num_cols=6).shape == (2, 6)
    assert Graph.from_coo([1], [0], 3).shape == (3, 3)
    assert Graph.from_coo([], []).shape == (0, 0)
    assert Graph.from_edge_index([[3], [0]], (4, 2)).shape == (2, 4)


FLAWS = [
    (lambda a: Graph.from_csr(a([0, 2, 1]), a([0, 1])), IndexError, "never fall"),
    (lambda a: Graph.from_csr(a([0, 1]), a([1])), IndexError, r"indices\[0\] is 1"),
    (lambda a: Graph.from_csr(a([0, 1]), a([0.0])), TypeError, "indices"),
    (lambda a: Graph.from_csr(a([[0, 1]]), a([0])), ValueError, "must be a vector"),
    (lambda a: Graph.from_csr(a([0, 1]), a([0]), -1), ValueError, "num_cols"),
    (lambda a: Graph.from_csr(a([0, 2]), a([0, 0]), edge_ids=a([1, 1])), ValueError, "twice"),
    (lambda a: Graph.from_csr(a([0, 2]), a([0, 0]), edge_ids=a([0, 2])), IndexError, "edge_ids"),
    (lambda a: Graph.from_csr(a([0, 2]), a([0, 0]), edge_ids=a([0])), ValueError, "edge_ids"),
    (lambda a: Graph.from_coo(a([0, 3]), a([0, 0]), 2), IndexError, "rows"),
    (lambda a: Graph.from_coo(a([1, 0]), a([0, 2]), 2), IndexError, "cols"),
    (lambda a: Graph.from_coo(a([0]), a([0, 0]), 2), ValueError, "cols"),
    (lambda a: Graph.from_edge_index(a([[0, 1]])), ValueError, r"\[2, edges\]"),
    (lambda a: Graph.from_edge_index(a([[0, 1], [1, -1]])), IndexError, "edge_index"),
    (lambda a: Graph.from_edge_index(a([[0, 5], [1, 0]]), 2), IndexError, "edge_index"),
    (lambda a: Graph.from_scipy(a([[0]])), TypeError, "sparse matrix"),
    (lambda a: Graph.from_csr("ids", a([0])), TypeError, "must be an array"),
    (lambda a: Graph(a([0, 1]), a([0])), TypeError, "from_csr"),
]


@on()
def test_a_flaw_is_raised_at_once(host):
    for make, error, message in FLAWS:
        with pytest.raises(error, match=message):
            make(host.array)
    hopkit.check()


def test_an_unchecked_flaw_is_raised_by_the_op():
    graph = Graph.from_csr([0, 1], [7], check=False)
    with pytest.raises(IndexError, match="is 7"):
        hopkit.spmm(graph, np.ones(1))


@on()
def test_derived_graphs_are_right_and_made_once(host):
    graph = Graph.from_coo(host.array(ROWS), host.array(COLS), 3, 4)
    assert coo(host, graph.transpose()) == [COLS.tolist(), ROWS.tolist()]
    assert graph.transpose().shape == (4, 3)
    assert coo(host, graph.in_slot_order()) == [[0, 0, 2, 2], [1, 2, 0, 1]]
    assert coo(host, graph.with_self_loops()) == [[*ROWS, 0, 1, 2], [*COLS, 0, 1, 2]]
    assert host.numpy(graph.degrees()).tolist() == [2, 0, 2]
    for derive in (graph.transpose, graph.in_slot_order, graph.with_self_loops):
        assert derive() is derive()
    with pytest.raises(ValueError, match="no column"):
        graph.transpose().with_self_loops()


@on()
def test_padding_stays_padding(host):
    graph = Graph.from_coo(host.array([1, -1, 0], "int32"), host.array([0, -1, 1], "int32"), 2)
    assert coo(host, graph) == [[1, -1, 0], [0, -1, 1]]
    assert coo(host, graph.transpose()) == [[0, -1, 1], [1, -1, 0]]
    assert coo(host, graph.with_self_loops()) == [[1, -1, 0, 0, 1], [0, -1, 1, 0, 1]]
    scores = host.array([3, np.nan, 4], "float32")
    assert host.numpy(hopkit.edge_softmax(graph, scores)).tolist() == [1, 0, 1]


@on()
def test_a_graph_is_freed_without_the_cycle_collector(host):
    graph = Graph.from_coo(host.array(ROWS), host.array(COLS))
    kept = [weakref.ref(each) for each in (graph, graph.transpose(), graph.in_slot_order())]
    gc.disable()
    try:
        del graph
        assert [each() for each in kept] == [None] * 3
    finally:
        gc.enable()


@on()
def test_a_numpy_graph_serves_every_library(host):
    indices = GRAPH["indices"][::-1].copy()[::-1]
    indices.flags.writeable = False
    assert weighted_sum(host, Graph.from_csr(GRAPH["indptr"], indices)) == WEIGHTED_SUM
    graph = Graph.from_csr(**host.arrays(**GRAPH))
    assert host.numpy(hopkit.spmm(graph, X)).tolist() == SUM


@on()
def test_a_graph_moves_between_libraries_and_devices(host):
    start = Graph.from_coo(ROWS, COLS)
    there = start.to(host.array(X))
    assert host.owns(there.indices)
    assert there.to(there.device) is there
    assert weighted_sum(host, there, W[ORDER]) == WEIGHTED_SUM
    assert weighted_sum(host, there.to("cpu").to(there.device), W[ORDER]) == WEIGHTED_SUM
    back = there.to(X)
    assert type(back.edge_ids) is np.ndarray
    assert_array_equal(hopkit.spmm(back, X, W[ORDER]), WEIGHTED_SUM)
    with pytest.raises(TypeError, match="device"):
        there.to(1.5)


@on("torch-cuda")
def test_a_numpy_graph_goes_to_the_gpu_by_name(host):
    assert host.owns(Graph.from_csr(**GRAPH).to("cuda").indptr)


@on()
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_copy_is_whole(host, clone):
    graph = Graph.from_coo(host.array(ROWS), host.array(COLS), 3, 3)
    graph.memo("unpicklable", lambda: lambda: None)
    other = clone(graph)
    assert (other.shape, other.device) == (graph.shape, graph.device)
    assert weighted_sum(host, other, W[ORDER]) == WEIGHTED_SUM


def stored(**changes):
    """A pickle as the first release wrote it, with no effort, spelled out so that it stays so."""
    state = {"format": 1, **GRAPH, "edge_ids": None, "num_cols": 3, "checked": True} | changes
    return b"\x80\x02chopkit\nGraph\n)\x81" + pickle.dumps(state, 2)[2:-1] + b"b."


def test_format_1_opens():
    for changes in {}, {"effort": "quick"}, {"effort": "thorough"}:
        graph = pickle.loads(stored(**changes))
        assert_array_equal(hopkit.spmm(graph, X), SUM)
        assert (graph.with_thorough_plan() is graph) == ("thorough" in changes.values())
    assert pickle.dumps(Graph.from_csr(**GRAPH), 2).startswith(b"\x80\x02chopkit\nGraph\n")


@pytest.mark.parametrize("checked", [True, False])
def test_format_1_opens_whole(checked):
    edge_ids = np.array(ORDER, np.int32)
    graph = pickle.loads(stored(edge_ids=edge_ids, num_cols=5, checked=checked))
    assert graph.shape == (3, 5) and (graph._plan is not None) == checked
    for name, array in (GRAPH | {"edge_ids": edge_ids}).items():
        found = getattr(graph, name)
        assert (found.dtype, found.tolist()) == (array.dtype, array.tolist())


def test_a_pickle_holds_its_format_and_plain_arrays_and_no_plan():
    state = Graph.from_csr(**GRAPH).with_thorough_plan().__getstate__()
    assert all(state.pop(name) is array for name, array in GRAPH.items())
    plain = {"edge_ids": None, "num_cols": 3, "checked": True, "effort": "thorough"}
    assert state == {"format": 1, **plain}


def test_a_damaged_or_newer_pickle_is_refused():
    with pytest.raises(IndexError, match="indices"):
        pickle.loads(stored(num_cols=2))
    with pytest.raises(ValueError, match="newer hopkit"):
        pickle.loads(stored(format=2))


def test_the_typed_api_imports_no_framework():
    run_python("""
        import pickle, sys, numpy, hopkit
        graph = pickle.loads(pickle.dumps(hopkit.Graph.from_coo([1, 0], [0, 1]))).to("cpu")
        hopkit.edge_softmax(graph.transpose(), hopkit.sddmm(graph, numpy.ones(2), numpy.ones(2)))
        hopkit.spmm(hopkit.sample_block(graph, [0], 1, 0).graph, numpy.ones(2))
        assert not {"torch", "cupy", "jax", "scipy"} & set(sys.modules)
    """)
