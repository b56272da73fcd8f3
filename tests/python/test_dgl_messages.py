"""g-SpMM, g-SDDMM and edge softmax under DGL, against DGL alone."""

import math

import pytest

from test_dgl import (
    FORMATS,
    ID_TYPES,
    assert_as_dgl,
    dgl,
    random_edges,
    serving,
    shop,
    square,
    torch,
    values,
    with_gradients,
)

ROWS = {"u": 11, "v": 7, "e": 40}
SHAPES = [
    ((), ()),
    ((1,), ()),
    ((), (3,)),
    ((5,), (5,)),
    ((5,), (1,)),
    ((2, 8), (2, 1)),
    ((3, 1), (1, 4)),
    ((4,), (2, 1, 4)),
]
SOFTMAX = ["edge_softmax", "edge_softmax.backward"]


def block(idtype=torch.int64, formats=FORMATS[0], num_edges=ROWS["e"]):
    edges = random_edges(ROWS["u"], ROWS["v"], num_edges)
    return dgl.create_block(edges, ROWS["u"], ROWS["v"], idtype=idtype).formats(formats)


def operands(op, lhs, rhs):
    """The inputs that `op` reads, and a function that puts None for the other."""
    if op == "copy_lhs":
        return [lhs], lambda lhs: (lhs, None)
    if op == "copy_rhs":
        return [rhs], lambda rhs: (None, rhs)
    return [lhs, rhs], lambda *both: both


def check_spmm(graph, op, reduce, x_shape, w_shape):
    """Leaves out the empty row, whose gradient DGL gets wrong."""
    inputs, both = operands(op, values(ROWS["u"], *x_shape), values(ROWS["e"], *w_shape, seed=1))
    names = ["gspmm"]
    if reduce in ("max", "min"):
        names.append("gspmm.backward")
    elif op != "copy_lhs":
        names.append("gsddmm")
    assert_as_dgl(names, lambda *t: dgl.ops.gspmm(graph, op, reduce, *both(*t))[:-1], *inputs)


def check_sddmm(graph, op, targets, lhs_shape, rhs_shape):
    lhs, rhs = values(ROWS[targets[0]], *lhs_shape), values(ROWS[targets[1]], *rhs_shape, seed=1)
    inputs, both = operands(op, lhs, rhs)
    read = {"copy_lhs": targets[0], "copy_rhs": targets[1]}.get(op, targets)
    names = ["gsddmm", "gspmm"] if set(read) != {"e"} else ["gsddmm"]
    assert_as_dgl(names, lambda *t: dgl.ops.gsddmm(graph, op, *both(*t), *targets), *inputs)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "copy_lhs", "copy_rhs"])
def test_spmm_on_every_broadcast(op, reduce):
    for shapes in SHAPES:
        check_spmm(block(), op, reduce, *shapes)


@pytest.mark.parametrize("targets", ["uv", "vu", "ue", "ev", "uu", "ee"])
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "dot", "copy_lhs", "copy_rhs"])
def test_sddmm_on_every_broadcast(op, targets):
    dots = [((), ()), ((5,), (5,)), ((2, 8), (2, 8)), ((3, 1, 4), (2, 4))]
    for shapes in dots if op == "dot" else SHAPES:
        check_sddmm(block(), op, targets, *shapes)


@pytest.mark.parametrize("targets", [("src", "dst"), ("edge", "src")], ids="+".join)
def test_targets_have_long_names_too(targets):
    graph, rows = block(), {"src": ROWS["u"], "dst": ROWS["v"], "edge": ROWS["e"]}
    arguments = graph, "add", *(values(rows[target], 2) for target in targets), *targets
    expected = dgl.ops.gsddmm(*arguments)
    with serving("gsddmm"):
        torch.testing.assert_close(dgl.ops.gsddmm(*arguments), expected)


def test_sddmm_leaves_later_edge_orders_as_dgls_does():
    def orders():
        graph = dgl.graph(("csr", ([0, 2, 3, 4], [1, 2, 0, 0], [])))
        dgl.ops.u_dot_v(graph, values(3, 2), values(3, 2))
        return graph.edges(order=None), dgl.to_simple(graph).edges()

    expected = orders()
    with serving("gsddmm"):
        torch.testing.assert_close(orders(), expected)


