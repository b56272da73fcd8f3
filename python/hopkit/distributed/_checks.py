"""Checks of one rank's tensors."""

import torch


def require_tensor(name: str, value: object, device: torch.device | None = None) -> torch.Tensor:
    """The value, detached, if it is a dense tensor, and on the device if one is given."""
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name} is of type {type(value).__name__}; must be a torch.Tensor")
    if value.layout != torch.strided or value.is_nested or value.is_quantized:
        raise TypeError(f"{name} is sparse, nested or quantized; must be dense")
    if device is not None and value.device != device:
        raise ValueError(f"{name} is on {value.device}; must be on {device}, like the shard")
    return value.detach()


def require_id_vector(name: str, value: object, device: torch.device | None = None) -> torch.Tensor:
    """The same, for a vector of int32 or int64."""
    ids = require_tensor(name, value, device)
    if ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} is {ids.dtype}; must be torch.int32 or torch.int64")
    if ids.ndim != 1:
        raise ValueError(f"{name} has shape {list(ids.shape)}; must have one axis")
    return ids


def require_ids(name: str, value: object, device: torch.device, allowed: range) -> torch.Tensor:
    """The ids as int64, if they are all allowed.

    The ops check ids too, but on CUDA they tell later, when the ranks would have gone on. This
    waits for the current stream alone, where hopkit.check() would wait for the whole device.
    """
    ids = require_id_vector(name, value, device).long()
    is_bad = (ids < allowed.start) | (ids >= allowed.stop)
    if is_bad.any():
        position = int(is_bad.nonzero()[0])
        raise IndexError(
            f"{name}[{position}] is {int(ids[position])}; "
            f"must be in [{allowed.start}, {allowed.stop})"
        )
    return ids
