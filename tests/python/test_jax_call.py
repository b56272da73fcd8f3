"""hopkit.jax.call: every op through XLA's FFI."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hopkit
from hosts import BAD_INDICES, GRAPH, SUM, W, X, on, run_python

jax = pytest.importorskip("jax")
jnp = jax.numpy
call = pytest.importorskip("hopkit.jax").call
everywhere = on("jax-cpu", "jax-cuda")


def sample_calls(seed):
    """Arguments for each op. Their shapes do not depend on the seed, and their values do."""
    random = np.random.default_rng(seed)
    num_rows, num_slots = 12, 50

    def ids(*shape):
        return random.integers(num_rows, size=shape, dtype=np.int32)

    def reals(*shape):
        return random.random(shape, np.float32)

    rows, cols, targets = np.sort(ids(num_slots)), ids(num_slots), ids(4)
    csr = {"indptr": np.searchsorted(rows, range(num_rows + 1)).astype(np.int32), "indices": cols}
    coo = {"rows": rows, "cols": cols, "num_rows": num_rows}
    x, w = reals(num_rows, 3), reals(num_slots)
    key = random.integers(2**32, size=2, dtype=np.uint32)
    draw = {"targets": targets, "fanout": 2, "key": key}
    walk = csr | {"starts": targets, "key": key, "stop_probability": 0.25}
    q, k, v, out, tangent, grad = (reals(num_rows, 2, 3) for _ in range(6))
    gat = csr | {"x": v, "src_scores": reals(num_rows, 2), "dst_scores": reals(num_rows, 2)}
    dot, results = csr | {"q": q, "k": k, "v": v}, {"out": out, "log_sum": reals(num_rows, 2)}
    back = {f"back_{name}": array for name, array in csr.items()}
    return {
        "attention.dot": dot | {"dropout": 0.5, "key": key},
        "attention.dot.backward": dot | back | results | {"grad": grad},
        "attention.gat": gat | {"return_tangent": True},
        "attention.gat.backward": gat | results | {"tangent": tangent, "grad": grad},
        "coarsen.contract": csr | {"labels": ids(num_rows) % 3, "num_clusters": 3, "capacity": 9},
        "coarsen.match": csr | {"key": key, "relabel": True},
        "graph.check": csr | {"num_cols": num_rows},
        "graph.compact": {"targets": targets, "ids": cols, "capacity": 20},
        "graph.coo_to_csr": coo,
        "graph.transpose": csr | {"num_cols": num_rows},
        "partition.permutation": {"ids": cols, "num_parts": 3},
        "partition.to_global": {"ids": cols, "part": 1, "num_parts": 3},
        "partition.to_local": {"ids": cols, "ranges": np.int32([0, 5, num_rows])},
        "pinsage.neighbors": walk | {"num_walks": 4, "num_traversals": 2, "k": 2, "capacity": 9},
        "pinsage.select": {
            "src": ids(12),
            "dst": targets.repeat(3),
            "visits_per_node": 3,
            "k": 2,
            "capacity": 9,
        },
        "runtime.copy": {"source": x},
        "sample.block": csr | draw | {"w": w, "node_capacity": 20, "edge_capacity": 40},
        "sample.labor": csr | draw | {"key2": ~key, "blend": 0.1, "capacity": 40},
        "sample.labor_coo": coo | draw | {"importance_rounds": 1, "capacity": 40},
        "sample.neighbors": csr | draw | {"layer": 1, "capacity": 9},
        "sddmm.csr": csr | {"lhs": x, "rhs": reals(num_rows, 3)},
        "softmax.edges": {"indptr": csr["indptr"], "scores": w},
        "softmax.edges.backward": {"indptr": csr["indptr"], "y": w, "grad": reals(num_slots)},
        "spmm.coo": coo | {"x": x, "w": w, "reduce": "mean"},
        "spmm.csr": csr | {"x": x, "w": w, "reduce": "max", "return_args": True},
        "spmm.csr.backward": {"grad": x, "arg": ids(num_rows, 3), "num_rows": num_rows},
        "spmm.plan": csr | {"num_cols": num_rows},
        "walk.random": walk | {"length": 3},
    }


def traceable(name, arguments):
    """The op as a function of a dict of its arrays, and those arrays."""
    arrays = {k: v for k, v in arguments.items() if hasattr(v, "shape")}
    return lambda traced: call(name, **arguments | traced), arrays


def assert_same(got, expected):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert a.shape == b.shape
        assert_allclose(a, b, rtol=1e-5, atol=1e-6)


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


WITHOUT_ARRAYS = ("runtime.cuda_devices", "runtime.fault_word", "runtime.info")


@everywhere
@pytest.mark.parametrize("name", [name for name in hopkit.ops() if name not in WITHOUT_ARRAYS])
def test_every_op_runs_under_jit_and_vmap(host, name):
    batch = [sample_calls(seed)[name] for seed in range(3)]
    expected = [hopkit.call(name, **host.arrays(**arguments)) for arguments in batch]
    op, arrays = traceable(name, host.arrays(**batch[0]))
    lowered = jax.jit(op).lower(arrays)
    assert lowered.as_text().count("custom_call @hopkit") == 1
    assert "callback" not in lowered.as_text()
    assert_same(jax.jit(op)(arrays), expected[0])
    stacked = host.arrays(**stack([traceable(name, arguments)[1] for arguments in batch]))
    assert_same(jax.jit(jax.vmap(op))(stacked), stack(expected))


def test_an_op_without_arrays_just_runs():
    assert call("runtime.info") == hopkit.call("runtime.info")


@everywhere
@pytest.mark.parametrize(
    ("name", "shapes", "batched", "options"),
    [
        ("spmm.csr", {"x": (12,)}, "x", {}),
        ("spmm.csr", {"x": (12, 2, 3), "w": (50, 3)}, "w", {"reduce": "min", "return_args": True}),
        ("spmm.coo", {"x": (12, 3), "w": (50,)}, "x w", {}),
        ("sddmm.csr", {"lhs": (12,), "rhs": (12,)}, "lhs rhs", {}),
        ("sddmm.csr", {"lhs": (12, 2, 3), "rhs": (12, 3)}, "rhs", {}),
        ("sddmm.csr", {"lhs": (12,), "rhs": (50, 2)}, "lhs", {"op": "sub", "rhs_target": "e"}),
        ("softmax.edges", {"scores": (50, 2)}, "scores", {}),
        ("softmax.edges.backward", {"y": (50,), "grad": (50,)}, "grad", {}),
        ("spmm.csr.backward", {"grad": (12, 3)}, "grad", {}),
        ("attention.gat", {"src_scores": (12, 2)}, "src_scores", {}),
    ],
)
def test_a_batch_of_values_on_one_graph_is_one_call(host, name, shapes, batched, options):
    random = np.random.default_rng(0)
    fixed = {key: random.random(shape, np.float32) for key, shape in shapes.items()}
    arguments = host.arrays(**sample_calls(0)[name] | fixed | options)
    if name == "spmm.csr" and "w" not in shapes:
        del arguments["w"]
    batch = [
        {key: random.random(shapes[key], np.float32) for key in batched.split()} for _ in range(6)
    ]
    expected = stack([hopkit.call(name, **arguments | host.arrays(**one)) for one in batch])
    op, _ = traceable(name, arguments)

    def in_two_levels(tree):
        return jax.tree.map(lambda array: array.reshape(2, 3, *array.shape[1:]), tree)

    for function, regroup in (
        (jax.vmap(op), lambda tree: tree),
        (jax.vmap(jax.vmap(op)), in_two_levels),
    ):
        inputs = host.arrays(**regroup(stack(batch)))
        assert "while" not in jax.jit(function).lower(inputs).as_text()
        assert_same(jax.jit(function)(inputs), regroup(expected))


def test_a_batch_that_would_have_too_many_axes_is_a_loop():
    x = X.reshape(3, 1, 1, 1, 1, 1, 1, 2)
    out = jax.vmap(lambda x: call("spmm.csr", **GRAPH, x=x).out)(np.stack([x, 2 * x]))
    assert_array_equal(out.reshape(2, 3, 2), [SUM, 2 * np.array(SUM)])


STAR = {"indptr": np.int32([0, 99]), "indices": np.zeros(99, np.int32), "targets": np.int32([0])}


@everywhere
def test_every_form_of_key_draws_as_it_does_outside_xla(host):
    star = host.arrays(**STAR)

    def draw(key, run=call):
        return run("sample.neighbors", **star, fanout=5, key=key, capacity=5).out_edge_ids

    typed = jax.device_put(jax.random.key(7), star["indptr"].device)
    for key in (typed, jax.random.key_data(typed), 7, -7):
        assert_array_equal(draw(key), draw(key, hopkit.call))
        assert_array_equal(jax.jit(draw)(key), draw(key, hopkit.call))
        assert_array_equal(jax.jit(lambda key=key: draw(key))(), draw(key, hopkit.call))
    for key in (2**64 - 1, 2**40, np.uint64(2**40)):
        assert_array_equal(draw(key), draw(key, hopkit.call))
    assert_array_equal(draw(np.array([2**40])), draw(2**40))
    keys = jax.random.split(typed, 3)
    assert_array_equal(jax.vmap(draw)(keys), [draw(key, hopkit.call) for key in keys])


def test_infer_takes_a_typed_key():
    def length(key):
        return hopkit.infer(
            "sample.neighbors", **STAR, fanout=5, key=key, capacity=7
        ).out_cols.shape

    key = jax.random.key(0)
    assert length(key) == length(jax.eval_shape(lambda: key)) == jax.jit(length)(key) == (7,)
    with pytest.raises(ValueError, match="key has 16 bytes"):
        length(jax.random.split(key))


@everywhere
def test_a_capacity_is_needed_only_under_a_trace(host):
    def draw(targets):
        return call(
            "sample.block", **STAR | {"targets": targets}, fanout=5, key=0, method="neighbors"
        )

    targets = host.array(STAR["targets"])
    assert host.owns(draw(targets).out_indices)
    assert (
        draw(targets).out_indices.shape
        == jax.jit(lambda: draw(targets))().out_indices.shape
        == (5,)
    )
    with pytest.raises(
        ValueError, match=r"^sample\.block: .* give node_capacity and edge_capacity"
    ):
        jax.jit(draw)(targets)


@everywhere
@pytest.mark.parametrize("x64", [False, True])
def test_ids_keep_their_values(host, x64):
    with jax.enable_x64(x64):
        ids = np.array([5, 2, 3])
        routing = call("partition.permutation", ids, 2)
        assert routing.perm.dtype == routing.counts.dtype == jnp.asarray(ids).dtype
        assert routing.counts.tolist() == [1, 2]
        wide = host.array([2**40], "int64")
        assert jax.jit(lambda ids: call("partition.to_local", ids, 2).out)(wide).tolist() == [2**39]
        if x64:
            assert call("partition.to_local", np.array([2**40]), 2).out.tolist() == [2**39]
        else:
            with pytest.raises(ValueError, match=r"ids has values that do not fit int32"):
                call("partition.to_local", np.array([2**40]), 2)


@everywhere
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_reals(host, dtype):
    out = call("spmm.csr", **GRAPH, x=host.array(X, dtype)).out
    assert (out.dtype, out.tolist()) == (dtype, SUM)


@everywhere
def test_empty_arrays(host):
    empty = host.arrays(indptr=np.int32([0, 0]), indices=np.int32([]), x=X[:0])
    assert jax.jit(lambda arrays: call("spmm.csr", **arrays).out)(empty).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: call("spmm", x), ValueError, "no op named 'spmm'"),
        (lambda x: call("spmm.csr", **GRAPH, y=x), TypeError, r"^spmm\.csr: .*\by\b"),
        (lambda x: call("spmm.csr", x, **GRAPH), TypeError, r"^spmm\.csr: .*indptr"),
        (lambda x: call("spmm.csr", **GRAPH, x=x, w=W[:3]), ValueError, "w has 3 rows"),
        (lambda x: call("spmm.csr", **GRAPH, x=x, w=list(W)), TypeError, r"^spmm\.csr: w: "),
        (lambda x: call("spmm.csr", **GRAPH, x=x, out=x), ValueError, "takes no destination"),
        (lambda x: call("spmm.plan", **GRAPH, num_cols=x[0, 0]), TypeError, "num_cols is traced"),
        (jax.grad(lambda x: call("spmm.csr", **GRAPH, x=x).out.sum()), TypeError, "no gradient"),
    ],
)
def test_a_wrong_argument_raises_while_tracing(function, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(function, X)


@jax.jit
def aggregate(indices):
    return call("spmm.csr", GRAPH["indptr"], indices, X).out


@jax.jit
def overflow(targets):
    return call("sample.neighbors", **STAR | {"targets": targets}, fanout=5, key=0, capacity=4)


@everywhere
def test_bad_data_is_explained_on_the_cpu_and_in_strict_mode(host):
    hopkit.set_strict(host.device == "cuda")
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"spmm\.csr: indices\[2\] is 99 \(row 2\)"
    ):
        aggregate(host.array(BAD_INDICES)).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="capacity is 4, and 5 are needed"):
        jax.block_until_ready(overflow(host.array(STAR["targets"])))
    assert aggregate(host.array(GRAPH["indices"])).tolist() == SUM


@everywhere
def test_a_check_is_not_dropped_for_having_no_result(host):
    @jax.jit
    def checked(indices):
        call("graph.check", GRAPH["indptr"], indices, 3)
        return indices + 1

    with pytest.raises(jax.errors.JaxRuntimeError, match=r"graph\.check: indices\[2\] is 99"):
        checked(host.array(BAD_INDICES)).block_until_ready()


def after_a_delay(ids):
    """The same ids, once the GPU has worked for a good while."""
    square = jnp.full((4096, 4096), ids[0] * 0.0)
    return ids + jax.lax.fori_loop(0, 300, lambda _, a: a @ a, square, unroll=50)[0, 0].astype(
        ids.dtype
    )


@on("jax-cuda")
def test_a_gpu_call_does_not_wait_but_check_does(host):
    late = jax.jit(lambda indices: aggregate(after_a_delay(indices)))
    assert late(host.array(GRAPH["indices"])).tolist() == SUM
    late(host.array(BAD_INDICES))
    with pytest.raises(IndexError, match=r"^spmm\.csr: indices: .* an earlier call on cuda:0"):
        hopkit.check()
    overflow(host.array(STAR["targets"]))
    with pytest.raises(ValueError, match=r"^sample\.neighbors: capacity: "):
        hopkit.check()


@on("jax-cuda")
def test_a_later_gpu_call_raises_once(host):
    good = host.array(GRAPH["indices"])
    aggregate(host.array(BAD_INDICES)).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"spmm\.csr: indices: .* an earlier call"):
        aggregate(good).block_until_ready()
    assert aggregate(good).tolist() == SUM
    aggregate(host.array(BAD_INDICES)).block_until_ready()
    with pytest.raises(IndexError, match="an earlier call"):
        hopkit.call("runtime.copy", good)


@on("jax-cuda")
def test_a_fault_that_is_pending_at_exit_is_printed(host):
    done = run_python("""
        import hopkit, jax, hopkit.jax, numpy as np
        hopkit.jax.call("spmm.csr", np.array([0, 1]), np.array([9]), np.ones(1))
    """)
    assert "IndexError: spmm.csr: indices" in done.stderr
