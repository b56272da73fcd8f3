"""The samplers as Python sees them: on every host, on real graphs, and in a CUDA graph."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hopkit
from hopkit import TensorSpec
from hosts import BAD_INDICES, GRAPH, STREAMED, W, X, on

REAL_GRAPHS = [
    "bitcoin_otc",
    "citeseer",
    "cora",
    "facebook_pages",
    "github",
    "gowalla",
    "mesh_4elt",
    "pubmed",
    "squirrel",
]
BLENDED = {"key2": 2, "blend": 0.25}
LABOR_OPTIONS = [
    {},
    {"importance_rounds": 1},
    {"importance_rounds": -1},
    {"fixed_fanout": True},
    BLENDED,
    BLENDED | {"importance_rounds": 2},
    BLENDED | {"fixed_fanout": True},
]
BATCH = GRAPH | {"targets": np.array([2, 1], np.int32), "fanout": -1, "key": 0}


def assert_same(actual, expected, what=""):
    assert vars(actual).keys() == vars(expected).keys()
    for name, array in vars(expected).items():
        assert_array_equal(getattr(actual, name), array, f"{name} of {what}", strict=True)


def random_graph(num_rows=2000):
    rng = np.random.default_rng(0)
    indptr = np.cumsum([0, *rng.integers(0, 40, num_rows)], dtype=np.int32)
    indices = rng.integers(0, num_rows, indptr[-1], np.int32)
    return {"indptr": indptr, "indices": indices, "w": rng.random(len(indices), np.float32)}


def every_mode(graph):
    """Each op's name and its arguments, but for the batch, in every way that it can sample."""
    indptr, indices = graph["indptr"], graph["indices"]
    rows = np.repeat(np.arange(len(indptr) - 1, dtype=indptr.dtype), np.diff(indptr))
    coo = {"rows": rows, "cols": indices, "num_rows": len(indptr) - 1}
    for w in (None, graph["w"]):
        csr = {"indptr": indptr, "indices": indices, "w": w}
        yield "sample.neighbors", csr
        yield "sample.block", csr | {"method": "neighbors"}
        for options in LABOR_OPTIONS:
            yield "sample.labor", csr | options
            yield "sample.block", csr | options
            yield "sample.labor_coo", coo | {"w": w} | options


@on()
def test_a_small_sample_and_its_block(host):
    sample = host.call("sample.labor", **BATCH, w=W)
    assert (sample.out_rows.tolist(), sample.out_cols.tolist()) == ([2, 2], [0, 1])
    assert (sample.out_edge_ids.tolist(), sample.count.tolist()) == ([2, 3], [2])
    assert_allclose(sample.importance, [6 / 7, 8 / 7], rtol=1e-6)

    block = host.call("sample.block", **BATCH, node_capacity=4, edge_capacity=3)
    assert (block.nodes.tolist(), block.num_nodes.tolist()) == ([2, 1, 0, -1], [3])
    assert (block.out_indptr.tolist(), block.out_indices.tolist()) == ([0, 2, 2], [2, 1, -1])
    assert block.importance is None

    compact = host.call("graph.compact", targets=BATCH["targets"], ids=sample.out_cols)
    assert (compact.nodes.tolist(), compact.local_ids.tolist()) == ([2, 1, 0], [2, 1])


@on()
def test_an_empty_batch_gives_empty_arrays(host):
    sample = host.call("sample.labor", **BATCH | {"targets": np.array([], np.int32)}, w=W)
    assert sample.out_cols.shape == sample.importance.shape == (0,)
    assert sample.count.tolist() == [0]


@on()
def test_every_host_draws_numpys_sample_from_any_form_of_key(host):
    arguments = random_graph() | {"targets": np.arange(50), "fanout": 5, "importance_rounds": 1}
    expected = hopkit.call("sample.block", **arguments, key=2**64 - 3)
    for key in (-3, np.uint64(2**64 - 3), np.array([-3]), np.array([-3, -1], np.int32)):
        assert_same(host.call("sample.block", **arguments, key=key), expected)


