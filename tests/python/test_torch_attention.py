"""Fused attention in PyTorch: gradients, dropout, autocast, torch.compile and CUDA graphs."""

import functools

import pytest
import torch
from torch.testing import assert_close

import hopkit
from hosts import on
from test_attention import (
    FACTORS,
    FUNCTIONS,
    NUM_COLS,
    both_kinds,
    dense,
    dropout_factors,
    make_graph,
    make_operands,
)
from test_torch_ops import Calls, captured

pytestmark = pytest.mark.usefixtures("seeded_torch")
on_both = on("torch-cpu", "torch-cuda")
with_and_without_dropout = pytest.mark.parametrize(
    "dropout", [{}, {"dropout": 0.4, "key": 3}], ids=["whole", "dropped"]
)


def leaves(host, kind, dtype="float64"):
    return [host.array(each, dtype).requires_grad_() for each in make_operands(kind)]


def step(function, operands):
    out = function(*operands)
    return out.detach(), *torch.autograd.grad(out.sin().sum(), operands)


@on_both
@both_kinds
@with_and_without_dropout
def test_gradients_follow_the_formula(host, kind, dropout):
    operands, factors = leaves(host, kind), host.array(dropout_factors(**dropout))
    fused = functools.partial(FUNCTIONS[kind], make_graph(host), **FACTORS[kind], **dropout)
    expected = step(lambda *each: dense(torch, kind, each, factors, **FACTORS[kind]), operands)
    assert_close(step(fused, operands), expected)
    out = fused(*operands)
    assert_close(torch.autograd.grad(out.sin().sum(), operands, create_graph=True), expected[1:])


@on_both
@both_kinds
@with_and_without_dropout
def test_gradcheck_to_the_second_order(host, kind, dropout):
    fused = functools.partial(FUNCTIONS[kind], make_graph(host), **dropout)
    assert torch.autograd.gradcheck(fused, leaves(host, kind), fast_mode=True)
    assert torch.autograd.gradgradcheck(fused, leaves(host, kind), fast_mode=True)


@on_both
def test_second_derivatives_of_operands_that_share_a_source(host):
    factors = host.array(dropout_factors())

    def penalty_gradient(attend):
        x, _, constant = leaves(host, "gat")
        out = attend(x, x.sum(2), constant.detach())
        (first,) = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        return first, torch.autograd.grad(first.square().sum(), x)

    found = penalty_gradient(lambda *each: hopkit.gat_attention(make_graph(host), *each))
    assert_close(found, penalty_gradient(lambda *each: dense(torch, "gat", each, factors)))


@on_both
@both_kinds
def test_nothing_is_saved_for_each_edge_but_the_graph(host, kind):
    graph, saved = make_graph(host), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        FUNCTIONS[kind](graph, *leaves(host, kind), dropout=0.5)
    assert max(len(each) for each in saved if each.is_floating_point()) == NUM_COLS


@on_both
@both_kinds
@pytest.mark.parametrize("compiled", [False, True])
def test_each_call_draws_a_key_that_its_gradient_shares(host, kind, compiled):
    torch._dynamo.reset()
    graph, operands = make_graph(host), leaves(host, kind)
    values = operands[0 if kind == "gat" else 2]

    def attend():
        return FUNCTIONS[kind](graph, *operands, dropout=0.5)

    attend = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiled else attend
    torch.manual_seed(1)
    first, second = attend(), attend()
    torch.manual_seed(1)
    assert torch.equal(attend(), first) and not torch.equal(first, second)
    # The result is linear in the values.
    assert_close((torch.autograd.grad(first.sum(), values)[0] * values).sum(), first.sum())


@on_both
@both_kinds
def test_opcheck(host, kind):
    with Calls() as calls:
        step(functools.partial(FUNCTIONS[kind], make_graph(host), dropout=0.5), leaves(host, kind))
    (forward, inputs), (backward, saved) = calls.seen.values()
    torch.library.opcheck(forward, inputs)
    torch.library.opcheck(forward, (*inputs[:-1], False))
    torch.library.opcheck(backward, [a.detach() if torch.is_tensor(a) else a for a in saved])


@on_both
def test_inductor_compiles_both_kinds_with_dropout(host):
    torch._dynamo.reset()
    graph, operands = make_graph(host), leaves(host, "dot", "float32")

    def model(q, k, v):
        first = hopkit.dot_attention(graph, q, k, v, dropout=0.3, key=2**63 + 1)
        drawn = hopkit.gat_attention(graph, v, k.sum(2), q.sum(2), dropout=1e-12)
        return first * drawn

    assert_close(step(torch.compile(model, fullgraph=True), operands), step(model, operands))


@on_both
@both_kinds
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_autocast(host, kind, half):
    operands = leaves(host, kind, "float32")
    attend = functools.partial(FUNCTIONS[kind], make_graph(host))
    found = step(torch.autocast(host.device, half)(attend), operands)
    assert [each.dtype for each in found] == [half, *[torch.float32] * 3]
    for got, wanted in zip(found, step(attend, operands), strict=True):
        assert (got - wanted).norm() < 4 * torch.finfo(half).eps * wanted.norm()


@on_both
@both_kinds
def test_a_backward_pass_outlives_its_graph(host, kind):
    graph, operands = make_graph(host), leaves(host, kind)
    expected = step(functools.partial(FUNCTIONS[kind], graph, dropout=0.5, key=1), operands)
    out = FUNCTIONS[kind](graph, *operands, dropout=0.5, key=1)
    del graph
    assert_close(torch.autograd.grad(out.sin().sum(), operands), expected[1:])


@on_both
def test_a_tangent_is_never_dropped_silently(host):
    q, k, v = (each.detach() for each in leaves(host, "dot"))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="jvp"):
        hopkit.dot_attention(make_graph(host), torch.autograd.forward_ad.make_dual(q, q), k, v)


@on("torch-cuda")
@both_kinds
def test_each_replay_of_a_captured_step_draws_a_new_key(host, kind):
    operands = leaves(host, kind, "float32")
    attend = functools.partial(FUNCTIONS[kind], make_graph(host), dropout=0.5)
    recording, results = captured(lambda: step(attend, operands))
    for seed in (1, 2):
        torch.manual_seed(seed)
        recording.replay()
        torch.manual_seed(seed)
        assert_close(results, step(attend, operands), rtol=0, atol=0)
    before = results[0].clone()
    recording.replay()
    assert not torch.equal(results[0], before)
