"""Which part owns each id, and under what local number."""

import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch

import hopkit
from hopkit.distributed._checks import require_tensor


@dataclass(frozen=True)
class Partition:
    """A split of the ids [0, num_ids) into parts, each of which numbers its own from 0, in order.

    Make one with `by_remainder` or `by_ranges`. It needs no process group.
    """

    num_ids: int
    num_parts: int
    ranges: tuple[int, ...] | None = None
    _ranges_by_device: dict[torch.device, torch.Tensor] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def by_remainder(cls, num_ids: int, num_parts: int) -> "Partition":
        """Id g belongs to part g % num_parts."""
        return cls(operator.index(num_ids), operator.index(num_parts))

    @classmethod
    def by_ranges(cls, ranges: Iterable[int]) -> "Partition":
        """Part p owns the ids [ranges[p], ranges[p + 1]), which may be none."""
        bounds = tuple(map(operator.index, ranges))
        if len(bounds) < 2:
            raise ValueError(f"ranges is {list(bounds)}; needs one more entry than there are parts")
        return cls(bounds[-1], len(bounds) - 1, bounds)

    def __post_init__(self) -> None:
        if self.ranges is not None:
            if self.ranges[0] != 0 or any(a > b for a, b in itertools.pairwise(self.ranges)):
                raise ValueError(f"ranges is {list(self.ranges)}; must start at 0 and never fall")
            if (self.ranges[-1], len(self.ranges) - 1) != (self.num_ids, self.num_parts):
                raise ValueError("ranges must have num_parts + 1 entries, and end at num_ids")
        if self.num_ids < 0:
            raise ValueError(f"num_ids is {self.num_ids}; must not be negative")
        if self.num_parts < 1:
            raise ValueError(f"num_parts is {self.num_parts}; must be positive")

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Leaves the cached tensors out of a pickle, which may be read where their GPU is not."""
        return type(self), (self.num_ids, self.num_parts, self.ranges)

    def size(self, part: int) -> int:
        """How many ids the part owns."""
        if not 0 <= operator.index(part) < self.num_parts:
            raise ValueError(f"part is {part}; must be in [0, {self.num_parts})")
        if self.ranges is None:
            return len(range(part, self.num_ids, self.num_parts))
        return self.ranges[part + 1] - self.ranges[part]

    def ids(self, part: int, device: torch.device | str = "cpu") -> torch.Tensor:
        """The ids that the part owns, as int64. `whole[partition.ids(part)]` is its shard."""
        return self.to_global(torch.arange(self.size(part), device=device), part)

    def permutation(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The stable order that groups `ids` by part, and how many of them each part owns."""
        result = self._call("partition.permutation", ids)
        return result.perm, result.counts

    def to_local(self, ids: torch.Tensor) -> torch.Tensor:
        """Each id's number within its part."""
        return self._call("partition.to_local", ids).out

    def to_global(self, local_ids: torch.Tensor, part: int) -> torch.Tensor:
        """The ids that have these numbers within the part."""
        return self._call("partition.to_global", local_ids, part).out

    def _call(self, op: str, ids: torch.Tensor, *arguments: int) -> hopkit.Results:
        device = require_tensor("ids", ids).device
        if self.ranges is None:
            return hopkit.call(op, ids, *arguments, num_parts=self.num_parts, num_ids=self.num_ids)
        if device not in self._ranges_by_device:
            self._ranges_by_device[device] = torch.tensor(self.ranges, device=device)
        return hopkit.call(op, ids, *arguments, ranges=self._ranges_by_device[device])