@on("torch-cpu", "torch-cuda")
@pytest.mark.parametrize("name", REAL_GRAPHS)
def test_real_graphs_give_one_sample_on_any_device_and_threads(host, shared, name):
    rng = np.random.default_rng(0)
    with np.load(shared / "data" / f"{name}.npz") as file:
        graph, (num_rows, num_cols) = {k: file[k] for k in ("indptr", "indices")}, file["shape"]
        w = file["weights"] if "weights" in file else rng.standard_cauchy(len(graph["indices"]))
    graph["w"] = np.maximum(w, 0).astype(np.float32)
    hubs = np.argsort(np.diff(graph["indptr"]))[-5:]
    targets = np.append(rng.permutation(num_rows)[: 500 if host.device == "cpu" else None], hubs)
    batch = {"targets": targets, "fanout": 5, "key": 1, "num_cols": max(num_rows, num_cols)}
    for op, arguments in every_mode(graph):
        hopkit.set_num_threads(None)
        actual = host.call(op, **arguments, **batch)
        hopkit.set_num_threads(1)
        assert_same(actual, hopkit.call(op, **arguments, **batch), f"{op} with {list(arguments)}")
        assert len(actual.out_edge_ids) > len(targets) // 4


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("capacities", [{}, {"node_capacity": 2500, "edge_capacity": 9000}])
@pytest.mark.parametrize("fanout", [5, -1])
def test_a_block_feeds_spmm_with_each_rows_weighted_mean(host, capacities, fanout):
    graph, targets = random_graph(), np.arange(300, 0, -1, np.int32)
    x = np.random.default_rng(1).random((2000, 4), np.float32)
    arguments = graph | {"targets": targets, "fanout": fanout, "key": 3}
    block = host.call("sample.block", **arguments, **capacities)
    csr = {"indptr": block.out_indptr, "indices": block.out_indices}
    out = host.call("spmm.csr", **csr, x=x[block.nodes], w=block.importance, reduce="mean").out

    edges = hopkit.call("sample.labor", **arguments)
    weights = graph["w"][edges.out_edge_ids] if fanout == -1 else edges.importance
    for target, actual in zip(targets, out, strict=True):
        own = edges.out_rows == target
        mean = np.average(x[edges.out_cols[own]], 0, weights[own]) if own.any() else 0
        assert_allclose(actual, mean, rtol=1e-5)


def three_layers(targets, capacities=({}, {}, {}), **arguments):
    blocks = []
    for layer, capacity in enumerate(capacities):
        blocks.append(
            hopkit.call("sample.block", targets=targets, layer=layer, **arguments, **capacity)
        )
        targets = blocks[-1].nodes
    return blocks


def assert_padded(host, padded, exact):
    for name, array in vars(exact).items():
        if array is None:
            assert getattr(padded, name) is None
            continue
        actual = host.numpy(getattr(padded, name))
        fill = {"out_indptr": array[-1:], "importance": 0}.get(name, -1)
        assert_array_equal(actual[: len(array)], array, name)
        assert np.all(actual[len(array) :] == fill), name


@on("torch-cuda")
@pytest.mark.parametrize("pinned", [False, True], ids=["resident", "pinned"])
@pytest.mark.parametrize(
    "options",
    [
        {"w": None},
        {"importance_rounds": -1},
        {"fixed_fanout": True},
        {"method": "neighbors", "w": None},
    ],
    ids=["labor-0", "converged", "fixed", "neighbors"],
)
def test_three_captured_layers_replay_with_a_fresh_key_and_blend(host, options, pinned):
    torch = host.module
    graph = random_graph(20_000) | options | {"fanout": 4}
    placed = host.arrays(**graph)
    if pinned:
        placed = {k: v.cpu().pin_memory() if torch.is_tensor(v) else v for k, v in placed.items()}
    capacities = [{"node_capacity": n, "edge_capacity": n} for n in (1000, 8000, 40_000)]

    def draws(step):
        batch = {"targets": np.arange(50, dtype=np.int32) * (step + 1), "key": np.array([step])}
        blend = {"key2": np.array([step + 9]), "blend": np.array([step / 4], np.float32)}
        return batch if "method" in options else batch | blend

    inputs = host.arrays(**draws(0))
    three_layers(**placed, **inputs, capacities=capacities)
    cuda_graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(cuda_graph):
        blocks = three_layers(**placed, **inputs, capacities=capacities)
    for step in (1, 2, 0, 3):
        for name, array in host.arrays(**draws(step)).items():
            inputs[name].copy_(array)
        cuda_graph.replay()
        hopkit.check()
        for padded, exact in zip(blocks, three_layers(**graph, **draws(step)), strict=True):
            assert host.owns(padded.nodes)
            assert_padded(host, padded, exact)


@on("torch-cuda")
def test_a_pinned_graph_is_sampled_where_the_targets_are(host):
    batch = {"targets": np.arange(500), "fanout": 5, "key": 1}
    for op, arguments in every_mode(random_graph()):
        pinned = {
            name: host.module.tensor(value).pin_memory() if isinstance(value, np.ndarray) else value
            for name, value in arguments.items()
        }
        assert_same(host.call(op, **pinned, **batch), hopkit.call(op, **arguments, **batch), op)


