"""LABOR and PinSAGE under DGL."""

import math

import pytest

import hopkit
from test_dgl import FORMATS, ID_TYPES, dgl, generator, serving, shop, square, torch, values

LABOR, PINSAGE = "sample_labors", "select_pinsage_neighbors"


def seed(*keys):
    return dgl.backend.to_dgl_nd(torch.tensor(keys))


def ids_of(sample):
    return sample[0].edata[dgl.EID].tolist()


def star(weights, dtype=torch.float32):
    """Edge i enters node 0 from node i + 1."""
    graph = dgl.graph((torch.arange(len(weights)) + 1, torch.zeros(len(weights)).long()))
    graph.edata["p"] = torch.tensor(weights, dtype=dtype)
    return graph


def described(sample):
    graph, importances = sample
    return {
        "types": (graph.ntypes, graph.canonical_etypes, graph.idtype, graph.formats()),
        "nodes": [
            (graph.num_nodes(t), {k: v.tolist() for k, v in graph.nodes[t].data.items()})
            for t in graph.ntypes
        ],
        "edges": [
            (
                [ends.tolist() for ends in graph.edges(etype=t)],
                {k: (v.dtype, v.tolist()) for k, v in graph.edges[t].data.items()},
            )
            for t in graph.etypes
        ],
        "importances": [(weights.dtype, weights.shape) for weights in importances],
    }


@pytest.mark.parametrize("idtype", ID_TYPES, ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"edge_dir": "out"},
        {"importance_sampling": 1},
        {"prob": "p"},
        {"fanout": {"buys": 0, "like": 100, "sold": -1}},
        {"fanout": -2},
        {"fanout": dgl.backend.to_dgl_nd(torch.tensor([0, 100, -1]))},
        {"prob": [dgl.backend.to_dgl_nd(torch.ones(count)) for count in (40, 0, 0)]},
        {"exclude_edges": {("user", "buys", "item"): list(range(0, 60, 2))}},
        {"exclude_edges": {"buys": list(range(0, 60, 2))}, "importance_sampling": -1},
        {"copy_ndata": False, "copy_edata": False},
        {"nodes": {"item": [4, 4]}},
        {"nodes": {"user": []}},
    ],
    ids=lambda options: "+".join(options),
)
def test_a_sample_that_leaves_nothing_to_chance_is_dgls(idtype, options):
    graph = shop(idtype)
    graph.nodes["user"].data["x"] = values(12, 2)
    graph.edges["like"].data["p"] = torch.ones(40, 1, dtype=torch.float64)
    options = {"nodes": {"item": [3, 8, 0], "user": [7, 1]}, "fanout": 100} | options
    expected = described(graph.sample_labors(**options))
    with serving(LABOR):
        assert described(graph.sample_labors(**options)) == expected


@pytest.mark.parametrize("formats", FORMATS, ids="+".join)
@pytest.mark.parametrize("edge_dir", ["in", "out"])
def test_every_format_gives_the_ops_sample_with_weights_by_edge_id(formats, edge_dir):
    graph, targets = square(30, 600), torch.tensor([7, 29, 2, 11])
    w = values(600).abs() ** 4
    indptr, indices, edge_ids = graph.adj_tensors("csc" if edge_dir == "in" else "csr")
    options = {"w": w, "edge_ids": edge_ids, "importance_rounds": 2, "key2": 6, "blend": 0.5}
    expected = hopkit.call("sample.labor", indptr, indices, targets, 3, 5, **options)
    order = expected.out_edge_ids.argsort()
    limited = square(30, 600).formats(formats)
    limited.edata["p"] = w
    with serving(LABOR):
        sample, (importance,) = limited.sample_labors(targets, 3, edge_dir, "p", 2, seed(5, 6), 0.5)
    ids, found = sample.edata[dgl.EID].sort()
    assert ids.tolist() == expected.out_edge_ids[order].tolist()
    torch.testing.assert_close(importance[found], expected.importance[order])
    torch.testing.assert_close(sample.edges(), graph.find_edges(sample.edata[dgl.EID]))


def test_excluded_edges_take_their_importances_along():
    graph = star([1.0, 2, 3, 6])
    with serving(LABOR):
        sample = graph.sample_labors([0], -1, prob="p", exclude_edges=[1])
    assert ids_of(sample) == [0, 2, 3]
    torch.testing.assert_close(sample[1][0], torch.tensor([1, 3, 6]) / 3)


def test_dgls_seed_or_a_given_one_decides_the_sample():
    graph, samples = star([1.0] * 200), []
    with serving(LABOR):
        for value in (1, 1, 2):
            dgl.seed(value)
            samples.append(ids_of(graph.sample_labors([0], 20)))
        for given in (seed(3), torch.tensor([3])):
            samples.append(ids_of(graph.sample_labors([0], 20, random_seed=given)))
    assert samples[0] == samples[1] != samples[2] != samples[3] == samples[4]


