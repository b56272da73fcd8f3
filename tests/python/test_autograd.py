"""Gradients in PyTorch: against plain torch, finite differences and DGL."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hopkit
from hopkit import Graph
from hosts import on

torch = pytest.importorskip("torch")
pytestmark = on("torch-cpu", "torch-cuda")

OPS = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "copy_lhs": lambda lhs, rhs: lhs,
    "copy_rhs": lambda lhs, rhs: rhs,
    "dot": lambda lhs, rhs: (lhs * rhs).sum(-1, keepdim=True) if lhs.ndim > 1 else lhs * rhs,
}
SPMM_OPS = [op for op in OPS if op != "dot"]
SHAPES = [
    ((), ()),
    ((3,), ()),
    ((), (3,)),
    ((3,), (3,)),
    ((3,), (1,)),
    ((2, 3), ()),
    ((2, 3), (2, 1)),
    ((2, 3), (3,)),
    ((2, 1), (1, 3)),
    ((1, 3), (2, 3)),
    ((2, 1, 2), (3, 1)),
    ((0,), (1,)),
]
# Row 1 and column 4 have no edge; there are parallel edges, a self-loop, and one entry of padding.
ROWS, COLS = [3, 0, 2, 0, -1, 2, 3, 0, 3], [1, 2, 2, 2, -1, 0, 3, 1, 0]
COUNTS = {"u": 5, "v": 4, "e": 9}


def graph_on(host):
    return Graph.from_coo(host.array(ROWS), host.array(COLS, "int32"), 4, 5)


def operands(host, op, shapes, targets="ue", dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    made = [
        (torch.rand(COUNTS[target], *shape, generator=generator, dtype=torch.float64) + 0.5)
        .to(host.device, dtype)
        .requires_grad_()
        for shape, target in zip(shapes, targets, strict=True)
    ]
    return (None if op == "copy_rhs" else made[0]), (None if op == "copy_lhs" else made[1])


def plain_sddmm(lhs, rhs, op, targets):
    ids = {"u": COLS, "v": ROWS, "e": list(range(len(ROWS)))}
    ndim = max(each.ndim for each in (lhs, rhs) if each is not None)
    picked = [
        None
        if each is None
        else each[ids[t]].reshape(9, *[1] * (ndim - each.ndim), *each.shape[1:])
        for each, t in zip((lhs, rhs), targets, strict=True)
    ]
    messages = OPS[op](*picked)
    return torch.stack([m if row >= 0 else 0 * m for m, row in zip(messages, ROWS, strict=True)])


def plain_spmm(x, w, op, reduce):
    messages = plain_sddmm(x, w, op, "ue")
    rows = [messages[[e for e, row in enumerate(ROWS) if row == v]] for v in range(4)]
    how = getattr(torch, {"max": "amax", "min": "amin"}.get(reduce, reduce))
    return torch.stack([how(row, 0) if len(row) else row.sum(0) for row in rows])


def derivatives(out, inputs, order):
    """The result, and then up to `order` rounds of gradients of a random function of the last."""
    inputs, found = [each for each in inputs if each is not None], [out]
    generator, last = torch.Generator().manual_seed(1), [out]
    for _ in range(order):
        mixes = [torch.rand(each.shape, generator=generator).to(each) for each in last]
        loss = sum((each.square() * mix).sum() for each, mix in zip(last, mixes, strict=True))
        last = torch.autograd.grad(loss, inputs, create_graph=True)
        found += last
    return found


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("op", SPMM_OPS)
def test_spmm_has_the_derivatives_of_plain_torch(host, op, reduce):
    graph = graph_on(host)
    for shapes in SHAPES:
        x, w = operands(host, op, shapes)
        found = derivatives(hopkit.spmm(graph, x, w, op, reduce), (x, w), 2)
        torch.testing.assert_close(found, derivatives(plain_spmm(x, w, op, reduce), (x, w), 2))


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("copies", [1, 20], ids=["sparse", "dense"])
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_constant_weights_give_the_derivatives_of_plain_torch(
    host, reduce, weighted, copies, shape
):
    graph = Graph.from_coo(host.array(ROWS * copies), host.array(COLS * copies), 4, 5)
    op = "mul" if weighted else "copy_lhs"
    x, w = operands(host, op, (shape, ()))
    w = w.detach() if weighted else None
    out = hopkit.spmm(graph, x, w.repeat(copies) if weighted else None, reduce=reduce)
    assert out.grad_fn.name() == "HopkitSumBackward"
    expected = plain_spmm(x, w, op, reduce) * (copies if reduce == "sum" else 1)
    torch.testing.assert_close(derivatives(out, [x], 2), derivatives(expected, [x], 2))


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_gradients_can_be_batched(host, reduce):
    graph, (x, _) = graph_on(host), operands(host, "copy_lhs", ((3,), ()))
    jacobian = torch.autograd.functional.jacobian
    found = jacobian(lambda x: hopkit.spmm(graph, x, reduce=reduce), x, vectorize=True)
    expected = jacobian(lambda x: plain_spmm(x, None, "copy_lhs", reduce), x)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("op", OPS)
def test_sddmm_has_the_derivatives_of_plain_torch(host, op):
    graph = graph_on(host)
    for targets, shapes in itertools.product(itertools.product("uve", repeat=2), SHAPES):
        if op == "dot" and (shapes[0][-1:] or (1,)) != (shapes[1][-1:] or (1,)):
            continue
        lhs, rhs = operands(host, op, shapes, targets)
        found = derivatives(hopkit.sddmm(graph, lhs, rhs, op, *targets), (lhs, rhs), 2)
        expected = derivatives(plain_sddmm(lhs, rhs, op, targets), (lhs, rhs), 2)
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "dot", "div", "softmax"])
def test_gradcheck(host, name):
    graph = graph_on(host)
    if name == "softmax":
        function, inputs = hopkit.edge_softmax, operands(host, "mul", ((), (2,)))[1:]
    elif name in OPS:
        function = lambda graph, *both: hopkit.sddmm(graph, *both, name)  # noqa: E731
        inputs = operands(host, name, ((2, 2), (2,)), "uv")
    else:
        function = lambda graph, *both: hopkit.spmm(graph, *both, reduce=name)  # noqa: E731
        inputs = operands(host, "mul", ((2, 2), (2, 1)))
    assert torch.autograd.gradcheck(lambda *each: function(graph, *each), inputs)
    assert torch.autograd.gradgradcheck(lambda *each: function(graph, *each), inputs)


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize("op", ["add", "mul", "div"])
@pytest.mark.parametrize("learnt", [0, 1])
def test_one_operand_alone_may_be_learnt(host, op, reduce, learnt):
    both = operands(host, op, ((3,), ()))
    both[1 - learnt].requires_grad_(False)
    found = derivatives(hopkit.spmm(graph_on(host), *both, op, reduce), [both[learnt]], 2)
    torch.testing.assert_close(found, derivatives(plain_spmm(*both, op, reduce), [both[learnt]], 2))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("wide_weights", [False, True])
def test_halves_have_gradients_of_their_own_type(host, half, wide_weights, reduce):
    x, w = operands(host, "mul", ((8,), ()), dtype=half)
    w = w.detach().float().requires_grad_() if wide_weights else w
    found = derivatives(hopkit.spmm(graph_on(host), x, w, reduce=reduce), (x, w), 1)
    assert [each.dtype for each in found] == [half, half, w.dtype]
    exact = [each.detach().double().requires_grad_() for each in (x, w)]
    expected = derivatives(plain_spmm(*exact, "mul", reduce), exact, 1)
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0, check_dtype=False)


def test_a_mean_over_more_edges_than_a_half_can_count(host):
    count = 70_000
    graph = Graph.from_csr(host.array([0, count]), host.array(np.zeros(count, np.int32)))
    x = host.array([1.0], "float16").requires_grad_()
    (grad,) = torch.autograd.grad(hopkit.spmm(graph, x, reduce="mean"), x, 1000 * x.detach())
    assert grad.item() == pytest.approx(1000, rel=2e-3)


@pytest.mark.parametrize(("reduce", "expected"), [("max", [1, 0]), ("mean", [0.5, 0.5])])
def test_an_empty_row_gives_nobody_its_gradient(host, reduce, expected):
    graph = Graph.from_csr(host.array([0, 2, 2]), host.array([0, 1]))
    x = host.array([-3.0, -7.0]).requires_grad_()
    hopkit.spmm(graph, x, reduce=reduce).sum().backward()
    assert x.grad.tolist() == expected


def test_the_first_of_tied_edges_gets_the_gradient_once(host):
    graph = Graph.from_csr(host.array([0, 3]), host.array([1, 0, 1]), 2)
    x, w = (host.array([2.0] * count).requires_grad_() for count in (2, 3))
    hopkit.spmm(graph, x, w, reduce="max").sum().backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([0, 2], [2, 0, 0])


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_a_divisor_that_no_edge_reads_may_be_zero(host, reduce):
    graph = graph_on(host)
    x, w = operands(host, "div", ((2,), ()))
    w.data[ROWS.index(-1)] = 0
    degrees = graph.degrees().double().requires_grad_()
    shares = hopkit.sddmm(graph, x, degrees, "div")
    (shares.sum() + hopkit.spmm(graph, x, w, "div", reduce).sum()).backward()
    assert (w.grad[ROWS.index(-1)], degrees.grad[1]) == (0, 0)
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("num_rows", [0, 2])
def test_a_graph_with_no_edges(host, reduce, num_rows):
    none = host.array([], "int64")
    x, w = host.array(np.ones((3, 2))).requires_grad_(), none.double().requires_grad_()
    out = hopkit.spmm(Graph.from_coo(none, none, num_rows, 3), x, w, reduce=reduce)
    out.sum().backward()
    assert (out.shape, x.grad.tolist(), w.grad.shape) == ((num_rows, 2), [[0, 0]] * 3, (0,))


def test_values_that_no_gradient_reads_may_change(host):
    x, _ = operands(host, "mul", ((2,), ()))
    hidden = x * 1
    out = hopkit.spmm(graph_on(host), hidden)
    hidden.zero_()
    out.relu_().sum().backward()
    assert x.grad[:, 0].tolist() == [2, 2, 3, 1, 0]


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_gradients_repeat_to_the_bit(host, reduce):
    """Every row reads one source, and the rows' gradients cancel."""
    count = 6000
    graph = Graph.from_csr(host.array(np.arange(count + 1)), host.array(np.zeros(count, int)), 1)
    x = host.array([[1.0] * 4], "float32").requires_grad_()
    upstream = host.array(np.tile([[1e8], [1], [-1e8]], (count // 3, 4)), "float32")
    grads = [
        torch.autograd.grad(hopkit.spmm(graph, x, reduce=reduce), x, upstream)[0] for _ in range(50)
    ]
    assert all(torch.equal(grad, grads[0]) for grad in grads)


def golden_graph(host, golden, prefix):
    arrays = (host.array(golden[f"{prefix}.{name}"]) for name in ("indptr", "indices", "eid"))
    indptr, indices, edge_ids = arrays
    return Graph.from_csr(indptr, indices, int(golden[f"{prefix}.n_src"]), edge_ids=edge_ids)


def test_spmm_has_dgls_gradients(host, shared):
    golden = np.load(shared / "golden" / "gspmm.npz")
    runs = [key.removesuffix(".grad_U") for key in golden if key.endswith(".grad_U")]
    assert runs
    for run in runs:
        case, op, reduce = run.split(".")
        graph = golden_graph(host, golden, f"graph.{case.split('-')[0]}")
        x, w = (host.array(golden[f"{case}.{name}"]).requires_grad_() for name in "UW")
        hopkit.spmm(graph, x, w, op, reduce).backward(host.array(golden[f"{case}.G"]))
        for name, each in (("U", x), ("W", w)):
            assert_allclose(host.numpy(each.grad), golden[f"{run}.grad_{name}"], 1e-4, 1e-4)


def test_edge_softmax_has_dgls_gradients(host, shared):
    golden = np.load(shared / "golden" / "edge_softmax.npz")
    graph = golden_graph(host, golden, "graph")
    runs = [key.removesuffix(".dz") for key in golden if key.endswith(".dz")]
    assert runs
    for run in runs:
        case, end = run.split(".")
        z = host.array(golden[f"{case}.z"]).requires_grad_()
        y = hopkit.edge_softmax(graph if end == "dst" else graph.transpose(), z)
        y.backward(host.array(golden[f"{case}.dy"]))
        assert_allclose(host.numpy(y.detach()), golden[f"{run}.y"], atol=1e-5)
        assert_allclose(host.numpy(z.grad), golden[f"{run}.dz"], atol=1e-5)


def test_more_winners_than_one_call_takes_are_summed_in_parts(host, monkeypatch):
    graph, (x, w) = graph_on(host), operands(host, "mul", ((3,), ()))
    expected = torch.autograd.grad(hopkit.spmm(graph, x, w, reduce="max").sum(), (x, w))
    monkeypatch.setattr("hopkit._gradients.MAX_SCATTER_ROWS", 3)
    found = torch.autograd.grad(hopkit.spmm(graph, x, w, reduce="max").sum(), (x, w))
    torch.testing.assert_close(found, expected)
