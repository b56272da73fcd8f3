"""Matching and partition maps under DGL."""

import math
import pickle

import pytest

from test_dgl import FORMATS, ID_TYPES, dgl, serving, square, torch, values

MATCHING = "neighbor_matching"
MAPS = ["map_to_local", "map_to_global", "generate_permutation"]
match, Partition = dgl.geometry.neighbor_matching, dgl.partition.NDArrayPartition


def path(weights):
    """Forward edges come first, so the edges are not in the order of their sources."""
    steps = torch.arange(len(weights))
    graph = dgl.graph((torch.cat([steps, steps + 1]), torch.cat([steps + 1, steps])))
    return graph, torch.tensor(weights * 2, dtype=torch.float32)


@pytest.mark.parametrize("formats", FORMATS[:2], ids="+".join)  # DGL needs the COO here
@pytest.mark.parametrize("idtype", ID_TYPES, ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_matching_is_maximal_and_labelled_as_dgls(formats, idtype, weighted):
    whole = dgl.to_bidirected(square(60, 100)).add_self_loop().astype(idtype)
    src, dst = (ends.long() for ends in whole.edges())
    w = (values(60)[src] * values(60)[dst]).abs() if weighted else None
    types = [match(whole, w, relabel).dtype for relabel in (False, True)]
    found = []
    with serving(MATCHING):
        for relabel in (False, True):
            dgl.seed(1)
            found.append(match(whole.formats(formats), w, relabel))
    assert [labels.dtype for labels in found] == types
    labels, nodes = found[0].long(), torch.arange(60)
    assert torch.equal(found[1], labels.unique(return_inverse=True)[1])
    assert torch.equal(labels[labels], labels) and (labels <= nodes).all()
    sizes, followers = labels.bincount()[labels], nodes[labels != nodes]
    assert sizes.max() == 2
    assert whole.long().has_edges_between(followers, labels[followers]).all()
    assert ((sizes[src] == 2) | (sizes[dst] == 2) | (src == dst)).all()


@pytest.mark.parametrize("num_nodes", [0, 3])
def test_an_edgeless_graph_stays_single(num_nodes):
    with serving(MATCHING):
        for w in (None, torch.ones(0)):
            labels = match(dgl.graph(([], []), num_nodes=num_nodes), w)
            assert labels.tolist() == list(range(num_nodes))


def test_weights_may_be_a_column_that_needs_a_gradient():
    graph, w = path([1, 5, 1])
    with serving(MATCHING):
        assert match(graph, w[:, None].requires_grad_(), False).tolist() == [0, 1, 1, 3]


def test_weights_belong_to_edge_ids():
    with serving(MATCHING):
        assert match(*path([1, 2, 9, 3, 1, 8]), False).tolist() == [0, 0, 2, 2, 4, 5, 5]


def test_negative_edges_are_matched():
    with serving(MATCHING):
        assert match(*path([-5, -1, -5]), False).tolist() == [0, 1, 1, 3]


def test_a_nan_weight_or_a_wide_one_is_an_error():
    graph, w = path([1, math.nan])
    with serving():
        with pytest.raises(dgl.DGLError, match="NaN"):
            match(graph, w)
        with pytest.raises(dgl.DGLError, match=r"shape \(4, 2\); need one per edge"):
            match(graph, torch.ones(4, 2))


def test_a_directed_cycle_gets_one_pair():
    with serving(MATCHING):
        assert match(dgl.graph(([0, 1, 2], [1, 2, 0]))).max() == 1


def test_either_end_of_a_path_may_be_left_out():
    graph, seen = path([1, 1])[0], set()
    with serving(MATCHING):
        for seed in range(20):
            dgl.seed(seed)
            seen.add(tuple(match(graph, relabel_idx=False).tolist()))
    assert seen == {(0, 0, 2), (0, 1, 1)}


# ---- Partition maps. DGL has none on the CPU to compare with.


def by_ranges(*ranges, dtype=torch.int64):
    return Partition(ranges[-1], len(ranges) - 1, "range", torch.tensor(ranges, dtype=dtype))


def listed(tensors):
    return [(tensor.dtype, tensor.tolist()) for tensor in tensors]


@pytest.mark.parametrize("idtype", ID_TYPES, ids=str)
def test_parts_by_remainder(idtype):
    ids = torch.tensor([7, 3, 5, 9, 4, 3], dtype=idtype)
    with serving(*MAPS):
        parts = Partition(10, 3)
        assert listed(parts.generate_permutation(ids)) == [
            (idtype, [1, 3, 5, 0, 4, 2]),
            (torch.int64, [3, 2, 1]),
        ]
        assert listed([parts.map_to_local(ids)]) == [(idtype, [2, 1, 1, 3, 1, 1])]
        assert parts.map_to_global(idxs=ids[1:2] - 1, part_id=1).tolist() == [7]
        assert parts.get_local_indices(0, torch.device("cpu")).tolist() == [0, 3, 6, 9]
        assert parts.generate_permutation(ids[:0])[1].tolist() == [0, 0, 0]


@pytest.mark.parametrize("dtype", ID_TYPES, ids=str)
def test_parts_by_ranges(dtype):
    ids = torch.tensor([9, 0, 4, 3])
    with serving(*MAPS):
        parts = pickle.loads(pickle.dumps(by_ranges(0, 4, 4, 10, dtype=dtype)))
        assert [t.tolist() for t in parts.generate_permutation(ids)] == [[1, 3, 0, 2], [2, 0, 2]]
        assert parts.map_to_local(ids).tolist() == [5, 0, 0, 3]
        assert [parts.local_size(part) for part in range(3)] == [4, 0, 6]
        assert parts.get_local_indices(2, torch.device("cpu")).tolist() == list(range(4, 10))


def test_ranges_and_parts_are_checked():
    with serving():
        with pytest.raises(dgl.DGLError, match="needs 4 entries"):
            Partition(10, 3, "range", torch.tensor([0, 10]))
        with pytest.raises(dgl.DGLError, match="part is -1"):
            by_ranges(0, 4, 10).local_size(-1)


def test_a_partition_from_before_enable_is_passed_on():
    parts, passed_on = Partition(10, 3), [("map_to_local", "made before enable()")]
    with serving(passed_on=passed_on), pytest.raises(dgl.DGLError):
        parts.map_to_local(torch.tensor([1]))


@pytest.mark.parametrize("bad", [-1, 10, 2**32 + 1])
def test_an_id_without_a_part_is_an_error(bad):
    with serving():
        for parts in (Partition(10, 4), by_ranges(0, 4, 10, dtype=torch.int32)):
            for method in (parts.map_to_local, parts.generate_permutation):
                with pytest.raises(dgl.DGLError, match=f"is {bad}"):
                    method(torch.tensor([bad]))


@pytest.mark.parametrize(("size", "local"), [(10, 5), (2**33, 2**30)])
def test_a_local_id_must_fit_its_part_and_its_type(size, local):
    with serving(), pytest.raises(dgl.DGLError, match=f"is {local}"):
        Partition(size, 2).map_to_global(torch.tensor([local], dtype=torch.int32), 0)


def test_one_part_does_not_alias_the_ids():
    ids = torch.tensor([2, 1])
    with serving("map_to_local", "map_to_global"):
        Partition(3, 1).map_to_local(ids).zero_()
        Partition(3, 1).map_to_global(ids, 0).zero_()
    assert ids.tolist() == [2, 1]
