"""The few operations on vectors that NumPy, CuPy and torch spell differently."""

import importlib
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy

from hopkit._library import Array
from hopkit._support import library_of


class Vectors:
    """Works on NumPy arrays, and makes new ones where `like` is."""

    module = "numpy"

    def __init__(self, like: Array) -> None:
        self.like = like
        self.xp: Any = importlib.import_module(self.module)

    def scope(self) -> AbstractContextManager[object]:
        """What must be entered for the work to happen on the right device."""
        return nullcontext()

    def enter(self, array: Array) -> Array:
        """The caller's array as one to work on."""
        return array

    def leave(self, array: Array) -> Array:
        """A finished array as one of the caller's library."""
        return array

    def arange(self, count: int, dtype: Any) -> Array:
        return self.xp.arange(count, dtype=dtype)

    def cast(self, array: Array, dtype: Any) -> Array:
        return array.astype(dtype, copy=False)

    def by_slot(self, values: Array, indptr: Array) -> Array:
        """Each row's value, for each of its slots."""
        return values.repeat(self.xp.diff(indptr))


class _CuPy(Vectors):
    module = "cupy"

    def scope(self) -> AbstractContextManager[object]:
        device: AbstractContextManager[object] = self.like.device
        return device

    def by_slot(self, values: Array, indptr: Array) -> Array:
        slots = self.arange(int(indptr[-1]), indptr.dtype)
        return values[self.xp.searchsorted(indptr[1:], slots, side="right")]


class _Torch(Vectors):
    module = "torch"

    def arange(self, count: int, dtype: Any) -> Array:
        return self.xp.arange(count, dtype=dtype, device=self.like.device)

    def cast(self, array: Array, dtype: Any) -> Array:
        return array.to(dtype)

    def by_slot(self, values: Array, indptr: Array) -> Array:
        return values.repeat_interleave(indptr.diff())


class _Jax(Vectors):
    """Works in NumPy, since JAX would compile every operation anew for every length."""

    def enter(self, array: Array) -> Array:
        from hopkit._jax import LIBRARY

        return numpy.asarray(LIBRARY.resolve(array, written=False))

    def leave(self, array: Array) -> Array:
        from hopkit._jax import put_like

        return put_like(array, self.like)


def vectors_for(caller: str, **arrays: Array) -> Vectors:
    """For arrays of one library, which are named in the error if they are not."""
    libraries = {name: library_of(type(array)) for name, array in arrays.items()}
    first = next(iter(arrays))
    for name, library in libraries.items():
        if library is None:
            kind = type(arrays[name]).__name__
            raise TypeError(f"{caller}: {name} is a {kind}; must be an array")
        if library is not libraries[first]:
            raise TypeError(
                f"{caller}: {name} is from {library}; must be from {libraries[first]}, like {first}"
            )
    kinds = {"NumPy": Vectors, "CuPy": _CuPy, "PyTorch": _Torch, "JAX": _Jax}
    return kinds[str(libraries[first])](arrays[first])
