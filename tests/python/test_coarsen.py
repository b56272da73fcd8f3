"""hopkit.coarsen, its example, and coarsen.contract from Python."""

import itertools
import math
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.csgraph import connected_components

import hopkit
from hosts import STREAMED, on

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "coarsen_mesh.py"


def matrix_of(indptr, indices, w=None):
    w = np.ones(len(indices)) if w is None else w
    return scipy.sparse.csr_array((w, indices, indptr), (len(indptr) - 1,) * 2, dtype=float)


def from_edges(u, v, count, w=None):
    """The CSR arrays of these edges, each stored both ways."""
    w = np.ones(len(u), np.float32) if w is None else w
    half = scipy.sparse.coo_array((w, (np.int32(u), np.int32(v))), (count, count))
    both = (half + half.T).tocsr()
    return both.indptr, both.indices, both.data


def grid(side):
    ids = np.arange(side * side).reshape(side, side)
    u, v = np.hstack([[x[:-1].ravel(), x[1:].ravel()] for x in (ids, ids.T)])
    return from_edges(u, v, ids.size)


def skewed(count, dtype=np.float32):
    """Connected, with hubs and many leaves."""
    random = np.random.default_rng(0)
    u = np.concatenate([np.arange(1, count), random.integers(1, count, count // 2)])
    v = (u * random.random(len(u)) ** 4).astype(int)
    return from_edges(u, v, count, random.random(len(u)).astype(dtype))


def check_levels(hierarchy, indptr, indices, w=None):
    """Each level is P^T A P for the input A, and is made of pairs from the level before."""
    a, finer_count = matrix_of(indptr, indices, w), len(indptr) - 1
    labels = np.arange(finer_count)
    for number, level in enumerate(hierarchy.levels):
        assert len(level.labels) == finer_count
        assert set(np.bincount(level.labels, minlength=level.num_nodes)) <= {1, 2}
        labels, finer_count = level.labels[labels], level.num_nodes
        assert np.array_equal(hierarchy.labels_at(number), labels)
        assert np.array_equal(level.sizes, np.bincount(labels))
        p = scipy.sparse.csr_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)))
        got = matrix_of(level.indptr, level.indices, level.w)
        assert got.has_canonical_format and not got.diagonal().any()
        error = abs(got + scipy.sparse.diags_array(level.inner_w) - p.T @ a @ p)
        assert (error - 1e-6 * (p.T @ abs(a) @ p)).max() <= 0


def counts(hierarchy):
    return [level.num_nodes for level in hierarchy.levels]


def test_the_heaviest_edges_go_first():
    path = from_edges([0, 1, 2], [1, 2, 3], 4, np.float32([1, 4, 2]))
    first, second = hopkit.coarsen(*path, max_nodes=3).levels
    assert first.w.tolist() == path[2].tolist()
    assert second.labels.tolist() == [0, 1, 1, 2]
    assert (second.inner_w.tolist(), second.w.tolist()) == ([0, 8, 0], [1, 1, 2, 2])


def test_it_stops_at_the_first_level_that_is_small_enough():
    graph = grid(30)
    hierarchy = hopkit.coarsen(*graph[:2], max_nodes=50)
    check_levels(hierarchy, *graph)
    assert hierarchy.reached and counts(hierarchy)[-1] <= 50 < counts(hierarchy)[-2]
    assert counts(hopkit.coarsen(*graph, max_nodes=900)) == [900]
    assert counts(hopkit.coarsen(*graph))[-1] == 1


@pytest.mark.parametrize("max_levels", [0, 2])
def test_max_levels_stops_it_short(max_levels):
    hierarchy = hopkit.coarsen(*grid(30), max_levels=max_levels)
    assert len(hierarchy.levels) == max_levels + 1 and not hierarchy.reached


def test_components_are_never_merged():
    graph = from_edges([0, 1, 4], [1, 2, 5], 7)
    hierarchy = hopkit.coarsen(*graph, max_nodes=3)
    assert not hierarchy.reached
    assert hierarchy.labels_at(-1).tolist() == [0, 0, 0, 1, 2, 2, 3]
    assert hierarchy.levels[-1].inner_w.tolist() == [4, 0, 2, 0]


@on()
@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_graph_without_edges_is_its_own_hierarchy(host, count):
    hierarchy = hopkit.coarsen(host.array([0] * (count + 1), "int32"), host.array([], "int32"))
    assert counts(hierarchy) == [count] and hierarchy.reached == (count <= 1)


