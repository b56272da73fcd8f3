"""Sends a call to hopkit or on to DGL, and counts it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import dgl
import torch

import hopkit
from hopkit._adapter import Uncovered
from hopkit._library import Array
from hopkit.dgl._state import ADAPTER

Function = Callable[..., Any]

NOT_ON_CPU = "not on the CPU"
_CPU = dgl.ndarray.cpu().device_type
_FLOATS = frozenset((torch.float16, torch.bfloat16, torch.float32, torch.float64))


def dispatcher(name: str, serve: Function, original: Function) -> Function:
    @functools.wraps(original)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        try:
            result = serve(*args, **kwargs)
        except Uncovered as uncovered:
            ADAPTER.passed_on(name, uncovered.args[0])
        else:
            ADAPTER.served(name)
            return result
        return original(*args, **kwargs)

    return dispatch


def hook(owner: object, attribute: str, name: str, serve: Function) -> None:
    """Puts `serve` before one of DGL's functions, and counts the calls under `name`."""
    ADAPTER.replace(owner, attribute, dispatcher(name, serve, getattr(owner, attribute)))


def call(op: str, /, *args: Any, **kwargs: Any) -> Any:
    """hopkit.call, with the exception that DGL's programs expect for bad input."""
    try:
        return hopkit.call(op, *args, **kwargs)
    except (IndexError, TypeError, ValueError) as error:
        raise dgl.DGLError(str(error)) from error


def is_on_cpu(graph_or_array: Any) -> bool:
    """For DGL's own arrays and graph indexes."""
    return bool(graph_or_array.ctx.device_type == _CPU)


def tensor_of(array: Array) -> Array:
    """A tensor on the CPU that shares one of DGL's own arrays, or is the given tensor."""
    is_tensor = torch.is_tensor(array)
    if not (array.is_cpu if is_tensor else is_on_cpu(array)):
        raise Uncovered(NOT_ON_CPU)
    return array if is_tensor else torch.from_dlpack(array.to_dlpack())


def require_floats(tensor: Array) -> None:
    if tensor.dtype not in _FLOATS:
        raise Uncovered("not floating-point")


def weights_of(array: Array, num_edges: int) -> Array:
    """One weight per edge, or None for the empty array by which DGL says that there are none."""
    weights = tensor_of(array)
    if not weights.shape[0]:
        return None
    require_floats(weights)
    if weights.numel() != num_edges:
        raise dgl.DGLError(
            f"the weights have shape {tuple(weights.shape)}; need one per edge ({num_edges})"
        )
    return weights.reshape(num_edges)
