"""LABOR on a graph whose rows are spread over the ranks.

A source's draw follows from the key and its global id, and without importance rounds a row's sample
does not depend on the other rows. So each owner samples the rows that it is asked for, and the
ranks need share no random state.
"""

import operator
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.distributed as dist

import hopkit
from hopkit.distributed._checks import require_id_vector, require_ids, require_tensor
from hopkit.distributed._partition import Partition
from hopkit.distributed._peers import Peers
from hopkit.distributed._routes import request_for, require_part


class Shard(NamedTuple):
    """One part's rows of a graph: a CSR whose row i is that of `partition.ids(part)[i]`."""

    indptr: torch.Tensor
    indices: torch.Tensor
    """Each slot's source, by its global id."""
    edge_ids: torch.Tensor | None = None
    """Each slot's global edge id. Without these, a sample has no `out_edge_ids`."""
    w: torch.Tensor | None = None
    """Each slot's weight. Unlike an op's, these are not indexed by edge id."""
    num_cols: int | None = None
    """The bound of the sources; by default the number of rows in the whole graph."""
    origin: tuple[object, ...] | None = None
    """The part, and the partition's num_ids, num_parts and ranges. If given, they are checked."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The results of `sample.labor`, under their names there."""

    out_rows: torch.Tensor
    out_cols: torch.Tensor
    out_edge_ids: torch.Tensor | None
    importance: torch.Tensor | None


@dataclass(frozen=True, eq=False)
class Block:
    """The results of `sample.block`, under their names there."""

    nodes: torch.Tensor
    out_indptr: torch.Tensor
    out_indices: torch.Tensor
    out_edge_ids: torch.Tensor | None
    importance: torch.Tensor | None


def shard_csr(
    indptr: torch.Tensor,
    indices: torch.Tensor,
    partition: Partition,
    part: int,
    *,
    w: torch.Tensor | None = None,
    edge_ids: torch.Tensor | None = None,
    num_cols: int | None = None,
) -> Shard:
    """Copies one part's rows out of a whole graph, which is given as to `sample.labor`.

    It needs no process group, so shards can be cut ahead of time.
    """
    device = require_id_vector("indptr", indptr).device
    if len(indptr) - 1 != partition.num_ids:
        raise ValueError(
            f"indptr has {len(indptr) - 1} rows; needs one per id of the partition "
            f"({partition.num_ids})"
        )
    # Checks that the per-edge arguments fit the graph, and reads none of them.
    hopkit.infer("sample.labor", indptr, indices, indptr[:0], 0, 0, w=w, edge_ids=edge_ids)
    rows = partition.ids(part, device)
    bound = partition.num_ids if num_cols is None else num_cols
    offsets, sources, kept = _take_rows(indptr, indices, rows, bound, edge_ids)
    if w is not None:
        w = require_tensor("w", w, device)[require_ids("edge_ids", kept, device, range(len(w)))]
    return Shard(offsets, sources, kept, w, num_cols, _origin_of(partition, part))


class ShardedGraph:
    """A graph of `partition.num_ids` rows, of which each rank holds its own part.

    The shard is checked, and then kept, not copied. Its dtypes and its kind of device must be the
    same on every rank. Each rank passes its own targets, on the shard's device, and gets the bits
    that the op would give for them on the whole graph. The other arguments are the op's, and must
    be the same on every rank.
    """

    def __init__(
        self, shard: Shard, partition: Partition, group: dist.ProcessGroup | None = None
    ) -> None:
        self._partition = partition
        self._peers = Peers("ShardedGraph", group, getattr(shard, "indptr", None))
        with self._peers.first_step() as step:
            self._shard = shard = _require_tensors(shard)
            self._peers.require_device("indptr", shard.indptr.device)
            require_part(self._peers, partition, "indptr", len(shard.indptr) - 1)
            if shard.origin not in (None, origin := _origin_of(partition, self._peers.rank)):
                raise ValueError(
                    f"shard was cut for (part, num_ids, num_parts, ranges) = {shard.origin}; "
                    f"this rank needs {origin}"
                )
            if partition.num_ids - 1 > torch.iinfo(shard.indices.dtype).max:
                raise ValueError(f"indices is int32; {partition.num_ids} rows need int64")
            self._num_cols = partition.num_ids if shard.num_cols is None else shard.num_cols
            hopkit.call("graph.check", shard.indptr, shard.indices, self._num_cols, w=shard.w)
            step.facts = {
                "partition": partition,
                "num_cols": operator.index(self._num_cols),
                "the device": shard.indptr.device.type,
            }
            for name in ("indptr", "indices", "edge_ids", "w"):
                step.facts[name] = getattr(getattr(shard, name), "dtype", None)

    @property
    def shard(self) -> Shard:
        """This rank's rows."""
        return self._shard

    @property
    def partition(self) -> Partition:
        return self._partition

    def sample_labor(
        self,
        targets: torch.Tensor,
        fanout: int,
        key: int,
        *,
        layer: int = 0,
        fixed_fanout: bool = False,
        key2: int | None = None,
        blend: float = 0.0,
    ) -> Sample:
        """`sample.labor` without importance rounds. Targets may repeat; -1 is an empty row."""
        options = _Options(fanout, key, layer, fixed_fanout, key2, blend)
        edges = self._sample("sample_labor", targets, options)
        rows = targets.to(edges.sources.dtype).repeat_interleave(
            edges.indptr.diff(), output_size=len(edges.sources)
        )
        return Sample(rows, edges.sources, edges.edge_ids, edges.importance)

    def sample_block(
        self,
        targets: torch.Tensor,
        fanout: int,
        key: int,
        *,
        layer: int = 0,
        fixed_fanout: bool = False,
        key2: int | None = None,
        blend: float = 0.0,
    ) -> Block:
        """The same sample, compacted as by `sample.block`: its nodes are the next targets."""
        options = _Options(fanout, key, layer, fixed_fanout, key2, blend)
        edges = self._sample("sample_block", targets, options)
        num_ids = max(self._partition.num_ids, self._num_cols)
        compact = hopkit.call("graph.compact", targets, edges.sources, num_ids=num_ids)
        return Block(
            compact.nodes, edges.indptr, compact.local_ids, edges.edge_ids, edges.importance
        )

    def _sample(self, method: str, targets: torch.Tensor, options: "_Options") -> "_Edges":
        peers, device = self._peers, self._shard.indptr.device
        with peers.step(method) as asking:
            targets = require_ids("targets", targets, device, range(-1, self._partition.num_ids))
            request = request_for(targets, self._partition)
            asking.facts, asking.sent = options.as_numbers(), request.counts
        (wanted,) = peers.exchange((request.local_ids, asking.traffic))

        with peers.step(method) as answering:
            found = self._sample_own_rows(wanted, asking.facts)
            ends = torch.tensor([0, *asking.received], device=device).cumsum(0)
            answering.sent = found.indptr[ends].diff().tolist()
        per_edge = {name: data for name, data in found.per_edge().items() if data is not None}
        lengths, *came = peers.exchange(
            (found.indptr.diff(), asking.traffic.back()),
            *((data, answering.traffic) for data in per_edge.values()),
        )
        reply = _Edges(_offsets_of(lengths), **dict(zip(per_edge, came, strict=True)))
        return reply.take_rows(request.places, self._num_cols)

    def _sample_own_rows(self, rows: torch.Tensor, options: dict[str, object]) -> "_Edges":
        # sample.labor gives no offsets, so it could not tell two requests for a row from one. This
        # op also waits for its kernels, and so raises for bad data here, on CUDA too.
        shard = self._shard
        graph = shard.indptr, shard.indices
        block = hopkit.call(
            "sample.block", *graph, rows, w=shard.w, num_cols=self._num_cols, **options
        )
        slots = block.out_edge_ids
        edge_ids = _take(shard.edge_ids, slots)
        return _Edges(block.out_indptr, shard.indices[slots], edge_ids, block.importance)