def test_a_star_halves_at_every_level():
    star = from_edges(np.zeros(1023, int), np.arange(1, 1024), 1024)
    assert counts(hopkit.coarsen(*star)) == [1024 >> i for i in range(11)]


def test_balance_keeps_the_clusters_even():
    last = (hopkit.coarsen(*grid(80), max_levels=6, balance=b).levels[-1] for b in (True, False))
    even, uneven = (level.sizes.std() / level.sizes.mean() for level in last)
    assert even < uneven / 2


def test_a_directed_graph_keeps_its_directions_and_is_paired_like_its_symmetric_sum():
    indptr, indices, w = skewed(500)
    one_way = scipy.sparse.tril(matrix_of(indptr, indices, w), format="csr").astype(np.float32)
    graph = one_way.indptr, one_way.indices, one_way.data
    directed, symmetric = hopkit.coarsen(*graph), hopkit.coarsen(indptr, indices, w)
    check_levels(directed, *graph)
    for ours, theirs in zip(directed.levels, symmetric.levels, strict=True):
        assert np.array_equal(ours.labels, theirs.labels)


def test_level_0_is_the_input_made_tidy():
    indptr, indices = np.array([0, 4, 4, 5]), np.array([2, 0, 1, 2, 1, -1])
    level = hopkit.coarsen(indptr, indices, np.array([1.0, 2, -4, 8, 0, 32])).levels[0]
    assert (level.indptr.tolist(), level.indices.tolist()) == ([0, 2, 2, 3], [1, 2, 1])
    assert (level.w.tolist(), level.inner_w.tolist()) == ([-4, 9, 0], [2, 0, 0])


