"""Thread counts, concurrent callers, the GIL and fork."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hopkit
from hosts import on, run_python


@pytest.fixture(scope="module")
def large():
    """A product with enough work to be split between threads."""
    rng = np.random.default_rng(0)
    indptr = np.concatenate([[0], rng.zipf(1.8, 10_000).clip(max=20_000).cumsum()])
    x = rng.standard_normal((1000, 64), np.float32)
    return {"indptr": indptr, "indices": rng.integers(0, 1000, indptr[-1]), "x": x}


def test_the_bound_can_be_read_and_lifted():
    default = hopkit.get_num_threads()
    hopkit.set_num_threads(np.int64(default + 1))
    assert hopkit.get_num_threads() == default + 1
    hopkit.set_num_threads(None)
    assert hopkit.get_num_threads() == default == hopkit.call("runtime.info").num_threads


@on("numpy", "torch-cpu")
def test_the_thread_count_changes_no_bit(host, large):
    expected = hopkit.call("spmm.csr", **large).out
    for num_threads in (1, 2, 5):
        hopkit.set_num_threads(num_threads)
        assert_array_equal(host.call("spmm.csr", **large).out, expected)


@on()
def test_concurrent_callers_get_their_own_results(host, large):
    expected = host.call("spmm.csr", **large).out
    scales = [2.0**k for k in range(8)]
    calls = [host.arrays(**large | {"x": scale * large["x"]}) for scale in scales]
    with ThreadPoolExecutor(4) as pool:
        outs = pool.map(lambda arguments: hopkit.call("spmm.csr", **arguments).out, calls)
    for scale, out in zip(scales, outs, strict=True):
        assert_array_equal(host.numpy(out), scale * expected)


def test_other_threads_run_during_a_call(large):
    """With no forced switches, this thread regains the GIL only if the caller gives it up."""
    out = hopkit.call("spmm.csr", **large).out
    stop = threading.Event()

    def keep_calling():
        for _ in range(1000):
            if not stop.is_set():
                hopkit.call("spmm.csr", **large, out=out)
        stop.set()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        caller = threading.Thread(target=keep_calling)
        caller.start()
        interrupted = not stop.is_set()
        stop.set()
        caller.join()
    finally:
        sys.setswitchinterval(interval)
    assert interrupted


PRELUDE = """
        import os, signal, numpy, hopkit
        indptr = numpy.arange(0, 400_001, 20)
        graph = (indptr, numpy.zeros(indptr[-1], numpy.int64))
        x = numpy.ones((1, 32), numpy.float32)

        def threads_started(x):
            before = len(os.listdir("/proc/self/task"))
            assert (numpy.asarray(hopkit.call("spmm.csr", *graph, x).out) == 20).all()
            return len(os.listdir("/proc/self/task")) - before

        def in_a_child(function):
            if os.fork() == 0:
                signal.alarm(60)
                function()
                os._exit(0)
            assert os.wait()[1] == 0
"""


def test_the_bound_holds_and_a_forked_child_can_call():
    run_python(f"""{PRELUDE}
        hopkit.set_num_threads(1)
        assert threads_started(x) == 0
        hopkit.set_num_threads(3)
        assert threads_started(x) == 2
        in_a_child(lambda: threads_started(x))
    """)


@on("torch-cpu")
def test_torchs_threads_are_used_but_not_in_a_forked_child(host):
    source = f"""{PRELUDE}
        import torch
        x = torch.from_numpy(x)
        torch.set_num_threads(1)
        assert threads_started(x) == 0
        torch.set_num_threads(2)
        torch.ones(1 << 20).sin()  # starts torch's pool
        assert threads_started(x) == 0
        in_a_child(lambda: threads_started(x))
    """
    run_python(source, env=os.environ | {"HOPKIT_NUM_THREADS": "4"})


@on("torch-cpu")
def test_the_tighter_of_torchs_bound_and_ours_holds(host):
    source = f"""{PRELUDE}
        import torch
        x = torch.from_numpy(x)
        torch.set_num_threads(4)
        assert threads_started(x) == 0  # because of the environment
        hopkit.set_num_threads(8)

        def as_a_data_loader_worker():
            torch.set_num_threads(1)
            os._exit(threads_started(x))

        in_a_child(as_a_data_loader_worker)
    """
    run_python(source, env=os.environ | {"HOPKIT_NUM_THREADS": "1"})
