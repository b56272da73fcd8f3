"""A tensor whose rows are spread over the ranks."""

from typing import NamedTuple

import torch
import torch.distributed as dist

from hopkit.distributed._checks import require_ids, require_tensor
from hopkit.distributed._partition import Partition
from hopkit.distributed._peers import Peers, Step
from hopkit.distributed._routes import request_for, require_part

_REAL_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

# Part 0 holds the number 0, and part k + 1 the number 2^k.
_POWERS_OF_TWO = Partition.by_ranges([0, *(2**k for k in range(48))])


class Pushed(NamedTuple):
    """What all the ranks pushed to this rank's rows."""

    local_ids: torch.Tensor
    """Rows of `ShardedTable.local`: int64, distinct and ascending."""
    values: torch.Tensor
    """The sum for each, in the table's dtype."""


class ShardedTable:
    """A tensor of `partition.num_ids` rows, of which each rank holds its own part.

    `local` has the rows `partition.ids(rank)`, and is kept, not copied. Its dtype, its kind of
    device and the shape of a row must be the same on every rank. Ids are global, int32 or int64,
    and on `local`'s device; they may repeat, and a rank may pass none. No gradient is recorded.
    """

    def __init__(
        self, local: torch.Tensor, partition: Partition, group: dist.ProcessGroup | None = None
    ) -> None:
        self._local = local
        self._partition = partition
        self._peers = Peers("ShardedTable", group, local)
        with self._peers.first_step() as step:
            if require_tensor("local", local).ndim == 0:
                raise ValueError("local has no axes; needs one for its rows")
            self._peers.require_device("local", local.device)
            step.facts = {"partition": partition, **self._layout()}

    @property
    def local(self) -> torch.Tensor:
        """This rank's rows. Changes to them are seen by the next pull."""
        return self._local

    @property
    def partition(self) -> Partition:
        return self._partition

    def pull(self, ids: torch.Tensor) -> torch.Tensor:
        """What `whole[ids]` would be. A row travels once, however often its id repeats."""
        with self._peers.step("pull") as step:
            request = request_for(self._require_ids(ids), self._partition)
            step.facts, step.sent = self._layout(), request.counts
        (wanted,) = self._peers.exchange((request.local_ids, step.traffic))
        found = _select(self._local.detach(), wanted)
        (rows,) = self._peers.exchange((found, step.traffic.back()))
        return _select(rows, request.places)

    def push(self, ids: torch.Tensor, values: torch.Tensor, *, presum: bool = False) -> Pushed:
        """Sends `values[i]` to the owner of `ids[i]`, and returns the sums for this rank's rows.

        The table is not changed. An id's values are listed by rank and then by position, and added
        pairwise, so the bits are those of one process given all the ranks' arguments in a row.
        With `presum`, this rank first sums its own repeats and sends each id once; the bits then
        still repeat from run to run, but depend on which rank had which values.
        """
        with self._peers.step("push") as step:
            outgoing = self._address(step, ids, values, presum)
        local_ids, sums = self._deliver(step, outgoing)
        return Pushed(local_ids, sums.to(self._local.dtype))

    def add_(
        self, ids: torch.Tensor, values: torch.Tensor, *, alpha: float = 1.0, presum: bool = False
    ) -> None:
        """Pushes, and adds `alpha` times each sum to its row. Every rank passes the same alpha."""
        with self._peers.step("add_") as step:
            outgoing = self._address(step, ids, values, presum)
            step.facts["alpha"] = alpha = float(alpha)
            # torch refuses to write to some tensors, and must say so before any rank has written.
            self._add_locally(outgoing.local_ids[:0], outgoing.values[:0])
        local_ids, sums = self._deliver(step, outgoing)
        # Scaled apart from the addition, which torch may or may not fuse with it.
        self._add_locally(local_ids, sums.mul_(alpha))

    def _layout(self) -> dict[str, object]:
        """Checked and stated in every call: a parameter can be converted or replaced in place."""
        require_part(self._peers, self._partition, "local", len(self._local))
        return {
            "the dtype": self._local.dtype,
            "the shape of a row": list(self._local.shape[1:]),
            "the device": self._local.device.type,
        }

    def _require_ids(self, ids: torch.Tensor) -> torch.Tensor:
        return require_ids("ids", ids, self._local.device, range(self._partition.num_ids))

    def _address(self, step: Step, ids: torch.Tensor, values: torch.Tensor, presum: bool) -> Pushed:
        """Checks a push, and groups it by owner."""
        ids = self._require_ids(ids)
        values = require_tensor("values", values, self._local.device)
        dtype, shape = self._local.dtype, [len(ids), *self._local.shape[1:]]
        if dtype not in _REAL_TYPES:
            raise TypeError(f"the table is {dtype}; must be float16, bfloat16, float32 or float64")
        if values.dtype != dtype:
            raise ValueError(f"values is {values.dtype}; must be {dtype} like the table")
        if list(values.shape) != shape:
            raise ValueError(f"values has shape {list(values.shape)}; needs a row per id: {shape}")
        if presum:
            ids, sums = _sum_by_id(ids, values)
            values = sums.to(dtype)
        order, counts = self._partition.permutation(ids)
        step.facts, step.sent = self._layout(), counts.tolist()
        return Pushed(self._partition.to_local(ids[order]), values.index_select(0, order))

    def _deliver(self, step: Step, outgoing: Pushed) -> tuple[torch.Tensor, torch.Tensor]:
        return _sum_by_id(*self._peers.exchange(*((part, step.traffic) for part in outgoing)))

    def _add_locally(self, local_ids: torch.Tensor, addends: torch.Tensor) -> None:
        with torch.no_grad():
            rows = self._local.index_select(0, local_ids) + addends
            self._local.index_copy_(0, local_ids, rows.to(self._local.dtype))


def _select(rows: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """index_select, which does not know the wider unsigned types."""
    signed = getattr(torch, str(rows.dtype).removeprefix("torch.").replace("uint", "int"))
    if signed == rows.dtype:
        return rows.index_select(0, places)
    return rows.view(signed).index_select(0, places).view(rows.dtype)


def _sum_by_id(ids: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The distinct ids, ascending, and the sum of each one's values, in float32 or float64.

    An id's values are added as a tree: ((0 + 1) + (2 + 3)) + 4. The one at place p joins the one at
    p - b, where b is p's lowest set bit, in order of b. No row is written twice in a round.

    spmm.coo would round differently at each world size, since where it cuts a row depends on the
    rows before it. This order depends on nothing but the id's own values, on any device.
    """
    ids, order = torch.sort(ids, stable=True)
    sums = values.index_select(0, order).to(torch.promote_types(values.dtype, torch.float32))
    places = torch.arange(len(ids), device=ids.device) - torch.searchsorted(ids, ids)
    by_bit, counts = _POWERS_OF_TWO.permutation(places & -places)
    firsts, *rounds = by_bit.split([count for count in counts.tolist() if count] or [0])
    for k, right in enumerate(rounds):
        left = right - 2**k
        sums.index_copy_(0, left, sums.index_select(0, left).add_(sums.index_select(0, right)))
    return ids[firsts], sums.index_select(0, firsts)
