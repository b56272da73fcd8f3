"""Makes pytrees of Graph and of the ops' results.

A graph that is passed to jit arrives as tracers, on which nothing can be kept. So its leaves are
its own arrays and those of its transpose, which a backward pass then finds ready. They are the same
whether or not the transpose had been made, or jit would compile twice and scan refuse the carry.
"""

import dataclasses
from collections.abc import Sequence

import jax
import numpy

from hopkit._backend import NUMPY
from hopkit._clusters import Contraction, Matching
from hopkit._graph import _TRANSPOSE, Graph
from hopkit._library import Array
from hopkit._parts import Routing
from hopkit._sampling import Block, Compaction, Neighbors, Sample
from hopkit._support import Results
from hopkit.jax._backend import BACKEND
from hopkit.jax._edges import REVERSE


def _flatten(graph: Graph) -> tuple[Sequence[Array], tuple[int, int]]:
    is_from_leaves = REVERSE in graph._memo
    if graph._backend is not BACKEND and not is_from_leaves:
        graph = graph._copy_in(BACKEND, None)
    transpose = graph.transpose()
    arrays = (*graph._structure().values(), *transpose._structure().values())
    return arrays, (graph.num_cols, transpose.num_cols)


def _unflatten(sizes: tuple[int, int], leaves: Sequence[Array]) -> Graph:
    """JAX also passes leaves that are no arrays, and stacks of arrays, so none is looked into."""
    backend = NUMPY if isinstance(leaves[0], numpy.ndarray) else BACKEND
    graph = Graph(backend, leaves[0], leaves[1], leaves[2], sizes[0])
    transpose = Graph(backend, leaves[3], leaves[4], leaves[5], sizes[1])
    graph._memo |= {_TRANSPOSE: transpose, REVERSE: transpose._structure()}
    transpose._memo[REVERSE] = graph._structure()
    return graph


def register() -> None:
    jax.tree_util.register_pytree_node(Graph, _flatten, _unflatten)
    jax.tree_util.register_pytree_node(
        Results,
        lambda results: (tuple(vars(results).values()), tuple(vars(results))),
        lambda names, values: Results(**dict(zip(names, values, strict=True))),
    )
    for kind in (Block, Compaction, Contraction, Matching, Neighbors, Routing, Sample):
        fields = [field.name for field in dataclasses.fields(kind)]
        jax.tree_util.register_dataclass(kind, data_fields=fields, meta_fields=[])
