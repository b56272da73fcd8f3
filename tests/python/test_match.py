"""Matching as Python sees it: against DGL's figures, the best matching, and on real graphs."""

import networkx
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hopkit
from hosts import on

SYMMETRIC_GRAPHS = ["citeseer", "cora", "facebook_pages", "github", "mesh_4elt", "squirrel"]


@pytest.fixture(scope="module")
def golden(shared):
    with np.load(shared / "golden" / "matching.npz") as file:
        return {key.removeprefix("skewed."): file[key] for key in file}


def load(shared, name):
    with np.load(shared / "data" / f"{name}.npz") as file:
        graph = {"indptr": file["indptr"], "indices": file["indices"]}
        return graph | {"w": file["weights"]} if "weights" in file else graph


def ends(graph):
    degrees = np.diff(graph["indptr"])
    return np.repeat(np.arange(len(degrees)), degrees), graph["indices"]


def greedy(graph):
    rows, cols = ends(graph)
    labels, taken = np.arange(len(graph["indptr"]) - 1), set()
    order = np.argsort(-graph["w"])
    for u, v in zip(rows[order].tolist(), cols[order].tolist(), strict=True):
        if u not in taken and v not in taken:
            taken |= {u, v}
            labels[max(u, v)] = min(u, v)
    return labels


def weight_of(graph, labels):
    rows, cols = ends(graph)
    return graph["w"][labels[rows] == labels[cols]].sum(dtype=np.float64) / 2


def assert_maximal(graph, labels):
    rows, cols = ends(graph)
    sizes = np.bincount(labels, minlength=len(labels))
    assert sizes.max() == 2
    assert_array_equal(np.unique(labels[rows][labels[rows] == labels[cols]]), *np.where(sizes == 2))
    assert (sizes[labels[rows]] + sizes[labels[cols]] > 2).all()


@on("numpy", "torch-cpu", "torch-cuda", "cupy")
def test_reaches_the_greedy_weight_of_the_golden_graph(host, golden):
    graph = {name: golden[name] for name in ("indptr", "indices", "w")}
    results = host.call("coarsen.match", **graph, key=0)
    assert weight_of(graph, results.labels) == pytest.approx(golden["sorted_greedy_weight"], 1e-6)
    assert len(results.labels) - results.num_clusters[0] == golden["sorted_greedy_pairs"]


@on("numpy", "torch-cuda")
def test_finds_more_pairs_than_dgl_without_weights(host, golden):
    graph = {name: golden[name] for name in ("indptr", "indices")}
    runs = [host.call("coarsen.match", **graph, key=key).labels for key in range(200)]
    assert len({labels.tobytes() for labels in runs}) == len(runs)
    pairs = np.mean([(labels != np.arange(len(labels))).sum() for labels in runs])
    assert pairs > golden["unweighted.dgl_cpu.pairs_mean"]
    assert pairs > golden["unweighted.handshake_sim.pairs_mean"]


@pytest.mark.parametrize("seed", range(5))
def test_has_half_the_best_weight_when_weights_are_heavy_tailed(seed):
    network = networkx.gnm_random_graph(80, 240, seed=seed)
    weights = np.random.default_rng(seed).pareto(0.7, 240)
    networkx.set_edge_attributes(network, dict(zip(network.edges, weights, strict=True)), "weight")
    matrix = networkx.to_scipy_sparse_array(network)
    graph = {"indptr": matrix.indptr, "indices": matrix.indices, "w": matrix.data}
    best = sum(network.edges[edge]["weight"] for edge in networkx.max_weight_matching(network))
    assert weight_of(graph, hopkit.call("coarsen.match", **graph, key=seed).labels) >= best / 2


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("name", SYMMETRIC_GRAPHS)
def test_is_greedy_on_real_graphs(host, shared, name):
    graph = load(shared, name)
    rows, cols = ends(graph)
    pairs, edges = np.unique(np.minimum(rows, cols) << 32 | np.maximum(rows, cols), False, True)
    graph["w"] = np.random.default_rng(1).permutation(len(pairs)).astype(np.float32)[edges]
    assert_array_equal(host.call("coarsen.match", **graph, key=3).labels, greedy(graph))


@on("torch-cpu", "torch-cuda", "cupy")
@pytest.mark.parametrize("name", [*SYMMETRIC_GRAPHS, "bitcoin_otc"])
def test_is_maximal_and_the_same_on_every_host(host, shared, name):
    graph = load(shared, name)
    w = graph.pop("w", np.ones(len(graph["indices"]), np.float32))
    for arguments in (graph, graph | {"w": w}, graph | {"w": w.astype(np.float64)}):
        labels = host.call("coarsen.match", **arguments, key=5).labels
        assert_maximal(graph, labels)
        assert_array_equal(labels, hopkit.call("coarsen.match", **arguments, key=5).labels)
