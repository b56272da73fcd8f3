"""JAX behind the typed API, outside jit."""

from typing import Any

import jax

from hopkit._backend import BACKENDS, Backend
from hopkit._library import Array


class JaxBackend(Backend):
    name = "JAX"
    xp = jax.numpy

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def device(self, array: Array) -> Any:
        return next(iter(array.devices())) if self.is_eager(array) else None

    def is_device(self, value: object) -> bool:
        return isinstance(value, jax.Device)

    def place(self, array: Array, device: Any) -> Array:
        if isinstance(device, str):
            kind, _, number = device.partition(":")
            device = jax.devices(kind)[int(number or 0)]
        return jax.device_put(array, device)

    def put(self, values: Array, places: Array) -> Array:
        return jax.numpy.full(len(values) + 1, -1, values.dtype).at[places].set(values)[:-1]

    def is_eager(self, array: Array) -> bool:
        return not isinstance(array, jax.core.Tracer)


BACKENDS.append(JaxBackend())