def test_infer_leaves_open_only_the_lengths_that_have_no_capacity():
    graph = {"indptr": TensorSpec((10**9,), "int64"), "indices": TensorSpec((10**11,), "int32")}
    batch = graph | {"targets": TensorSpec((8,), "int64"), "fanout": 5, "key": 0}
    assert vars(hopkit.infer("sample.labor", **batch)) == {
        "out_rows": TensorSpec((-1,), "int32"),
        "out_cols": TensorSpec((-1,), "int32"),
        "out_edge_ids": TensorSpec((-1,), "int64"),
        "importance": None,
        "count": TensorSpec((1,), "int64"),
    }
    w = TensorSpec((10**11,), "float16")
    assert vars(hopkit.infer("sample.block", **batch, w=w, edge_capacity=70)) == {
        "nodes": TensorSpec((-1,), "int32"),
        "out_indptr": TensorSpec((9,), "int64"),
        "out_indices": TensorSpec((70,), "int32"),
        "out_edge_ids": TensorSpec((70,), "int64"),
        "importance": TensorSpec((70,), "float32"),
        "num_nodes": TensorSpec((1,), "int32"),
        "num_edges": TensorSpec((1,), "int64"),
    }


BAD_TARGET = {"targets": np.array([2, 7], np.int32)}


@on()
@pytest.mark.parametrize("op", ["sample.labor", "sample.neighbors", "sample.block"])
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (BAD_TARGET, IndexError, r"targets\[1\] is 7; ids must be in \[0, 3\)"),
        ({"indices": BAD_INDICES, "w": W}, IndexError, r"indices\[2\] is 99 \(row 2\)"),
        ({"w": -W}, ValueError, r"w\[2\] is -3 \(row 2\); weights must be finite"),
    ],
    ids=["target", "source", "weight"],
)
def test_a_call_without_a_capacity_raises_its_own_bad_data(host, op, changes, error, message):
    arguments = host.arrays(**BATCH | changes | {"fanout": 1})
    with pytest.raises(error, match=rf"^{op}: {message}"):
        hopkit.call(op, **arguments)
    hopkit.check()
    assert host.call(op, **BATCH).out_edge_ids.tolist() == [2, 3]


@on(*STREAMED)
def test_bad_data_is_blamed_rather_than_the_destination_that_it_no_longer_fills(host):
    arguments = host.arrays(**BATCH | BAD_TARGET, out_cols=np.zeros(4, np.int32))
    with pytest.raises(IndexError, match=r"targets\[1\] is 7"):
        hopkit.call("sample.labor", **arguments)


@on(*STREAMED)
@pytest.mark.parametrize(
    ("changes", "error", "culprit"),
    [(BAD_TARGET, IndexError, "targets"), ({"capacity": 1}, ValueError, "capacity")],
)
def test_a_call_with_a_capacity_defers_its_fault(host, changes, error, culprit):
    hopkit.call("sample.labor", **host.arrays(**BATCH | {"capacity": 9} | changes))
    with pytest.raises(error, match=rf"^sample\.labor: {culprit}: .* earlier call"):
        hopkit.check()


@on("torch-cuda")
@pytest.mark.parametrize("changes", [{}, {"w": -W}], ids=["good", "bad"])
@pytest.mark.parametrize(
    ("op", "earlier", "culprit"),
    [
        ("sample.labor", BATCH | BAD_TARGET | {"capacity": 9}, "targets"),
        ("spmm.csr", GRAPH | {"indices": BAD_INDICES, "x": X}, "indices"),
    ],
    ids=["same-op", "other-op"],
)
def test_an_earlier_fault_that_arrives_during_a_call_is_not_lost(
    host, op, earlier, culprit, changes
):
    earlier, later = host.arrays(**earlier), host.arrays(**BATCH | changes)
    # Twice, because loading a kernel waits for the device, and the fault would arrive too soon.
    for _ in range(2):
        host.module.cuda._sleep(100_000_000)
        hopkit.call(op, **earlier)
        with pytest.raises(IndexError, match=rf"^{op}: {culprit}: .* earlier call"):
            hopkit.call("sample.labor", **later)
        hopkit.check()


@on("torch-cuda")
def test_a_call_without_a_capacity_is_refused_without_spoiling_a_capture(host):
    arguments = host.arrays(**BATCH)
    hopkit.call("sample.labor", **arguments, capacity=3)
    graph = host.module.cuda.CUDAGraph()
    with host.module.cuda.graph(graph):
        with pytest.raises(RuntimeError, match=r"^sample\.labor: capacity is missing"):
            hopkit.call("sample.labor", **arguments)
        sample = hopkit.call("sample.labor", **arguments, capacity=3)
    graph.replay()
    assert host.numpy(sample.out_cols).tolist() == [0, 1, -1]
