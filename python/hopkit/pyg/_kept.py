"""What is worked out from an adjacency, kept while that object lives and holds the same ids.

Changes are found by comparing with a copy. torch's version counter would be cheaper, but it misses
writes by torch.distributed, by NumPy, through `.data`, in inference mode, and to the arrays that a
sparse tensor was made from.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary


class Copy:
    """Tells whether a tensor, or None, is what it was."""

    def __init__(self, tensor: Tensor | None) -> None:
        self._copy = None if tensor is None else tensor.detach().clone()

    def matches(self, tensor: Tensor | None) -> bool:
        if tensor is None or self._copy is None:
            return tensor is self._copy
        is_alike = (tensor.dtype, tensor.device) == (self._copy.dtype, self._copy.device)
        return is_alike and torch.equal(tensor, self._copy)


_ENTRIES = WeakIdKeyDictionary()
forget = _ENTRIES.clear


def kept_with(owner: object, ids: Sequence[Tensor]) -> dict[Hashable, Any]:
    """A dict that is emptied when the owner's `ids` change. No value may refer to the owner."""
    memo: dict[Hashable, Any] | None
    copies, memo = _ENTRIES.get(owner, ((), None))
    if memo is None or not all(map(Copy.matches, copies, ids)):
        memo = {}
        _ENTRIES[owner] = list(map(Copy, ids)), memo
    return memo
