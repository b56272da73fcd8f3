"""The ops with no gradient as torch ops, so that samplers and conversions can be compiled.

"sample.block" becomes torch.ops.hopkit.sample_block, with the plugin's parameters, all optional.
One that takes a number or a tensor is two: `key` and `key_tensor`. The op returns a list of the
results that it made.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace as Given
from typing import Any

import torch

from hopkit import _core
from hopkit._library import Array
from hopkit._schema import Schema, schema
from hopkit.torch._define import define, device_of

_TYPES = {"tensor": "Tensor", "int": "SymInt", "float": "float", "bool": "bool", "str": "str"}

# The dtype and the extents of each result.
_Specs = list[tuple[Any, ...]]


def _sized(capacity: int | None) -> int:
    size: int = torch.library.get_ctx().new_dynamic_size() if capacity is None else capacity
    return size


def _csr(edges: Array, vertices: Array, num_rows: int, num_slots: int) -> _Specs:
    return [(edges.dtype, num_rows + 1), (vertices.dtype, num_slots), (edges.dtype, num_slots)]


def _importance(given: Given, size: int) -> _Specs:
    is_labor = getattr(given, "method", None) != "neighbors" and hasattr(given, "fixed_fanout")
    if not is_labor or given.fixed_fanout or (given.w is None and not given.importance_rounds):
        return []
    is_double = given.w is not None and given.w.dtype == torch.float64
    return [(torch.float64 if is_double else torch.float32, size)]


def _sample(given: Given) -> _Specs:
    size, edge, vertex = _sized(given.capacity), given.indptr.dtype, given.indices.dtype
    return [(vertex, size), (vertex, size), (edge, size), *_importance(given, size), (edge, 1)]


def _block(given: Given) -> _Specs:
    size, edge, vertex = _sized(given.edge_capacity), given.indptr.dtype, given.indices.dtype
    csr = _csr(given.indptr, given.indices, given.targets.shape[0], size)
    nodes = (vertex, _sized(given.node_capacity))
    return [nodes, *csr, *_importance(given, size), (vertex, 1), (edge, 1)]


def _neighbors(ids: Array, capacity: int | None) -> _Specs:
    return [(ids.dtype, _sized(capacity))] * 3 + [(ids.dtype, 1)]


def _compact(given: Given) -> _Specs:
    kind = given.ids.dtype
    return [(kind, _sized(given.capacity)), (kind, given.ids.shape[0]), (kind, 1)]


def _contract(given: Given) -> _Specs:
    size, count = _sized(given.capacity), _sized(given.num_clusters)
    real = torch.float32 if given.w is None else given.w.dtype
    csr = _csr(given.indptr, given.indices, count, size)
    return [*csr[:2], (real, size), (real, count), (given.indptr.dtype, 1)]


def _permutation(given: Given) -> _Specs:
    num_parts = given.num_parts if given.ranges is None else given.ranges.shape[0] - 1
    return [(given.ids.dtype, given.ids.shape[0]), (torch.int64, num_parts)]


_SHAPES: dict[str, Callable[[Given], _Specs]] = {
    "coarsen.contract": _contract,
    "coarsen.match": lambda g: [(g.indices.dtype, g.indptr.shape[0] - 1), (g.indices.dtype, 1)],
    "graph.compact": _compact,
    "graph.coo_to_csr": lambda g: _csr(g.rows, g.cols, g.num_rows, g.rows.shape[0]),
    "graph.transpose": lambda g: _csr(g.indptr, g.indices, g.num_cols, g.indices.shape[0]),
    "partition.permutation": _permutation,
    "partition.to_global": lambda g: [(g.ids.dtype, g.ids.shape[0])],
    "partition.to_local": lambda g: [(g.ids.dtype, g.ids.shape[0])],
    "pinsage.neighbors": lambda g: _neighbors(g.indices, g.capacity),
    "pinsage.select": lambda g: _neighbors(g.src, g.capacity),
    "sample.block": _block,
    "sample.labor": _sample,
    "sample.neighbors": _sample,
    "walk.random": lambda g: [(g.indices.dtype, g.starts.shape[0], g.length + 1)],
}


class _Op:
    def __init__(self, described: Schema) -> None:
        self.name = described.name
        self.results = tuple(result.name for result in described.results)
        self.sure_results = tuple(each.name for each in described.results if not each.optional)
        self.split = tuple(param.name for param in described.params if len(param.kinds) > 1)
        types = {param.name: _TYPES[param.kinds[0]] for param in described.params}
        # After the others, since the plugin's own parameters may grow at their end.
        types |= {f"{name}_tensor": "Tensor" for name in self.split}
        self.names = tuple(types)
        params = ", ".join(f"{kind}? {name}=None" for name, kind in types.items())
        signature = f"({params}) -> Tensor[]"
        self.op = define(self.name.replace(".", "_"), signature, self.run, self.fake)

    def run(self, *arguments: Any) -> list[Array]:
        given = dict(zip(self.names, arguments, strict=False))
        for name in self.split:
            tensor = given.pop(f"{name}_tensor", None)
            given[name] = given.get(name) if tensor is None else tensor
        return [each for each in vars(_core.call(self.name, **given)).values() if each is not None]

    def fake(self, *arguments: Any) -> list[Array]:
        given = dict.fromkeys(self.names) | dict(zip(self.names, arguments, strict=False))
        device, specs = device_of(*arguments), _SHAPES[self.name](Given(**given))
        return [torch.empty(shape, dtype=dtype, device=device) for dtype, *shape in specs]


_OPS = {name: _Op(schema(name)) for name in _SHAPES}


class _Found:
    """hopkit.Results, in a form that torch.compile can build."""


def call(name: str, arguments: dict[str, Any]) -> Any:
    """hopkit.call, through the dispatcher."""
    op, given = _OPS[name], {}
    for param, value in arguments.items():
        if isinstance(value, torch.Tensor):
            if value.requires_grad and torch.is_grad_enabled():
                raise ValueError(f"{name}: {param} requires grad, and the op has none; detach it")
            given[f"{param}_tensor" if param in op.split else param] = value
        elif value is not None:
            given[param] = value - 2**64 if param.startswith("key") and value >= 2**63 else value
    made, found = op.op(**given), _Found()
    for result in op.results:
        setattr(found, result, None)
    for place, result in enumerate(op.results if len(made) == len(op.results) else op.sure_results):
        setattr(found, result, made[place])
    return found
