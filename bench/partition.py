"""Times the partition maps beside torch, and on the CPU NumPy, and prints Markdown tables.

Times are of whole calls from Python. The result of everything that is timed is checked.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import hopkit
from report import Row, describe_machine, parse_options, print_table, require
from timing import median_call_ms

NUM_IDS = 111_059_956  # the vertices of ogbn-papers100M
SHORT, LONG = 1_000_000, 100_000_000
TYPES = (torch.int32, torch.int64)
USUAL = [(mode, parts) for mode in ("remainder", "ranges") for parts in (8, 1024)]
UNUSUAL = [
    *(("uniform", "remainder", parts) for parts in (2, 13, 100, 1000, 5000, 65536)),
    *(("uniform", "uneven ranges", parts) for parts in (13, 1000, 65536)),
    *(("skewed", "remainder", parts) for parts in (8, 1024, 65536)),
    *(("sorted", mode, parts) for mode, parts in USUAL),
]

# DGL 2.3 has these only on a GPU, and no build for this stack. Its permutations were timed earlier
# on an H100, as whole calls. Each list is in the order of USUAL.
DGL_H100_MS = {
    (SHORT, torch.int32): [0.111, 0.117, 0.112, 0.115],
    (SHORT, torch.int64): [0.108, 0.115, 0.105, 0.116],
    (LONG, torch.int32): [2.06, 2.54, 2.20, 3.32],
    (LONG, torch.int64): [3.36, 4.13, 3.41, 5.43],
}


def make_ids(spread: str, count: int, device: str) -> torch.Tensor:
    if spread == "skewed":  # Zipf's law, with the common ids anywhere
        ranks = (NUM_IDS ** torch.rand(count, device=device, dtype=torch.float64)).long()
        return ranks * 2654435761 % NUM_IDS
    ids = torch.randint(NUM_IDS, (count,), device=device)
    return ids.sort().values if spread == "sorted" else ids


class Case:
    """Ids and a partition, with each peer's best way to map them."""

    def __init__(self, ids: torch.Tensor, mode: str, num_parts: int) -> None:
        self.ids, self.num_parts, self.ranges = ids, num_parts, None
        self.partition: dict[str, Any] = {"num_parts": num_parts, "num_ids": NUM_IDS}
        if mode != "remainder":
            shares = torch.linspace(0, 1, num_parts + 1, dtype=torch.float64)
            self.ranges = (NUM_IDS * shares ** (1 if mode == "ranges" else 4)).to(ids)
            self.partition = {"ranges": self.ranges}
        self.row: Row = {"type": str(ids.dtype)[6:], "by": mode, "parts": num_parts}
        self.every_key = self.narrowed(torch.arange(num_parts, device=ids.device))
        self.zero = torch.zeros(1, dtype=torch.int64, device=ids.device)

    def time(self, who: str, work: Callable[[], Any], expected: list[torch.Tensor]) -> float:
        for got, wanted in zip(work(), expected, strict=True):
            same = torch.equal(torch.as_tensor(got).long(), wanted.long())
            require(same, f"{who} gave a wrong result for {self.row}")
        return median_call_ms(self.ids.device.type, work)

    def parts(self) -> torch.Tensor:
        if self.ranges is None:
            return self.ids % self.num_parts
        return torch.bucketize(self.ids, self.ranges[1:], right=True, out_int32=True)

    def narrowed(self, parts: torch.Tensor) -> torch.Tensor:
        """Keys in the order of the parts, which a radix sort takes in few passes."""
        keys = parts.to(torch.uint8 if self.num_parts <= 2**8 else torch.int16)
        return keys if self.num_parts <= 2**15 else keys.bitwise_xor_(-(2**15))

    def permute_in_torch(self) -> list[torch.Tensor]:
        keys, perm = self.narrowed(self.parts()).sort(stable=True)
        return [perm, torch.searchsorted(keys, self.every_key, right=True).diff(prepend=self.zero)]

    def permute_in_numpy(self) -> list[Any]:
        """NumPy radix sorts keys of up to 16 bits, and has vector code for & and // but not %."""
        ids, num_parts = self.ids.numpy(), self.num_parts
        narrow = np.uint8 if num_parts <= 2**8 else np.uint16
        if self.ranges is not None:
            keys = np.searchsorted(self.ranges.numpy()[1:], ids, side="right").astype(narrow)
        elif num_parts.bit_count() == 1:
            keys = ids.astype(narrow) & (num_parts - 1)
        else:
            keys = ids.astype(narrow) - (ids // num_parts).astype(narrow) * num_parts
        return [keys.argsort(kind="stable"), np.bincount(keys, minlength=num_parts)]

    def call(self, op: str, ids: torch.Tensor, **more: int) -> Callable[[], Any]:
        """On the CPU, with NumPy's arrays: its allocator is then the same for both sides."""
        arguments = {"ids": ids, **self.partition, **more}
        if ids.is_cpu:
            arguments = {k: v.numpy() if torch.is_tensor(v) else v for k, v in arguments.items()}
        call = partial(hopkit.call, f"partition.{op}", **arguments)
        return lambda: vars(call()).values()

    def permutation(self, dgl_ms: float | None = None) -> Row:
        parts = self.parts()
        expected = [parts.argsort(stable=True), parts.bincount(minlength=self.num_parts)]
        ms = self.time("hopkit", self.call("permutation", self.ids), expected)
        peers = {"torch ms": self.time("torch", self.permute_in_torch, expected)}
        if self.ids.is_cpu:
            peers["NumPy ms"] = self.time("NumPy", self.permute_in_numpy, expected)
        if dgl_ms:
            peers["DGL ms (earlier)"] = dgl_ms
        return {**self.row, "ms": ms, **peers, "speed-up": min(peers.values()) / ms}

    def maps(self) -> Row:
        ids, ranges, part = self.ids, self.ranges, self.num_parts // 2
        copy = ids.numpy().copy if ids.is_cpu else ids.clone
        copy_ms = self.time("the copy", lambda: [copy()], [ids])

        def local_in_torch() -> list[torch.Tensor]:
            return [ids // self.num_parts if ranges is None else ids - ranges[self.parts()]]

        local = local_in_torch()
        local_ms = self.time("to_local", self.call("to_local", ids), local)
        owned = local[0] % (NUM_IDS // self.num_parts)
        back = owned * self.num_parts + part if ranges is None else owned + ranges[part]
        global_ms = self.time("to_global", self.call("to_global", owned, part=part), [back])
        return self.row | {
            "copy ms": copy_ms,
            "to_local ms": local_ms,
            "to_local / copy": local_ms / copy_ms,
            "to_global ms": global_ms,
            "to_global / copy": global_ms / copy_ms,
            "torch to_local ms": median_call_ms(ids.device.type, local_in_torch),
        }


def usual_permutations(ids: torch.Tensor) -> list[Row]:
    quotes_dgl = ids.is_cuda and "H100" in torch.cuda.get_device_name()
    rows = []
    for dtype, (index, case) in itertools.product(TYPES, enumerate(USUAL)):
        dgl_ms = DGL_H100_MS.get((len(ids), dtype)) if quotes_dgl else None
        rows.append(Case(ids.to(dtype), *case).permutation(dgl_ms[index] if dgl_ms else None))
    return rows


def unusual_permutations(count: int, device: str) -> list[Row]:
    lists = {s: make_ids(s, count, device).int() for s in ("uniform", "skewed", "sorted")}
    return [{"ids": s} | Case(lists[s], mode, parts).permutation() for s, mode, parts in UNUSUAL]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--usual-only", action="store_true", help="only permute uniform ids")
    options = parse_options(parser, [], cpu_scale=0.1)
    torch.manual_seed(options.seed)
    versions = f"torch {torch.__version__}, NumPy {np.__version__}"
    print(f"{describe_machine(options.device)}; {versions}.")
    count = round(LONG * options.scale)
    for size in (SHORT, count):
        ids = make_ids("uniform", size, options.device)
        print_table(f"partition.permutation of {size:,} uniform ids:", usual_permutations(ids))
    if not options.usual_only:
        print_table(
            f"partition.permutation of {count:,} ids, in other cases:",
            unusual_permutations(count, options.device),
        )
        print_table(
            f"The maps of {count:,} uniform ids:",
            [Case(ids.to(dtype), *case).maps() for dtype in TYPES for case in USUAL],
        )
    hopkit.check()


if __name__ == "__main__":
    main()
