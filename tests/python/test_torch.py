"""What is particular to PyTorch: autograd, lazy tensors, subclasses and pinned memory."""

import os
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hopkit
from hosts import GRAPH, SUM, WEIGHTED_SUM, W, X, on, run_python

torch = pytest.importorskip("torch")
everywhere = on("torch-cpu", "torch-cuda")


def spmm(host, **operands):
    return hopkit.call("spmm.csr", **host.arrays(**GRAPH), **operands).out


@everywhere
@pytest.mark.parametrize("track", [torch.Tensor.requires_grad_, torch.nn.Parameter])
def test_a_gradient_is_never_dropped_silently(host, track):
    x = track(host.array(X))
    with pytest.raises(ValueError, match=r"^spmm\.csr: x: the tensor requires grad"):
        spmm(host, x=x)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_array_equal(host.numpy(spmm(host, x=x)), SUM)


@everywhere
def test_autograd_notices_that_a_destination_changed(host):
    saved = host.array(X)
    loss = (host.array(X).requires_grad_() * saved).sum()
    spmm(host, x=host.array(X), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@everywhere
def test_lazy_negation_is_resolved(host):
    negated = torch._neg_view(host.array(W))
    assert negated.is_neg()
    assert_array_equal(host.numpy(spmm(host, x=host.array(X), w=negated)), -np.array(WEIGHTED_SUM))
    with pytest.raises(ValueError, match="out: a destination cannot be lazily negated"):
        spmm(host, x=host.array(X), out=torch._neg_view(host.array(X)))


@everywhere
@pytest.mark.parametrize("offset", [0, 2])
def test_lazy_zeros_are_resolved(host, offset):
    x = torch._efficientzerotensor((3 + offset, 2), device=host.device)[offset:]
    assert_array_equal(host.numpy(spmm(host, x=x)), np.zeros((3, 2)))


@everywhere
def test_results_are_torchs_own_tensors(host):
    assert spmm(host, x=host.array(X)).resize_(100).shape == (100,)


@on("torch-cpu")
def test_the_default_device_does_not_move_results(host):
    x = host.array(X)
    with torch.device("meta"):
        assert_array_equal(spmm(host, x=x), SUM)


class Tagged(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError(f"{func} was called")


@on("torch-cpu")
def test_a_subclass_with_data_is_a_tensor(host):
    assert_array_equal(spmm(host, x=host.array(X).as_subclass(Tagged)), SUM)


@on("torch-cpu")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.tensor(X).to_sparse(),
        lambda: torch.empty(3, 2, device="meta"),
        lambda: torch.Tensor._make_wrapper_subclass(Wrapper, (3, 2), (2, 1), storage_offset=4),
    ],
    ids=["sparse", "meta", "wrapper"],
)
def test_tensors_without_dense_data_are_refused_but_can_be_inferred(host, make):
    with pytest.raises(TypeError, match=r"^spmm\.csr: x: the tensor"):
        spmm(host, x=make())
    assert hopkit.infer("spmm.csr", **GRAPH, x=make()).out == ((3, 2), "float32")


@on("torch-cpu")
def test_vmap_is_refused(host):
    with pytest.raises(TypeError, match=r"^spmm\.csr: x: the tensor has no data"):
        torch.vmap(lambda x: spmm(host, x=x))(torch.ones(5, 3, 2))


@on("torch-cuda")
@pytest.mark.parametrize("step", [1, 2], ids=["compact", "strided"])
def test_a_pinned_graph_serves_either_device(host, step):
    graph = {k: torch.tensor(v.repeat(step)).pin_memory()[::step] for k, v in GRAPH.items()}
    for x in (host.array(X), torch.tensor(X)):
        out = hopkit.call("spmm.csr", **graph, x=x).out
        assert out.device == x.device
        assert_array_equal(host.numpy(out), SUM)


def test_a_torch_without_the_exchange_api_or_the_thread_shim():
    run_python("""
        import torch, hopkit, hopkit._torch
        hopkit._torch.PyTorch.exchange_api = None
        hopkit._torch.PyTorch.parallel_for = 0
        rows = torch.arange(100_000) % 1000
        csr = hopkit.call("graph.coo_to_csr", rows, rows, 1000)
        x = torch._neg_view(torch.ones(4, 1000)).T
        out = hopkit.call("spmm.csr", csr.out_indptr, csr.out_indices, x).out
        assert torch.equal(out, torch.full((1000, 4), -100.0))
    """)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_tracing_is_refused_since_the_trace_would_lack_the_op():
    from torch.fx.experimental.proxy_tensor import make_fx

    def aggregate(x):
        return hopkit.call("spmm.csr", **GRAPH, x=x).out

    x = torch.from_numpy(X)
    traces = [lambda: make_fx(aggregate)(x)]
    if hasattr(torch.jit, "trace"):  # gone by torch 2.16
        traces.append(lambda: torch.jit.trace(aggregate, (x,)))
    for trace in traces:
        with pytest.raises(RuntimeError, match="cannot be traced"):
            trace()
    assert_array_equal(aggregate(x), SUM)


def test_an_allocator_that_fails_for_another_reason_is_not_out_of_memory():
    class NoNewTensors(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.empty:
                raise LookupError("not here")
            return func(*args, **(kwargs or {}))

    x = torch.from_numpy(X)
    with NoNewTensors(), pytest.raises(LookupError, match="not here"):
        hopkit.call("spmm.csr", **GRAPH, x=x)


def test_a_large_result_asks_for_huge_pages():
    if not os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        pytest.skip("this kernel has none")
    indptr = torch.zeros(1 << 19, dtype=torch.int32)
    out = hopkit.call("spmm.csr", indptr, indptr[:0], torch.ones(1, 32)).out
    middle = out[len(out) // 2].data_ptr()
    with open("/proc/self/smaps") as file:
        areas = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", file.read(), re.M | re.S)
    (flags,) = (flags for start, end, flags in areas if int(start, 16) <= middle < int(end, 16))
    assert "hg" in flags.split()