def test_the_key_breaks_ties():
    first, again, other = (hopkit.coarsen(*grid(20), key=k).labels_at(3) for k in (-1, -1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@on()
@pytest.mark.parametrize("case", ["float16", "float32", "float64", "directed"])
def test_every_library_and_device_gives_the_same_bits(host, case):
    indptr, indices, w = skewed(40_000, np.float64)
    graph = [indptr, indices, w.astype("float32" if case == "directed" else case)]
    if case == "directed":
        graph = [indptr.astype(np.int64), np.roll(indices, 7)]
    expected = hopkit.coarsen(*graph, max_nodes=20)
    hierarchy = hopkit.coarsen(*map(host.array, graph), max_nodes=20)
    assert expected.levels[-1].inner_w.dtype == (np.float64 if case == "float64" else np.float32)
    for level, wanted in zip(hierarchy.levels, expected.levels, strict=True):
        for name, array in vars(level).items():
            assert host.owns(array)
            np.testing.assert_array_equal(host.numpy(array), getattr(wanted, name), strict=True)
    assert host.owns(hierarchy.labels_at(-1))
    assert np.array_equal(host.numpy(hierarchy.labels_at(-1)), expected.labels_at(-1))


@on()
def test_bad_data_is_refused(host):
    indptr, indices = host.array([0, 1, 2], "int32"), host.array([1, 0], "int32")
    with pytest.raises(IndexError, match=r"square.*indices\[1\] is 2"):
        hopkit.coarsen(indptr, host.array([1, 2], "int32"))
    with pytest.raises(ValueError, match="NaN"):
        hopkit.coarsen(indptr, indices, host.array([1, np.nan], "float32"))
    with pytest.raises(ValueError, match="must be finite"):
        hopkit.coarsen(indptr, indices, host.array([np.inf, -np.inf], "float32"))
    with pytest.raises(TypeError, match="int32"):
        hopkit.coarsen(indptr, indices, indices)


@on("torch-cpu")
def test_bad_arguments_are_refused(host):
    indptr, indices, w = grid(2)
    with pytest.raises(TypeError, match="w is from PyTorch; must be from NumPy"):
        hopkit.coarsen(indptr, indices, host.array(w))
    with pytest.raises(TypeError, match="indptr is a list"):
        hopkit.coarsen(indptr.tolist(), indices)
    with pytest.raises(ValueError, match="max_nodes is 0"):
        hopkit.coarsen(indptr, indices, max_nodes=0)
    with pytest.raises(ValueError, match="max_levels is -1"):
        hopkit.coarsen(indptr, indices, max_levels=-1)
    with pytest.raises(TypeError, match="max_nodes is None"):
        hopkit.coarsen(indptr, indices, max_nodes=None)
    with pytest.raises(ValueError, match="key has 16 bytes"):
        hopkit.coarsen(indptr, indices, key=np.array([1, 2]))
    hierarchy = hopkit.coarsen(indptr, indices)
    assert repr(hierarchy) == "<hopkit.Hierarchy of [4, 2, 1] nodes, reached=True>"
    with pytest.raises(IndexError, match="level is 3; there are 3 levels"):
        hierarchy.labels_at(3)


def test_a_key_may_take_any_form_that_the_ops_take():
    jax = pytest.importorskip("jax")
    indptr, indices, _ = grid(8)

    def labels(key):
        return hopkit.coarsen(indptr, indices, max_levels=1, key=key).labels_at(1).tolist()

    for key in (np.array([3 << 32]), np.array([0, 3], np.int32), jax.random.key(3), 3 << 32):
        assert labels(key) == labels(np.int64(3 << 32)) != labels(3)


@pytest.mark.parametrize("name", ["mesh_4elt", "bitcoin_otc", "citeseer", "github", "pubmed"])
def test_real_graphs_shrink_steadily_and_keep_all_their_weight(shared, name):
    data = np.load(shared / "data" / f"{name}.npz")
    graph = data["indptr"], data["indices"], data.get("weights")
    hierarchy = hopkit.coarsen(*graph, max_nodes=99)
    check_levels(hierarchy, *graph)
    a = matrix_of(*graph)
    assert hierarchy.reached == (connected_components(a)[0] <= 99)
    assert all(level.w.sum() + level.inner_w.sum() == a.sum() for level in hierarchy.levels)
    for finer, coarser in itertools.pairwise(hierarchy.levels):
        assert finer.num_nodes - coarser.num_nodes >= np.count_nonzero(np.diff(finer.indptr)) / 4


def run_example(tmp_path, *options):
    """The rows of its table, and the number of panels that it drew."""
    command = [sys.executable, EXAMPLE, "--out", tmp_path / "levels.svg", *options]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    panels = ElementTree.parse(tmp_path / "levels.svg").findall("{*}g")
    return np.loadtxt(lines[1:-1]), len(panels)


def test_the_example_draws_a_mesh_of_its_own(tmp_path):
    table, num_panels = run_example(tmp_path)
    assert table[-1, 1] < 100 < table[0, 1] and len(table) == num_panels
    assert (table[:, -1] == table[0, 2]).all()


def test_the_example_draws_a_given_mesh(tmp_path, shared):
    table, num_panels = run_example(tmp_path, "--data", shared / "data" / "mesh_4elt.npz")
    assert table[-1, 1] < 100 and len(table) == num_panels
    assert (table[:, -1] == 86_062).all()


def test_the_example_explains_a_file_that_it_cannot_use(tmp_path):
    np.savez(tmp_path / "wide.npz", indptr=[0, 1], indices=[5])
    for name, cause in {"missing.npz": "No such file", "wide.npz": "square"}.items():
        command = [sys.executable, EXAMPLE, "--data", tmp_path / name]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 2 and cause in done.stderr


@on()
def test_contract_takes_what_match_gives(host):
    graph = [host.array(x) for x in from_edges([0, 1, 2], [1, 2, 3], 4, np.float32([4, 1, 2]))]
    pairs = hopkit.call("coarsen.match", *graph[:2], 0, graph[2], relabel=True)
    arguments = *graph[:2], pairs.labels, pairs.num_clusters, graph[2]
    assert host.numpy(hopkit.call("coarsen.contract", *arguments).inner_w).tolist() == [8, 4]
    shapes = hopkit.infer("coarsen.contract", *arguments)
    assert shapes.out_indptr.shape == shapes.inner_w.shape == shapes.out_w.shape == (-1,)


@on("numpy", *STREAMED)
@pytest.mark.parametrize("scale", [1e-300, 1e-9, 1, 4e9, 1e300])
def test_contract_rounds_long_sums_of_doubles_correctly(host, scale):
    random = np.random.default_rng(1)
    lengths = np.append(random.integers(1, 100, 300), 200_000)
    indptr = np.append(0, lengths.cumsum())
    w = scale * random.uniform(0.01, 1, indptr[-1]) * random.choice([-1, 1], indptr[-1])
    loops = {"indptr": indptr, "indices": np.arange(301).repeat(lengths), "w": w}
    sums = host.call("coarsen.contract", **loops, labels=np.arange(301), num_clusters=301).inner_w
    assert sums.tolist() == [math.fsum(terms) for terms in np.split(w, indptr[1:-1])]