@pytest.mark.parametrize("norm_by", ["dst", "src"])
@pytest.mark.parametrize("shape", [(), (1,), (3, 2)], ids=str)
def test_softmax(norm_by, shape):
    graph, some = square(), torch.arange(0, 200, 3)
    softmax = dgl.ops.edge_softmax
    assert_as_dgl(SOFTMAX, lambda z: softmax(graph, z, norm_by=norm_by), values(200, *shape))
    assert_as_dgl(SOFTMAX, lambda z: softmax(graph, z, some, norm_by), values(len(some), *shape))


@pytest.mark.parametrize("formats", FORMATS, ids="+".join)
@pytest.mark.parametrize("idtype", ID_TYPES, ids=str)
def test_every_format_and_id_type(formats, idtype):
    def results(graph):
        x, y, w = values(ROWS["u"], 4), values(ROWS["v"], 4, seed=1), values(ROWS["e"], 1)
        return [
            with_gradients(lambda x, w: dgl.ops.u_mul_e_sum(graph, x, w), x, w),
            with_gradients(lambda x, w: dgl.ops.u_mul_e_max(graph, x, w)[:-1], x, w),
            with_gradients(lambda x, y: dgl.ops.u_dot_v(graph, x, y), x, y),
            with_gradients(lambda w: dgl.ops.edge_softmax(graph, w), w),
        ]

    expected, graph = results(block()), block(idtype, formats)
    with serving("gspmm", "gspmm.backward", "gsddmm", *SOFTMAX):
        torch.testing.assert_close(results(graph), expected)
    assert set().union(*graph.formats().values()) == set(formats)


def test_a_graph_made_from_csc_has_no_edge_ids():
    indptr, indices, _ = block().adj_tensors("csc")
    graph = dgl.create_block(("csc", (indptr, indices, indices[:0])), ROWS["u"], ROWS["v"])
    check_spmm(graph, "mul", "sum", (5,), (1,))
    check_spmm(graph, "mul", "max", (5,), (1,))


def test_results_large_enough_for_huge_pages():
    graph, x = square(9000, 9000), values(9000, 64)

    def attend(x):
        weights = dgl.ops.edge_softmax(graph, dgl.ops.u_add_v(graph, x, x))
        return dgl.ops.u_mul_e_max(graph, x, weights)[graph.in_degrees() > 0]

    assert_as_dgl(["gspmm", "gspmm.backward", "gsddmm", *SOFTMAX], attend, x)
    expected = attend(x)
    with serving("gspmm", "gsddmm", "edge_softmax"), torch.inference_mode():
        torch.testing.assert_close(attend(x), expected)


def test_strided_operands():
    graph, x, w = block(), values(6, ROWS["u"]).T, values(2 * ROWS["e"], 1)[::2]
    assert_as_dgl(["gspmm", "gsddmm"], lambda x, w: dgl.ops.u_mul_e_sum(graph, x, w).sum(), x, w)


@pytest.mark.parametrize("op", ["u_mul_e_max", "u_add_e_min", "u_mul_e_sum"])
@pytest.mark.parametrize("learnt", ["x", "w"])
def test_only_one_operand_needs_a_gradient(op, learnt):
    graph, x, w = block(), values(ROWS["u"], 3), values(ROWS["e"], 1)
    function = getattr(dgl.ops, op)
    names = ["gspmm.backward"] if "sum" not in op else ["gsddmm"] if learnt == "w" else []
    if learnt == "x":
        assert_as_dgl(["gspmm", *names], lambda x: function(graph, x, w)[:-1], x)
    else:
        assert_as_dgl(["gspmm", *names], lambda w: function(graph, x, w)[:-1], w)


def test_gradients_have_gradients():
    graph = block(num_edges=12)
    x, w = values(ROWS["u"], 2).requires_grad_(), values(12, 1).requires_grad_()

    def attend(x, w):
        return dgl.ops.u_mul_e_max(graph, x, dgl.ops.edge_softmax(graph, w)).nan_to_num(0, 0, 0)

    with serving("gspmm", "gspmm.backward", "gsddmm", *SOFTMAX):
        assert torch.autograd.gradgradcheck(attend, (x, w), fast_mode=True)


def test_a_backward_pass_may_follow_disable():
    graph, x = dgl.graph(([1], [0])), torch.tensor([-3.0, -7.0], requires_grad=True)
    with serving("gspmm"):
        out = dgl.ops.copy_u_max(graph, x)
    out.backward(torch.ones(2))
    assert x.grad.tolist() == [0, 1]


