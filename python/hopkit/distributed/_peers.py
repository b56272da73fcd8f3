"""How ranks talk: they agree on a step, and then exchange rows.

A rank that raised on its own would leave the others waiting in a collective. So whatever can be
refused runs inside a step, which ends with one small all-to-all whether it failed or not. That
tells each rank how many rows to expect, and carries a digest of a *report*: the step's error, or
else the facts on which the ranks must agree. The reports themselves travel only after a mishap.
"""

import contextlib
import hashlib
import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

# Every rank raises the first of these that the cause is an instance of, or else RuntimeError.
_ERRORS = {kind.__name__: kind for kind in (IndexError, TypeError, ValueError, MemoryError)}

_serial_numbers = itertools.count()

# If Gloo's thread is the last to hold a tensor, it needs the GIL to free it, and older versions of
# torch (2.3) keep the GIL while destroy_process_group waits for that thread. So the tensors of the
# last collective stay here, emptied of their memory.
_last_tensors: list[torch.Tensor] = []


class Traffic(NamedTuple):
    """How many rows go to each rank, and how many come from it."""

    sent: list[int]
    received: list[int]

    def back(self) -> "Traffic":
        """That of a reply with one row for each of these."""
        return Traffic(self.received, self.sent)


@dataclass
class Step:
    """Its body sets `facts` and `sent`. Afterwards, `received` has the other ranks' `sent`."""

    sent: list[int]
    received: list[int] = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)

    @property
    def traffic(self) -> Traffic:
        return Traffic(self.sent, self.received)


