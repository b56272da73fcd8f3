"""What the C module looks up by name: its value types, and the conversions off its fast path."""

import importlib
import operator
import os
import struct
import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy

from hopkit._library import Library
from hopkit._numpy import LIBRARY as NUMPY

# Symbolic links are not followed: a build tree links the package's files in from several places.
LIBRARY_PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "libhopkit.so")
DEFAULT_ARRAY_TYPE = numpy.ndarray

# Each framework's array types. Its hooks are in the module hopkit._<framework>.
_ARRAY_TYPES = (("torch", "Tensor"), ("cupy", "ndarray"), ("jax", "Array"), ("jax.core", "Tracer"))


class Results(SimpleNamespace):
    """What a call gave: one attribute per result of the op, None where it was not produced.

    It is not a tuple, because ops may gain results. vars() gives them all, in the op's order.
    """

    __module__ = "hopkit"
    __slots__ = ()


class TensorSpec(NamedTuple):
    """A tensor without data. In a result, an extent of -1 is one that the data would decide."""

    shape: tuple[int, ...]
    dtype: str


def library_of(kind: type) -> Library | None:
    """The library whose arrays have this type, if any.

    A framework that has not been imported can have made no array, so none is imported here.
    """
    for module, name in _ARRAY_TYPES:
        base = getattr(sys.modules.get(module), name, None)
        if base is not None and issubclass(kind, base):
            library: Library = importlib.import_module(f"hopkit._{module.split('.')[0]}").LIBRARY
            return library
    return NUMPY if issubclass(kind, numpy.ndarray) else None


def is_out_of_memory(error: BaseException) -> bool:
    """Whether that is why an allocator failed. torch's CPU allocator says so only in words."""
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and "memory" in str(error)
    )


def number_of(value: Any) -> bool | int | float | None:
    """The number in a NumPy scalar, an array without axes or an integer-like object."""
    if hasattr(value, "ndim"):
        number = value.item() if value.ndim == 0 and hasattr(value, "item") else None
        return number if isinstance(number, (int, float)) else None
    return operator.index(value) if hasattr(value, "__index__") else None


def packed_spec_of(value: Any) -> tuple[bytes, str] | None:
    """The extents, as int64s, and the dtype's name of anything that has both."""
    if isinstance(value, numpy.generic) or not (
        hasattr(value, "shape") and hasattr(value, "dtype")
    ):
        return None
    if str(value.dtype).startswith("key<"):
        value = importlib.import_module("hopkit._jax").spec_of_key_data(value)
    try:
        extents = struct.pack(f"{len(value.shape)}q", *value.shape)
    except struct.error:
        raise ValueError(f"the shape {value.shape} is not made of int64s") from None
    dtype = numpy.dtype(value.dtype) if isinstance(value.dtype, type) else value.dtype
    return extents, str(dtype).removeprefix("torch.")