@pytest.mark.parametrize(("reduce", "empty"), [("max", -math.inf), ("min", math.inf), ("mean", 0)])
def test_an_empty_row_keeps_dgls_conventions(reduce, empty):
    graph = dgl.graph(([1], [0]))
    x = graph.ndata["x"] = torch.tensor([-3.0, -7.0])
    with serving("gspmm"):
        assert dgl.ops.gspmm(graph, "copy_lhs", reduce, x, None).tolist() == [-7, empty]
        graph.update_all(dgl.function.copy_u("x", "m"), getattr(dgl.function, reduce)("m", "y"))
    assert graph.ndata["y"].tolist() == [-7, 0]


@pytest.mark.parametrize("num_nodes", [0, 3])
def test_an_edgeless_graph_gives_zeros(num_nodes):
    graph, x, w = dgl.graph(([], []), num_nodes=num_nodes), values(num_nodes, 2), values(0, 1)
    with serving("gspmm", "gspmm.backward", "gsddmm", *SOFTMAX):
        for function in (dgl.ops.u_mul_e_sum, dgl.ops.u_mul_e_max):
            found = with_gradients(lambda x, w, f=function: f(graph, x, w), x, w)
            torch.testing.assert_close(found, (0 * x, 0 * x, w))
        found = with_gradients(
            lambda x: dgl.ops.edge_softmax(graph, dgl.ops.u_dot_v(graph, x, x)), x
        )
        torch.testing.assert_close(found, (w, 0 * x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_halves_follow_dgls_doubles(dtype):
    graph = square()

    def attend(x):
        weights = dgl.ops.edge_softmax(graph, dgl.ops.u_dot_v(graph, x, x) / 16)
        return (dgl.ops.u_mul_e_sum(graph, x, weights) + dgl.ops.copy_u_max(graph, x))[:-1]

    x = values(30, 8, dtype=dtype)
    expected = [tensor.to(dtype) for tensor in with_gradients(attend, x.double())]
    margin = 8 * torch.finfo(dtype).eps
    with serving("gspmm", "gspmm.backward", "gsddmm", *SOFTMAX):
        torch.testing.assert_close(with_gradients(attend, x), expected, rtol=margin, atol=margin)


def test_a_nan_reaches_the_max():
    with serving("gspmm"):
        out = dgl.ops.copy_e_max(dgl.graph(([0, 0], [0, 0])), torch.tensor([1, math.nan]))
    assert out.isnan().all()


# ---- What goes on to DGL


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_several_relations_at_once_are_passed_on(reduce):
    graph = shop().edge_type_subgraph(["buys", "like", "sold"])

    def run(users, items):
        graph.ndata["x"] = {"user": users, "item": items}
        graph.update_all(dgl.function.copy_u("x", "m"), getattr(dgl.function, reduce)("m", "y"))
        graph.apply_edges(dgl.function.u_add_v("y", "x", "z"))
        return torch.cat(list(graph.edata["z"].values()))

    passed_on = [(name, "several relations at once") for name in ("gspmm", "gsddmm")]
    assert_as_dgl([], run, values(12, 3), values(9, 3), passed_on=passed_on)


@pytest.mark.parametrize("num_src", [5, 5000])
def test_a_few_pairs_among_many_nodes_are_scored_by_dgl(num_src):
    graph = dgl.create_block(random_edges(num_src, 5000, 100), num_src, 5000)
    x, y = values(num_src, 2), values(5000, 2)
    with serving(passed_on=[("gsddmm", "far fewer edges than nodes")]):
        expected = dgl.ops.u_dot_v(graph, x, y)
    assert graph.formats()["created"] == ["coo"]
    with serving("gsddmm"):
        halves = dgl.ops.u_dot_v(graph, x.half(), y.half())
    torch.testing.assert_close(halves.double(), expected, rtol=1e-2, atol=1e-2)


def test_many_axes_are_passed_on():
    graph, x = block(), values(ROWS["u"], *[1] * 7, 2)
    passed_on = [(name, "more than 8 axes") for name in ("gspmm", "gspmm.backward")]
    assert_as_dgl([], lambda x: dgl.ops.copy_u_max(graph, x)[:-1], x, passed_on=passed_on)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_tracing_is_passed_on():
    graph, x = block(), values(ROWS["u"], 2)
    with serving("gspmm", passed_on=[("gspmm", "under torch.jit.trace")]):
        traced = torch.jit.trace(lambda x: dgl.ops.copy_u_sum(graph, x), 0 * x, check_trace=False)
        actual = traced(x)
    torch.testing.assert_close(actual, dgl.ops.copy_u_sum(graph, x))


@pytest.mark.parametrize(
    ("x", "w", "reason"),
    [
        (torch.ones(12), torch.ones(40), "operands that do not fit"),
        (torch.ones(11), torch.ones(41), "operands that do not fit"),
        (torch.ones(11).half(), torch.ones(40), "operands that do not fit"),
        (torch.ones(11).long(), torch.ones(40).long(), "not floating-point"),
        (torch.ones(11, device="meta"), torch.ones(40).double(), "not on the CPU"),
    ],
)
def test_dgl_refuses_what_it_always_did(x, w, reason):
    with serving(passed_on=[("gspmm", reason)]), pytest.raises(dgl.DGLError):
        dgl.ops.u_mul_e_sum(block(), x, w)


@pytest.mark.parametrize(("op", "widths"), [("add", (2, 3)), ("dot", (1, 3))])
def test_shapes_that_do_not_broadcast_raise_dgls_error(op, widths):
    lhs, rhs = values(ROWS["u"], widths[0]), values(ROWS["v"], widths[1])
    with serving(), pytest.raises(dgl.DGLError, match=r"sddmm\.csr"):
        dgl.ops.gsddmm(block(), op, lhs, rhs)


# ---- DGL's defects


def test_an_empty_row_sends_its_gradient_nowhere():
    graph = dgl.graph(([0, 1], [0, 0]), num_nodes=3)
    x, w = (torch.tensor(v, requires_grad=True) for v in ([-7.0, -3.0, 0.0], [1.0, 1.0]))

    def gradients():
        out = dgl.ops.u_add_e_max(graph, x, w)
        return [grad.tolist() for grad in torch.autograd.grad(out, (x, w), torch.ones(3))]

    assert gradients() == [[2, 1, 0], [2, 1]]
    with serving("gspmm", "gspmm.backward"):
        assert gradients() == [[0, 1, 0], [0, 1]]


def test_a_lone_destination_sends_its_gradient_to_the_winners():
    graph, x = dgl.create_block(([0, 1, 2], [0, 0, 0]), 3, 1), values(3, 16)
    expected = with_gradients(lambda x: x.amax(0, keepdim=True), x)
    with serving("gspmm", "gspmm.backward"):
        actual = with_gradients(lambda x: dgl.ops.copy_u_max(graph, x), x)
    torch.testing.assert_close(actual, expected)


def test_one_edge_wins_a_tie_on_a_coo_graph():
    graph = dgl.graph((torch.arange(3000).flip(0), torch.zeros(3000).long())).formats("coo")
    x, w = torch.ones(3000), torch.ones(3000)
    with serving("gspmm", "gspmm.backward"):
        _, of_x, of_w = with_gradients(lambda x, w: dgl.ops.u_mul_e_max(graph, x, w), x, w)
    assert (of_x.nonzero().tolist(), of_w.nonzero().tolist()) == ([[2999]], [[0]])


def test_sums_on_a_coo_graph_have_the_same_bits_on_any_threads():
    graph, threads = square(4, 20_000).formats("coo"), torch.get_num_threads()
    w, sums = values(20_000, 16, dtype=torch.float32), []
    with serving("gspmm"):
        for count in (1, 3, threads):
            torch.set_num_threads(count)
            sums.append(dgl.ops.copy_e_sum(graph, w))
    assert all(torch.equal(other, sums[0]) for other in sums[1:])


@pytest.mark.parametrize(("dtype", "degree"), [(torch.float16, 5000), (torch.bfloat16, 1000)])
def test_halves_sum_in_floats_and_max_starts_at_infinity(dtype, degree):
    graph = dgl.graph(([1] * degree, [0] * degree))
    x = torch.ones(2, dtype=dtype)
    with serving("gspmm"):
        assert dgl.ops.copy_u_sum(graph, x).tolist() == [degree, 0]
        assert dgl.ops.copy_u_max(graph, x).tolist() == [1, -math.inf]
