"""One small call to each family of ops, with a known answer."""

from collections.abc import Callable

import numpy

import hopkit
from hopkit._graph import Graph
from hopkit._library import Array

_KEY = 7
_SEEDS = numpy.array([3, 0])
_WEIGHTS = numpy.array([1, 1, 5, 5, 2, 2], numpy.float32)


def path() -> Graph:
    """0 - 1 - 2 - 3, with each edge in both directions."""
    return Graph.from_csr(numpy.array([0, 1, 3, 5, 6]), numpy.array([1, 0, 2, 1, 3, 2]))


def _weighted_sums(graph: Graph) -> Array:
    return hopkit.spmm(graph, numpy.array([1, 2, 4, 8], numpy.float32), _WEIGHTS)


def _sampled_sources(graph: Graph) -> Array:
    return hopkit.sample_labor(graph, _SEEDS, fanout=2, key=_KEY).cols


def _most_visited(graph: Graph) -> Array:
    return hopkit.pinsage_neighbors(graph, _SEEDS, _KEY, num_walks=8, num_traversals=1, k=2).src


def _clusters(graph: Graph) -> Array:
    return hopkit.match(graph, _KEY, _WEIGHTS).labels


def _even_ids_first(graph: Graph) -> Array:
    return hopkit.partition(graph.indices, num_parts=2).perm


# Each family's call on `path()`, and its answer.
FAMILIES: dict[str, tuple[Callable[[Graph], Array], list[int]]] = {
    "message passing": (_weighted_sums, [2, 21, 26, 8]),
    "sampling": (_sampled_sources, [2, 1]),
    "walks": (_most_visited, [2, 1]),
    "coarsening": (_clusters, [0, 1, 1, 2]),
    "partition maps": (_even_ids_first, [1, 2, 5, 0, 3, 4]),
}


def flaw(family: str, device: str) -> str | None:
    """What is wrong with `family` on `device`, if anything."""
    run, expected = FAMILIES[family]
    try:
        found = run(path().to(device)).tolist()
        hopkit.check()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None if found == expected else f"gave {found}, not {expected}"
