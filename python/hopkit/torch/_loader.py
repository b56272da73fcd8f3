"""Mini-batches of sampled blocks.

All chance is settled in the process that iterates, which hands out each batch's targets and key.
Sampling is a pure function of those, so it does not matter which worker or device does it.
"""

from __future__ import annotations

import dataclasses
import hashlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

import hopkit
from hopkit import Block, Graph
from hopkit._graph import meet
from hopkit.torch._batch import Batch


class BlockSampler:
    """Samples a `Batch` around some nodes of a square graph, on the graph's device.

    `fanouts` has one entry for each layer, from the targets outwards; -1 keeps every edge. `method`
    ("labor" or "neighbors"), `w` and `importance_rounds` are those of `hopkit.sample_block`.
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int],
        *,
        method: Literal["labor", "neighbors"] = "labor",
        w: Tensor | None = None,
        importance_rounds: int = 0,
    ) -> None:
        beside = w if isinstance(w, Tensor) else torch.empty(0)
        graph, (w, _) = meet("BlockSampler", graph, w=w, tensor=beside)
        if graph.num_rows != graph.num_cols:
            raise ValueError(f"graph has shape {graph.shape}; must be square")
        self.graph = graph
        self.fanouts = tuple(map(operator.index, fanouts))
        if not self.fanouts:
            raise ValueError("fanouts is empty; needs one for each layer")
        self._options: dict[str, Any] = {
            "method": method,
            "w": None if w is None else w.detach(),
            "importance_rounds": importance_rounds,
        }
        # The op refuses bad options here, and not later in a worker.
        self(graph.indices[:0], key=0)

    def __call__(self, targets: Tensor | Sequence[int], key: int | None = None) -> Batch:
        """The default key is a hash of the targets, which suits a DataLoader's `collate_fn`."""
        targets = torch.as_tensor(targets) if len(targets) else self.graph.indices[:0]
        if key is None:
            ids = targets.to("cpu", torch.int64).numpy().tobytes()
            key = int.from_bytes(hashlib.blake2b(ids, digest_size=7).digest(), "little")
        nodes = targets = targets.to(self.graph.device)
        blocks: list[Block[Tensor]] = []
        for layer, fanout in enumerate(self.fanouts):
            block = hopkit.sample_block(
                self.graph, nodes, fanout, key, layer=layer, **self._options
            )
            nodes = block.nodes
            blocks.insert(0, block)
        return Batch(targets, tuple(blocks))


class BlockLoader:
    """Gives `sampler`'s batches for all of `targets`, which are node ids or a mask over the nodes.

    Each pass is an epoch, with new samples. They follow from `seed` and `epoch` alone: they are the
    same on either device and with any number of workers. `epoch` is the number of the next pass,
    and may be set to resume a run. The default seed is drawn from torch's generator.

    Other options, such as `num_workers` and `pin_memory`, go to torch's DataLoader.
    """

    def __init__(
        self,
        sampler: BlockSampler,
        targets: Tensor | Sequence[int],
        batch_size: int,
        *,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        device = torch.device(sampler.graph.device)
        if device.type != "cpu" and (options.get("num_workers") or options.get("pin_memory")):
            raise ValueError(f"the graph is on {device}; workers and pinning need it on the CPU")
        if operator.index(batch_size) < 1:
            raise ValueError(f"batch_size is {batch_size}; must be at least 1")
        self.epoch = 0
        self.seed = int(torch.randint(2**62, (), device="cpu")) if seed is None else seed
        ids = _ids_of(targets, sampler.graph.num_rows)
        self._tasks = _Tasks(ids, batch_size, shuffle, drop_last, device)
        # With a generator of its own, the DataLoader leaves the model's random numbers alone.
        options.setdefault("generator", torch.Generator())
        self._loader = DataLoader(_Batches(sampler), None, sampler=self._tasks, **options)

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[Batch]:
        self._tasks.entropy = (operator.index(self.seed) % 2**64, self.epoch)
        self.epoch += 1
        return iter(self._loader)


@dataclasses.dataclass
class _Tasks:
    """The targets and key of each batch in one epoch."""

    ids: np.typing.NDArray[np.int64]
    batch_size: int
    shuffle: bool
    drop_last: bool
    device: torch.device
    entropy: tuple[int, int] = (0, 0)

    def __len__(self) -> int:
        whole, rest = divmod(len(self.ids), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        random = np.random.default_rng(self.entropy)
        keys = random.integers(2**63, size=len(self)).tolist()
        ids = random.permutation(self.ids) if self.shuffle else self.ids.copy()
        # A GPU gets the epoch's ids in one copy. Workers get arrays, which pickle far faster.
        order = ids if self.device.type == "cpu" else torch.from_numpy(ids).to(self.device)
        size = self.batch_size
        return ((order[n * size : (n + 1) * size], key) for n, key in enumerate(keys))


@dataclasses.dataclass
class _Batches:
    """A dataset whose indices are tasks."""

    sampler: BlockSampler

    def __getitem__(self, task: tuple[Any, int]) -> Batch:
        return self.sampler(*task)


def _ids_of(targets: Tensor | Sequence[int], num_nodes: int) -> np.typing.NDArray[np.int64]:
    ids = torch.as_tensor(targets).cpu().numpy()
    if ids.ndim != 1:
        raise ValueError(f"targets has shape {list(ids.shape)}; must be a vector")
    if ids.dtype == bool:
        if len(ids) != num_nodes:
            raise ValueError(f"targets is a mask of {len(ids)}; needs one per node ({num_nodes})")
        return np.flatnonzero(ids)
    if len(ids) and ids.dtype.kind not in "iu":
        raise TypeError(f"targets is {ids.dtype}; must be integers or a mask")
    if len(bad := np.flatnonzero((ids < 0) | (ids >= num_nodes))):
        raise IndexError(f"targets[{bad[0]}] is {ids[bad[0]]}; must be in [0, {num_nodes})")
    return np.array(ids, np.int64)
