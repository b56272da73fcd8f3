"""Real processes in one process group on loopback, each of which runs the body of a test."""

import datetime
import functools
import multiprocessing
import multiprocessing.connection
import os
import re
import tempfile
import traceback
from typing import NamedTuple

import pytest
import torch
import torch.distributed as dist

from hopkit.distributed import Partition

LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
}
PATIENCE = datetime.timedelta(seconds=120)

# Ranks are forked from a clean process that has imported torch, which takes seconds each time.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["pytest", "torch"])


class Member(NamedTuple):
    """What `world` is inside the body of a test."""

    rank: int
    size: int
    device: str


def _serve(member, backend, store, pipe):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    dist.init_process_group(backend, f"file://{store}", PATIENCE, member.size, member.rank)
    while True:
        test, parameters = pipe.recv()
        try:
            getattr(test, "__wrapped__", test)(member, **parameters)
        except (Exception, pytest.fail.Exception):
            pipe.send(traceback.format_exc())
        else:
            pipe.send(None)


class World:
    """The ranks start when first needed, and again after a failure has left them out of step."""

    def __init__(self, size, backend="gloo", device="cpu"):
        self._members = [Member(rank, size, device) for rank in range(size)]
        self._backend = backend
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def run(self, test, dying=(), **parameters):
        """Fails unless the test passes on every rank, apart from those that must die in it."""
        if not self._processes:
            self._start()
        try:
            for pipe in self._pipes:
                pipe.send((test, parameters))
            self._collect(dying)
        except BaseException:
            self._stop()
            raise

    def _collect(self, dying):
        waiting = {pipe: rank for rank, pipe in enumerate(self._pipes)}
        while waiting:
            ready = multiprocessing.connection.wait(waiting, 2 * PATIENCE.total_seconds())
            assert ready, f"ranks {list(waiting.values())} hang"
            rank = waiting.pop(ready[0])
            try:
                outcome = ready[0].recv()
            except EOFError:
                outcome = "it died"
            if outcome != ("it died" if rank in dying else None):
                pytest.fail(f"rank {rank}: {outcome or 'it lives'}", pytrace=False)

    def _start(self):
        self._folder = tempfile.TemporaryDirectory()
        self._pipes = []
        for member in self._members:
            ours, theirs = _PROCESSES.Pipe()
            arguments = member, self._backend, f"{self._folder.name}/store", theirs
            self._processes.append(_PROCESSES.Process(target=_serve, args=arguments, daemon=True))
            self._processes[-1].start()
            self._pipes.append(ours)
            theirs.close()

    def _stop(self):
        for process in self._processes:
            process.kill()
            process.join()
        if self._processes:
            self._folder.cleanup()
        self._processes = []


def on_every_rank(body):
    """Makes a test run in each process of its `world`."""

    @functools.wraps(body)
    def test(world, **parameters):
        world.run(test, **parameters)

    return test


def assert_same(actual, expected):
    """Both are None, or they have the same dtype, shape and bits."""
    if actual is None or expected is None:
        assert actual is expected, f"{actual} is not {expected}"
        return
    found, wanted = [(t.dtype, t.shape, _bytes_of(t)) for t in (actual, expected)]
    assert found == wanted, f"{actual!r} is not {expected!r}"


def partitions(num_ids, num_parts):
    """One of each kind. The ranges differ in size, and the second of four is empty."""
    cuts = {1: [], 2: [num_ids // 5], 4: [num_ids // 5, num_ids // 5, num_ids // 2]}[num_parts]
    return [Partition.by_remainder(num_ids, num_parts), Partition.by_ranges([0, *cuts, num_ids])]


def refused(kind, *parts):
    """Expects an error of this kind, with these parts in its message, in order."""
    return pytest.raises(kind, match=".*".join(map(re.escape, parts)))


def _bytes_of(tensor):
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
    return flat.view(torch.uint8).numpy().tobytes()
