"""What is worked out from an adjacency, kept while that object lives and stays unchanged."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary


class Copy:
    """Tells by content whether a tensor, or None, is what it was."""

    def __init__(self, tensor: Tensor | None) -> None:
        self._copy = None if tensor is None else tensor.detach().clone()

    def matches(self, tensor: Tensor | None) -> bool:
        if tensor is None or self._copy is None:
            return tensor is self._copy
        is_alike = (tensor.dtype, tensor.device) == (self._copy.dtype, self._copy.device)
        return is_alike and torch.equal(tensor, self._copy)


def _version(tensor: Tensor) -> int | None:
    """None where torch cannot count writes. Memory that NumPy shares is never resizable."""
    if tensor.is_inference() or (tensor.is_cpu and not tensor.untyped_storage().resizable()):
        return None
    return int(tensor._version)


class _Entry:
    def __init__(self, stamp: Hashable, ids: Sequence[Tensor]) -> None:
        self.stamp = stamp
        self.copies = [Copy(each) if _version(each) is None else None for each in ids]
        self.memo: dict[Hashable, Any] = {}

    def matches(self, stamp: Hashable, ids: Sequence[Tensor]) -> bool:
        pairs = zip(self.copies, ids, strict=True)
        return stamp == self.stamp and all(copy.matches(each) for copy, each in pairs if copy)


_ENTRIES = WeakIdKeyDictionary()
forget = _ENTRIES.clear


def kept_with(owner: object, ids: Sequence[Tensor]) -> dict[Hashable, Any]:
    """A dict that is emptied when the owner's `ids` change. No value may refer to the owner."""
    is_counted = isinstance(owner, Tensor) and not owner.is_inference()
    stamp = (
        getattr(owner, "_version", None) if is_counted else None,
        *((each.data_ptr(), each.shape, each.stride(), _version(each)) for each in ids),
    )
    entry: _Entry | None = _ENTRIES.get(owner)
    if entry is None or not entry.matches(stamp, ids):
        entry = _ENTRIES[owner] = _Entry(stamp, ids)
    return entry.memo
