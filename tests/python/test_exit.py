"""The interpreter ends quietly, whatever of hopkit's is still alive or running."""

import pytest

from hosts import on, run_python

ARRAYS = {
    "numpy": "as_array = np.asarray",
    "torch": "from torch import from_numpy as as_array",
    "jax": "from jax.numpy import asarray as as_array",
}
PRELUDE = """
        import atexit, threading, numpy as np
        atexit.register(lambda: print(int(product()[0, 0])))  # runs after hopkit's own handlers
        import hopkit
        {}
        indptr = as_array(np.arange(0, 80_001, 8, dtype=np.int32))
        indices = as_array(np.zeros(80_000, np.int32))
        x = as_array(np.ones((1, 64), np.float32))

        def product():
            return hopkit.call("spmm.csr", indptr, indices, x).out
"""


def ends_quietly(host, source):
    done = run_python(PRELUDE.format(ARRAYS[host.package]) + source)
    assert (done.stdout, done.stderr) == ("8\n", "")


@on("numpy", "torch-cpu", "jax-cpu")
def test_with_live_results_in_globals_and_cycles(host):
    ends_quietly(
        host,
        """
        result = product()
        capsule = product().__dlpack__()
        cycle = [product(), hopkit.call("spmm.plan", indptr, indices, 1)]
        cycle.append(cycle)
        np.kept_by_another_module = product()
        """,
    )


@pytest.mark.parametrize("num_threads", [1, 3])
@on("numpy")
def test_while_daemon_threads_are_in_calls(host, num_threads):
    ends_quietly(
        host,
        f"""
        hopkit.set_num_threads({num_threads})
        started = threading.Barrier(3)

        def keep_calling():
            result = product()
            started.wait()
            while True:
                result = product()

        for _ in range(2):
            threading.Thread(target=keep_calling, daemon=True).start()
        started.wait()
        """,
    )
