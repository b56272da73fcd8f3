"""Any op, as a function that JAX can trace."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from hopkit import _core
from hopkit._jax import holds_tracer
from hopkit._library import Array
from hopkit._schema import schema
from hopkit._support import Results, TensorSpec
from hopkit.jax import _batching, _operands
from hopkit.jax._handler import Scalar, custom_call

Tensors = dict[str, Array]


def call(name: str, /, *args: Any, **kwargs: Any) -> Results:
    """Runs an op as hopkit.call does, but through XLA, and so also under jit and vmap.

    NumPy arrays may stand for JAX's. Numbers and strings must be static, except for a key. An op
    whose results' length depends on the data needs its capacities to be traced. No gradient flows
    through a call; hopkit.spmm and the other functions that pass messages have them.

    >>> import jax, hopkit.jax, numpy as np
    >>> local = jax.jit(lambda ids: hopkit.jax.call("partition.to_local", ids, num_parts=2).out)
    >>> local(np.array([4, 7])).tolist()
    [2, 3]
    """
    tensors, scalars = _operands.split(name, _operands.bind(name, args, kwargs))
    specs = vars(_core.infer(name, **tensors, **scalars))
    is_static = all(
        spec is None or (isinstance(spec, TensorSpec) and -1 not in spec.shape)
        for spec in specs.values()
    )
    is_traced = holds_tracer(tensors)
    if is_traced and not is_static:
        _refuse_open_lengths(name, scalars)
    # A check has no result that could carry its error, so it is better made at once.
    if not is_traced and not (is_static and specs):
        return _call_directly(name, tensors, scalars)
    tensors = _operands.vary_with(tensors, tensors)
    outputs = _operands.vary_with(_compiled(name, **scalars)(tensors), tensors)
    return Results(**{key: outputs.get(key) for key in specs})


def _refuse_open_lengths(name: str, scalars: Mapping[str, Scalar]) -> NoReturn:
    names = (parameter.name for parameter in schema(name).params)
    missing = [key for key in names if key.endswith("capacity") and key not in scalars]
    remedy = f"give {' and '.join(missing)}" if missing else "give sizes as Python integers"
    raise ValueError(
        f"{name}: the length of a result depends on the data, but under jit and vmap "
        f"it must be known beforehand; {remedy}"
    )


def _call_directly(name: str, tensors: Tensors, scalars: Mapping[str, Scalar]) -> Results:
    """Outside XLA, on the device that XLA would choose."""
    arrays = (array for array in tensors.values() if isinstance(array, jax.Array))
    device = next((next(iter(array.devices())) for array in arrays if array.committed), None)
    with jax.ensure_compile_time_eval():
        return _core.call(name, **jax.device_put(tensors, device), **scalars)


@functools.lru_cache(maxsize=1024)
def _compiled(name: str, /, **scalars: Scalar) -> Callable[[Tensors], Tensors]:
    """The op with its numbers and strings fixed."""

    def specs_of(tensors: Tensors) -> dict[str, TensorSpec]:
        specs = vars(_core.infer(name, **tensors, **scalars))
        return {key: spec for key, spec in specs.items() if spec is not None}

    def plain(tensors: Tensors) -> Tensors:
        outputs = custom_call(name, tensors, scalars, specs_of(tensors))
        if any(array.dtype == jnp.int64 for array in tensors.values()):
            return outputs
        # With x64 off nothing could compute with a count that is always int64, and it fits.
        canonical = jax.dtypes.canonicalize_dtype
        return {
            key: array.astype(canonical(array.dtype)) if array.dtype == jnp.int64 else array
            for key, array in outputs.items()
        }

    def over_batch(
        size: int, flags: list[dict[str, bool]], tensors: Tensors
    ) -> tuple[Tensors, dict[str, bool]]:
        batched = {key for key in tensors if flags[0][key]}
        folded = _batching.fold(name, tensors, batched, size)
        if folded is None:
            axes = {key: 0 if key in batched else None for key in tensors}
            outputs = jax.vmap(plain, (axes,))(tensors)
        else:
            specs = specs_of(
                {
                    key: TensorSpec(array.shape[key in batched :], array.dtype)
                    for key, array in tensors.items()
                }
            )
            outputs = {
                key: _batching.unfold(array, size, specs[key].shape)
                for key, array in batchable(folded).items()
            }
        return outputs, dict.fromkeys(outputs, True)

    def refuse_gradient(*_: object) -> NoReturn:
        raise TypeError(
            f"{name} has no gradient when called by name; use hopkit.spmm or another typed "
            "function, or pass its arguments through jax.lax.stop_gradient"
        )

    batchable = jax.custom_batching.custom_vmap(plain)
    batchable.def_vmap(over_batch)
    guarded = jax.custom_jvp(batchable)
    guarded.defjvp(refuse_gradient)
    compiled: Callable[[Tensors], Tensors] = jax.jit(guarded, inline=True)
    return compiled
