"""The manual and the header are enough to host the plugin from ctypes."""

import ctypes
import os
import re
from ctypes import c_float, c_int32, c_int64
from pathlib import Path

import pytest

import ctypes_host
from ctypes_host import Failure, Lender, Plugin, Tensor

DOCS = Path(__file__).resolve().parents[2] / "docs"

# Row 0 has sources 1 and 2, row 1 has none, and row 2 has 0 and 1.
INDPTR, INDICES = Tensor(c_int64, [0, 2, 2, 4]), Tensor(c_int32, [1, 2, 0, 1])
X = Tensor(c_float, [1, 2, 3, 4, 5, 6], (3, 2))

in_both_wrappers = pytest.mark.parametrize("flags", [0, ctypes_host.CALL_VERSIONED])


@pytest.fixture(scope="module")
def plugin(unavailable):
    return Plugin(os.environ.get("HOPKIT_LIBRARY") or unavailable("HOPKIT_LIBRARY is not set"))


def test_the_structs_have_the_sizes_in_the_manual(plugin):
    sentence = re.search(r"sizes in bytes:(.*?)\.", (DOCS / "abi.md").read_text(), re.S)[1]
    sizes = {name: int(size) for name, size in re.findall(r"`(\w+)`\s+(\d+)", sentence)}
    assert sizes == {name: ctypes.sizeof(getattr(ctypes_host, name)) for name in sizes}
    assert (plugin.raw.size, plugin.ops()[0].size) == (sizes["hk_plugin"], sizes["hk_op"])


def test_schemas_are_data(plugin):
    listed = re.findall(r"^## (.*)", (DOCS / "reference.md").read_text(), re.M)
    assert [op.name.decode() for op in plugin.ops()] == sorted(listed)
    op = plugin.raw.find(b"spmm.csr").contents
    reduce = next(param for param in op.params[: op.num_params] if param.name == b"reduce")
    assert (reduce.kinds, reduce.fallback.payload.s) == (ctypes_host.STRING, b"sum")
    assert not plugin.raw.find(b"spmm")


@in_both_wrappers
def test_results_come_from_the_plugin(plugin, flags):
    got = plugin.call("spmm.csr", INDPTR, INDICES, X, reduce="max", return_args=True, flags=flags)
    assert (got["out"].shape, got["out"].values[:]) == ((3, 2), [5, 6, 0, 0, 3, 4])
    assert (got["arg_u"].values[:], got["arg_e"]) == ([2, 2, -1, -1, 1, 1], None)


def test_a_result_goes_to_its_destination(plugin):
    out = Tensor(c_float, shape=(3, 2))
    assert plugin.call("spmm.csr", INDPTR, INDICES, X, out=out)["out"] is None
    assert out.values[:] == [8, 10, 0, 0, 4, 6]


def test_results_can_be_scalars(plugin):
    info = plugin.call("runtime.info")
    assert info["isa"] in ("portable", "avx2", "avx512") and info["num_threads"] >= 1


def test_a_length_that_the_data_decides(plugin):
    def sample(**options):
        targets = Tensor(c_int32, [2])
        return plugin.call("sample.labor", INDPTR, INDICES, targets, -1, 0, blend=0.0, **options)

    assert sample()["out_cols"].values[:] == [0, 1]
    padded = sample(capacity=3)
    assert (padded["out_cols"].values[:], padded["count"].values[:]) == ([0, 1, -1], [2])
    inferred = sample(flags=ctypes_host.CALL_INFER)["out_cols"]
    assert (inferred.shape, inferred.values) == ((-1,), None)


def test_a_failure_is_a_status_and_a_message(plugin):
    with pytest.raises(Failure, match=r"^spmm\.csr: indices\[2\] is 99") as failure:
        plugin.call("spmm.csr", INDPTR, Tensor(c_int32, [1, 2, 99, 1]), X)
    assert failure.value.status == ctypes_host.ERR_INDEX


@in_both_wrappers
def test_the_host_lends_its_allocator_and_threads(plugin, flags):
    count = 100_000
    rows, cols = Tensor(c_int32, range(count)[::-1]), Tensor(c_int32, range(count))
    lender = Lender(num_threads=3)
    x = Tensor(c_float, range(count))
    got = plugin.call("spmm.coo", rows, cols, count, x, lender=lender, flags=flags)
    assert got["out"].values[:] == rows.values[:]
    assert set(lender.purposes) == {ctypes_host.SCRATCH, 0} and not lender.live
    assert lender.num_tasks > 1


def test_a_call_that_runs_out_of_memory_returns_what_it_took(plugin):
    lender = Lender(budget=1)
    with pytest.raises(Failure, match="out of memory") as failure:
        plugin.call("spmm.csr", INDPTR, INDICES, X, reduce="max", return_args=True, lender=lender)
    assert failure.value.status == ctypes_host.ERR_MEMORY
    assert len(lender.purposes) == 1 and not lender.live
