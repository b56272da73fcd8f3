"""The gradients of spmm, sddmm and edge_softmax in JAX."""

import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hopkit
from hosts import GRAPH, W, X, on

jax = pytest.importorskip("jax")
jnp = jax.numpy
check_grads = pytest.importorskip("jax.test_util").check_grads
jaxprs_in_params = pytest.importorskip("jax.extend.core").jaxprs_in_params
everywhere = on("jax-cpu", "jax-cuda")

OPS = {"add": jnp.add, "sub": jnp.subtract, "mul": jnp.multiply, "div": jnp.divide}
OPS |= {"copy_lhs": lambda lhs, _: lhs, "copy_rhs": lambda _, rhs: rhs}
OPS |= {"dot": lambda lhs, rhs: (lhs * rhs).sum(-1, keepdims=True)}

# Five destinations, of which one has no edge, and four sources, of which one has none.
ROWS, COLS = np.array([3, 0, 4, 0, 1, 3, 3, 0]), np.array([0, 2, 1, 1, 0, 2, 1, 2])
SIZES = {"u": 4, "v": 5, "e": 8}


@pytest.fixture(autouse=True)
def _in_float64_on_the_hosts_device(host):
    with jax.enable_x64(True), jax.default_device(jax.devices(host.device)[0]):
        yield


@pytest.fixture
def graph():
    return hopkit.Graph.from_coo(ROWS, COLS, SIZES["v"], SIZES["u"])


def values(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(1, 2, shape)


def pull_back(function, operands, upstream):
    out, vjp = jax.vjp(function, *operands)
    return out, *vjp(upstream)


def load(shared, name, prefix="graph"):
    """A golden file and its graph."""
    with np.load(shared / "golden" / f"{name}.npz") as file:
        golden = dict(file)
    indptr, indices, eid, n_src = (
        golden[f"{prefix}.{k}"] for k in ("indptr", "indices", "eid", "n_src")
    )
    return golden, hopkit.Graph.from_csr(indptr, indices, int(n_src), edge_ids=eid)


def assert_all_close(got, expected, tolerance=1e-9):
    assert got.keys() == expected.keys()
    for key in expected:
        for a, b in zip(got[key], expected[key], strict=True):
            if a is not None or b is not None:
                assert (a.shape, a.dtype) == (b.shape, b.dtype), key
                assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=str(key))


@everywhere
@pytest.mark.parametrize("ids", ["g32", "g64"])
def test_spmm_matches_dgl(shared, ids):
    golden, graph = load(shared, "gspmm", f"graph.{ids}")
    keys = [
        k.removesuffix(".grad_U") for k in golden if k.startswith(ids) and k.endswith(".grad_U")
    ]
    assert keys

    def gradients(key):
        case, op, reduce = key.split(".")
        operands = golden[f"{case}.U"], golden[f"{case}.W"]
        return pull_back(
            lambda x, w: hopkit.spmm(graph, x, w, op, reduce), operands, golden[f"{case}.G"]
        )[1:]

    got = jax.jit(lambda: {key: gradients(key) for key in keys})()
    expected = {key: (golden[f"{key}.grad_U"], golden[f"{key}.grad_W"]) for key in keys}
    assert_all_close(got, expected, 1e-4)


@everywhere
def test_sddmm_matches_dgl(shared):
    golden, graph = load(shared, "gsddmm")
    keys = [key for key in golden if key.endswith(".out")]
    assert keys

    def result(arrays, key):
        case, op, targets, _ = key.split(".")
        left, right = targets[0], targets[-1]
        lhs = None if op == "copy_rhs" else arrays[f"{case}.X_{left}"]
        rhs = None if op == "copy_lhs" else arrays[f"{case}.Y_{right}"]
        return (hopkit.sddmm(graph, lhs, rhs, op, left, right),)

    inputs = {key: array for key, array in golden.items() if re.search(r"\.[XY]_", key)}
    got = jax.jit(lambda arrays: {key: result(arrays, key) for key in keys})(inputs)
    assert_all_close(got, {key: (golden[key],) for key in keys}, 1e-4)


@everywhere
def test_edge_softmax_matches_dgl(shared):
    golden, graph = load(shared, "edge_softmax")
    keys = [key.removesuffix(".dz") for key in golden if key.endswith(".dz")]
    assert keys

    def results(graph, key):
        case, end = key.split(".")
        rows = graph if end == "dst" else graph.transpose()
        return pull_back(
            lambda z: hopkit.edge_softmax(rows, z), [golden[f"{case}.z"]], golden[f"{case}.dy"]
        )

    got = jax.jit(lambda graph: {key: results(graph, key) for key in keys})(graph)
    assert_all_close(got, {key: (golden[f"{key}.y"], golden[f"{key}.dz"]) for key in keys}, 1e-5)


def plain_sddmm(lhs, rhs, op, lhs_target, rhs_target):
    ids = {"u": COLS, "v": ROWS, "e": np.arange(len(ROWS))}
    ndim = max(array.ndim for array in (lhs, rhs) if array is not None)
    lhs, rhs = (
        None
        if array is None
        else jnp.expand_dims(array[ids[target]], range(1, 1 + ndim - array.ndim))
        for array, target in ((lhs, lhs_target), (rhs, rhs_target))
    )
    return OPS["mul" if op == "dot" and ndim == 1 else op](lhs, rhs)


def plain_spmm(x, w, op, reduce):
    messages = plain_sddmm(x, w, op, "u", "e")
    rows = [messages[row == ROWS] for row in range(SIZES["v"])]
    return jnp.stack([getattr(row, reduce)(0) if len(row) else row.sum(0) for row in rows])