class Peers:
    """The ranks that share one object, as one of them sees them."""

    def __init__(self, owner: str, group: dist.ProcessGroup | None, shard: object) -> None:
        """`shard` is not yet checked. If it is a tensor on a GPU, that GPU is this rank's."""
        self._owner = owner
        self._group = group
        self._serial_number: int | None = None
        self.rank: int = dist.get_rank(group)
        self.size: int = dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError(f"{owner}: rank {dist.get_rank()} is not in the group")
        backends = dist.get_backend_config(group).split(",")  # such as "cpu:gloo,cuda:nccl"
        self._device_types = [backend.partition(":")[0] for backend in backends]
        if "cpu" in self._device_types:
            self._step_device = torch.device("cpu")
        elif isinstance(shard, torch.Tensor) and shard.is_cuda:
            self._step_device = shard.device
        else:
            self._step_device = torch.device("cuda")

    def require_device(self, name: str, device: torch.device) -> None:
        if device.type not in self._device_types:
            served = " and ".join(self._device_types)
            raise ValueError(f"{name} is on {device}; the group's backend serves only {served}")

    @contextlib.contextmanager
    def first_step(self) -> Iterator[Step]:
        """The constructor's. It numbers the object, so that later steps tell it from its twins."""
        with self.step("__init__") as step:
            step.sent = [next(_serial_numbers)] * self.size
            yield step
        self._serial_number = step.received[0]

    @contextlib.contextmanager
    def step(self, method: str) -> Iterator[Step]:
        """Raises on every rank if the body raises on any, or if they state different facts."""
        call = f"{self._owner}.{method}"
        step = Step([0] * self.size)
        try:
            yield step
        except Exception as error:
            kinds = (name for name, kind in _ERRORS.items() if isinstance(error, kind))
            report = {"call": call, "error": next(kinds, None), "message": str(error)}
            self._agree([0] * self.size, report)  # raises, with this error as the context
        facts = {"the call": call, "the object's number": self._serial_number, **step.facts}
        step.received = self._agree(step.sent, {name: str(fact) for name, fact in facts.items()})

    def exchange(self, *parcels: tuple[torch.Tensor, Traffic]) -> list[torch.Tensor]:
        """Sends each tensor's rows, which are grouped by rank, and returns those that came.

        They all travel in one all-to-all, as bytes: backends differ in the dtypes that they know.
        """
        results = [rows.new_empty(sum(way.received), *rows.shape[1:]) for rows, way in parcels]
        outgoing, sent, received = [], [], []
        for rows, traffic in parcels:
            row_bytes = math.prod(rows.shape[1:]) * rows.element_size()
            sent.append([count * row_bytes for count in traffic.sent])
            received.append([count * row_bytes for count in traffic.received])
            outgoing.append(_bytes_of(rows.contiguous()))
        if len(parcels) == 1:
            self._all_to_all(_bytes_of(results[0]), outgoing[0], received[0], sent[0])
            return results

        pieces = [data.split(sizes) for data, sizes in zip(outgoing, sent, strict=True)]
        packed = torch.cat(_interleave(pieces))
        incoming = packed.new_empty(sum(map(sum, received)))
        self._all_to_all(incoming, packed, _sum_by_rank(received), _sum_by_rank(sent))
        arrived = incoming.split(_interleave(received))
        for i, result in enumerate(results):
            torch.cat(arrived[i :: len(results)], out=_bytes_of(result))
        return results

    def _all_to_all(
        self, incoming: torch.Tensor, outgoing: torch.Tensor, received: list[int], sent: list[int]
    ) -> None:
        aliases = incoming.data, outgoing.data
        dist.all_to_all_single(*aliases, received, sent, group=self._group)
        if incoming.is_cpu:
            _last_tensors[:] = (alias.set_() for alias in aliases)

    def _agree(self, sent: list[int], report: dict[str, Any]) -> list[int]:
        text = json.dumps(report).encode()
        digest = int.from_bytes(hashlib.blake2b(text, digest_size=7).digest(), "little")
        headers = [[count, digest, len(text)] for count in sent]
        ones = [1] * self.size
        (theirs,) = self.exchange((self._tensor(headers, torch.int64), Traffic(ones, ones)))
        received: list[int]
        received, digests, lengths = theirs.T.tolist()
        # Each rank sees every digest, so they all take the same branch.
        if "error" not in report and set(digests) == {digest}:
            return received
        copies = self._tensor(list(text), torch.uint8).repeat(self.size)
        (texts,) = self.exchange((copies, Traffic([len(text)] * self.size, lengths)))
        reports = [json.loads(bytes(text.tolist())) for text in texts.cpu().split(lengths)]
        raise _error_of({self._global_rank(rank): found for rank, found in enumerate(reports)})

    def _tensor(self, values: list[Any], dtype: torch.dtype) -> torch.Tensor:
        return torch.tensor(values, dtype=dtype, device=self._step_device)

    def _global_rank(self, rank: int) -> int:
        """What torchrun's logs call the rank."""
        return rank if self._group is None else int(dist.get_global_rank(self._group, rank))


def _error_of(reports: dict[int, dict[str, Any]]) -> Exception:
    """The first rank's error, or else the first fact on which a rank differs from the first."""
    for rank, report in reports.items():
        if "error" in report:
            kind = _ERRORS.get(report["error"], RuntimeError)
            return kind(f"{report['call']}: on rank {rank}: {report['message']}")
    (first, ours), *others = reports.items()
    rank, theirs = next((rank, report) for rank, report in others if report != ours)
    name = next(name for name in ours if ours[name] != theirs.get(name))
    return ValueError(
        f"{ours['the call']}: {name} is {ours[name]} on rank {first} "
        f"but {theirs.get(name)} on rank {rank}; must be the same on every rank"
    )


def _bytes_of(compact: torch.Tensor) -> torch.Tensor:
    # flatten() may leave any stride on a tensor of under two elements, which view() refuses.
    return compact.as_strided((compact.numel(),), (1,)).view(torch.uint8)


def _interleave(by_parcel: list[list[Any]]) -> list[Any]:
    """From a list by rank for each parcel: rank 0's entries, then rank 1's, and so on."""
    return [entry for of_rank in zip(*by_parcel, strict=True) for entry in of_rank]


def _sum_by_rank(by_parcel: list[list[int]]) -> list[int]:
    return [sum(of_rank) for of_rank in zip(*by_parcel, strict=True)]
