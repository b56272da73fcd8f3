import functools

import pytest

from demo import parse, run


@functools.cache
def has_gpu():
    facts, _ = parse(run("/dev/stdin", stdin="1 2\n"))
    return facts["device"] == "cuda"


@pytest.fixture
def gpu(unavailable):
    if not has_gpu():
        unavailable("the demo did not choose a GPU", "HOPKIT_REQUIRE_GPU")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture
def write(tmp_path):
    def write_file(contents):
        path = tmp_path / "graph"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return write_file
