"""A plugin built on the registry, beside hopkit. Each test loads it in a process of its own."""

import os
import textwrap
from pathlib import Path

import pytest

from hosts import STREAMED, on, run_python


@pytest.fixture
def run_with_guest(host, unavailable):
    """Runs a program that has `host`, and the plugin loaded."""
    guest = os.environ.get("HOPKIT_GUEST_LIBRARY") or unavailable("HOPKIT_GUEST_LIBRARY is not set")
    start = f"""
        import hopkit, hosts, numpy as np, pytest
        host = hosts.{type(host).__name__}({host.device!r})
        assert hopkit.load_plugin({os.path.abspath(guest)!r}) == ["guest.thin"]
    """
    return lambda source: run_python(
        textwrap.dedent(start) + textwrap.dedent(source), cwd=Path(__file__).parent
    )


@on("numpy", *STREAMED, "jax-cuda")
def test_keys_and_data_sized_results(run_with_guest):
    run_with_guest("""
        def thin(key, ids=np.arange(100), **options):
            return host.call("guest.thin", ids=ids, key=key, **options).out.tolist()

        kept = thin(-5)
        assert kept == hopkit.call("guest.thin", np.arange(100), -5).out.tolist()
        assert thin(2**64 - 5) == thin(np.uint64(2**64 - 5)) == kept != thin(5)
        assert thin(-5, capacity=100) == kept + [-1] * (100 - len(kept))
        with pytest.raises(ValueError, match="key"):
            thin(2**64)
        hopkit.set_strict(True)
        with pytest.raises(ValueError, match=f"{len(kept)} are needed"):
            thin(-5, capacity=1)
        with pytest.raises(IndexError, match=r"^guest.thin: ids.1. is -2"):
            thin(-5, np.array([0, -2]))
    """)


@on(*STREAMED, "jax-cuda")
def test_a_deferred_fault_names_the_op_of_either_plugin(run_with_guest):
    run_with_guest("""
        call = hopkit.call
        if host.package == "jax":
            from hopkit.jax import call

        call("guest.thin", host.array([0, -2], "int32"), key=1, capacity=2)
        with pytest.raises(IndexError, match="^guest.thin: ids: ids must be in .* an earlier call"):
            hopkit.check()
        call("spmm.csr", **host.arrays(**hosts.GRAPH | {"indices": hosts.BAD_INDICES}, x=hosts.X))
        with pytest.raises(IndexError, match="^spmm.csr: indices: .* an earlier call"):
            hopkit.check()
        hopkit.check()
    """)