class _Options(NamedTuple):
    fanout: int
    key: int
    layer: int
    fixed_fanout: bool
    key2: int | None
    blend: float

    def as_numbers(self) -> dict[str, object]:
        """The same as Python's own numbers, which compare by their text."""
        numbers: dict[str, object] = {}
        for name, value in self._asdict().items():
            convert = {"fixed_fanout": bool, "blend": float}.get(name, operator.index)
            try:
                numbers[name] = None if name == "key2" and value is None else convert(value)
            except (TypeError, ValueError) as error:
                raise TypeError(f"{name} is {value!r}: {error}") from None
        return numbers


class _Edges(NamedTuple):
    """A sample as a CSR, with global sources."""

    indptr: torch.Tensor
    sources: torch.Tensor
    edge_ids: torch.Tensor | None = None
    importance: torch.Tensor | None = None

    def per_edge(self) -> dict[str, torch.Tensor | None]:
        return {"sources": self.sources, "edge_ids": self.edge_ids, "importance": self.importance}

    def take_rows(self, rows: torch.Tensor, num_cols: int) -> "_Edges":
        indptr, sources, slots = _take_rows(self.indptr, self.sources, rows, num_cols)
        return _Edges(indptr, sources, _take(self.edge_ids, slots), _take(self.importance, slots))


def _origin_of(partition: Partition, part: int) -> tuple[object, ...]:
    """In plain values, which torch.load reads without being told to trust the file."""
    return operator.index(part), partition.num_ids, partition.num_parts, partition.ranges


def _require_tensors(shard: Shard) -> Shard:
    """Checks what graph.check does not, and detaches the weights."""
    if not isinstance(shard, Shard):
        raise TypeError(f"shard is of type {type(shard).__name__}; must be a Shard")
    device = require_id_vector("indptr", shard.indptr).device
    num_slots = len(require_id_vector("indices", shard.indices, device))
    if shard.edge_ids is not None:
        count = len(require_id_vector("edge_ids", shard.edge_ids, device))
        if count != num_slots:
            raise ValueError(f"edge_ids has {count} entries; needs one per slot ({num_slots})")
    return shard if shard.w is None else shard._replace(w=require_tensor("w", shard.w, device))


def _take_rows(
    indptr: torch.Tensor,
    indices: torch.Tensor,
    rows: torch.Tensor,
    num_cols: int,
    edge_ids: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The offsets, sources and edge ids of a CSR of those rows; -1 is an empty one."""
    edges = hopkit.call(
        "sample.labor", indptr, indices, rows, -1, key=0, edge_ids=edge_ids, num_cols=num_cols
    )
    lengths = (indptr[rows + 1] - indptr[rows]).masked_fill_(rows < 0, 0)
    return _offsets_of(lengths), edges.out_cols, edges.out_edge_ids


def _offsets_of(lengths: torch.Tensor) -> torch.Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=lengths.dtype)])


def _take(values: torch.Tensor | None, slots: torch.Tensor) -> torch.Tensor | None:
    return None if values is None else values[slots]
