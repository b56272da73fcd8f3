"""hopkit on JAX arrays."""

from hopkit.jax import _backend  # noqa: F401
