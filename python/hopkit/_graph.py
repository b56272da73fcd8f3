"""A graph in CSR form, with what has been worked out about it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeVar

from hopkit import _core
from hopkit._backend import NUMPY, Backend, backend_of, destination, unite
from hopkit._library import Array

T = TypeVar("T")
Effort = Literal["quick", "thorough"]

# Of a pickle. __setstate__ must go on reading every earlier one.
_FORMAT = 1
_TRANSPOSE = "hopkit.transpose"


class Graph:
    """The structure of a graph, in arrays of NumPy, PyTorch, CuPy or JAX.

    A row is a destination and lists its sources, the columns. Values on edges are separate arrays,
    indexed by edge id: an edge's position in what the graph was made from. A graph never changes,
    and neither may its arrays, which it shares with the caller.

    >>> graph = hopkit.Graph.from_edge_index(np.array([[0, 1, 2], [2, 2, 0]]))  # 0->2, 1->2, 2->0
    >>> graph
    <hopkit.Graph of 3 rows, 3 columns and 3 edges, in NumPy on cpu>
    >>> graph.indptr, graph.indices, graph.edge_ids
    (array([0, 1, 1, 3]), array([2, 0, 1]), array([2, 0, 1]))
    """

    __module__ = "hopkit"

    def __init__(
        self,
        backend: Backend,
        indptr: Array,
        indices: Array = None,
        edge_ids: Array = None,
        num_cols: int = 0,
        plan: Array | None = None,
        effort: Effort = "quick",
    ) -> None:
        """Not for users, who have `from_csr`, `from_coo`, `from_edge_index` and `from_scipy`."""
        if not isinstance(backend, Backend):
            raise TypeError("use Graph.from_csr, from_coo, from_edge_index or from_scipy")
        self._backend, self._num_cols = backend, num_cols
        self._indptr, self._indices, self._edge_ids = indptr, indices, edge_ids
        self._plan = plan  # only a checked graph has one: the others are not used often enough
        self._effort = effort  # for this plan, and those of the graphs that derive from it
        self._memo: dict[Hashable, Any] = {}
        backend.notice(self)

    def _make_plan(self, effort: Effort) -> Array:
        csr = {"indptr": self._indptr, "indices": self._indices, "num_cols": self._num_cols}
        plan = self._backend.call("spmm.plan", **csr, effort=effort).plan
        return plan if effort == "quick" else self._backend.cut_short(plan)

    def _planned(self, effort: Effort = "quick") -> Graph:
        self._plan, self._effort = self._make_plan(effort), effort
        self._backend.notice(self)
        return self

    # ---- Making one

    @staticmethod
    def from_csr(
        indptr: Array,
        indices: Array,
        num_cols: int | None = None,
        *,
        edge_ids: Array | None = None,
        check: bool = True,
    ) -> Graph:
        """Row `v` has the sources `indices[indptr[v]:indptr[v + 1]]`.

        Args:
            num_cols: the number of sources; by default the number of rows.
            edge_ids: each slot's edge id, all different and below `len(indices)`; by default the
                slot itself.
            check: look for flaws now, which waits for the device. Without it, and under a trace or
                a capture, each op still reports the bad ids that it meets.

        >>> hopkit.Graph.from_csr(np.array([0, 2, 3]), np.array([0, 4, 1]), num_cols=5).shape
        (2, 5)
        """
        given = {"indptr": indptr, "indices": indices, "edge_ids": edge_ids}
        backend, _, (indptr, indices, edge_ids) = unite("from_csr", given)
        _require_vectors("from_csr", indptr=indptr, indices=indices)
        num_cols = indptr.shape[0] - 1 if num_cols is None else num_cols
        graph = Graph(backend, indptr, indices, edge_ids, num_cols)
        if check and _are_eager(backend, indptr, indices, edge_ids):
            return graph._checked()._planned()
        return graph

    @staticmethod
    def from_coo(
        rows: Array,
        cols: Array,
        num_rows: int | None = None,
        num_cols: int | None = None,
        *,
        check: bool = True,
    ) -> Graph:
        """Edge `e` goes from `cols[e]` to `rows[e]`. An entry whose row is -1 is padding.

        By default the graph is square, and just large enough. `check` is as in `from_csr`.

        >>> hopkit.Graph.from_coo(np.array([1, 0, 1]), np.array([0, 1, 1])).degrees()
        array([1, 2])
        """
        backend, _, (rows, cols) = unite("from_coo", {"rows": rows, "cols": cols})
        _require_vectors("from_coo", rows=rows, cols=cols)
        return _from_entries("from_coo", backend, rows, cols, num_rows, num_cols, check)

    @staticmethod
    def from_edge_index(
        edge_index: Array, num_nodes: int | tuple[int, int] | None = None, *, check: bool = True
    ) -> Graph:
        """PyG's form: edge `e` goes from `edge_index[0, e]` to `edge_index[1, e]`.

        For a bipartite graph, `num_nodes` is the numbers of sources and of destinations.

        >>> hopkit.Graph.from_edge_index(np.array([[0, 3], [1, 1]]), (4, 2)).shape
        (2, 4)
        """
        backend, _, (edge_index,) = unite("from_edge_index", {"edge_index": edge_index})
        if edge_index is None or edge_index.ndim != 2 or edge_index.shape[0] != 2:
            shape = list(getattr(edge_index, "shape", ()))
            raise ValueError(f"from_edge_index: edge_index has shape {shape}; must be [2, edges]")
        sizes = num_nodes if isinstance(num_nodes, (tuple, list)) else (num_nodes, num_nodes)
        (cols, rows), (num_cols, num_rows) = (edge_index[0], edge_index[1]), sizes
        return _from_entries("from_edge_index", backend, rows, cols, num_rows, num_cols, check)

    @staticmethod
    def from_scipy(matrix: Any) -> Graph:
        """A copy of a sparse matrix's structure: entry (v, u) is an edge from u to v.

        The values stay with the matrix: `spmm(graph, x, matrix.data)` is `matrix @ x`. For a format
        other than CSR, CSC and COO, they are `matrix.tocoo().data`.

        >>> matrix = scipy.sparse.csc_array([[0.0, 2.0], [3.0, 4.0]])
        >>> hopkit.spmm(hopkit.Graph.from_scipy(matrix), np.array([1.0, 10.0]), matrix.data)
        array([20., 43.])
        """
        if not hasattr(matrix, "tocoo") or len(matrix.shape) != 2:
            kind = type(matrix).__name__
            raise TypeError(f"from_scipy: got a {kind}; needs a sparse matrix with two axes")
        if matrix.format == "csr":  # copied, since SciPy sorts rows in place when it likes
            return Graph.from_csr(matrix.indptr.copy(), matrix.indices.copy(), matrix.shape[1])
        entries = matrix.tocoo()
        return Graph.from_coo(entries.row, entries.col, *matrix.shape)

    def _checked(self) -> Graph:
        _core.call("graph.check", self._indptr, self._indices, self._num_cols)
        self._num_cols = operator.index(self._num_cols)
        if self._edge_ids is not None:
            self._check_edge_ids(self._edge_ids)
        return self

    def _check_edge_ids(self, edge_ids: Array) -> None:
        if edge_ids.shape != self._indices.shape or edge_ids.dtype != self._indptr.dtype:
            raise ValueError("from_csr: edge_ids must have indices' shape and indptr's dtype")
        with self._backend.scope(edge_ids):
            used = edge_ids[: int(self._indptr[-1])]
            _require_ids("from_csr", "edge_ids", used, self.num_edges)
            if int((self._by_edge_id(self._indices) >= 0).sum()) != len(used):
                raise ValueError("from_csr: edge_ids has an id twice; each edge needs its own")

    # ---- What it holds

    @property
    def indptr(self) -> Array:
        """Row `v` has the slots `indptr[v]:indptr[v + 1]`."""
        return self._indptr

    @property
    def indices(self) -> Array:
        """The source of each slot."""
        return self._indices

    @property
    def edge_ids(self) -> Array | None:
        """The edge id of each slot, or None if that is the slot itself."""
        return self._edge_ids

    @property
    def num_rows(self) -> int:
        """The number of destinations."""
        count: int = self._indptr.shape[0] - 1
        return count

    @property
    def num_cols(self) -> int:
        """The number of sources."""
        return self._num_cols

    @property
    def num_edges(self) -> int:
        """The length of an array of values on edges, which counts any padding."""
        count: int = self._indices.shape[0]
        return count

    @property
    def shape(self) -> tuple[int, int]:
        """`(num_rows, num_cols)`."""
        return self.num_rows, self._num_cols

    @property
    def device(self) -> Any:
        """Where the arrays are, as their library names it."""
        return self._backend.device(self._indptr)

    def __repr__(self) -> str:
        return (
            f"<hopkit.Graph of {self.num_rows} rows, {self._num_cols} columns and "
            f"{self.num_edges} edges, in {self._backend.name} on {self.device}>"
        )

    def _structure(self) -> dict[str, Array]:
        return {"indptr": self._indptr, "indices": self._indices, "edge_ids": self._edge_ids}

    def _operands(self) -> dict[str, Array]:
        return {**self._structure(), "plan": self._plan}

    # ---- What follows from it

    def memo(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make()` gives, kept with the graph under `key` for the next time.

        It is for values that follow from the graph alone, such as a layer's normalisation. Nothing
        new is kept under a trace or a capture, and nothing is pickled or moved.

        >>> graph = hopkit.Graph.from_csr(np.array([0, 1, 1]), np.array([1]))
        >>> graph.memo("isolated", lambda: graph.degrees() == 0) is graph.memo("isolated", list)
        True
        """
        return self._memo_in(self._backend, key, make)

    def _memo_in(self, backend: Backend, key: Hashable, make: Callable[[], T]) -> T:
        value: T
        if key in self._memo:
            value = self._memo[key]
            return value
        value, lasts = backend.make_lasting(self, make)
        if lasts:
            self._memo[key] = value
        return value

    def transpose(self) -> Graph:
        """The graph with every edge reversed, under the same edge id. It is made once.

        >>> hopkit.Graph.from_csr(np.array([0, 2]), np.array([2, 0]), 3).transpose().indptr
        array([0, 1, 1, 2])
        """
        return self.memo(_TRANSPOSE, self._transposed)

    def _has_transpose(self) -> bool:
        return _TRANSPOSE in self._memo

    def _transposed(self) -> Graph:
        csr = self._backend.call("graph.transpose", **self._structure(), num_cols=self._num_cols)
        return self._derived(csr.out_indptr, csr.out_indices, csr.out_edge_ids, self.num_rows)

    def _derived(self, indptr: Array, indices: Array, edge_ids: Array, num_cols: int) -> Graph:
        graph = Graph(self._backend, indptr, indices, edge_ids, num_cols)
        if self._plan is not None and self._backend.is_eager(indptr):
            return graph._planned(self._effort)
        return graph

    def with_thorough_plan(self) -> Graph:
        """The same graph, whose ops go through it community by community. It is made once.

        That keeps the sources' rows in the caches, and pays for a large graph that is used many
        times. No id changes and no array is copied. Sums may round differently, and still repeat.
        The transpose and the other graphs that derive from it get such a plan too.

        >>> graph = hopkit.Graph.from_coo(np.array([1, 1]), np.array([0, 1])).with_thorough_plan()
        >>> hopkit.spmm(graph, np.array([1.0, 2.0]))
        array([0., 3.])
        """
        if self._effort == "thorough":
            return self
        return self.memo("hopkit.with_thorough_plan", self._thorough)

    def _thorough(self) -> Graph:
        if not _are_eager(self._backend, *self._structure().values()):
            raise ValueError("with_thorough_plan: call it before the trace or the capture")
        if self._plan is None:
            self._checked()
        return self._with(self._edge_ids, self._make_plan("thorough"), "thorough")

    def _with(self, edge_ids: Array, plan: Array, effort: Effort) -> Graph:
        csr = self._indptr, self._indices, edge_ids, self._num_cols
        return Graph(self._backend, *csr, plan, effort)

    def in_slot_order(self) -> Graph:
        """The same graph with each edge's id changed to its slot, and no array copied.

        Values on its edges are read and written in sequence, which is the fastest order.

        >>> hopkit.Graph.from_coo(np.array([1, 0]), np.array([0, 1])).in_slot_order().to_coo()
        (array([0, 1]), array([1, 0]))
        """
        if self._edge_ids is None:
            return self
        return self.memo("hopkit.in_slot_order", lambda: self._with(None, self._plan, self._effort))

    def with_self_loops(self) -> Graph:
        """The graph with one more edge `v -> v` for each row, after the others. It is made once.

        >>> hopkit.Graph.from_coo(np.array([1]), np.array([0])).with_self_loops().to_coo()
        (array([1, 0, 1]), array([0, 0, 1]))
        """
        if self.num_rows > self._num_cols:
            raise ValueError(f"with_self_loops: the shape is {self.shape}; a row has no column")
        return self.memo("hopkit.with_self_loops", self._looped)

    def _looped(self, is_wanted: Array = None) -> Graph:
        """`is_wanted` is a mask over the rows. The others get padding in place of their loop."""
        backend, join = self._backend, self._backend.xp.concatenate
        rows, cols = self.to_coo()
        with backend.scope(rows):
            loops = backend.arange(self.num_rows, cols)
            loops = loops if is_wanted is None else backend.xp.where(is_wanted, loops, -1)
            rows, cols = backend.cast(join([rows, loops]), self._indptr.dtype), join([cols, loops])
        csr = backend.call("graph.coo_to_csr", rows=rows, cols=cols, num_rows=self.num_rows)
        return self._derived(csr.out_indptr, csr.out_indices, csr.out_edge_ids, self._num_cols)

    def degrees(self) -> Array:
        """The number of edges into each row. `transpose().degrees()` counts those out.

        >>> hopkit.Graph.from_csr(np.array([0, 2, 2]), np.array([0, 1])).degrees()
        array([2, 0])
        """
        with self._backend.scope(self._indptr):
            return self._indptr[1:] - self._indptr[:-1]

    def to_coo(self) -> tuple[Array, Array]:
        """The destination and the source of each edge, by edge id; both are -1 for padding.

        >>> hopkit.Graph.from_coo(np.array([1, 0, 1]), np.array([0, 1, 1])).to_coo()
        (array([1, 0, 1]), array([0, 1, 1]))
        """
        backend = self._backend
        with backend.scope(self._indptr):
            slots = backend.arange(self.num_edges, self._indptr)
            # Not a search of indptr[1:]: on a GPU, torch.compile loses the offset of that view.
            rows = backend.xp.searchsorted(self._indptr, slots, side="right") - 1
            rows = backend.cast(rows, self._indices.dtype)
            return self._by_edge_id(rows), self._by_edge_id(self._indices)

    def _by_edge_id(self, by_slot: Array) -> Array:
        """One id for each slot, moved to the slot's edge id. Padding gets -1."""
        backend = self._backend
        is_edge = backend.arange(self.num_edges, self._indptr) < self._indptr[-1]
        if self._edge_ids is None:
            return backend.xp.where(is_edge, by_slot, -1)
        return backend.put(by_slot, backend.xp.where(is_edge, self._edge_ids, -1))

    # ---- Moving and storing

    def to(self, where: Any) -> Graph:
        """The graph on another device, or in another library; itself if it is there already.

        `where` is a device of torch, CuPy or JAX, an array whose library and device to take, or a
        name such as "cuda". A name keeps the library, except that NumPy has no GPU (torch takes
        over, or else CuPy, whichever is imported) and CuPy no CPU (NumPy does).

        >>> hopkit.Graph.from_csr(np.array([0, 1]), np.array([0])).to(torch.device("cpu")).indptr
        tensor([0, 1])
        """
        return self._moved(*destination(self._backend, where))

    def _copy_in(self, backend: Backend, device: Any) -> Graph:
        key = ("hopkit.to", backend.name, str(device))
        return self._memo_in(backend, key, lambda: self._moved(backend, device))

    def _moved(self, backend: Backend, device: Any) -> Graph:
        def move(array: Array) -> Array:
            if array is None:
                return None
            is_foreign = backend is not self._backend and self._backend is not NUMPY
            return backend.place(self._backend.to_numpy(array) if is_foreign else array, device)

        indptr, indices, edge_ids, plan = (move(array) for array in self._operands().values())
        if backend is self._backend and indptr is self._indptr and indices is self._indices:
            return self
        return Graph(backend, indptr, indices, edge_ids, self._num_cols, plan, self._effort)

    def __getstate__(self) -> dict[str, Any]:
        checked = self._plan is not None
        return {
            "format": _FORMAT,
            **self._structure(),
            "num_cols": self._num_cols,
            "checked": checked,
            "effort": self._effort,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] != _FORMAT:
            raise ValueError(f"this Graph has format {state['format']}; it needs a newer hopkit")
        arrays = {name: state[name] for name in ("indptr", "indices", "edge_ids")}
        backend, _, (indptr, indices, edge_ids) = unite("Graph", arrays)
        Graph.__init__(self, backend, indptr, indices, edge_ids, state["num_cols"])
        if state["checked"] and _are_eager(backend, indptr, indices, edge_ids):
            self._checked()._planned(state.get("effort", "quick"))


