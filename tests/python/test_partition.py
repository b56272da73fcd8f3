"""The partition maps as Python sees them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hopkit
from hosts import STREAMED, on

NUM_IDS = 1_000_003


def random_ranges(num_parts, seed=1):
    inner = np.random.default_rng(seed).integers(NUM_IDS + 1, size=num_parts - 1)
    return np.concatenate([[0], np.sort(inner), [NUM_IDS]]).astype(np.int32)


def random_ids(count, seed=2):
    return np.random.default_rng(seed).integers(NUM_IDS, size=count, dtype=np.int32)


def parts_by_ranges(ids, ranges):
    return np.searchsorted(ranges, ids, side="right") - 1


@on()
@pytest.mark.parametrize("num_parts", [1, 6, 1000, 65536])
def test_each_map_agrees_with_numpy(host, num_parts):
    ids, ranges = random_ids(20000), random_ranges(num_parts)
    owners = parts_by_ranges(ids, ranges)
    for partition, parts, local in [
        ({"num_parts": num_parts}, ids % num_parts, ids // num_parts),
        ({"ranges": ranges}, owners, ids - ranges[owners]),
    ]:
        routed = host.call("partition.permutation", ids=ids, **partition)
        assert routed.perm.dtype == ids.dtype
        assert_array_equal(routed.perm, parts.argsort(kind="stable"))
        assert_array_equal(routed.counts, np.bincount(parts, minlength=num_parts), strict=True)
        assert_array_equal(host.call("partition.to_local", ids=ids, **partition).out, local)
        owned = parts == parts[0]
        back = host.call("partition.to_global", ids=local[owned], part=parts[0], **partition)
        assert_array_equal(back.out, ids[owned], strict=True)


@on("numpy", "torch-cpu", *STREAMED)
def test_one_part_gives_a_copy_and_not_the_input(host):
    ids = host.array([3, 1, 2])
    local = hopkit.call("partition.to_local", ids, num_parts=1).out
    back = hopkit.call("partition.to_global", ids, part=0, num_parts=1).out
    ids[0] = 9
    assert local.tolist() == back.tolist() == [3, 1, 2]


@on("numpy", "torch-cpu", *STREAMED)
def test_bad_data_raises_index_error(host):
    ids, ranges = np.array([0, 10], np.int32), np.array([0, 4, 10])
    for op, arguments, rule in [
        ("permutation", {"ranges": ranges}, "ids must be in"),
        ("to_local", {"ranges": np.array([0, 12, 11])}, "ranges must never fall"),
        ("to_global", {"ranges": ranges, "part": 1}, "the size of their part"),
        ("to_global", {"num_parts": 2**28, "part": 1}, "must fit the type of ids"),
    ]:
        with pytest.raises(IndexError, match=rf"^partition\.{op}: .*{rule}"):
            host.call(f"partition.{op}", ids=ids, **arguments)


@on("torch-cuda")
@pytest.mark.parametrize("num_parts", [8, 1000, 5000])
@pytest.mark.parametrize("count", [50_000, 3_000_000])
def test_a_captured_permutation_reads_new_ids_and_ranges(host, count, num_parts):
    arguments = host.arrays(ids=random_ids(count), ranges=random_ranges(num_parts))
    hopkit.call("partition.permutation", **arguments)
    graph = host.module.cuda.CUDAGraph()
    with host.module.cuda.graph(graph):
        routed = hopkit.call("partition.permutation", **arguments)
    ids, ranges = random_ids(count, seed=3), random_ranges(num_parts, seed=4)
    for name, values in host.arrays(ids=ids, ranges=ranges).items():
        arguments[name].copy_(values)
    graph.replay()
    parts = parts_by_ranges(ids, ranges).astype(np.int16)
    assert_array_equal(host.numpy(routed.perm), parts.argsort(kind="stable"))
    assert_array_equal(host.numpy(routed.counts), np.bincount(parts, minlength=num_parts))
