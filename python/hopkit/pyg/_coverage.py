"""Which calls of a layer hopkit can serve with PyG's results."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import aggr

from hopkit._adapter import Uncovered
from hopkit._messages import Reduce
from hopkit.torch._backend import BACKEND

_REDUCERS: dict[type, Reduce] = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
_REALS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# The steps within `propagate`, which hopkit fuses.
_STEPS = ("message", "aggregate", "message_and_aggregate", "edge_update")
_MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def require(holds: object, reason: str) -> None:
    if not holds:
        raise Uncovered(reason)


def has_hooks(layer: Any, step: str) -> bool:
    state = vars(layer)
    return bool(state[f"_{step}_forward_pre_hooks"] or state[f"_{step}_forward_hooks"])


def reducer_of(layer: Any, *classes: type) -> Reduce:
    """Requires a layer of one of the classes, which works as that class was written."""
    require(type(layer) in classes, "subclass")
    require(not layer.explain, "explain")
    require(layer.decomposed_layers == 1, "decomposed_layers")
    require(type(layer.aggr_module) in _REDUCERS, "aggregator")
    require(not any(has_hooks(layer, step) for step in _STEPS), "hooks")
    require(not any(vars(layer.aggr_module)[name] for name in _MODULE_HOOKS), "hooks")
    require(vars(layer).keys().isdisjoint((*_STEPS, "update")), "replaced method")
    return _REDUCERS[type(layer.aggr_module)]


def require_values(values: object, beside: Tensor | None = None) -> None:
    """Requires plain floats, that no tracer or transformation is looking at."""
    require(type(values) in (Tensor, torch.nn.Parameter), "tensor type")
    assert isinstance(values, Tensor)
    require(values.layout == torch.strided and values.dtype in _REALS, "tensor type")
    require(values.is_cpu or values.is_cuda, "device")
    require(beside is None or values.device == beside.device, "device")
    # A replay would not notice that the graph has been overwritten.
    require(BACKEND.is_eager(values), "trace or capture")
    is_transformed = torch._C._are_functorch_transforms_active()
    require(not is_transformed and torch.autograd.forward_ad._current_level < 0, "torch.func")
