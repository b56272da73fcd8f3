"""What is particular to JAX: immutability, tracing, 64-bit types and asynchronous dispatch."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hopkit
from hosts import BAD_INDICES, GRAPH, SUM, X, on

jax = pytest.importorskip("jax")
everywhere = on("jax-cpu", "jax-cuda")


@everywhere
def test_an_array_is_no_destination(host):
    with pytest.raises(ValueError, match=r"^spmm\.csr: out: JAX arrays are read-only"):
        hopkit.call("spmm.csr", **host.arrays(**GRAPH, x=X, out=X))


@on("jax-cpu")
def test_a_tracer_is_refused_but_can_be_inferred(host):
    def traced(x):
        assert hopkit.infer("spmm.csr", **GRAPH, x=x).out == ((3, 2), "float32")
        return hopkit.call("spmm.csr", **GRAPH, x=x).out

    with pytest.raises(TypeError, match=r"^spmm\.csr: x: a traced array"):
        jax.jit(traced)(host.array(X))


@on("jax-cpu")
def test_wide_results_are_not_narrowed_while_x64_is_off(host):
    assert not jax.config.jax_enable_x64
    rows, cols = host.array([0], "int32"), np.array([2**40])
    assert hopkit.call("graph.coo_to_csr", rows, cols, 1).out_indices.tolist() == [2**40]
    assert not jax.config.jax_enable_x64


@everywhere
def test_a_call_waits_for_the_computation_of_its_input(host):
    num_steps = 5000
    slowly = jax.jit(lambda x: jax.lax.fori_loop(0, num_steps, lambda _, y: y + 1, x))
    graph = host.arrays(**GRAPH)
    out = hopkit.call("spmm.csr", **graph, x=slowly(host.array(X - num_steps))).out
    assert_array_equal(out + 0, SUM)


@everywhere
def test_bad_data_raises_at_once(host):
    with pytest.raises(IndexError, match=r"^spmm\.csr: indices"):
        hopkit.call("spmm.csr", **host.arrays(**GRAPH | {"indices": BAD_INDICES}, x=X))


@everywhere
def test_a_typed_key_draws_as_its_data_does(host):
    indptr, indices, targets = (host.array(np.int32(a)) for a in ([0, 99], np.zeros(99), [0]))
    typed, raw = (
        hopkit.call("sample.neighbors", indptr, indices, targets, 5, key).out_edge_ids
        for key in jax.device_put((jax.random.key(7), jax.random.PRNGKey(7)), indptr.device)
    )
    assert_array_equal(typed, raw)