def operands_for(op, lhs_shape, rhs_shape):
    return (
        None if op == "copy_rhs" else values(*lhs_shape),
        None if op == "copy_lhs" else values(*rhs_shape, seed=1),
    )


def assert_like_plain_jax(ours, plain, cases):
    """`cases` has the operands under the options of each call. One program runs them all."""

    def run(function):
        def one(options, operands):
            out, vjp = jax.vjp(lambda *arrays: function(*arrays, *options), *operands)
            return out, *vjp(values(*out.shape, seed=2))

        return jax.jit(lambda cases: {key: one(key, arrays) for key, arrays in cases.items()})(
            cases
        )

    assert_all_close(run(ours), run(plain))


SHAPES = [((), ()), ((2, 3), (2, 1)), ((3,), (2, 1))]


@everywhere
@pytest.mark.parametrize(("x_shape", "w_shape"), SHAPES)
def test_every_op_and_reducer_of_spmm(graph, x_shape, w_shape):
    cases = {
        (op, reduce): operands_for(op, (SIZES["u"], *x_shape), (SIZES["e"], *w_shape))
        for op, reduce in itertools.product(OPS.keys() - {"dot"}, ["sum", "mean", "max", "min"])
    }
    assert_like_plain_jax(lambda *args: hopkit.spmm(graph, *args), plain_spmm, cases)


@everywhere
@pytest.mark.parametrize(("lhs_shape", "rhs_shape"), [((), ()), ((2, 3), (3,))])
def test_every_op_and_target_of_sddmm(graph, lhs_shape, rhs_shape):
    cases = {
        (op, left, right): operands_for(op, (SIZES[left], *lhs_shape), (SIZES[right], *rhs_shape))
        for op, left, right in itertools.product(OPS, "uve", "uve")
    }
    assert_like_plain_jax(lambda *args: hopkit.sddmm(graph, *args), plain_sddmm, cases)


@everywhere
@pytest.mark.parametrize(("op", "reduce"), [("mul", "sum"), ("div", "mean"), ("mul", "max")])
def test_second_derivatives_of_spmm(graph, op, reduce):
    function = jax.jit(lambda x, w: hopkit.spmm(graph, x, w, op, reduce) ** 2)
    check_grads(function, (values(4, 3), values(8)), order=2, modes=["rev"])


def attend(graph, x, y):
    weights = hopkit.edge_softmax(graph, hopkit.sddmm(graph, x, y))
    return hopkit.spmm(graph, x, weights)


@everywhere
def test_second_derivatives_of_attention_on_a_graph_that_is_an_argument(graph):
    function = jax.jit(attend)
    check_grads(
        lambda x, y: function(graph, x, y), (values(4, 2), values(5, 2)), order=2, modes=["rev"]
    )


@everywhere
def test_gradients_are_the_same_under_every_transformation(graph):
    def loss(x, graph, y):
        return (attend(graph, x, y) ** 2).sum() + hopkit.spmm(graph, x, reduce="max").sum()

    xs, y = values(3, 4, 2), values(5, 2)
    expected = np.stack([jax.grad(loss)(x, graph, y) for x in xs])

    def summed(mapped):
        return jax.grad(lambda xs, graph: mapped(xs, graph).sum())

    for gradients in (
        lambda xs, graph: jax.vmap(lambda x: jax.grad(loss)(x, graph, y))(xs),
        summed(lambda xs, graph: jax.vmap(loss, (0, None, None))(xs, graph, y)),
        summed(lambda xs, graph: jax.lax.map(lambda x: jax.checkpoint(loss)(x, graph, y), xs)),
    ):
        assert_allclose(jax.jit(gradients)(xs, graph), expected, rtol=1e-12)


@on("jax-cpu")
@pytest.mark.parametrize(
    ("reduce", "argnums", "ops"),
    [
        ("sum", 0, ["spmm.csr", "spmm.csr"]),
        ("sum", 1, ["spmm.csr", "sddmm.csr"]),
        ("max", 0, ["spmm.csr", "spmm.csr.backward"]),
    ],
)
def test_only_the_gradients_that_are_needed_are_computed(graph, reduce, argnums, ops):
    def loss(x, w):
        return hopkit.spmm(graph, x, w, reduce=reduce).sum()

    # A jaxpr keeps dead code, as does a call outside jit.
    traced = jax.make_jaxpr(jax.grad(loss, argnums))(values(4, 3), values(8))
    assert ops_in(traced.jaxpr) == ops

    def finds_winners(function):
        text = jax.jit(function).lower(values(4, 3), values(8)).as_text()
        return any(map(int, re.findall(r"return_args = (\d+)", text)))

    assert not finds_winners(loss)
    assert finds_winners(jax.grad(loss, argnums)) == (reduce == "max")


def ops_in(jaxpr):
    found = []
    for equation in jaxpr.eqns:
        if equation.primitive.name == "ffi_call":
            found.append(dict(equation.params["attributes"])["hopkit_op"])
        for inner in jaxprs_in_params(equation.params):
            found += ops_in(inner)
    return found


@everywhere
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_halves_with_float32_weights(host, reduce):
    graph = hopkit.Graph.from_csr(**GRAPH)

    @jax.jit
    def gradients(x, w):
        return jax.grad(lambda x, w: hopkit.spmm(graph, x, w, reduce=reduce).sum(), (0, 1))(x, w)

    halves = gradients(host.array(X, "bfloat16"), W)
    assert [array.dtype for array in halves] == ["bfloat16", "float32"]
    for half, single in zip(halves, gradients(X, W), strict=True):
        assert_array_equal(half.astype("float32"), single)
