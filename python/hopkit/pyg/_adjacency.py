"""PyG's forms of a graph, read alike and converted to a Graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

import hopkit
from hopkit import Graph
from hopkit._messages import Reduce
from hopkit.pyg._coverage import require, require_values
from hopkit.pyg._kept import kept_with
from hopkit.pyg._state import SETTINGS
from hopkit.torch._backend import for_training, unobserved

T = TypeVar("T")
Shape = tuple[int, int]
"""The numbers of destinations and of sources."""


class Adjacency:
    """An `edge_index`, an EdgeIndex, a sparse tensor of torch's, or a SparseTensor."""

    def __init__(self, given: Any, flow: str, beside: Tensor) -> None:
        self._given, self._is_reversed = given, flow == "target_to_source"
        self.is_matrix = isinstance(given, SparseTensor) or (
            isinstance(given, Tensor) and given.layout != torch.strided
        )
        self._layout = getattr(given, "layout", torch.sparse_csr)
        self._ids = self._ids_of_matrix() if self.is_matrix else self._ids_of_list()
        require(all(ids.device == beside.device for ids in self._ids), "device")

    def _ids_of_list(self) -> tuple[Tensor, ...]:
        ids = self._given.as_tensor() if type(self._given) is EdgeIndex else self._given
        require(type(ids) in (Tensor, torch.nn.Parameter), "tensor type")
        require(ids.dtype in (torch.int32, torch.int64) and ids.ndim == 2, "edge_index")
        require(len(ids) == 2, "edge_index")
        return (ids,)

    def _ids_of_matrix(self) -> tuple[Tensor, ...]:
        matrix = self._given
        require(not self._is_reversed, "flow")
        if isinstance(matrix, SparseTensor):
            require(matrix.dim() == 2, "sparse layout")
            return tuple(matrix.csr()[:2])
        require(matrix.ndim == 2 and matrix.dense_dim() == 0, "sparse layout")
        if self._layout == torch.sparse_coo:
            return (matrix._indices(),)
        if self._layout == torch.sparse_csr:
            return matrix.crow_indices(), matrix.col_indices()
        require(self._layout == torch.sparse_csc, "sparse layout")
        return matrix.ccol_indices(), matrix.row_indices()

    def values(self) -> Tensor | None:
        """A matrix's values, by edge id."""
        if isinstance(self._given, SparseTensor):
            return self._given.storage.value()
        return (self._given.coalesce() if self._given.is_sparse else self._given).values()

    def ends(self) -> tuple[Tensor, Tensor]:
        """The destination and the source of each edge."""
        if not self.is_matrix:
            first, second = self._ids[0]
            return (first, second) if self._is_reversed else (second, first)
        if self._layout == torch.sparse_coo:
            rows, cols = self._given.detach().coalesce().indices()
            return rows, cols
        offsets, minor = self._ids
        major = torch.repeat_interleave(offsets.diff(), output_size=len(minor))
        return (major, minor) if self._layout == torch.sparse_csr else (minor, major)

    def graph(self, shape: Shape) -> Graph:
        return self.memo((shape, self._is_reversed), lambda: self.convert(shape))

    def memo(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make()` gives, kept for as long as the adjacency lives and is unchanged."""
        with unobserved():
            kept = kept_with(self._given, self._ids)
            if key not in kept:
                kept[key] = make()
        value: T = kept[key]
        return value

    def convert(self, shape: Shape) -> Graph:
        graph = convert(*self.ends(), shape)
        return (
            graph.in_slot_order() if self.is_matrix and self._layout != torch.sparse_csc else graph
        )


def convert(rows: Tensor, cols: Tensor, shape: Shape) -> Graph:
    """With the narrowest ids that fit. A bad id is left for PyG to report."""
    if len(rows):
        least, *most = torch.stack(
            [torch.minimum(rows.min(), cols.min()), rows.max(), cols.max()]
        ).tolist()
        require(least >= 0 and most[0] < shape[0] and most[1] < shape[1], "id out of range")
    dtype = torch.int32 if max(len(rows), *shape) < 2**31 else torch.int64
    graph = for_training(
        Graph.from_coo, rows.to(dtype), cols.to(dtype), *shape, check=False
    )._planned(SETTINGS.effort)
    if rows.is_cuda:  # its later users may be on other streams
        torch.cuda.current_stream(rows.device).synchronize()
    return graph


def shape_of(layer: Any, given: Any, size: Any, sources: Tensor, targets: Any) -> Shape:
    """The sizes that PyG would settle on. Those that disagree are left for it to report."""
    of_sources, of_targets = layer._check_input(given, size)
    num_cols = sources.size(layer.node_dim)
    num_rows = targets.size(layer.node_dim) if isinstance(targets, Tensor) else of_targets
    require(of_sources in (None, num_cols) and of_targets in (None, num_rows), "size")
    num_rows = num_cols if num_rows is None else int(num_rows)
    is_one_set = num_rows == num_cols and (targets is None or targets is sources)
    require(layer.flow == "source_to_target" or is_one_set, "flow")
    return num_rows, num_cols


def require_weights(w: Tensor | None, x: Tensor, axis: int) -> None:
    """PyG lays a weight along the last axis but one."""
    if w is not None:
        require_values(w, beside=x)
        require(x.ndim >= 2 and axis % x.ndim == x.ndim - 2, "node_dim")


def weights_for(given: Any, w: Tensor | None, x: Tensor) -> Tensor | None:
    """A SparseTensor's values take the type of the features."""
    return w.to(x.dtype) if w is not None and isinstance(given, SparseTensor) else w


def aggregate(graph: Graph, x: Tensor, w: Tensor | None, reduce: Reduce, axis: int) -> Tensor:
    """hopkit.spmm along `axis`, in the type of torch's `w * x`."""
    if w is not None and w.dtype != x.dtype:
        dtype = torch.promote_types(w.dtype, x.dtype)
        x, w = x.to(dtype), w.to(dtype)
    with torch._C._DisableAutocast():
        if axis % x.ndim == 0:
            return hopkit.spmm(graph, x, w, reduce=reduce)
        return (
            hopkit.spmm(graph, x.movedim(axis, 0), w, reduce=reduce).movedim(0, axis).contiguous()
        )
