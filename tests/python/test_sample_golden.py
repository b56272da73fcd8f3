"""LABOR's statistics against DGL's, which were taken over 10,000 keys with another generator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hopkit
from hosts import on

NUM_KEYS = 2000
OPTIONS = {
    "i0": {},
    "i1": {"importance_rounds": 1},
    "istar": {"importance_rounds": -1},
    "fixed": {"fixed_fanout": True},
}
MODES = [f"{weights}.{kind}" for weights in ("unweighted", "weighted") for kind in OPTIONS]
WITH_IMPORTANCE = [mode for mode in MODES if mode != "unweighted.i0" and "fixed" not in mode]


@pytest.fixture(scope="module")
def golden(shared):
    with np.load(shared / "golden" / "labor.npz") as file:
        return dict(file)


def arguments_of(golden, mode):
    weights, kind = mode.split(".")
    arguments = {name: golden[name] for name in ("indptr", "indices", "targets")}
    w = golden["w_weighted"] if weights == "weighted" else None
    return arguments | {"fanout": int(golden["fanout"]), "w": w} | OPTIONS[kind]


def assert_within(actual, expected, margin, what):
    excess = np.abs(actual - expected) - margin
    assert np.all(excess <= 0), f"{what} is beyond its margin by {np.max(excess)}"


def margin_of_means(std, their_count):
    """Five standard errors of the difference between our mean and theirs."""
    return 5 * std * np.sqrt(1 / NUM_KEYS + 1 / their_count)


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("mode", MODES)
def test_statistics_over_many_keys(host, golden, mode):
    arguments = host.arrays(**arguments_of(golden, mode))
    draws = np.zeros((NUM_KEYS, len(golden["indices"])), np.float32)  # importances; 0 if not kept
    for key, draw in enumerate(draws):
        sample = hopkit.call("sample.labor", **arguments, key=key)
        assert (sample.importance is not None) == (mode in WITH_IMPORTANCE)
        importance = 1 if sample.importance is None else host.numpy(sample.importance)
        draw[host.numpy(sample.out_edge_ids)] = importance
    assert not np.delete(draws, golden["cand_slot"], axis=1).any()
    draws = draws[:, golden["cand_slot"]].astype(np.float64)
    kept, sources = draws > 0, golden["indices"][golden["cand_slot"]]

    if f"{mode}.p_exact" in golden:
        p = golden[f"{mode}.p_exact"]
        assert_within(kept.mean(0), p, 5 * np.sqrt(p * (1 - p) / NUM_KEYS) + 1e-6, "a frequency")
    else:
        p = golden[f"{mode}.edge_freq"]
        margin = margin_of_means(np.sqrt(p * (1 - p)), golden["n_keys"])
        assert_within(kept.mean(0), p, margin, "a frequency")
    counts = {"n_edges": kept.sum(1), "n_vertices": [len(set(sources[row])) for row in kept]}
    for name, count in counts.items():
        margin = margin_of_means(golden[f"{mode}.{name}_std"], golden["n_keys"])
        assert_within(np.mean(count), golden[f"{mode}.{name}_mean"], margin, name)
    if mode in WITH_IMPORTANCE:
        # DGL's solver stops within 0.003 of each probability, which shows where nothing varies.
        margin = margin_of_means(draws.std(0), golden["n_keys"]) + 0.003
        assert_within(draws.mean(0), golden[f"{mode}.importance_mean"], margin, "an importance")


def with_row_means_of_one(golden, slots, values):
    rows = np.searchsorted(golden["indptr"], slots, "right")
    return values * np.bincount(rows)[rows] / np.bincount(rows, values)[rows]


@on("numpy", "torch-cuda")
@pytest.mark.parametrize("mode", WITH_IMPORTANCE)
def test_importances_follow_the_exact_probabilities_and_dgls_example(host, golden, mode):
    """Every vertex draws for the luckiest of many ids, so each edge is kept and shows w / p."""
    one_row = {"indptr": np.array([0, 100_000]), "indices": np.arange(100_000), "num_cols": 100_000}
    least = host.call(
        "sample.labor", **one_row, targets=np.array([0]), fanout=1, key=0, fixed_fanout=True
    )
    node_ids = least.out_cols.repeat(len(golden["indptr"]) - 1)
    sample = host.call("sample.labor", **arguments_of(golden, mode), key=0, node_ids=node_ids)

    slots = golden["cand_slot"]
    w = golden["w_weighted"][slots] if mode.startswith("weighted") else 1
    assert np.array_equal(sample.out_edge_ids, slots)
    exact = with_row_means_of_one(golden, slots, w / golden[f"{mode}.p_exact"])
    assert_allclose(sample.importance, exact, rtol=1e-4)

    by_slot = np.zeros(len(golden["indices"]))
    by_slot[slots] = sample.importance
    example = golden[f"{mode}.example_slot"]
    ours = with_row_means_of_one(golden, example, by_slot[example])
    assert_allclose(ours, golden[f"{mode}.example_importance"], rtol=0.01)


@on("numpy", "torch-cuda")
def test_two_keys_share_fewer_vertices_as_the_blend_grows(host, golden):
    arguments = host.arrays(**arguments_of(golden, "unweighted.i0"))

    def vertices(pair, blend):
        sample = hopkit.call("sample.labor", **arguments, key=pair, key2=~pair, blend=blend)
        return set(host.numpy(sample.out_cols).tolist())

    common = []
    for pair in range(NUM_KEYS):
        first = vertices(pair, 0)
        common.append([len(first & vertices(pair, blend)) for blend in golden["two_keys.a"]])
    margin = margin_of_means(golden["two_keys.common_vertices_std"], golden["two_keys.n_pairs"])
    assert_within(
        np.mean(common, 0), golden["two_keys.common_vertices_mean"], margin, "the overlap"
    )
