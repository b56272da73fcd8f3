"""Graph convolutions, with the mathematics, defaults and parameter names of PyTorch Geometric's.

Each is called as `layer(graph, x, w=None)`. `x` has a row for each of the graph's columns, and the
destinations are the first of them, as in a whole graph and in a sampled block. `w` has a weight for
each edge.

Values move between nodes and edges only through hopkit's ops: the gradients of torch's indexing
are summed with atomics, in an order that changes from run to run.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

import hopkit
from hopkit import Graph
from hopkit._graph import meet
from hopkit._messages import Reduce
from hopkit.torch._constants import Constant
from hopkit.torch._scores import with_node_scores


class SparseFeatures(NamedTuple):
    """Features such as bags of words, which a convolution takes in place of a dense `x`."""

    graph: Graph
    """Row v lists the features that node v has."""
    values: Tensor | None = None
    """The value of each entry; by default 1."""


Features: TypeAlias = Tensor | SparseFeatures


class GCNConv(nn.Module):
    """`D^-1/2 (A + I) D^-1/2 x W + b`, where D holds the rows' sums (Kipf and Welling, 2017).

    The matrix is that of `gcn_norm`. With `normalize=False` it is A alone.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if add_self_loops and not normalize:
            raise ValueError("add_self_loops needs normalize; use graph.with_self_loops() instead")
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.normalize = normalize
        self.lin = nn.Linear(in_channels, out_channels, bias=False)
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.lin.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, graph: Graph, x: Features, w: Tensor | None = None) -> Tensor:
        graph, w = _checked(graph, x, w, self.lin)
        if self.normalize:
            graph, w = _normalised(graph, w, self.add_self_loops, _weight_type(self.lin))
        return _biased(_aggregate_and_project(graph, x, w, "sum", self.lin), self.bias)


