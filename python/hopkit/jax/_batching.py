"""vmap over the values on one graph, as one call: the batch becomes the first feature axis.

For attention it becomes more heads.
"""

from collections.abc import Mapping, Set
from typing import NamedTuple

import jax.numpy as jnp

from hopkit._library import Array

_MAX_AXES = 8


class _Features(NamedTuple):
    """The parameters of an op that have feature axes."""

    names: frozenset[str]
    broadcast: bool
    """They broadcast against each other. Otherwise they must have one shape."""


_FEATURES = {
    "spmm.csr": _Features(frozenset({"x", "w"}), broadcast=True),
    "spmm.coo": _Features(frozenset({"x", "w"}), broadcast=True),
    "sddmm.csr": _Features(frozenset({"lhs", "rhs"}), broadcast=True),
    "spmm.csr.backward": _Features(frozenset({"grad", "arg"}), broadcast=False),
    "softmax.edges": _Features(frozenset({"scores"}), broadcast=False),
    "softmax.edges.backward": _Features(frozenset({"y", "grad"}), broadcast=False),
}
_WITH_HEADS = {
    "attention.gat": {"x", "src_scores", "dst_scores"},
    "attention.gat.backward": {
        "x",
        "src_scores",
        "dst_scores",
        "out",
        "log_sum",
        "tangent",
        "grad",
    },
    "attention.dot": {"q", "k", "v"},
    "attention.dot.backward": {"q", "k", "v", "out", "log_sum", "grad"},
}


def _fold_into_heads(
    names: Set[str], tensors: Mapping[str, Array], batched: Set[str], batch_size: int
) -> dict[str, Array] | None:
    if "key" in tensors or not batched <= names:  # dropout would tell the new heads apart
        return None
    folded = dict(tensors)
    for key in names:
        num_nodes, heads, *width = shape = tensors[key].shape[key in batched :]
        stack = jnp.broadcast_to(tensors[key], (batch_size, *shape))
        folded[key] = stack.swapaxes(0, 1).reshape(num_nodes, batch_size * heads, *width)
    return folded


def fold(
    name: str, tensors: Mapping[str, Array], batched: Set[str], batch_size: int
) -> dict[str, Array] | None:
    """The tensors of one call that serves the whole batch, or None if there is no such call.

    Those named in `batched` come with the batch as their first axis.
    """
    if name in _WITH_HEADS:
        return _fold_into_heads(_WITH_HEADS[name], tensors, batched, batch_size)
    features = _FEATURES.get(name)
    if features is None or not batched <= features.names:
        return None
    stacks = {
        key: array if key in batched else array[None]
        for key, array in tensors.items()
        if key in features.names
    }
    # A dot product takes the last axis, so that must never be the batch.
    num_axes = max(3, *(stack.ndim for stack in stacks.values()))
    if num_axes > _MAX_AXES:
        return None
    folded = dict(tensors)
    for key, stack in stacks.items():
        whole = (
            stack if features.broadcast else jnp.broadcast_to(stack, (batch_size, *stack.shape[1:]))
        )
        folded[key] = jnp.expand_dims(whole.swapaxes(0, 1), range(2, 2 + num_axes - stack.ndim))
    return folded


def unfold(result: Array, batch_size: int, shape: tuple[int, ...]) -> Array:
    """A result of the folded call, as a stack of results of `shape`."""
    return result.reshape(shape[0], batch_size, *shape[1:]).swapaxes(0, 1)
