"""Each size in docs/limits.md is refused before any data is read, in the words given there."""

import mmap
from pathlib import Path

import numpy as np
import pytest

import hopkit

PAGE = (Path(__file__).parents[2] / "docs/limits.md").read_text()
NO_ROWS, NO_IDS = np.zeros(1, np.int32), np.zeros(0, np.int32)
WIDE = np.zeros((0, 2**30), np.float32)


def unreadable(count, dtype=np.int32):
    """Pages that take no memory, and that would end the process if they were touched."""
    pages = mmap.mmap(-1, count * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE, prot=0)
    return np.frombuffer(pages, dtype)


# The op, and a maker of its arguments.
CALLS = {
    "axes": ("spmm.csr", lambda: (NO_ROWS, NO_IDS, np.zeros((1,) * 9, np.float32))),
    "a row of messages": ("spmm.csr", lambda: (NO_ROWS, NO_IDS, WIDE)),
    "a row of operands": ("sddmm.csr", lambda: (NO_ROWS, NO_IDS, WIDE, WIDE)),
    "a row of values": ("attention.dot", lambda: (NO_ROWS, NO_IDS, *[WIDE[:, None]] * 3)),
    "rows of a gradient": (
        "spmm.csr.backward",
        lambda: (unreadable(2**30 + 1, np.float32), unreadable(2**30 + 1), 1),
    ),
    "rows": ("graph.coo_to_csr", lambda: (NO_IDS, NO_IDS, 2**48)),
    "columns": ("spmm.plan", lambda: (NO_ROWS, NO_IDS, 2**48)),
    "entries": ("graph.coo_to_csr", lambda: (unreadable(2**31), unreadable(2**31), 1)),
    "rows to transpose": ("graph.transpose", lambda: (unreadable(2**31 + 2), NO_IDS, 1)),
    "rows to match": ("coarsen.match", lambda: (unreadable(2**32 + 1), NO_IDS.astype(np.int64), 0)),
    "clusters": ("coarsen.contract", lambda: (NO_ROWS, NO_IDS, NO_IDS, 2**31)),
    "parts": ("partition.permutation", lambda: (NO_IDS, 2**31)),
    "ids to route": ("partition.permutation", lambda: (unreadable(2**31 + 1), 2)),
}


@pytest.mark.parametrize("limit", CALLS)
def test_is_refused_as_the_manual_says(limit):
    op, arguments = CALLS[limit]
    with pytest.raises(ValueError, match=op) as refusal:
        hopkit.call(op, *arguments())
    assert f"`{refusal.value}`" in PAGE
