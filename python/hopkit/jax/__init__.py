"""hopkit under jit, grad and vmap, through XLA's FFI; see docs/jax.md.

It is imported as soon as hopkit meets a JAX array, or makes a Graph after JAX was imported.
"""

from hopkit._backend import BACKENDS
from hopkit.jax import _handler, _trees
from hopkit.jax._backend import BACKEND
from hopkit.jax._call import call

__all__ = ["call"]

_handler.register()
_trees.register()
BACKENDS.append(BACKEND)
