"""JAX behind the typed API.

What follows from concrete ids alone is worked out at once, even under jit. So a graph that a
function closes over is checked, converted and transposed while it is traced, and never again.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from hopkit._backend import Backend
from hopkit._fused import Scoring
from hopkit._graph import Graph
from hopkit._jax import holds_tracer, is_traced
from hopkit._library import Array
from hopkit._support import Results
from hopkit.jax._attention import attention
from hopkit.jax._call import call
from hopkit.jax._edges import Edges
from hopkit.jax._operands import from_numpy

T = TypeVar("T")


def _keeping(dtype: Any) -> AbstractContextManager[object]:
    """With x64 off, JAX holds 64-bit arrays but narrows whatever it computes from them."""
    return jax.enable_x64(True) if jnp.dtype(dtype).itemsize == 8 else nullcontext()


def _at_once_unless_traced(value: object) -> AbstractContextManager[object]:
    return nullcontext() if holds_tracer(value) else jax.ensure_compile_time_eval()


class JaxBackend(Backend):
    name = "JAX"
    xp = jnp

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def device(self, array: Array) -> Any:
        """None, which leaves the choice to JAX, for an array that is traced or sharded."""
        devices = tuple(array.devices()) if self.owns(array) and self.is_eager(array) else ()
        return devices[0] if len(devices) == 1 else None

    def is_device(self, value: object) -> bool:
        return isinstance(value, jax.Device)

    def place(self, array: Array, device: Any) -> Array:
        if isinstance(device, int):
            device = jax.devices("cuda")[device]
        elif isinstance(device, str):
            kind, _, number = device.partition(":")
            device = jax.devices(kind)[int(number or 0)]
        if not self.owns(array):
            array = from_numpy(array, "an array")
        elif device is None or device == self.device(array):
            return array
        with _at_once_unless_traced(array), _keeping(array.dtype):
            return jax.device_put(array, device)

    @contextmanager
    def scope(self, like: Array) -> Iterator[None]:
        with _at_once_unless_traced(like), _keeping(like.dtype):
            yield

    def cut_short(self, plan: Array) -> Array:
        with jax.transfer_guard("allow"):
            return super().cut_short(plan)

    def cast(self, array: Array, dtype: Any) -> Array:
        with _keeping(dtype):
            return array.astype(dtype)

    def put(self, values: Array, places: Array) -> Array:
        with _keeping(values.dtype):
            return jnp.full(len(values) + 1, -1, values.dtype).at[places].set(values)[:-1]

    def is_eager(self, array: Array) -> bool:
        return not is_traced(array)

    def make_lasting(self, graph: Graph, make: Callable[[], T]) -> tuple[T, bool]:
        if holds_tracer(graph):
            return make(), False
        with jax.ensure_compile_time_eval():
            value = make()
        return value, not holds_tracer(value)

    def notice(self, graph: Graph) -> None:
        pass

    def call(self, name: str, **arguments: Any) -> Results:
        arguments = {
            key: jax.lax.stop_gradient(value) if is_traced(value) else value
            for key, value in arguments.items()
        }
        with _at_once_unless_traced(arguments):
            return call(name, **arguments)

    def spmm(
        self, graph: Graph, x: Array, w: Array, op: str | None, reduce: str, empty: str
    ) -> Array:
        return Edges(graph).spmm(x, w, op, reduce, empty)

    def sddmm(
        self, graph: Graph, lhs: Array, rhs: Array, op: str, lhs_target: str, rhs_target: str
    ) -> Array:
        return Edges(graph).sddmm(lhs, rhs, op, lhs_target, rhs_target)

    def edge_softmax(self, graph: Graph, scores: Array) -> Array:
        return Edges(graph).softmax(scores)

    def attention(self, graph: Graph, how: Scoring, operands: Sequence[Array], key: Any) -> Array:
        return attention(graph, how, operands, key)


BACKEND = JaxBackend()