def _require_vectors(caller: str, **arrays: Array) -> None:
    for name, array in arrays.items():
        if array is None or array.ndim != 1:
            found = "is None" if array is None else f"has shape {list(array.shape)}"
            raise ValueError(f"{caller}: {name} {found}; must be a vector")


def _are_eager(backend: Backend, *arrays: Array) -> bool:
    return all([backend.is_eager(array) for array in arrays if array is not None])  # noqa: C419


def _require_ids(caller: str, name: str, ids: Array, bound: int) -> None:
    for extreme in (int(ids.min()), int(ids.max())) if len(ids) else ():
        if not 0 <= extreme < bound:
            raise IndexError(f"{caller}: {name} include {extreme}; must be in [0, {bound})")


def _from_entries(
    caller: str,
    backend: Backend,
    rows: Array,
    cols: Array,
    num_rows: int | None,
    num_cols: int | None,
    check: bool,
) -> Graph:
    eager = _are_eager(backend, rows, cols)
    if num_rows is None and not eager:
        raise ValueError(f"{caller}: the number of nodes must be given under a trace or a capture")
    with backend.scope(rows):
        if num_rows is None:
            ends = (rows, cols) if num_cols is None else (rows,)
            num_rows = 1 + max([-1, *(int(ids.max()) for ids in ends if len(ids))])
        num_cols = num_rows if num_cols is None else num_cols
        if check and eager:  # before the sort, so that the error is in the caller's terms
            _core.infer("graph.coo_to_csr", rows, cols, num_rows)
            is_padded = caller == "from_coo" and len(rows) and int(rows.min()) == -1
            edges = rows != -1 if is_padded else slice(None)
            _require_ids(caller, "the destinations (rows)", rows[edges], num_rows)
            _require_ids(caller, "the sources (cols)", cols[edges], num_cols)
        csr = backend.call("graph.coo_to_csr", rows=rows, cols=cols, num_rows=num_rows)
        edge_ids = csr.out_edge_ids
        if not (check and eager):
            return Graph(backend, csr.out_indptr, csr.out_indices, edge_ids, num_cols)
        edge_ids = None if (edge_ids == backend.arange(len(rows), rows)).all() else edge_ids
    num_cols = operator.index(num_cols)
    return Graph(backend, csr.out_indptr, csr.out_indices, edge_ids, num_cols)._planned()


def framework_arrays(**values: Any) -> dict[str, Array]:
    """Of arguments that may be numbers, such as a key, those that have a say in `meet`."""
    return {
        name: value
        for name, value in values.items()
        if not isinstance(value, (int, float, str, type(None)))  # compilers may trace these
        and backend_of(value) not in (None, NUMPY)
    }


def meet(caller: str, graph: Graph, **arrays: Array) -> tuple[Graph, list[Array]]:
    """The graph and the arrays of a call, in one library. A NumPy graph keeps its copies."""
    if not isinstance(graph, Graph):
        raise TypeError(f"{caller}: graph is a {type(graph).__name__}; must be a hopkit.Graph")
    at_home = True
    for array in arrays.values():
        at_home = at_home and (array is None or graph._backend.owns(array))
    if at_home:
        return graph, list(arrays.values())
    own = None if graph._backend is NUMPY else graph.indptr
    backend, leader, (_, *united) = unite(caller, {"the graph": own, **arrays})
    if backend is graph._backend:
        return graph, united
    return graph._copy_in(backend, backend.device(leader)), united
