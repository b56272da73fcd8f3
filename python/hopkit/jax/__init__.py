"""hopkit's ops under jit, grad and vmap, through XLA's FFI."""

from hopkit.jax import _handler, _trees
from hopkit.jax._call import call

__all__ = ["call"]

_handler.register()
_trees.register()
