"""Turns the arguments of a call into XLA's operands and attributes."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy

from hopkit import _core
from hopkit._jax import is_traced
from hopkit._library import Array
from hopkit._numpy import LIBRARY as NUMPY
from hopkit._schema import Parameter, schema
from hopkit._support import number_of
from hopkit.jax._handler import Scalar

_KEYS = ("key", "key2")


def from_numpy(array: Array, name: str) -> Array:
    """A NumPy array in the dtype that JAX gives it. JAX itself would let large ids wrap around."""
    array = NUMPY.resolve(array, written=False)
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype != array.dtype and dtype.kind in "iu" and array.size:
        limits = numpy.iinfo(dtype)
        if array.min() < limits.min or array.max() > limits.max:
            raise ValueError(f"{name} has values that do not fit {dtype}; set jax_enable_x64")
    return numpy.asarray(array, dtype)


def key_bits(key: Any) -> Any:
    """A key as uint32[2], so that a new one compiles nothing. What is no key is left as it is."""
    if isinstance(key, jax.Array):
        with jax.ensure_compile_time_eval():
            if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
                return jax.random.key_data(key)
            if key.shape == () and key.dtype == jnp.int32:  # what jit makes of an integer
                return jnp.stack([key, key >> 31]).astype(jnp.uint32)
    elif isinstance(key, numpy.ndarray):
        if key.size == 1 and key.dtype in (numpy.int64, numpy.uint64):
            return key.reshape(1).view(numpy.uint32)
    elif type(number := number_of(key)) is int and -(2**63) <= number < 2**64:
        return numpy.array([number % 2**64], numpy.uint64).view(numpy.uint32)
    return key


@functools.cache
def _parameters(name: str) -> dict[str, Parameter]:
    return {parameter.name: parameter for parameter in schema(name).params}


def bind(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that are given, by name."""
    parameters = _parameters(name)
    named = dict(zip(parameters, args, strict=False)) | dict(kwargs)
    if len(named) < len(args) + len(kwargs) or not named.keys() <= parameters.keys():
        _core.infer(name, *args, **kwargs)  # raises, unless the stray ones are destinations
        raise ValueError(f"{name}: JAX arrays are read-only, so a result takes no destination")
    return {key: value for key, value in named.items() if value is not None}


def _scalar(value: Any, name: str) -> Any:
    if is_traced(value):
        raise TypeError(f"{name} is traced; must be a Python value, or static under jit")
    if isinstance(value, str):
        return str(value)
    number = number_of(value)
    return value if number is None else number


def split(name: str, arguments: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, Scalar]]:
    """The tensors and the rest. Whether they suit the op is for the plugin to say."""
    parameters = _parameters(name)
    tensors, scalars = {}, {}
    for key, given in arguments.items():
        value = key_bits(given) if key in _KEYS else given
        takes_tensor = "tensor" in parameters[key].kinds
        if takes_tensor and isinstance(value, jax.Array):
            tensors[key] = value
        elif takes_tensor and isinstance(value, numpy.ndarray):
            tensors[key] = from_numpy(value, f"{name}: {key}")
        elif takes_tensor and getattr(value, "ndim", 0) > 0:
            kind = type(value).__name__
            raise TypeError(f"{name}: {key} is a {kind}; must be an array of JAX or NumPy")
        else:
            scalars[key] = _scalar(value, f"{name}: {key}")
    return tensors, scalars


def vary_with(arrays: Any, others: Any) -> Any:
    """Under shard_map: `arrays`, typed as differing between devices wherever any `others` do."""

    def axes_of(array: Array) -> frozenset[str]:
        axes: frozenset[str] = jax.typeof(array).manual_axis_type.varying
        return axes

    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    axes = frozenset().union(*map(axes_of, jax.tree.leaves(others)))
    return jax.tree.map(
        lambda array: jax.lax.pcast(array, tuple(sorted(axes - axes_of(array))), to="varying"),
        arrays,
    )