def test_relations_share_their_draws():
    edges = star([1.0] * 200).edges()
    graph = dgl.heterograph({("n", "a", "n"): edges, ("n", "b", "n"): edges})
    with serving(LABOR):
        sample, _ = graph.sample_labors([0], 20, random_seed=seed(1))
    first, second = (sample.edges(etype=etype)[0].tolist() for etype in "ab")
    assert first == second and 5 < len(first) < 40


def test_a_whole_contribution_leaves_the_second_seed():
    graph = star([1.0] * 200)
    with serving(LABOR):
        blended = graph.sample_labors([0], 20, random_seed=seed(5, 6), seed2_contribution=1.0)
        assert ids_of(blended) == ids_of(graph.sample_labors([0], 20, random_seed=seed(6)))


@pytest.mark.parametrize(("keys", "blend"), [([], 0), ([[1], [2]], 0), ([1, 2], 1.5)])
def test_an_unusual_seed_is_passed_on(keys, blend):
    given = dgl.backend.to_dgl_nd(torch.tensor(keys, dtype=torch.int64))
    with serving(passed_on=[(LABOR, "an unusual random_seed")]):
        sample = star([1.0] * 3).sample_labors([0], 3, random_seed=given, seed2_contribution=blend)
    assert ids_of(sample) == [0, 1, 2]


@pytest.mark.parametrize("node", [4, -1])
def test_a_bad_node_raises_dgls_error(node):
    with serving(), pytest.raises(dgl.DGLError, match=f"is {node}"):
        star([1.0] * 3).sample_labors([node], 1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"prob": "p"}, "not floating-point"),
        ({"edge_dir": "up"}, "an unknown edge_dir"),
        ({"random_seed": 3}, "an unusual random_seed"),
    ],
)
def test_dgl_refuses_what_it_always_did(options, reason):
    with serving(passed_on=[(LABOR, reason)]), pytest.raises(dgl.DGLError):
        star([1, 1], torch.int64).sample_labors([0], 1, **options)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"nodes": [0]}, dgl.DGLError),
        ({"nodes": {}}, ValueError),
        ({"fanout": {"buys": 1}}, dgl.DGLError),
        ({"exclude_edges": [0]}, dgl.DGLError),
    ],
)
def test_dgl_explains_arguments_that_do_not_fit_the_types(options, error):
    graph, reason = shop(torch.int64), "arguments that do not fit the graph's types"
    with serving(passed_on=[(LABOR, reason)]), pytest.raises(error):
        graph.sample_labors(**{"nodes": {"item": [0]}, "fanout": 1} | options)


class CountingSampler(dgl.dataloading.LaborSampler):
    """Adds the counter of the process that samples to each batch."""

    def sample(self, *arguments, **options):
        hopkit.dgl.counts(reset=True)
        batch = super().sample(*arguments, **options)
        return *batch, torch.tensor(hopkit.dgl.counts().served[LABOR])


@pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")
@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_loader_feeds_a_model(num_workers):
    graph = square(300, 6000)
    graph.ndata["x"] = values(300, 4, dtype=torch.float32)
    sampler = CountingSampler([3, 3], importance_sampling=-1, batch_dependency=2)
    layers, outputs = [dgl.nn.SAGEConv(4, 4, "mean") for _ in range(2)], []
    with serving("gspmm", *([] if num_workers else [LABOR])):
        loader = dgl.dataloading.DataLoader(
            graph, torch.arange(40), sampler, batch_size=10, num_workers=num_workers
        )
        for _, nodes, blocks, num_served in loader:
            assert num_served == 2
            x = blocks[0].srcdata["x"]
            for layer, block in zip(layers, blocks, strict=True):
                src, dst = block.edges()
                ends = block.srcdata[dgl.NID][src], block.dstdata[dgl.NID][dst]
                torch.testing.assert_close(graph.find_edges(block.edata[dgl.EID]), ends)
                assert 0 < block.num_edges() < graph.in_degrees(block.dstdata[dgl.NID]).sum()
                weights = block.edata["edge_weights"]
                totals = dgl.ops.copy_e_sum(block, weights)
                torch.testing.assert_close(totals, block.in_degrees().float())
                x = layer(block, x, edge_weight=weights)
            x.sum().backward()
            outputs += nodes.tolist()
    assert sorted(outputs) == list(range(40))


# ---- The defects of DGL's LABOR


@pytest.mark.parametrize("formats", FORMATS[:2], ids="+".join)
def test_weights_belong_to_edge_ids(formats):
    graph = dgl.graph(([2, 3, 4, 5], [1, 0, 1, 0])).formats(formats)
    graph.edata["p"] = torch.tensor([0.0, 0, 1, 1])
    with serving(LABOR):
        assert ids_of(graph.sample_labors([1, 0], 2, prob="p")) == [2, 3]


