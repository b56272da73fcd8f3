"""JAX arrays in hopkit.call, which bypasses XLA; hopkit.jax goes through it.

JAX shows neither its compute stream nor its allocator to an eager caller, and may reuse an input's
memory as soon as the call returns. So a call waits for its inputs and for its own kernels, and the
plugin allocates the results.
"""

import jax
import jax.dlpack
import jax.experimental
import numpy

from hopkit._graph import Graph
from hopkit._library import Array, Library, Producer

_enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64


def put_like(values: Array, like: Array) -> Array:
    """A NumPy array on the device of `like`, with its dtype kept."""
    (device,) = like.devices()
    with _enable_x64(True):
        return jax.device_put(values, device)


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def holds_tracer(value: object) -> bool:
    """Whether an array, a Graph or a pytree of them belongs to a trace, and so dies with it."""
    # Flattening a Graph would transpose it.
    for leaf in jax.tree_util.tree_leaves(value, is_leaf=lambda node: isinstance(node, Graph)):
        if any(map(is_traced, leaf._structure().values() if isinstance(leaf, Graph) else [leaf])):
            return True
    return False


def spec_of_key_data(key: Array) -> Array:
    """The shape and dtype of the bits in a jax.random.key, or in what stands for one."""
    return jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(key.shape, key.dtype))


class Jax(Library):
    name = "JAX"
    lends_results = False

    def resolve(self, array: Array, written: bool) -> Array:
        if is_traced(array):
            raise TypeError("a traced array has no data; under jit and vmap use hopkit.jax.call")
        if written:
            raise ValueError("JAX arrays are read-only; a destination must be writable")
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        return jax.random.key_data(array) if is_key else array

    def export(self, array: Array) -> object:
        return array.block_until_ready().__dlpack__()

    def compact(self, array: Array) -> Array:
        # Only an array with a custom layout gets here, and a copy on the device would keep that.
        return put_like(numpy.array(array, order="C"), array)

    def from_dlpack(self, producer: Producer) -> Array:
        # By default JAX would narrow a 64-bit result without a word.
        with _enable_x64(True):
            return jax.dlpack.from_dlpack(producer)


LIBRARY = Jax()
