"""Registers the C handler of python/xla, through which XLA runs every op."""

import atexit
import ctypes
import os
from collections.abc import Mapping
from typing import TypeAlias

import jax
import numpy

from hopkit import _core
from hopkit._library import Array
from hopkit._support import LIBRARY_PATH, TensorSpec

Scalar: TypeAlias = bool | int | float | str

TARGET = "hopkit"

# The types in which the handler reads attributes.
_ATTRIBUTE_TYPES: dict[type, type] = {bool: bool, int: numpy.int64, float: numpy.float64, str: str}

_marker = jax.jit(lambda value: value + 1)
_used = False


def custom_call(
    name: str,
    tensors: Mapping[str, Array],
    scalars: Mapping[str, Scalar],
    results: Mapping[str, TensorSpec],
) -> dict[str, Array]:
    """One op as one instruction of XLA. vmap makes a loop of it."""
    global _used
    _used = True
    outputs = jax.ffi.ffi_call(
        TARGET,
        [jax.ShapeDtypeStruct(*spec) for spec in results.values()],
        # XLA would drop a check, which has no result.
        has_side_effect=not results,
        vmap_method="sequential",
    )(
        *tensors.values(),
        hopkit_op=name,
        hopkit_tensors=" ".join([*tensors, *results]),
        **{key: _ATTRIBUTE_TYPES[type(value)](value) for key, value in scalars.items()},
    )
    return dict(zip(results, outputs, strict=True))


def _wait_for_gpus() -> None:
    """JAX cannot wait for a device, but each runs its programs in order: wait for one more."""
    if not _used:
        return
    with jax.ensure_compile_time_eval():
        gpus = [device for device in jax.local_devices() if device.platform == "gpu"]
        jax.block_until_ready([_marker(jax.device_put(numpy.int32(0), gpu)) for gpu in gpus])


def _wait_for_the_last_time() -> None:
    """JAX may shut down before hopkit's own check at exit, which must not start it again."""
    _core.bridge_to_xla(None)
    _wait_for_gpus()


def register() -> None:
    """Starts none of JAX's backends."""
    library = ctypes.CDLL(os.path.join(os.path.dirname(LIBRARY_PATH), "libhopkit_xla.so"))
    library.hopkit_xla_connect.restype = None
    library.hopkit_xla_connect(ctypes.c_void_p(_core.bridge_to_xla(_wait_for_gpus)))
    for platform, handler in (("cpu", library.hopkit_xla_cpu), ("CUDA", library.hopkit_xla_cuda)):
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform=platform)
    atexit.register(_wait_for_the_last_time)