class SAGEConv(nn.Module):
    """`W_l aggr(w[e] x[u]) + b + W_r x[v]`, over edges u -> v (Hamilton, Ying and Leskovec, 2017).

    `aggr` is "mean", "sum" or "max". A mean divides by the number of edges, which is what LABOR's
    importances are scaled for. `normalize` gives each result a length of 1.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        aggr: Literal["mean", "sum", "max"] = "mean",
        *,
        normalize: bool = False,
        root_weight: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if aggr not in ("mean", "sum", "max"):
            raise ValueError(f"aggr is {aggr!r}; must be 'mean', 'sum' or 'max'")
        self.aggr = aggr
        self.normalize = normalize
        self.lin_l = nn.Linear(in_channels, out_channels, bias=bias)
        self.lin_r = nn.Linear(in_channels, out_channels, bias=False) if root_weight else None

    def reset_parameters(self) -> None:
        for lin in self.children():
            lin.reset_parameters()

    def forward(self, graph: Graph, x: Features, w: Tensor | None = None) -> Tensor:
        graph, w = _checked(graph, x, w, self.lin_l)
        out = _aggregate_and_project(graph, x, w, self.aggr, self.lin_l)
        if self.lin_r is not None:
            out = out + _project(_destinations(graph, x), self.lin_r)[: graph.num_rows]
        return _unit_rows(out) if self.normalize else out

    def extra_repr(self) -> str:
        return f"aggr={self.aggr!r}"


class GATConv(nn.Module):
    """Sums `W x[u]` by each head's attention to the edge u -> v (Velickovic et al., 2018).

    An edge's share of its row is in proportion to `w[e] exp(leaky_relu(a_src W x[u] + a_dst W
    x[v]))`, so a weight of 2 counts as two edges, and one of 0 or less as none.
    `dropout` applies to the shares. The heads are concatenated, or else averaged. Without `w`,
    nothing is stored for each edge.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        *,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.concat = concat
        self.negative_slope = negative_slope
        self.dropout = dropout
        self.add_self_loops = add_self_loops
        self.lin = nn.Linear(in_channels, heads * out_channels, bias=False)
        self.att_src = nn.Parameter(torch.empty(1, heads, out_channels))
        self.att_dst = nn.Parameter(torch.empty(1, heads, out_channels))
        width = heads * out_channels if concat else out_channels
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for matrix in (self.lin.weight, self.att_src[0], self.att_dst[0]):
            nn.init.xavier_uniform_(matrix)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, graph: Graph, x: Features, w: Tensor | None = None) -> Tensor:
        graph, w = _checked(graph, x, w, self.lin)
        h = _project(x, self.lin).unflatten(1, self.att_src.shape[1:])
        h, sources, destinations = with_node_scores(h, self.att_src, self.att_dst)
        if graph.num_rows != graph.num_cols:
            destinations = destinations[: graph.num_rows]
        if w is None:
            out = self._attend(graph, h, sources, destinations)
        else:
            out = self._attend_by_weight(graph, h, sources, destinations, w)
        return _biased(out.flatten(1) if self.concat else out.mean(1), self.bias)

    def _attend(self, graph: Graph, h: Tensor, sources: Tensor, destinations: Tensor) -> Tensor:
        edges = with_a_loop_on_each_row(graph) if self.add_self_loops else graph.in_slot_order()
        dropout = self.dropout if self.training else 0.0
        out = hopkit.gat_attention(
            edges, h, sources, destinations, slope=self.negative_slope, dropout=dropout
        )
        # The gradient reads `out`, and the caller may write to what it gets.
        return out.clone() if self.concat and self.bias is None and out.requires_grad else out

    def _attend_by_weight(
        self, graph: Graph, h: Tensor, sources: Tensor, destinations: Tensor, w: Tensor
    ) -> Tensor:
        if self.add_self_loops:
            graph, w = _with_missing_loops(graph, w, w.dtype)
        scores = hopkit.sddmm(graph, sources.to(w.dtype), destinations.to(w.dtype), op="add")
        scores = functional.leaky_relu(scores, self.negative_slope)
        scores = scores + w.clamp(min=torch.finfo(w.dtype).tiny).log()[:, None]
        shares = functional.dropout(hopkit.edge_softmax(graph, scores), self.dropout, self.training)
        shares = shares * (w > 0)[:, None]  # a softmax shares out even a row that has no weight
        return hopkit.spmm(graph, h, shares[:, :, None])

    def extra_repr(self) -> str:
        return f"heads={self.heads}"


class PinSAGEConv(nn.Module):
    """`relu(W [n[v], x[v]] + b)` scaled to a length of 1 (Ying et al., 2018).

    `n[v]` is the average of `relu(Q x[u] + q)` over the edges u -> v, weighted by `w`: the visits
    of `hopkit.pinsage_neighbors`, for one. It has `hidden_channels`, by default `out_channels`.
    """

    def __init__(
        self, in_channels: int, out_channels: int, hidden_channels: int | None = None
    ) -> None:
        super().__init__()
        hidden_channels = out_channels if hidden_channels is None else hidden_channels
        self.lin_src = nn.Linear(in_channels, hidden_channels)
        self.lin_out = nn.Linear(hidden_channels + in_channels, out_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for lin in self.children():
            nn.init.xavier_uniform_(lin.weight, nn.init.calculate_gain("relu"))
            nn.init.zeros_(lin.bias)

    def forward(self, graph: Graph, x: Features, w: Tensor | None = None) -> Tensor:
        graph, w = _checked(graph, x, w, self.lin_src)
        h = _project(x, self.lin_src).relu()
        if w is None:
            neighbors = hopkit.spmm(graph, h, reduce="mean")
        else:
            # Divided first, so that a sum of halves cannot overflow.
            totals = hopkit.spmm(graph, w=w)
            shares = hopkit.sddmm(graph, w, totals.masked_fill(totals == 0, 1), "div", "e", "v")
            neighbors = hopkit.spmm(graph, h, shares)
        widths = [self.lin_src.out_features, self.lin_src.in_features]
        of_neighbors, of_self = _weight_of(self.lin_out).split(widths, dim=1)
        out = functional.linear(neighbors, of_neighbors, self.lin_out.bias)
        return _unit_rows((out + _times(_destinations(graph, x), of_self)[: graph.num_rows]).relu())


def gcn_norm(
    graph: Graph,
    w: Tensor | None = None,
    *,
    add_self_loops: bool = True,
    dtype: torch.dtype = torch.float32,
) -> tuple[Graph, Tensor]:
    """`D^-1/2 (A + I) D^-1/2`, as a graph and its weights: of w's type, or else of `dtype`.

    A row that has a self-loop keeps its weight. A block counts as a square graph whose later rows
    are empty.
    """
    graph, w = _in_tensors(graph, w, w if isinstance(w, Tensor) else torch.empty(0))
    edges, weights = _normalised(graph, w, add_self_loops, dtype)
    return edges, weights.clone() if w is None else weights


def _normalised(
    graph: Graph, w: Tensor | None, add_self_loops: bool, dtype: torch.dtype
) -> tuple[Graph, Tensor]:
    """`gcn_norm`. Without `w`, the weights are kept with the graph."""
    if add_self_loops:
        edges, entries = _with_missing_loops(graph, w, dtype)
    else:
        edges, entries = graph.in_slot_order() if w is None else graph, w

    def make() -> Tensor:
        weights = _ones(graph, dtype) if entries is None else entries
        degrees = hopkit.spmm(edges, w=weights)
        of_rows = degrees.masked_fill(degrees == 0, torch.inf).rsqrt()
        rowless = of_rows.new_full((graph.num_cols - graph.num_rows,), float(add_self_loops))
        return weights * hopkit.sddmm(edges, torch.cat([of_rows, rowless]), of_rows, "mul")

    if w is not None:
        return edges, make()
    return edges, graph.memo(("gcn_norm", add_self_loops, dtype), lambda: Constant(edges, make())).w


def _has_loop(graph: Graph, dtype: torch.dtype) -> Tensor:
    """1 for each row that has a self-loop, and 0 for the others."""
    rows, cols = graph.to_coo()
    return hopkit.spmm(graph, w=(rows == cols).to(dtype), reduce="max")


def with_a_loop_on_each_row(graph: Graph) -> Graph:
    """In slot order. A row that had one gets padding, so no size depends on the data."""
    return graph.memo(
        "a loop on each row",
        lambda: graph._looped(_has_loop(graph, torch.float32) == 0).in_slot_order(),
    )


def _with_missing_loops(graph: Graph, w: Tensor | None, dtype: torch.dtype) -> tuple[Graph, Tensor]:
    """The graph with a self-loop of weight 1 on each row that has none, and all its weights.

    The other rows get one of weight 0: leaving it out would make the size depend on the data, and
    the host wait for it.
    """

    def find_missing() -> Tensor:
        return 1 - _has_loop(graph, dtype)

    def unweighted() -> tuple[Graph, Tensor]:
        looped = graph.with_self_loops()
        weights = torch.cat([_ones(graph, dtype), find_missing()])
        return looped.in_slot_order(), weights[looped.edge_ids]

    if w is None:
        return graph.memo(("with_missing_loops", dtype), unweighted)
    missing = graph.memo(("missing_loops", dtype), find_missing)
    return graph.with_self_loops(), torch.cat([w, missing.to(w.dtype)])


def _aggregate_and_project(
    graph: Graph, x: Features, w: Tensor | None, reduce: Reduce, lin: nn.Linear
) -> Tensor:
    """`lin(spmm(graph, x, w))`, in the cheaper order where both are right.

    A block has far fewer rows to project after the aggregation than before it.
    """
    if isinstance(x, SparseFeatures):
        if reduce == "max":
            raise TypeError("x is sparse; a maximum needs dense features")
        project_first = True
    else:
        narrows = lin.out_features < lin.in_features
        project_first = reduce != "max" and narrows and graph.num_rows == graph.num_cols
    if not project_first:
        return lin(hopkit.spmm(graph, x, w, reduce=reduce))
    h = _project(x, lin) if lin.bias is None else _times(x, _weight_of(lin))
    return _biased(hopkit.spmm(graph, h, w, reduce=reduce), lin.bias)


def _weight_of(lin: nn.Linear) -> Tensor:
    """Pruning and spectral normalisation work the weight out in a hook, when `lin` is called."""
    if lin._forward_pre_hooks:
        lin(next(lin.parameters()).new_empty((0, lin.in_features)))
    return lin.weight


def _times(x: Features, weight: Tensor) -> Tensor:
    if isinstance(x, SparseFeatures):
        return hopkit.spmm(x.graph, weight.t().contiguous(), x.values)
    return functional.linear(x, weight)


def _project(x: Features, lin: nn.Linear) -> Tensor:
    if isinstance(x, SparseFeatures):
        return _biased(_times(x, _weight_of(lin)), lin.bias)
    return lin(x)


def _destinations(graph: Graph, x: Features) -> Features:
    """Sparse features keep their later rows, which are cut from what is made of them."""
    return x if isinstance(x, SparseFeatures) else x[: graph.num_rows]


def _biased(out: Tensor, bias: Tensor | None) -> Tensor:
    """The cast keeps autocast's results in its own type, as `nn.Linear` does."""
    return out if bias is None else out + bias.to(out.dtype)


def _unit_rows(out: Tensor) -> Tensor:
    """Rows of zeros stay so, in f16 too, where `functional.normalize` divides them by 0."""
    lengths = torch.linalg.vector_norm(out, dim=1, keepdim=True)
    return out / lengths.masked_fill(lengths == 0, 1).to(out.dtype)


def _ones(graph: Graph, dtype: torch.dtype) -> Tensor:
    return graph.indices.new_ones(graph.num_edges, dtype=dtype)


def _weight_type(lin: nn.Linear) -> torch.dtype:
    """Halves take f32 weights, since they could not count a long row."""
    return torch.promote_types(lin.weight.dtype, torch.float32)


def _in_tensors(graph: Graph, w: Tensor | None, beside: Tensor) -> tuple[Graph, Tensor | None]:
    """Checks the graph. What is in NumPy's arrays goes to the device of `beside`."""
    if not isinstance(graph, Graph):
        raise TypeError(f"graph is of type {type(graph).__name__}; must be a hopkit.Graph")
    if graph.num_rows > graph.num_cols:
        raise ValueError(
            f"graph has {graph.num_rows} rows and {graph.num_cols} columns; "
            "a layer's destinations must be the first of its sources"
        )
    graph, (_, w) = meet("a layer", graph, weight=beside, w=w)
    return graph, w


def _checked(
    graph: Graph, x: Features, w: Tensor | None, lin: nn.Linear
) -> tuple[Graph, Tensor | None]:
    """Checks a layer's arguments, and gives the graph and `w` as they suit its parameters."""
    graph, w = _in_tensors(graph, w, lin.weight)
    shape = x.graph.shape if isinstance(x, SparseFeatures) else tuple(x.shape)
    if shape != (graph.num_cols, lin.in_features):
        raise ValueError(
            f"x has shape {list(shape)}; needs a row for each of the graph's columns, "
            f"and the layer's in_channels: {[graph.num_cols, lin.in_features]}"
        )
    if w is None:
        return graph, None
    if tuple(w.shape) != (graph.num_edges,):
        raise ValueError(f"w has shape {list(w.shape)}; needs one per edge: [{graph.num_edges}]")
    return graph, w.to(_weight_type(lin))
