"""Timers for each device, and the machine's copy rate, from which byte floors follow."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import cache

import torch

Work = Callable[[], object]

_MIN_RUNS, _MAX_RUNS = 3, 31


@cache
def _flush_buffer() -> torch.Tensor:
    return torch.zeros(1 << 28, device="cuda")


def _time_cuda(work: Work) -> float:
    """The work is enqueued while 1 GiB is read, which empties the L2 and hides the host's time."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    _flush_buffer().sum()
    start.record()
    work()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop))


def _time_cuda_call(work: Work) -> float:
    """The work starts on an idle GPU with an empty L2, so the host's time and its waits count."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    stream = torch.cuda.current_stream()
    _flush_buffer().sum()
    stream.synchronize()
    start.record(stream)
    result = work()
    stop.record(stream)
    stop.synchronize()
    del result
    return float(start.elapsed_time(stop))


def _time_cpu(work: Work) -> float:
    start = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    del result  # freeing is not timed
    return elapsed * 1e3


def _median(once: Callable[[Work], float], budget_ms: float, work: Work) -> float:
    """The median time after one warm-up; short work runs more often."""
    once(work)
    times: list[float] = []
    while len(times) < _MIN_RUNS or (len(times) < _MAX_RUNS and sum(times) < budget_ms):
        times.append(once(work))
    return statistics.median(times)


def median_ms(device: str, work: Work) -> float:
    """The time of the kernels alone."""
    return _median(_time_cuda, 30, work) if device == "cuda" else _median(_time_cpu, 150, work)


def once_ms(device: str, work: Work) -> float:
    """The same of a single run, for work that takes long."""
    return _time_cuda(work) if device == "cuda" else _time_cpu(work)


def median_call_ms(device: str, work: Work) -> float:
    """The time of the whole call."""
    return _median(_time_cuda_call, 30, work) if device == "cuda" else median_ms(device, work)


@cache
def copy_bytes_per_ms(device: str) -> float:
    """Bytes read plus bytes written by a 1 GiB copy."""
    source = torch.rand(1 << 28, device=device)
    target = torch.empty_like(source)
    return 2 * int(source.nbytes) / median_ms(device, lambda: target.copy_(source))
