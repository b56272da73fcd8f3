"""PyTorch behind the typed API. torch.compile traces these methods."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import _disable_current_modes

from hopkit import _core
from hopkit._backend import BACKENDS, Backend
from hopkit._fused import Scoring
from hopkit._graph import Graph
from hopkit._library import Array
from hopkit._support import Results
from hopkit.torch import _attention, _eager, _ops, _ops_structure, _transposes
from hopkit.torch._autograd import needs_grad

T = TypeVar("T")


def _is_traced(tensor: Array) -> bool:
    """Whether ops on it must go through the dispatcher, for a tracer or for want of data."""
    return bool(
        torch.compiler.is_compiling()
        or tensor.is_meta
        or torch.jit.is_tracing()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
        or isinstance(tensor, torch._subclasses.FakeTensor)
    )


def for_training(make: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """What `make` gives, but never as inference tensors, which no backward pass may save."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return make(*args, **kwargs)
    with torch.inference_mode(False), torch.no_grad():
        return make(*args, **kwargs)


def unobserved() -> AbstractContextManager[object]:
    """For work that is done only once: selective checkpointing must see the same ops each time."""
    return _disable_current_modes() if torch._C._len_torch_dispatch_stack() else nullcontext()


class TorchBackend(Backend):
    name = "PyTorch"

    def __init__(self) -> None:
        self.xp = torch  # torch 2.4 cannot compile calls on a module that a class holds

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def device(self, array: Array) -> Any:
        return array.device

    def is_device(self, value: object) -> bool:
        return isinstance(value, torch.device)

    def place(self, array: Array, device: Any) -> Array:
        if self.owns(array) or torch.compiler.is_compiling():
            return for_training(torch.as_tensor, array, device=device)
        if any(stride < 0 for stride in array.strides) or not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        with warnings.catch_warnings():  # of a read-only array, which nothing here writes to
            warnings.simplefilter("ignore", UserWarning)
            return for_training(torch.as_tensor, array, device=device)

    def to_numpy(self, array: Array) -> Array:
        return array.numpy(force=True)

    def cast(self, array: Array, dtype: Any) -> Array:
        return array.to(dtype)

    def arange(self, count: int, like: Array) -> Array:
        return torch.arange(count, dtype=like.dtype, device=like.device)

    def is_eager(self, array: Array) -> bool:
        return not _is_traced(array) and not _transposes.is_capturing()

    def make_lasting(self, graph: Graph, make: Callable[[], T]) -> tuple[T, bool]:
        like = graph.indptr if self.owns(graph.indptr) else torch.empty(0)
        if not self.is_eager(like):
            return make(), False
        with torch.no_grad(), unobserved():
            value = for_training(make)
        if like.is_cuda and graph._plan is not None:
            # A checked graph lives long, and so may meet other streams.
            torch.cuda.current_stream(like.device).synchronize()
        return value, True

    def notice(self, graph: Graph) -> None:
        if not _is_traced(graph.indptr):
            _transposes.remember(graph)

    def call(self, name: str, **arguments: Any) -> Results:
        for value in arguments.values():
            if isinstance(value, torch.Tensor) and _is_traced(value):
                found: Results = _ops_structure.call(name, arguments)
                return found
        return for_training(_core.call, name, **arguments)

    def _enter(self, graph: Graph, *by_source: Array) -> tuple[Any, ...]:
        """The graph as the ops take it, with its transpose made if a backward pass will need it."""
        if needs_grad(*by_source) and self.is_eager(graph.indptr):
            _transposes.remember(graph)  # another Graph of the same arrays may have displaced it
            graph.transpose()
        return graph.indptr, graph.indices, graph.edge_ids, graph._plan

    def spmm(
        self, graph: Graph, x: Array, w: Array, op: str | None, reduce: str, empty: str
    ) -> Array:
        if _eager.covers(graph, x, w, op, reduce):
            return _eager.spmm(graph, x, w, reduce)
        if reduce in ("max", "min") and needs_grad(x, w):
            return _ops.spmm_winners(*self._enter(graph), x, w, op, reduce, empty)[0]
        return _ops.spmm(*self._enter(graph, x), x, w, op, reduce, empty)

    def sddmm(
        self, graph: Graph, lhs: Array, rhs: Array, op: str, lhs_target: str, rhs_target: str
    ) -> Array:
        by_source = lhs if lhs_target == "u" else rhs if rhs_target == "u" else None
        return _ops.sddmm(*self._enter(graph, by_source), lhs, rhs, op, lhs_target, rhs_target)

    def edge_softmax(self, graph: Graph, scores: Array) -> Array:
        return _ops.edge_softmax(*self._enter(graph), scores)

    def attention(self, graph: Graph, how: Scoring, operands: Sequence[Array], key: Any) -> Array:
        key = _attention.key_tensor(key, operands[0].device)
        options = how.kind, how.factor, how.dropout, needs_grad(*operands)
        return _attention.attention(*self._enter(graph, *operands), *operands, key, *options)[0]

    def draw_key(self, caller: str, like: Array) -> Array:
        return torch.randint(2**62, (1,), device=like.device)


BACKEND = TorchBackend()
BACKENDS.append(BACKEND)
