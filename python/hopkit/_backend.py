"""What the typed API needs from an array library, and which library an array belongs to.

torch.compile traces this module and those built on it, so they keep to plain Python.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

import numpy

from hopkit import _core
from hopkit._aggregate import aggregate
from hopkit._fused import Scoring, attend
from hopkit._library import Array
from hopkit._support import Results, library_of

if TYPE_CHECKING:
    from hopkit._graph import Graph

T = TypeVar("T")


class Backend:
    """NumPy's, which runs every op at once and records nothing. The others build on it."""

    name = "NumPy"
    xp: Any = numpy

    # ---- Arrays

    def owns(self, value: object) -> bool:
        return isinstance(value, numpy.ndarray)

    def device(self, array: Array) -> Any:
        """What `place` takes to put another array beside this one."""
        return "cpu"

    def is_device(self, value: object) -> bool:
        """Whether `value` is this library's own kind of device."""
        return False

    def place(self, array: Array, device: Any) -> Array:
        """An array of this library or of NumPy, as one of this library on `device`."""
        if device != "cpu":
            raise ValueError(f"to: the device is {device!r}; import torch or CuPy to use a GPU")
        return array

    def to_numpy(self, array: Array) -> Array:
        return numpy.asarray(array)

    def scope(self, like: Array) -> AbstractContextManager[object]:
        """What must be entered for `xp` to work on the device of `like`."""
        return nullcontext()

    def cut_short(self, plan: Array) -> Array:
        """By as many bytes as its last says, which tells the ops what the planner found."""
        with self.scope(plan):
            return plan[: len(plan) - int(plan[-1])]

    def cast(self, array: Array, dtype: Any) -> Array:
        return array.astype(dtype)

    def arange(self, count: int, like: Array) -> Array:
        return self.xp.arange(count, dtype=like.dtype)

    def put(self, values: Array, places: Array) -> Array:
        """An array like `values` that has each at its place, and -1 elsewhere. -1 is no place."""
        result = self.xp.concatenate([self.xp.full_like(values, -1), values[:1]])
        result[places] = values
        return result[:-1]

    # ---- What a graph keeps

    def is_eager(self, array: Array) -> bool:
        """Whether ops on `array` run now, so that their results can be read and kept."""
        return True

    def make_lasting(self, graph: Graph, make: Callable[[], T]) -> tuple[T, bool]:
        """What `make` gives, and whether it will stay valid for as long as `graph`."""
        value = make()
        # Under jit, jax.numpy makes tracers even of NumPy's arrays.
        is_traced = _has_jax() and importlib.import_module("hopkit._jax").holds_tracer(value)
        return value, self.is_eager(graph.indptr) and not is_traced

    def notice(self, graph: Graph) -> None:
        """Told of each new graph."""
        if _has_jax():
            _load_backends("jax")  # jit takes a graph apart before hopkit sees any JAX array

    # ---- Ops

    def call(self, name: str, **arguments: Any) -> Results:
        """Any op, with no gradient."""
        return _core.call(name, **arguments)

    def spmm(
        self, graph: Graph, x: Array, w: Array, op: str | None, reduce: str, empty: str
    ) -> Array:
        return aggregate(_core.call, graph._operands().values(), x, w, op, reduce, empty)

    def sddmm(
        self, graph: Graph, lhs: Array, rhs: Array, op: str, lhs_target: str, rhs_target: str
    ) -> Array:
        targets = {"lhs_target": lhs_target, "rhs_target": rhs_target}
        return self.call("sddmm.csr", **graph._operands(), lhs=lhs, rhs=rhs, op=op, **targets).out

    def edge_softmax(self, graph: Graph, scores: Array) -> Array:
        return self.call(
            "softmax.edges", indptr=graph.indptr, scores=scores, edge_ids=graph.edge_ids
        ).out

    def attention(self, graph: Graph, how: Scoring, operands: Sequence[Array], key: Any) -> Array:
        return attend(_core.call, graph._operands().values(), how, operands, key)[0]

    def draw_key(self, caller: str, like: Array) -> Array:
        """A new key for ops on `like`, in a library whose custom is a global generator."""
        raise TypeError(f"{caller}: dropout needs a key")


NUMPY = Backend()
BACKENDS = [NUMPY]
"""Those loaded so far. Each framework's module adds its own."""

_MODULES = {"torch": "hopkit.torch", "cupy": "hopkit._cupy", "jax": "hopkit.jax"}


def _has_jax() -> bool:
    """Whether the program has imported a JAX with the FFI that hopkit.jax needs."""
    return hasattr(sys.modules.get("jax"), "ffi")


def _load_backends(*frameworks: str) -> None:
    for framework in frameworks:
        if sys.modules.get(framework):
            importlib.import_module(_MODULES[framework])


def backend_of(value: object) -> Backend | None:
    """The backend that owns `value`, or None if it is no array."""
    for backend in BACKENDS:
        if backend.owns(value):
            return backend
    library = library_of(type(value))
    if library is None:
        return None
    _load_backends(type(library).__module__.removeprefix("hopkit._"))
    return next(backend for backend in BACKENDS if backend.owns(value))


def destination(current: Backend, where: Any) -> tuple[Backend, Any]:
    """The library and the device that `Graph.to(where)` means."""
    if not isinstance(where, (str, int)):
        if backend := backend_of(where):
            return backend, backend.device(where)
        _load_backends(*_MODULES)
        for backend in BACKENDS:
            if backend.is_device(where):
                return backend, where
        raise TypeError(f"to: got a {type(where).__name__}; needs a device, its name or an array")
    if current is NUMPY and where != "cpu":
        _load_backends("torch", "cupy")
        by_name = {backend.name: backend for backend in BACKENDS}
        return by_name.get("PyTorch") or by_name.get("CuPy") or NUMPY, where
    return (NUMPY if current.name == "CuPy" and where == "cpu" else current), where


def _as_guest(caller: str, name: str, value: object) -> Array:
    """A list, a tuple or a range of numbers, as a NumPy array."""
    if not isinstance(value, (list, tuple, range)):
        raise TypeError(f"{caller}: {name} is a {type(value).__name__}; must be an array")
    if len(value) and backend_of(value[0]) not in (None, NUMPY):
        raise TypeError(f"{caller}: {name} is a sequence of arrays; stack them into one")
    return numpy.asarray(value, dtype=None if len(value) else numpy.int64)


def unite(caller: str, arrays: dict[str, Array]) -> tuple[Backend, Any, list[Array]]:
    """Brings a call's arrays into one library: NumPy's and lists join the first framework's.

    Gives that library's backend, the array that decided it, and the arrays in order. None stays.
    """
    host, leader, leader_name = NUMPY, None, ""
    found = []
    for name, value in arrays.items():
        backend = None if value is None else backend_of(value)
        if value is not None and backend is None:
            backend, value = NUMPY, _as_guest(caller, name, value)
        if backend is not None and backend is not NUMPY and backend is not host:
            if host is not NUMPY:
                raise TypeError(
                    f"{caller}: {name} is from {backend.name}, but {leader_name} is from "
                    f"{host.name}; two frameworks cannot share a call"
                )
            host, leader, leader_name = backend, value, name
        found.append((value, backend))
    guests_move = host is not NUMPY
    united = [
        host.place(value, host.device(leader)) if guests_move and backend is NUMPY else value
        for value, backend in found
    ]
    return host, leader, united
