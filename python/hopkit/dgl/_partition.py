"""NDArrayPartition's three maps on the CPU, where DGL has none.

The class is changed in place, because DGL's modules import it by value.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import dgl
from dgl import partition
from dgl.partition import NDArrayPartition

from hopkit._adapter import Uncovered
from hopkit._library import Array
from hopkit.dgl._dispatch import call, hook, is_on_cpu, tensor_of
from hopkit.dgl._state import ADAPTER


class _CpuRanges(NamedTuple):
    """Stands for the handle that DGL makes only from ranges on a GPU."""

    ranges: Array


def _map(op: str, owner: Any, ids: Array, *arguments: int) -> Any:
    if not hasattr(owner, "_hopkit_ranges"):
        raise Uncovered("made before enable()")
    ids, ranges = tensor_of(ids), owner._hopkit_ranges
    if ranges is None:
        return call(op, ids, *arguments, num_parts=owner.num_parts(), num_ids=owner.array_size())
    return call(op, ids, *arguments, ranges=tensor_of(ranges))


def _to_local(self: Any, idxs: Array) -> Array:
    return _map("partition.to_local", self, idxs).out


def _to_global(self: Any, idxs: Array, part_id: int) -> Array:
    return _map("partition.to_global", self, idxs, part_id).out


def _permutation(self: Any, idxs: Array) -> tuple[Array, Array]:
    found = _map("partition.permutation", self, idxs)
    return found.perm, found.counts


def install() -> None:
    initialise, local_size = NDArrayPartition.__init__, NDArrayPartition.local_size
    make_handle = partition._CAPI_DGLNDArrayPartitionCreateRangeBased

    def make_handle_anywhere(array_size: int, num_parts: int, ranges: Array) -> Any:
        if not is_on_cpu(ranges):
            return make_handle(array_size, num_parts, ranges)
        if ranges.shape != (num_parts + 1,):
            raise dgl.DGLError(
                f"part_ranges has shape {ranges.shape}; needs {num_parts + 1} entries, one more "
                "than the parts"
            )
        return _CpuRanges(tensor_of(ranges))

    @functools.wraps(initialise)
    def initialise_keeping_ranges(
        self: Any, array_size: int, num_parts: int, mode: str = "remainder", part_ranges: Any = None
    ) -> None:
        initialise(self, array_size, num_parts, mode, part_ranges)
        self._hopkit_ranges = part_ranges

    @functools.wraps(local_size)
    def local_size_anywhere(self: Any, part: int) -> Any:
        handle = self.get()
        if not isinstance(handle, _CpuRanges):
            return local_size(self, part)
        if not 0 <= part < self.num_parts():
            raise dgl.DGLError(f"part is {part}; must be in [0, {self.num_parts()})")
        return int(handle.ranges[part + 1] - handle.ranges[part])

    ADAPTER.replace(partition, "_CAPI_DGLNDArrayPartitionCreateRangeBased", make_handle_anywhere)
    ADAPTER.replace(NDArrayPartition, "__init__", initialise_keeping_ranges)
    ADAPTER.replace(NDArrayPartition, "local_size", local_size_anywhere)
    hook(NDArrayPartition, "map_to_local", "map_to_local", _to_local)
    hook(NDArrayPartition, "map_to_global", "map_to_global", _to_global)
    hook(NDArrayPartition, "generate_permutation", "generate_permutation", _permutation)
