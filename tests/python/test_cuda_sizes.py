"""Sizes past 2^31, which have CUDA kernels of their own. Each test takes up to 22 GB."""

import pytest

import hopkit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

BIG = 2**31 + 5


@pytest.fixture(autouse=True)
def _room(_gpu_if_marked, unavailable):
    if not torch.cuda.is_available():
        unavailable("torch has no CUDA", "HOPKIT_REQUIRE_GPU")
    if torch.cuda.mem_get_info()[0] < 24e9:
        pytest.skip("the GPU has under 24 GB free")
    yield
    torch.cuda.empty_cache()


def ids(*values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype, device="cuda")


def test_sorting_into_more_than_2_31_rows():
    csr = hopkit.call("graph.coo_to_csr", ids(BIG - 1, 3, -1, BIG - 1, 0), ids(5, 6, 7, 8, 9), BIG)
    assert csr.out_indices.tolist() == [9, 6, 5, 8, -1]
    assert csr.out_edge_ids.tolist() == [4, 1, 0, 3, -1]
    assert csr.out_indptr[:6].tolist() == [0, 1, 1, 1, 2, 2]
    assert csr.out_indptr[-3:].tolist() == [2, 2, 4]


def test_sources_past_2_32():
    last = 2**32 + 1
    x = torch.zeros(last + 1, dtype=torch.float16, device="cuda")
    x[1], x[last] = 1, 2
    result = hopkit.call(
        "spmm.csr", ids(0, 2, 3), ids(1, last, 1), x, reduce="max", return_args=True
    )
    assert (result.out.tolist(), result.arg_u.tolist()) == ([2, 1], [last, 1])


def test_more_than_2_31_elements_in_and_out():
    num_rows = BIG // 128 + 1000
    indptr = torch.arange(num_rows + 1, dtype=torch.int32, device="cuda")
    x = (indptr[:-1] % 2039).half()[:, None].expand(-1, 128).contiguous()
    out = hopkit.call("spmm.csr", indptr, indptr[:-1].flip(0), x).out
    assert torch.equal(out[:, 0], x[:, 0].flip(0))
    assert torch.equal(out.amin(1), out.amax(1))


def test_matching_a_row_of_more_than_2_31_slots():
    """Vertex 0 has self-loops but for its last slot, where it has the heavier of 1's two edges."""
    indices = torch.zeros(BIG + 3, dtype=torch.int32, device="cuda")
    indices[BIG - 1 :] = ids(1, 0, 2, 1)
    w = torch.ones(BIG + 3, device="cuda")
    w[BIG - 1 : BIG + 1] = 2
    indptr = ids(0, BIG, BIG + 2, BIG + 3)
    assert hopkit.call("coarsen.match", indptr, indices, 1, w).labels.tolist() == [0, 0, 2]
    indices[:BIG] = 1
    assert hopkit.call("coarsen.match", indptr, indices, 1).labels.tolist() == [0, 1, 1]


def test_softmax_over_more_than_2_31_slots():
    indptr = ids(0, 2, 2**31 + 2, BIG - 1)
    scores = torch.zeros(BIG, dtype=torch.bfloat16, device="cuda")
    scores[-2] = -torch.inf
    y = hopkit.call("softmax.edges", indptr, scores).out
    assert y[:2].tolist() == [0.5, 0.5]
    assert y[2:-3].aminmax() == (2**-31, 2**-31)
    assert y[-3:].tolist() == [1, 0, 0]


def test_gradients_to_winners_past_2_31():
    grad = torch.tensor([1, 2, 4], dtype=torch.float16, device="cuda")
    out = hopkit.call("spmm.csr.backward", grad, ids(BIG - 1, 4, BIG - 1), BIG).out
    assert (out[4], out[-1], out[5:-1].max()) == (2, 5, 0)
