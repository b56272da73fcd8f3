"""Walks and PinSAGE as Python sees them: against DGL, and on real graphs on both devices."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hopkit
from hosts import on

GOLDEN_CASES = ["tiny", "typical", "ties", "k_over_distinct", "k0", "m1", "long"]
SQUARE_GRAPHS = [
    "bitcoin_otc",
    "citeseer",
    "cora",
    "facebook_pages",
    "github",
    "mesh_4elt",
    "pubmed",
    "squirrel",
]


def load_route(shared, name, weighted=False):
    """A real graph's arguments. Gowalla leads from users to places, and its transpose back."""
    with np.load(shared / "data" / f"{name}.npz") as file:
        route = {"indptr": file["indptr"], "indices": file["indices"]}
        num_rows, num_cols = map(int, file["shape"])
    if num_rows != num_cols:
        back = hopkit.call("graph.transpose", **route, num_cols=num_cols)
        route |= {"back_indptr": back.out_indptr, "back_indices": back.out_indices}
    if weighted:
        random = np.random.default_rng(1)
        size = len(route["indices"])
        route["w"] = (random.lognormal(0, 3, size) * (random.random(size) < 0.9)).astype(np.float32)
        if num_rows != num_cols:
            route |= {"back_w": route["w"], "back_edge_ids": back.out_edge_ids}
    return route


@on("numpy", "torch-cpu", "torch-cuda", "cupy")
@pytest.mark.parametrize("case", GOLDEN_CASES)
def test_selection_matches_dgl(host, shared, case):
    with np.load(shared / "golden" / "pinsage.npz") as file:
        golden = {key.split(".")[1]: file[key] for key in file if key.startswith(f"{case}.")}
    sizes = {"visits_per_node": int(golden["m"]), "k": int(golden["k"])}
    results = host.call("pinsage.select", src=golden["src"], dst=golden["dst"], **sizes)
    for name in ("out_src", "out_dst", "out_count"):
        assert_array_equal(getattr(results, name), golden[name], strict=True)
    assert results.count.tolist() == [len(golden["out_src"])]


@on()
def test_visit_counts_approach_the_chances_of_two_weighted_steps(host, shared):
    route = load_route(shared, "gowalla", weighted=True)
    indptr, places, w = route["indptr"], route["indices"], route["w"].astype(np.float64)
    users = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    at_place = np.bincount(places, w * (users == 7)) / w[users == 7].sum()
    chances = np.bincount(users, at_place[places] * w / np.bincount(places, w)[places].clip(1e-99))

    sizes = {"num_walks": 100_000, "num_traversals": 1, "k": -1}
    found = host.call("pinsage.neighbors", **route, starts=np.array([7], np.int32), key=3, **sizes)
    counts = np.bincount(found.out_src, found.out_count, len(chances))
    expected = chances * sizes["num_walks"]
    assert counts.sum() == sizes["num_walks"]
    assert not counts[chances == 0].any()
    assert (abs(counts - expected) <= 5 * np.sqrt(expected) + 2).all()


@on("torch-cuda")
@pytest.mark.parametrize("weighted", [False, True], ids=["uniform", "weighted"])
@pytest.mark.parametrize("name", [*SQUARE_GRAPHS, "gowalla"])
def test_the_devices_agree_on_real_graphs(host, shared, name, weighted):
    route = load_route(shared, name, weighted)
    rows = np.random.default_rng(2).permutation(len(route["indptr"]) - 1).astype(np.int32)
    calls = [
        ("walk.random", rows[:50], {"length": 8}),
        ("walk.random", rows, {"length": 20}),
        ("pinsage.neighbors", rows[:10], {"num_walks": 20, "num_traversals": 2, "k": 5}),
        ("pinsage.neighbors", rows, {"num_walks": 100, "num_traversals": 2, "k": 10}),
        ("pinsage.neighbors", rows[:200], {"num_walks": 500, "num_traversals": 4, "k": 50}),
        ("pinsage.neighbors", rows[:50], {"num_walks": 2000, "num_traversals": 3, "k": 500}),
    ]
    for op, starts, sizes in calls:
        arguments = {**route, **sizes, "starts": starts, "key": 11, "stop_probability": 0.2}
        on_gpu = host.call(op, **arguments)
        for result, on_cpu in vars(hopkit.call(op, **arguments)).items():
            assert_array_equal(getattr(on_gpu, result), on_cpu, f"{op} {sizes}", strict=True)


@on("torch-cuda")
def test_a_captured_call_on_a_pinned_graph_replays_with_a_fresh_key(host, shared):
    torch, route = host.module, load_route(shared, "gowalla", weighted=True)
    pinned = {name: torch.from_numpy(array).pin_memory() for name, array in route.items()}
    starts, key = np.arange(500, dtype=np.int32), host.array([0])
    sizes = {"num_walks": 30, "num_traversals": 2, "k": 5, "capacity": 2500}
    arguments = {**pinned, **sizes, "starts": host.array(starts), "key": key}
    hopkit.call("pinsage.neighbors", **arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = hopkit.call("pinsage.neighbors", **arguments)
    for fresh in (1, 2):
        key.fill_(fresh)
        graph.replay()
        expected = hopkit.call("pinsage.neighbors", **route, **sizes, starts=starts, key=fresh)
        for name, array in vars(expected).items():
            assert_array_equal(host.numpy(getattr(found, name)), array)
