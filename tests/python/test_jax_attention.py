"""Fused attention under jit, grad and vmap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hopkit
from hosts import on, run_python
from test_attention import (
    COLS,
    FUNCTIONS,
    NUM_COLS,
    NUM_ROWS,
    ROWS,
    both_kinds,
    dense,
    dropout_factors,
    make_graph,
    make_operands,
)

jax = pytest.importorskip("jax")
jnp = jax.numpy
everywhere = on("jax-cpu", "jax-cuda")


@pytest.fixture(autouse=True)
def _in_float64_on_the_hosts_device(host):
    with jax.enable_x64(True), jax.default_device(jax.devices(host.device)[0]):
        yield


def gradient(function):
    return jax.value_and_grad(lambda operands: jnp.sin(function(operands)).sum())


def assert_all_close(got, expected, tolerance=1e-9):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert_allclose(a, b, atol=tolerance)


@everywhere
@both_kinds
@pytest.mark.parametrize("form", ["closed over", "passed", "built"])
def test_gradients_follow_the_formula_under_jit(kind, form):
    fixed, operands = make_graph(), make_operands(kind)

    @jax.jit
    def step(given, ids, key, operands):
        graph = {"closed over": fixed, "passed": given}.get(form)
        graph = graph or hopkit.Graph.from_coo(*ids, NUM_ROWS, NUM_COLS)
        return gradient(lambda each: FUNCTIONS[kind](graph, *each, dropout=0.4, key=key))(operands)

    key = jax.random.key(3)
    factors = dropout_factors(0.4, np.asarray(jax.random.key_data(key)))
    arguments = fixed, (ROWS, COLS), key, operands
    expected = jax.jit(gradient(lambda each: dense(jnp, kind, each, factors)))(operands)
    assert_all_close(step(*arguments), expected)
    text = step.lower(*arguments).as_text()
    assert "softmax" not in text and ("graph.transpose" in text) == (form == "built")


@everywhere
@both_kinds
@pytest.mark.parametrize("dropout", [{}, {"dropout": 0.4, "key": 3}], ids=["whole", "dropped"])
def test_second_derivatives_follow_the_formula(kind, dropout):
    def second(function):
        def penalty(operands):
            value, grads = gradient(function)(operands)
            return value + sum(jnp.sin(each).sum() for each in grads)

        return jax.grad(penalty)(make_operands(kind))

    def fused(graph):
        return second(lambda each: FUNCTIONS[kind](graph, *each, **dropout))

    factors = dropout_factors(**dropout)
    expected = jax.jit(lambda: second(lambda each: dense(jnp, kind, each, factors)))()
    assert_all_close(jax.jit(fused)(make_graph()), expected)


@everywhere
@both_kinds
@pytest.mark.parametrize("dropout", [0, 0.4])
def test_vmap_over_values_is_one_call_unless_it_drops(kind, dropout):
    graph, (first, *rest) = make_graph(), make_operands(kind)
    attend = gradient(lambda each: FUNCTIONS[kind](graph, *each, dropout=dropout, key=1))
    one = jax.jit(lambda first: attend([first, *rest]))
    stack = np.stack([first, -first, 2 * first])
    batched = jax.jit(jax.vmap(one))
    assert_all_close(batched(stack), jax.tree.map(lambda *a: np.stack(a), *map(one, stack)))
    assert ("while" in batched.lower(stack).as_text()) == bool(dropout)


@everywhere
def test_vmap_over_keys():
    graph, operands = make_graph(), make_operands("gat")
    keys = jax.random.split(jax.random.key(0), 2)

    @jax.jit
    def one(key):
        return gradient(lambda x: hopkit.gat_attention(graph, *x, dropout=0.5, key=key))(operands)

    found = jax.vmap(one)(keys)
    assert found[0][0] != found[0][1]
    assert_all_close(found, jax.tree.map(lambda *a: np.stack(a), *map(one, keys)))


@everywhere
def test_halves_take_float32_scores():
    graph, (x, *scores) = make_graph(), make_operands("gat", np.float32)
    step = jax.jit(gradient(lambda each: hopkit.gat_attention(graph, *each).astype(jnp.float32)))
    _, grads = step([x.astype(np.float16), *scores])
    assert [each.dtype for each in grads] == [jnp.float16, jnp.float32, jnp.float32]
    assert_all_close(grads, step([x, *scores])[1], 1e-2)


@on("jax-cpu")
def test_heads_may_be_sharded():
    run_python("""
        import hopkit, jax, numpy as np
        from jax.sharding import Mesh, PartitionSpec as P
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 2)
        graph = hopkit.Graph.from_csr(np.array([0, 2, 3]), np.array([0, 1, 0]))
        x = np.sin(np.arange(12.0)).reshape(2, 2, 3)

        def loss(x):
            return (hopkit.dot_attention(graph, x, x, x) ** 2).sum()

        specs = {"mesh": Mesh(jax.devices(), "d"), "in_specs": P(None, "d"), "out_specs": P()}
        by_parts = jax.shard_map(lambda x: jax.lax.psum(loss(x), "d"), **specs)
        np.testing.assert_allclose(jax.jit(jax.grad(by_parts))(x), jax.grad(loss)(x), atol=1e-5)
    """)
