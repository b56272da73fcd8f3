"""Sizes past 2^31, which have kernels of their own. They need a device with 48 GB free."""

import re
from functools import partial
from pathlib import Path

import pytest

import hopkit
from hosts import on

torch = pytest.importorskip("torch")
pytestmark = on("torch-cpu", "torch-cuda")

BIG = 2**31 + 5
DEGREE = 1024
NUM_ROWS = 2**31 // DEGREE + 3


@pytest.fixture(autouse=True)
def _room(host):
    if host.device == "cuda":
        free = torch.cuda.mem_get_info()[0]
    else:
        free = int(re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[1]) << 10
    if free < 48e9:
        pytest.skip(f"the {host.device} has under 48 GB free")
    with torch.device(host.device):
        yield
    torch.cuda.empty_cache()


ids = partial(torch.tensor, dtype=torch.int64)


def band():
    """Over 2^31 edges: row r has the sources r, r + 1, ... of NUM_ROWS + DEGREE."""
    rows, steps = (torch.arange(count, dtype=torch.int32) for count in (NUM_ROWS, DEGREE))
    return torch.arange(NUM_ROWS + 1) * DEGREE, (rows[:, None] + steps).flatten()


def band_values():
    """Small whole numbers for the band's sources, and their sum for each of its rows."""
    values = torch.arange(NUM_ROWS + DEGREE) % 13
    totals = torch.cat([ids([0]), values.cumsum(0)])
    return values.float(), (totals[DEGREE:-1] - totals[:NUM_ROWS]).float()


@pytest.mark.parametrize("effort", ["quick", "thorough"])
def test_sums_and_winners_over_more_than_2_31_edges(host, effort):
    """At this size the GPU makes and accepts a thorough plan, but does not follow its order."""
    if (host.device, effort) == ("cpu", "thorough"):
        pytest.skip("planning takes minutes")
    graph, (x, sums) = band(), band_values()
    plan = hopkit.call("spmm.plan", *graph, len(x), effort=effort).plan
    assert torch.equal(hopkit.call("spmm.csr", *graph, x, plan=plan).out, sums)
    winners = hopkit.call("spmm.csr", *graph, x, reduce="min", return_args=True, plan=plan).arg_u
    assert torch.equal(winners.long(), (torch.arange(NUM_ROWS) + 12) // 13 * 13)


def test_values_for_more_than_2_31_edges():
    x, sums = band_values()
    ones = torch.ones(NUM_ROWS, dtype=torch.float16)
    out = hopkit.call("sddmm.csr", *band(), lhs=x.half(), rhs=ones, op="add").out
    for rows in (slice(1000), slice(-1000, None)):
        assert torch.equal(out.view(-1, DEGREE)[rows].float().sum(1), sums[rows] + DEGREE)


def test_attention_over_more_than_2_31_edges():
    """Equal scores give the mean."""
    graph, (x, sums) = band(), band_values()
    x, zeros = x[:, None, None], torch.zeros(len(x), 1)
    gat = hopkit.call("attention.gat", *graph, x, zeros, zeros[:NUM_ROWS])
    dot = hopkit.call("attention.dot", *graph, zeros[:NUM_ROWS, None], x, x)
    for results in (gat, dot):
        assert torch.allclose(results.out.flatten(), sums / DEGREE, rtol=1e-5)


def test_walks_and_samples_from_slots_past_2_31():
    graph, starts = band(), torch.arange(NUM_ROWS - 3, NUM_ROWS, dtype=torch.int32)
    settings = {"key": 1, "num_cols": NUM_ROWS + DEGREE}
    steps = hopkit.call("walk.random", *graph, starts, length=1, **settings).traces[:, 1] - starts
    assert ((steps >= 0) & (steps < DEGREE)).all()
    sample = hopkit.call("sample.neighbors", *graph, starts, fanout=10, **settings)
    assert len(sample.out_edge_ids) == 30
    assert sample.out_edge_ids.min() >= 2**31
    assert torch.equal(sample.out_cols, graph[1][sample.out_edge_ids])


def test_sorting_into_more_than_2_31_rows():
    rows, cols = ids([BIG - 1, 3, -1, BIG - 1, 0]), ids([5, 6, 7, 8, 9])
    csr = hopkit.call("graph.coo_to_csr", rows, cols, BIG)
    assert csr.out_indices.tolist() == [9, 6, 5, 8, -1]
    assert csr.out_edge_ids.tolist() == [4, 1, 0, 3, -1]
    assert csr.out_indptr[:6].tolist() == [0, 1, 1, 1, 2, 2]
    assert csr.out_indptr[-3:].tolist() == [2, 2, 4]


def test_sources_past_2_32():
    last = 2**32 + 1
    x = torch.zeros(last + 1, dtype=torch.float16)
    x[1], x[last] = 1, 2
    graph = ids([0, 2, 3]), ids([1, last, 1])
    result = hopkit.call("spmm.csr", *graph, x, reduce="max", return_args=True)
    assert (result.out.tolist(), result.arg_u.tolist()) == ([2, 1], [last, 1])


@pytest.mark.parametrize("op", ["spmm.csr", "attention.gat"])
def test_more_than_2_31_elements_in_and_out(op):
    num_rows = BIG // 128 + 1000
    indptr = torch.arange(num_rows + 1, dtype=torch.int32)
    x = (indptr[:-1] % 2039).half()[:, None, None].expand(-1, 1, 128).contiguous()
    scores = [torch.zeros(num_rows, 1)] * 2 if op == "attention.gat" else []
    out = hopkit.call(op, indptr, indptr[:-1].flip(0), x, *scores).out
    assert torch.equal(out[:, 0, 0], x[:, 0, 0].flip(0))
    assert torch.equal(out.amin(2), out.amax(2))


def test_matching_a_row_of_more_than_2_31_slots():
    """Vertex 0 has self-loops but for its last slot, where it has the heavier of 1's two edges."""
    indices = torch.zeros(BIG + 3, dtype=torch.int32)
    indices[BIG - 1 :] = ids([1, 0, 2, 1])
    w = torch.ones(BIG + 3)
    w[BIG - 1 : BIG + 1] = 2
    indptr = ids([0, BIG, BIG + 2, BIG + 3])
    assert hopkit.call("coarsen.match", indptr, indices, 1, w).labels.tolist() == [0, 0, 2]
    indices[:BIG] = 1
    assert hopkit.call("coarsen.match", indptr, indices, 1).labels.tolist() == [0, 1, 1]


def test_softmax_over_more_than_2_31_slots():
    indptr = ids([0, 2, 2**31 + 2, BIG - 1])
    scores = torch.zeros(BIG, dtype=torch.bfloat16)
    scores[-2] = -torch.inf
    y = hopkit.call("softmax.edges", indptr, scores).out
    assert y[:2].tolist() == [0.5, 0.5]
    assert y[2:-3].aminmax() == (2**-31, 2**-31)
    assert y[-3:].tolist() == [1, 0, 0]


def test_gradients_to_winners_past_2_31():
    grad = torch.tensor([1, 2, 4], dtype=torch.float16)
    out = hopkit.call("spmm.csr.backward", grad, ids([BIG - 1, 4, BIG - 1]), BIG).out
    assert (out[4], out[-1], out[5:-1].max()) == (2, 5, 0)
