"""The operator library that hopkit's ops are defined in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from hopkit._library import Array

if not hasattr(torch.library, "register_fake"):
    raise ImportError(
        f"hopkit's typed functions need PyTorch 2.4 or later, and this is {torch.__version__}; "
        "hopkit.call works with it"
    )

LIBRARY = torch.library.Library("hopkit", "DEF")
GRAPH = "Tensor indptr, Tensor indices, Tensor? edge_ids, Tensor? plan"


def define(name: str, signature: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Registers torch.ops.hopkit.<name> for every device, and gives the op.

    `fake` makes the results without data. It is Python so that sizes can stay symbolic.
    """
    LIBRARY.define(name + signature, tags=[torch.Tag.pt2_compliant_tag])
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"hopkit::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.hopkit, name).default


def device_of(*tensors: Array) -> Any:
    """Where a call runs: a graph in pinned memory may serve arrays on a GPU."""
    devices = [tensor.device for tensor in tensors if isinstance(tensor, torch.Tensor)]
    return next((device for device in devices if device.type != "cpu"), devices[0])
