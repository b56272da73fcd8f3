import importlib.util
import sys

import pytest

import hopkit
from hosts import HOSTS

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_distributed*.py"]


def pytest_collection_modifyitems(items):
    """Once JAX has used a GPU, a thread of it polls the streams, which spoils torch's captures."""
    items.sort(key=lambda item: "jax" in item.nodeid)


@pytest.fixture
def host(request, unavailable):
    """An array library on a device; `hosts.on` chooses which."""
    kind, device = HOSTS[request.param]
    promise = "HOPKIT_REQUIRE_GPU" if device == "cuda" else "CI"
    if not importlib.util.find_spec(kind.package):
        unavailable(f"{kind.package} is not installed", promise)
    found = kind(device)
    if device == "cuda" and not found.has_cuda():
        unavailable(f"this {kind.package} has no CUDA", promise)
    return found


# Gloo lets several ranks share one GPU, which NCCL does not.
WORLDS = [pytest.param((size, "gloo", "cpu"), id=f"gloo-{size}") for size in (1, 2, 4)] + [
    pytest.param((1, "nccl", "cuda:0"), id="nccl-1", marks=pytest.mark.gpu),
    pytest.param((2, "gloo", "cuda:0"), id="gloo-cuda-2", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="module", params=WORLDS)
def _ranks(request):
    from ranks import World

    with World(*request.param) as ranks:
        yield ranks


@pytest.fixture
def seeded_torch():
    importlib.import_module("torch").manual_seed(0)


@pytest.fixture
def torch_cuda(unavailable):
    if not importlib.import_module("torch").cuda.is_available():
        unavailable("this torch has no CUDA", "HOPKIT_REQUIRE_GPU")


@pytest.fixture
def world(_ranks, request):
    """The processes of a torch.distributed group, for `ranks.on_every_rank`."""
    if request.node.get_closest_marker("gpu"):
        request.getfixturevalue("torch_cuda")
    return _ranks


@pytest.fixture(autouse=True)
def _leave_no_state():
    yield
    for adapter in filter(None, map(sys.modules.get, ("hopkit.pyg", "hopkit.dgl"))):
        adapter.disable()
        adapter.counts(reset=True)
    hopkit.set_num_threads(None)
    hopkit.set_strict(False)
    hopkit.check()
