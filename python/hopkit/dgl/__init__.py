"""hopkit as the backend of DGL on the CPU: call `enable()`, and leave the program as it is."""

import importlib

from hopkit._adapter import Counts
from hopkit.dgl._state import ADAPTER

__all__ = ["Counts", "counts", "disable", "enable", "is_enabled"]

# Each imports DGL, and has an `install`.
_PARTS = ("_csr", "_messages", "_autograd", "_labor", "_pinsage", "_matching", "_partition")


def enable(*, untested: bool = False) -> None:
    """Sends DGL's kernels in this process to hopkit. A second call does nothing.

    Raises RuntimeError for a version of DGL that hopkit is not tested with, unless `untested`.
    """
    try:
        import dgl
    except ImportError as error:
        raise ImportError(f"hopkit.dgl needs DGL, which cannot be imported: {error}") from error
    if dgl.backend.backend_name != "pytorch":
        raise RuntimeError(
            f"DGL's backend is {dgl.backend.backend_name}; hopkit.dgl needs DGLBACKEND=pytorch"
        )
    ADAPTER.enable(dgl.__version__, untested, _install)


def _install() -> None:
    for part in _PARTS:
        importlib.import_module(f"{__name__}.{part}").install()


def disable() -> None:
    """Gives DGL its own kernels back."""
    ADAPTER.disable()


def is_enabled() -> bool:
    """Whether `enable` is in effect."""
    return ADAPTER.is_enabled()


def counts(*, reset: bool = False) -> Counts:
    """This process's calls that hopkit served, and those that it passed on to DGL and why."""
    return ADAPTER.counts(reset)
