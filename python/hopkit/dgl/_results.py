"""Large results on huge pages.

torch maps fresh pages for each large tensor, and faulting in small ones takes a fifth of the time
of a wide sum. The tensors remain torch's own: the kernel is only advised.
"""

from __future__ import annotations

import ctypes
import mmap
from typing import Any

import torch

import hopkit
from hopkit._library import Array
from hopkit.dgl._dispatch import call

_LEAST_BYTES = 4 << 20
_LEAST_ITEMS = 8192  # below this, asking for the results' shapes is a cost that shows

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _allocate(spec: hopkit.TensorSpec) -> Array:
    tensor = torch.empty(spec.shape, dtype=getattr(torch, spec.dtype), device="cpu")
    if tensor.nbytes >= _LEAST_BYTES:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        _madvise(tensor.data_ptr() + skipped, tensor.nbytes - skipped, mmap.MADV_HUGEPAGE)
    return tensor


def call_sized(num_items: int, op: str, /, *args: Any, **kwargs: Any) -> Any:
    """`call`, for an op that works through so many edges or rows."""
    if num_items >= _LEAST_ITEMS:
        specs = vars(call(op, *args, infer=True, **kwargs))
        kwargs |= {name: _allocate(spec) for name, spec in specs.items() if spec}
    return call(op, *args, **kwargs)
