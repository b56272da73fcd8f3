"""A mini-batch, and how it moves between devices and processes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hopkit import Block, Graph

# A batch in plain containers: its targets, and the fields of each block.
_Parts = tuple[Any, list[dict[str, Any]]]


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """What a model needs to compute its output for `targets`."""

    __module__ = "hopkit.torch"

    targets: Tensor
    blocks: tuple[Block[Tensor], ...]
    """One for each layer, in the model's order. The last one's rows are the targets."""

    @property
    def nodes(self) -> Tensor:
        """The nodes whose features the first layer reads. They begin with the targets."""
        return self.blocks[0].nodes

    def to(self, device: torch.device | str | int, *, non_blocking: bool = False) -> Batch:
        return _join(_split(self), lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Batch:
        """A copy in pinned memory, as a DataLoader with `pin_memory=True` makes."""
        return _join(_split(self), Tensor.pin_memory)


class _Csr(NamedTuple):
    indptr: Any
    indices: Any
    num_cols: int


def _split(batch: Batch, take: Callable[[Tensor], Any] = lambda tensor: tensor) -> _Parts:
    def part(value: object) -> object:
        if isinstance(value, Graph):
            return _Csr(take(value.indptr), take(value.indices), value.num_cols)
        return None if value is None else take(value)

    blocks = [{name: part(value) for name, value in vars(block).items()} for block in batch.blocks]
    return take(batch.targets), blocks


def _join(parts: _Parts, give: Callable[[Any], Tensor]) -> Batch:
    def whole(part: object) -> Any:
        if isinstance(part, _Csr):
            return Graph.from_csr(give(part.indptr), give(part.indices), part.num_cols, check=False)
        return None if part is None else give(part)

    blocks = (Block(**{name: whole(part) for name, part in each.items()}) for each in parts[1])
    return Batch(give(parts[0]), tuple(blocks))


def _pack(batch: Batch) -> tuple[Callable[..., Batch], tuple[Any, ...]]:
    """Each tensor that leaves a worker costs a file of shared memory, so a batch goes as one."""
    pieces: list[Tensor] = []

    def take(tensor: Tensor) -> tuple[int, torch.dtype]:
        pieces.append(tensor.clone(memory_format=torch.contiguous_format).view(torch.uint8))
        return len(pieces) - 1, tensor.dtype

    parts = _split(batch, take)
    return _unpack, (parts, torch.cat(pieces), [len(piece) for piece in pieces])


def _unpack(parts: _Parts, packed: Tensor, lengths: list[int]) -> Batch:
    pieces = packed.split(lengths)
    return _join(parts, lambda place: pieces[place[0]].clone().view(place[1]))


ForkingPickler.register(Batch, _pack)