@pytest.mark.parametrize("fanout", [-1, 3])
def test_a_fanout_that_covers_the_row_keeps_its_light_edges(fanout):
    graph = star([1, 0.01, 0.001])
    with serving(LABOR):
        for key in range(10):
            assert (
                len(ids_of(graph.sample_labors([0], fanout, prob="p", random_seed=seed(key)))) == 3
            )


@pytest.mark.parametrize("rounds", [0, 1])
def test_an_edge_of_no_weight_is_never_kept(rounds):
    with serving(LABOR):
        for weights, kept in (([0, 0, 0], []), ([0, 2, 1], [1, 2])):
            sample = star(weights).sample_labors([0], 3, prob="p", importance_sampling=rounds)
            assert ids_of(sample) == kept
            assert (sample[1][0] > 0).all()


def test_convergence_ends_when_every_row_is_empty():
    with serving(LABOR):
        assert ids_of(star([1.0]).sample_labors([1], 2, importance_sampling=-1)) == []


@pytest.mark.parametrize("weight", [-1, math.nan, math.inf])
def test_a_bad_weight_is_an_error(weight):
    with serving(), pytest.raises(dgl.DGLError, match="weight"):
        star([1, weight, 1]).sample_labors([0], 1, prob="p")


def test_the_unit_of_the_weights_does_not_matter():
    with serving(LABOR):
        tiny, plain, huge = (
            ids_of(star([unit] * 100).sample_labors([0], 10, prob="p", random_seed=seed(1)))
            for unit in (1e-30, 1, 1e30)
        )
    assert tiny == plain == huge and len(plain) < 30


def test_a_fanout_of_minus_one_keeps_a_row_longer_than_the_graph():
    graph = dgl.graph(([1] * 500, [0] * 500))
    with serving(LABOR):
        assert len(ids_of(graph.sample_labors([0], -1, random_seed=seed(1)))) == 500


def test_a_fanout_is_not_narrowed_to_the_id_type():
    with serving(LABOR):
        assert len(ids_of(star([1.0] * 50).int().sample_labors([0], 2**32 + 1))) == 50


def test_vertices_draw_independently():
    graph, num_keys = star([1.0] * 64), 3000
    kept = torch.zeros(num_keys, 65)
    with serving(LABOR):
        for key in range(num_keys):
            sample, _ = graph.sample_labors([0], 32, "in", None, 0, seed(key), 0, False, False)
            kept[key, sample.edges()[0]] = 1
    correlations = kept[:, 1:].T.corrcoef().fill_diagonal_(0)
    assert correlations.abs().max() < 4.5 / math.sqrt(num_keys)


# ---- PinSAGE


@pytest.mark.parametrize("idtype", ID_TYPES, ids=str)
@pytest.mark.parametrize("k", [0, 3, 50, -2])
def test_selection_is_dgls_and_leaves_the_visits_unsorted(idtype, k):
    src = torch.randint(-1, 9, (6 * 20,), generator=generator(), dtype=idtype)
    dst, visits = torch.arange(6, dtype=idtype).repeat_interleave(20), src.clone()
    expected = dgl.sampling.pinsage._select_pinsage_neighbors(src.clone(), dst, 20, k)
    with serving(PINSAGE):
        actual = dgl.sampling.pinsage._select_pinsage_neighbors(src, dst, 20, k)
    torch.testing.assert_close((actual, src), (expected, visits))


@pytest.mark.parametrize(("visits", "per_node"), [([1, 2], 0), ([1, 2, 3], 2), ([1, -2], 2)])
def test_malformed_visits_are_an_error(visits, per_node):
    src = torch.tensor(visits)
    with serving(), pytest.raises(dgl.DGLError, match=r"pinsage\.select"):
        dgl.sampling.pinsage._select_pinsage_neighbors(src, 0 * src, per_node, 1)


@pytest.mark.parametrize("idtype", ID_TYPES, ids=str)
def test_the_pinsage_sampler_gives_dgls_graph(idtype):
    sampler = dgl.sampling.PinSAGESampler(shop(idtype), "item", "user", 3, 0.3, 10, 4)

    def neighbors():
        threads = dgl.utils.get_num_threads()
        dgl.utils.set_num_threads(1)  # or DGL's walks would not repeat
        dgl.seed(1)
        graph = sampler([5, 0, 8])
        dgl.utils.set_num_threads(threads)
        return *graph.edges(), graph.edata["weights"]

    expected = neighbors()
    with serving(PINSAGE):
        torch.testing.assert_close(neighbors(), expected)
    assert len(expected[0]) == 12
