"""Partition maps. A partition is `num_parts`, by remainder, or `ranges`: see docs/partition.md."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic

from hopkit._backend import unite
from hopkit._library import Array, ArrayT
from hopkit._support import Results


@dataclass(frozen=True, eq=False)
class Routing(Generic[ArrayT]):
    """What `partition` gives."""

    __module__ = "hopkit"

    perm: ArrayT
    """`ids[perm]` lists the ids of part 0 in their order, then those of part 1, and so on."""
    counts: ArrayT
    """How many ids each part has."""


def _map(caller: str, op: str, ids: Array, ranges: Array, **sizes: int | None) -> Results:
    backend, _, (ids, ranges) = unite(caller, {"ids": ids, "ranges": ranges})
    return backend.call(op, ids=ids, ranges=ranges, **sizes)


def partition(
    ids: ArrayT,
    num_parts: int | None = None,
    *,
    num_ids: int | None = None,
    ranges: ArrayT | None = None,
) -> Routing[ArrayT]:
    """Groups `ids` by the part that owns each.

    >>> routed = hopkit.partition(np.array([5, 2, 3]), num_parts=2)
    >>> routed.perm, routed.counts
    (array([1, 0, 2]), array([1, 2]))
    """
    op = "partition.permutation"
    found = _map("partition", op, ids, ranges, num_parts=num_parts, num_ids=num_ids)
    return Routing(found.perm, found.counts)


def to_local(
    ids: ArrayT,
    num_parts: int | None = None,
    *,
    num_ids: int | None = None,
    ranges: ArrayT | None = None,
) -> ArrayT:
    """Each global id's number within the part that owns it.

    >>> hopkit.to_local(np.array([9, 3]), ranges=[0, 4, 10])
    array([5, 3])
    """
    op = "partition.to_local"
    out: ArrayT = _map("to_local", op, ids, ranges, num_parts=num_parts, num_ids=num_ids).out
    return out


def to_global(
    ids: ArrayT,
    part: int,
    num_parts: int | None = None,
    *,
    num_ids: int | None = None,
    ranges: ArrayT | None = None,
) -> ArrayT:
    """The global id of each of the local `ids` of `part`.

    >>> hopkit.to_global(np.array([5, 0]), part=1, ranges=[0, 4, 10])
    array([9, 4])
    """
    sizes = {"part": part, "num_parts": num_parts, "num_ids": num_ids}
    out: ArrayT = _map("to_global", "partition.to_global", ids, ranges, **sizes).out
    return out
