"""Fused attention in every array library, against dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hopkit
from hopkit import Graph
from hosts import on

NUM_ROWS, NUM_COLS, HEADS = 7, 9, 2
FUNCTIONS = {"gat": hopkit.gat_attention, "dot": hopkit.dot_attention}
FACTORS = {"gat": {"slope": 0.4}, "dot": {"scale": 0.7}}
both_kinds = pytest.mark.parametrize("kind", FUNCTIONS)


def make_edges():
    """Shuffled, with an empty row, a full one and a source that nothing reads."""
    rng = np.random.default_rng(0)
    present = rng.random((NUM_ROWS, NUM_COLS)) < 0.4
    present[1], present[2], present[:, 3] = False, True, False
    return rng.permutation(np.argwhere(present)).T.astype(np.int32)


ROWS, COLS = make_edges()


def make_graph(host=None):
    graph = Graph.from_coo(ROWS, COLS, NUM_ROWS, NUM_COLS)
    return graph if host is None else graph.to(host.array(ROWS))


def make_operands(kind, dtype=np.float64, seed=1):
    shapes = {
        "gat": [(NUM_COLS, HEADS, 3), (NUM_COLS, HEADS), (NUM_ROWS, HEADS)],
        "dot": [(NUM_ROWS, HEADS, 4), (NUM_COLS, HEADS, 4), (NUM_COLS, HEADS, 3)],
    }
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes[kind]]


def dense(xp, kind, operands, factors, slope=0.2, scale=0.5):
    """`factors`, [rows, cols, heads], is what dropout gives, or NaN where there is no edge."""
    if kind == "gat":
        values, sums = operands[0], operands[1][None] + operands[2][:, None]
        scores = xp.where(sums > 0, sums, slope * sums)
    else:
        values, scores = operands[2], scale * xp.einsum("rhc,uhc->ruh", *operands[:2])
    weights = xp.exp(scores) * ~xp.isnan(factors)
    shares = weights / (weights.sum(1)[:, None] + 1e-30) * xp.nan_to_num(factors)
    return xp.einsum("ruh,uhc->rhc", shares, values)


def dropout_factors(dropout=0.0, key=None):
    """Read off the results for equal scores, where each source's values are a unit vector."""
    x = np.tile(np.eye(NUM_COLS)[:, None], (1, HEADS, 1))
    zeros = np.zeros((NUM_COLS, HEADS)), np.zeros((NUM_ROWS, HEADS))
    shares = hopkit.gat_attention(make_graph(), x, *zeros, dropout=dropout, key=key)
    factors = np.full((NUM_ROWS, NUM_COLS, HEADS), np.nan)
    factors[ROWS, COLS] = shares[ROWS, :, COLS] * np.bincount(ROWS)[ROWS, None] if dropout else 1
    return factors


@on()
@both_kinds
@pytest.mark.parametrize("has_options", [False, True])
def test_attention_follows_the_formula(host, kind, has_options):
    operands = make_operands(kind, np.float32)
    factor, dropout = (
        (FACTORS[kind], {"dropout": 0.5, "key": 2**63 + 7}) if has_options else ({}, {})
    )
    out = FUNCTIONS[kind](make_graph(host), *map(host.array, operands), **factor, **dropout)
    assert host.owns(out)
    expected = dense(np, kind, operands, dropout_factors(**dropout), **factor)
    assert_allclose(host.numpy(out), expected, atol=1e-5)


def test_dropout_keeps_the_mean_and_follows_the_key():
    factors = np.stack([dropout_factors(0.25, key)[ROWS, COLS] for key in range(40)])
    assert_allclose(np.unique(factors.round(9)), [0, 4 / 3])
    assert 0.21 < (factors == 0).mean() < 0.29
    assert (factors[0] != factors[1]).any() and (factors[:, :, 0] != factors[:, :, 1]).any()


@on()
@both_kinds
def test_a_key_may_be_a_number_or_an_array(host, kind):
    def attend(key):
        operands = map(host.array, make_operands(kind, np.float32))
        return host.numpy(FUNCTIONS[kind](make_graph(), *operands, dropout=0.5, key=key))

    for key in np.int64(5), host.array([5, 0], "int32"):
        assert_array_equal(attend(key), attend(5))
    assert (attend(6) != attend(5)).any()


@on("numpy", "cupy", "jax-cpu")
def test_dropout_needs_a_key(host):
    with pytest.raises(TypeError, match="gat_attention: dropout needs a key"):
        hopkit.gat_attention(make_graph(), *map(host.array, make_operands("gat")), dropout=0.5)


@on()
def test_a_mistake_is_named(host):
    graph = make_graph(host)
    x, src, dst = map(host.array, make_operands("gat", np.float32))
    q, k, v = map(host.array, make_operands("dot", np.float32))
    gat, dot = FUNCTIONS.values()
    for mistake, error, message in [
        (lambda: gat(graph, src, src, dst), ValueError, r"x has shape \[9, 2\].*heads, width"),
        (lambda: gat(graph, x, dst, dst), ValueError, r"src_scores .* source \(9\)"),
        (lambda: gat(graph, x, src, src), ValueError, r"dst_scores .* destination \(7\)"),
        (lambda: gat(graph, x, src[:, :1], dst), ValueError, "src_scores"),
        (lambda: gat(graph, x, src, None), TypeError, "needs dst_scores"),
        (lambda: gat(graph, x, src, dst, dropout=1.5, key=0), ValueError, "dropout"),
        (lambda: dot(graph, k, k, v), ValueError, r"q has shape .* destination \(7\)"),
        (lambda: dot(graph, q, v, v), ValueError, "k has shape"),
        (lambda: dot(q, q, k, v), TypeError, "must be a hopkit.Graph"),
    ]:
        with pytest.raises(error, match=message):
            mistake()
