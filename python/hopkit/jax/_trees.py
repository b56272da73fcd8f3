"""Makes pytrees of Graph and of the ops' results.

A graph that is passed to jit arrives as tracers, on which nothing can be kept. So its leaves are
its own arrays and those of its transpose, which a backward pass then finds ready. They are the same
whether or not the transpose had been made, or jit would compile twice and scan refuse the carry.
For that reason too, a quick plan is no leaf. A thorough one is.
"""

import dataclasses
from collections.abc import Sequence

import jax
import numpy

from hopkit._backend import NUMPY
from hopkit._clusters import Contraction, Matching
from hopkit._graph import _TRANSPOSE, Effort, Graph
from hopkit._library import Array
from hopkit._parts import Routing
from hopkit._sampling import Block, Compaction, Neighbors, Sample
from hopkit._support import Results
from hopkit.jax._backend import BACKEND
from hopkit.jax._edges import REVERSE

# The number of columns and the plan's effort, of a graph and of its transpose.
_Static = tuple[tuple[int, Effort], ...]


def _leaves(graph: Graph) -> tuple[Array, ...]:
    return *graph._structure().values(), graph._plan if graph._effort == "thorough" else None


def _flatten(graph: Graph) -> tuple[Sequence[Array], _Static]:
    is_from_leaves = REVERSE in graph._memo
    if graph._backend is not BACKEND and not is_from_leaves:
        graph = graph._copy_in(BACKEND, None)
    transpose = graph.transpose()
    static = tuple((each.num_cols, each._effort) for each in (graph, transpose))
    return (*_leaves(graph), *_leaves(transpose)), static


def _unflatten(static: _Static, leaves: Sequence[Array]) -> Graph:
    """JAX also passes leaves that are no arrays, and stacks of arrays, so none is looked into."""
    backend = NUMPY if isinstance(leaves[0], numpy.ndarray) else BACKEND
    graph, transpose = (
        Graph(backend, indptr, indices, edge_ids, num_cols, plan, effort)
        for (indptr, indices, edge_ids, plan), (num_cols, effort) in zip(
            (leaves[:4], leaves[4:]), static, strict=True
        )
    )
    graph._memo |= {_TRANSPOSE: transpose, REVERSE: transpose._operands()}
    transpose._memo[REVERSE] = graph._operands()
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
