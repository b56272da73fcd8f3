"""CuPy arrays."""

from contextlib import AbstractContextManager
from typing import Any

import cupy

from hopkit._backend import BACKENDS, Backend
from hopkit._library import Allocator, Array, Library, Producer


class CuPy(Library):
    name = "CuPy"
    lends_scratch = True
    has_streams = True

    def resolve(self, array: Array, written: bool) -> Array:
        # CuPy's export divides strides by the item size without sign or remainder, so a reversed
        # view would arrive with a stride near 2**62.
        if array.flags.c_contiguous or all(
            stride >= 0 and stride % array.itemsize == 0 for stride in array.strides
        ):
            return array
        if written:
            raise ValueError("a destination's strides must be whole, positive numbers of elements")
        return self.compact(array)

    def export(self, array: Array) -> object:
        # -1 asks for no synchronisation: the call runs on CuPy's own current stream.
        return array.__dlpack__(stream=-1)

    def compact(self, array: Array) -> Array:
        with cupy.cuda.Device(array.device.id):
            return array.copy(order="C")

    def from_dlpack(self, producer: Producer) -> Array:
        return cupy.from_dlpack(producer)

    def allocator(self, dtype: str, device: int) -> Allocator:
        element = cupy.dtype(dtype)

        def empty(shape: tuple[int, ...]) -> Array:
            if cupy.cuda.runtime.getDevice() == device:
                return cupy.empty(shape, element)
            with cupy.cuda.Device(device):
                return cupy.empty(shape, element)

        return empty

    def stream(self, device: int) -> int:
        return int(cupy.cuda.get_current_stream(device).ptr)

    def synchronize(self, device: int) -> None:
        if not cupy.cuda.get_current_stream(device).is_capturing():
            cupy.cuda.Device(device).synchronize()


class CuPyBackend(Backend):
    name = "CuPy"
    xp = cupy

    def owns(self, value: object) -> bool:
        return isinstance(value, cupy.ndarray)

    def device(self, array: Array) -> Any:
        return array.device

    def is_device(self, value: object) -> bool:
        return isinstance(value, cupy.cuda.Device)

    def place(self, array: Array, device: Any) -> Array:
        if isinstance(device, str):
            kind, _, number = device.partition(":")
            if kind != "cuda":
                raise ValueError(f'to: the device is {device!r}; must be "cpu", "cuda" or "cuda:N"')
            device = int(number) if number else None
        with cupy.cuda.Device(device):
            return cupy.asarray(array)

    def to_numpy(self, array: Array) -> Array:
        return array.get()

    def scope(self, like: Array) -> AbstractContextManager[object]:
        device: AbstractContextManager[object] = like.device
        return device

    def is_eager(self, array: Array) -> bool:
        return not cupy.cuda.get_current_stream().is_capturing()


LIBRARY = CuPy()
BACKENDS.append(CuPyBackend())
