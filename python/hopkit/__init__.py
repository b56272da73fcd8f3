"""Graph-learning kernels for NumPy, PyTorch, CuPy and JAX arrays.

>>> graph = hopkit.Graph.from_csr(np.array([0, 2, 3]), np.array([0, 1, 0]))
>>> hopkit.spmm(graph, np.array([1.0, 3.0]), reduce="mean")
array([2., 1.])

`call` reaches any op of the plugin by name, and `schema` describes it. `load_plugin` adds a third
party's ops.
"""

import atexit
import importlib
import operator
import os

from hopkit import _core
from hopkit._attention import dot_attention, gat_attention
from hopkit._clusters import Contraction, Matching, contract, match
from hopkit._coarsen import Hierarchy, Level, coarsen
from hopkit._core import call, check, infer, ops
from hopkit._graph import Graph
from hopkit._messages import edge_softmax, sddmm, spmm
from hopkit._parts import Routing, partition, to_global, to_local
from hopkit._plugins import load_plugin
from hopkit._sampling import (
    Block,
    Compaction,
    Neighbors,
    Sample,
    compact,
    pinsage_neighbors,
    pinsage_select,
    random_walk,
    sample_block,
    sample_labor,
    sample_neighbors,
)
from hopkit._schema import Parameter, Schema, schema
from hopkit._support import LIBRARY_PATH, Results, TensorSpec

__all__ = [
    "Block",
    "Compaction",
    "Contraction",
    "Graph",
    "Hierarchy",
    "Level",
    "Matching",
    "Neighbors",
    "Parameter",
    "Results",
    "Routing",
    "Sample",
    "Schema",
    "TensorSpec",
    "call",
    "check",
    "coarsen",
    "compact",
    "contract",
    "dot_attention",
    "edge_softmax",
    "gat_attention",
    "get_num_threads",
    "include_path",
    "infer",
    "is_strict",
    "library_path",
    "load_plugin",
    "match",
    "ops",
    "partition",
    "pinsage_neighbors",
    "pinsage_select",
    "random_walk",
    "sample_block",
    "sample_labor",
    "sample_neighbors",
    "schema",
    "sddmm",
    "set_num_threads",
    "set_strict",
    "spmm",
    "to_global",
    "to_local",
]
__version__: str = _core.version


def __getattr__(name: str) -> object:
    """`hopkit.pyg.enable()` and its like need no import of their own."""
    if name not in ("dgl", "distributed", "jax", "pyg", "torch"):
        raise AttributeError(f"module 'hopkit' has no attribute {name!r}")
    return importlib.import_module(f"hopkit.{name}")


def library_path() -> str:
    """The plugin's file, for a host that wants to dlopen it."""
    return LIBRARY_PATH


def include_path() -> str:
    """The folder that holds hopkit/hopkit.h and dlpack/dlpack.h, to compile a plugin or a host."""
    return os.path.join(os.path.dirname(LIBRARY_PATH), "include")


def set_num_threads(n: int | None) -> None:
    """Sets the most CPU threads that a call in this process may use; None restores the default.

    A call on torch tensors also keeps within torch.get_num_threads(). Results do not depend on
    the number of threads.
    """
    if n is not None and not 1 <= operator.index(n) < 2**31:
        raise ValueError(f"n is {n}; must be a positive number of threads, or None")
    _core.configure(max_threads=n or 0)


def get_num_threads() -> int:
    """The bound given to set_num_threads, or else the plugin's default."""
    max_threads, _ = _core.configure()
    return max_threads or int(call("runtime.info").num_threads)


def set_strict(strict: bool) -> None:
    """Whether each CUDA call waits for its kernels, and so raises for its own bad data.

    Otherwise the error comes from a later call on that device, or from check(). A strict call
    cannot be captured in a CUDA graph. HOPKIT_STRICT=1 in the environment starts in strict mode.
    """
    _core.configure(strict=strict)


def is_strict() -> bool:
    """What set_strict last set."""
    _, strict = _core.configure()
    return strict


set_strict(os.environ.get("HOPKIT_STRICT", "") not in ("", "0"))
# Bad data in a program's last CUDA call would otherwise go unreported.
atexit.register(check)
