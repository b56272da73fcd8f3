"""hopkit's samplers under PyG's own loaders."""

import copy
import itertools
import math

import pytest

from hosts import on

pytest.importorskip("torch_geometric")

import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkLoader, NodeLoader
from torch_geometric.nn import GraphSAGE, HeteroConv, SAGEConv
from torch_geometric.sampler import NegativeSampling, NumNeighbors
from torch_geometric.utils import k_hop_subgraph, scatter, trim_to_layer

from hopkit.pyg import LaborSampler, NeighborSampler, add_importance

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(fork|pyg-lib|worker processes|'directed'|'tag')"),
    pytest.mark.usefixtures("seeded_torch"),
]
devices = on("torch-cpu", "torch-cuda")
samplers = pytest.mark.parametrize("kind", [NeighborSampler, LaborSampler])

N = 200
BUYS, SOLD_TO = ("user", "buys", "item"), ("item", "sold_to", "user")
KNOWS, TAGS = ("user", "knows", "user"), ("tag", "tags", "item")


def random_edges(num_sources, num_targets, count):
    return torch.stack([torch.randint(num_sources, (count,)), torch.randint(num_targets, (count,))])


def make_data(device="cpu", num_edges=1500):
    """Unsorted, with loops and parallel edges. The last ten nodes are isolated."""
    edge_index = random_edges(N - 10, N - 10, num_edges)
    w = torch.rand(num_edges) + 0.1
    return Data(x=torch.randn(N, 4), edge_index=edge_index, w=w).to(device)


def make_hetero(device="cpu"):
    """No tag has an edge."""
    data = HeteroData()
    for name, size in {"user": 90, "item": 40, "tag": 3}.items():
        data[name].x = torch.randn(size, 4)
    data[BUYS].edge_index = random_edges(90, 40, 400)
    data[BUYS].w = torch.rand(400) + 0.1
    data[SOLD_TO].edge_index = data[BUYS].edge_index.flip(0)
    data[KNOWS].edge_index = random_edges(90, 90, 200)
    data[TAGS].edge_index = random_edges(3, 40, 0)
    return data.to(device)


def around(data, sampler, seeds, **options):
    """One batch of all the seeds."""
    size = len(seeds[1] if isinstance(seeds, tuple) else seeds)
    (batch,) = NodeLoader(data, sampler, seeds, batch_size=size, **options)
    return batch


def stores_of(data, batch):
    """For each edge type: the graph's edges, and the batch's edges, sources and targets."""
    if isinstance(data, Data):
        return [(data, batch, batch, batch)]
    return [(data[name], batch[name], batch[name[0]], batch[name[2]]) for name in data.edge_types]


def check(data, batch):
    """The edges are the graph's, each hop's end in its frontier, and the features follow."""
    for whole, edges, sources, targets in stores_of(data, batch):
        row, col = edges.edge_index
        ends = torch.stack([sources.n_id[row], targets.n_id[col]])
        assert torch.equal(ends, whole.edge_index[:, edges.e_id])
        assert "w" not in whole or torch.equal(edges.w, whole.w[edges.e_id])
        assert len(set(zip(col.tolist(), edges.e_id.tolist(), strict=True))) == len(col)
        reached = list(itertools.accumulate(sources.num_sampled_nodes))
        begins = [0, *itertools.accumulate(targets.num_sampled_nodes)]
        for hop, (row, col) in enumerate(edges.edge_index.split(edges.num_sampled_edges, 1)):
            assert ((begins[hop] <= col) & (col < begins[hop + 1]) & (row < reached[hop + 1])).all()
    for whole, nodes in zip(data.node_stores, batch.node_stores, strict=True):
        assert torch.equal(nodes.x, whole.x[nodes.n_id])
        ids, num_seeds = nodes.n_id.tolist(), nodes.num_sampled_nodes[0]
        assert sum(nodes.num_sampled_nodes) == len(ids)
        assert len(set(ids) - set(ids[:num_seeds])) == len(ids) - num_seeds


def degrees(edge_index, size):
    return edge_index[1].bincount(minlength=size)


def contents(loader):
    return [(batch.n_id.tolist(), batch.e_id.tolist()) for batch in loader]


# ---- Nodes


@devices
@samplers
def test_an_epoch_has_every_seed_and_only_real_edges(host, kind):
    data = make_data(host.device)
    mask = torch.arange(N) % 3 == 0
    batches = list(NodeLoader(data, kind(data, [4, 3]), mask, batch_size=25, shuffle=True))
    for batch in batches:
        assert type(batch) is Data and host.owns(batch.n_id) and host.owns(batch.e_id)
        check(data, batch)
        assert batch.n_id[: batch.batch_size].tolist() == batch.input_id.tolist()
        assert batch.num_sampled_nodes[0] == batch.batch_size and min(batch.num_sampled_edges) > 0
    assert sorted(torch.cat([batch.input_id for batch in batches]).tolist()) == [*range(0, N, 3)]


@devices
@pytest.mark.parametrize("fanouts", [[5, 2], [2, 100], [3, 0], [0, 3], []])
def test_fixed_fanouts_are_met_exactly(host, fanouts):
    data = make_data(host.device)
    for sampler in NeighborSampler(data, fanouts), LaborSampler(data, fanouts, fixed_fanout=True):
        batch = around(data, sampler, torch.arange(170, N))
        check(data, batch)
        limits = torch.tensor([*fanouts, 0]).repeat_interleave(
            torch.tensor(batch.num_sampled_nodes)
        )
        expected = degrees(data.edge_index, N)[batch.n_id].cpu().minimum(limits)
        assert degrees(batch.edge_index, batch.num_nodes).tolist() == expected.tolist()


@devices
@samplers
def test_a_full_fanout_gives_the_k_hop_subgraph(host, kind):
    data = make_data(host.device, 400)
    seeds = torch.tensor([3, 199, 50], device=host.device)
    batch = around(data, kind(data, [-1, -1]), seeds)
    nodes, _, _, is_kept = k_hop_subgraph(seeds, 2, data.edge_index, num_nodes=N, directed=True)
    assert sorted(batch.n_id.tolist()) == nodes.tolist()
    assert sorted(batch.e_id.tolist()) == is_kept.nonzero().flatten().tolist()


@devices
@samplers
@pytest.mark.parametrize("fanout", [-1, 20])
def test_a_trimmed_model_agrees_with_the_whole_graph_on_repeated_seeds(host, kind, fanout):
    data = make_data(host.device, 600)
    seeds = torch.tensor([7, 7, 199, 3, 7, 199, 42, 3])
    batch = around(data, kind(data, [fanout] * 3), seeds)
    check(data, batch)
    model = GraphSAGE(4, 8, 3).to(host.device)
    found = model(
        batch.x,
        batch.edge_index,
        num_sampled_nodes_per_hop=batch.num_sampled_nodes,
        num_sampled_edges_per_hop=batch.num_sampled_edges,
    )
    assert len(found) < batch.num_nodes
    torch.testing.assert_close(found[: batch.batch_size], model(data.x, data.edge_index)[seeds])


@devices
@samplers
def test_isolated_seeds_and_a_graph_without_edges_give_no_edges(host, kind):
    for data in make_data(host.device), make_data(host.device, 0):
        batch = around(data, kind(data, [3, 3]), torch.tensor([199, 195, 199]))
        check(data, batch)
        assert (batch.num_sampled_nodes, batch.num_sampled_edges) == ([3, 0, 0], [0, 0])


def test_labor_has_the_same_fanout_from_fewer_nodes():
    data = Data(x=torch.zeros(1000), edge_index=random_edges(1000, 100, 20_000))
    plain, labor = (
        [around(data, sampler, torch.arange(100)) for _ in range(40)]
        for sampler in (NeighborSampler(data, [5]), LaborSampler(data, [5]))
    )
    assert sum(batch.num_edges for batch in labor) / 4000 == pytest.approx(5, rel=0.15)
    assert max(batch.num_nodes for batch in labor) < min(batch.num_nodes for batch in plain) / 2


@devices
def test_ids_and_weights_of_other_types_give_the_same_batch(host):
    data = make_data(host.device)
    data.w = (data.w * 5).round()
    narrow, wrapped = copy.copy(data), copy.copy(data)
    narrow.edge_index, narrow.w = data.edge_index.int(), data.w.long()
    wrapped.edge_index, wrapped.w = EdgeIndex(data.edge_index), data.w.clone().requires_grad_()
    found = []
    for form in data, narrow, wrapped:
        torch.manual_seed(1)
        sampler = NeighborSampler(form, [3, 3], weight_attr="w")
        found.append(contents(LinkLoader(form, sampler, batch_size=800)))
    assert found[0] == found[1] == found[2]


# ---- Weights


@devices
def test_neighbors_are_drawn_in_proportion_to_their_weights(host):
    count, w = 4000, torch.tensor([0.0, 1.0, 3.0, 6.0])
    edge_index = torch.cartesian_prod(torch.arange(4), torch.arange(count)).T
    data = Data(num_nodes=count, edge_index=edge_index, w=w[edge_index[0]]).to(host.device)
    batch = around(data, NeighborSampler(data, [1], weight_attr="w"), torch.arange(count))
    shares = (batch.n_id[batch.edge_index[0]].bincount() / count).tolist()
    assert shares[0] == 0 and shares == pytest.approx([0, 0.1, 0.3, 0.6], abs=0.035)


@devices
def test_importances_turn_a_mean_into_the_weighted_mean(host):
    data = make_data(host.device)
    sampler = LaborSampler(data, [-1, -1], weight_attr="w")
    batch = around(data, sampler, torch.tensor([5, 9, 5]), transform=add_importance)
    inner = sum(batch.num_sampled_nodes[:2])
    row, col = batch.edge_index
    found = scatter(batch.x[row] * batch.edge_importance[:, None], col, 0, inner, "mean")
    row, col = data.edge_index
    shares = data.w / scatter(data.w, col)[col]
    expected = scatter(data.x[row] * shares[:, None], col, 0, N)
    torch.testing.assert_close(found, expected[batch.n_id[:inner]])


@devices
def test_rounds_save_nodes_and_bring_importances(host):
    data = Data(x=torch.zeros(500), edge_index=random_edges(500, 60, 2000)).to(host.device)
    nodes = []
    for rounds in 0, -1:
        sampler = LaborSampler(data, [5], importance_rounds=rounds)
        loader = NodeLoader(
            data, sampler, torch.arange(60), batch_size=60, transform=add_importance
        )
        batches = [loader(torch.arange(60)) for _ in range(20)]
        nodes.append(sum(batch.num_sampled_nodes[1] for batch in batches))
        weights, col = batches[0].edge_importance, batches[0].edge_index[1]
        assert host.owns(weights) and bool((weights == 1).all()) == (rounds == 0)
        torch.testing.assert_close(scatter(weights, col), col.bincount().float())
    assert nodes[1] < 0.9 * nodes[0]


# ---- Types


@devices
@samplers
def test_a_trimmed_typed_model_agrees_with_the_whole_graph(host, kind):
    data = make_hetero(host.device)
    seeds = torch.tensor([4, 30, 4])
    batch = around(data, kind(data, [-1, 40]), ("item", seeds))
    assert type(batch) is HeteroData and batch["item"].batch_size == 3
    check(data, batch)
    conv = HeteroConv({name: SAGEConv(4, 4) for name in data.edge_types}).to(host.device)

    def model(graph, trim):
        x, edges = graph.x_dict, graph.edge_index_dict
        hidden = {**x, **conv(x, edges)}
        if trim:
            counts = graph.num_sampled_nodes_dict, graph.num_sampled_edges_dict
            hidden, edges, _ = trim_to_layer(1, *counts, hidden, edges)
        return conv(hidden, edges)["item"]

    torch.testing.assert_close(model(batch, True)[:3], model(data, False)[seeds])


@devices
@samplers
def test_a_typed_seed_without_edges_stays_alone(host, kind):
    data = make_hetero(host.device)
    data["item"].x = torch.randn(41, 4, device=host.device)
    for name, seed in ("item", 40), ("tag", 1):
        batch = around(data, kind(data, [3, 3]), (name, [seed]))
        check(data, batch)
        assert (batch.num_nodes, batch.num_edges) == (1, 0)


@devices
def test_each_edge_type_has_its_own_fanouts(host):
    data = make_hetero(host.device)
    fanouts = {BUYS: [0, 3], SOLD_TO: [2, 0], KNOWS: [1, 1], TAGS: [1, 1]}
    for given in fanouts, NumNeighbors({BUYS: [0, 3], SOLD_TO: [2, 0]}, default=[1, 1]):
        batch = around(data, NeighborSampler(data, given), ("user", torch.arange(10)))
        check(data, batch)
        for name, limits in fanouts.items():
            targets = batch[name[2]]
            whole = degrees(data[name].edge_index, data[name[2]].num_nodes)[targets.n_id]
            hops = zip(whole.split(targets.num_sampled_nodes), limits, strict=False)
            assert batch[name].num_sampled_edges == [int(d.clamp(max=k).sum()) for d, k in hops]


@devices
def test_only_edge_types_with_weights_have_importances(host):
    data = make_hetero(host.device)
    sampler = LaborSampler(data, [3, 3], weight_attr="w")
    batch = around(data, sampler, ("user", torch.arange(10)), transform=add_importance)
    check(data, batch)
    for name, weights in batch.edge_importance_dict.items():
        assert host.owns(weights) and weights.shape == batch[name].e_id.shape
        assert bool((weights == 1).all()) == (name != BUYS)


@samplers
def test_edge_types_draw_alike_only_for_labor_and_the_same_sources(kind):
    data = HeteroData(a={"num_nodes": 99}, b={"num_nodes": 99}, c={"num_nodes": 1})
    names = [("a", "one", "c"), ("a", "two", "c"), ("b", "one", "c")]
    for name in names:
        data[name].edge_index = torch.stack([torch.arange(99), torch.zeros(99, dtype=torch.long)])
    batch = around(data, kind(data, [20]), ("c", [0]))
    first, twin, other = (set(batch[name].e_id.tolist()) for name in names)
    assert (first == twin) == (kind is LaborSampler) and first != other


# ---- Links


def link_setting(device, edge_type):
    """The data, its links as the loader takes them and as a tensor, and a batch's three stores."""
    if edge_type is None:
        data = make_data(device)
        links = data.edge_index[:, :50]
        return data, links, links, lambda batch: (batch, batch, batch)
    data = make_hetero(device)
    links, keys = data[edge_type].edge_index[:, :50], (edge_type, edge_type[0], edge_type[2])
    return data, (edge_type, links), links, lambda batch: [batch[key] for key in keys]


link_types = pytest.mark.parametrize("edge_type", [None, BUYS, KNOWS], ids=["data", "two", "one"])


@devices
@link_types
@pytest.mark.parametrize("amount", [0, 0.5, 2])
@pytest.mark.parametrize("labelled", [False, True])
def test_links_are_followed_by_their_binary_negatives(host, edge_type, amount, labelled):
    data, given, links, stores = link_setting(host.device, edge_type)
    labels = torch.arange(1, 101, device=host.device).view(50, 2) if labelled else None
    options = {"neg_sampling_ratio": amount, "batch_size": 29, "shuffle": True}
    for batch in LinkLoader(data, LaborSampler(data, [2, 2]), given, labels, **options):
        check(data, batch)
        edges, sources, targets = stores(batch)
        (row, col), count = edges.edge_label_index, len(edges.input_id)
        assert host.owns(row) and len(row) == count + math.ceil(count * amount)
        assert row.max() < sources.num_sampled_nodes[0] and col.max() < targets.num_sampled_nodes[0]
        ends = torch.stack([sources.n_id[row], targets.n_id[col]])
        assert torch.equal(ends[:, :count], links[:, edges.input_id])
        if labelled or amount:
            found = edges.edge_label
            assert host.owns(found) and len(found) == len(row) and not found[count:].any()
            assert (found[:count] == (labels[edges.input_id] if labelled else 1)).all()
        else:
            assert "edge_label" not in edges


@devices
@link_types
@pytest.mark.parametrize(("amount", "shape"), [(1, (50,)), (3, (50, 3))])
def test_triplets_have_a_source_a_target_and_negatives(host, edge_type, amount, shape):
    data, given, links, stores = link_setting(host.device, edge_type)
    w = torch.zeros(stores(data)[2].num_nodes, device=host.device)
    w[[2, 30]] = 1
    negatives = NegativeSampling("triplet", amount, dst_weight=w)
    sampler = NeighborSampler(data, [2, 2])
    (batch,) = LinkLoader(data, sampler, given, neg_sampling=negatives, batch_size=50)
    check(data, batch)
    _, sources, targets = stores(batch)
    assert torch.equal(sources.n_id[sources.src_index], links[0])
    assert torch.equal(targets.n_id[targets.dst_pos_index], links[1])
    assert host.owns(targets.dst_neg_index) and targets.dst_neg_index.shape == shape
    assert targets.n_id[targets.dst_neg_index].unique().tolist() == [2, 30]


@devices
@pytest.mark.parametrize("weighted", [(), ("src",), ("dst",)])
def test_negatives_are_independent_and_follow_their_weights(host, weighted):
    data, given, _, stores = link_setting(host.device, BUYS)
    w = {"src": torch.arange(90) % 3, "dst": torch.arange(40) % 3}
    options = {f"{end}_weight": w[end].to(host.device) for end in weighted}
    negatives = NegativeSampling("binary", 400, **options)
    (batch,) = LinkLoader(
        data, LaborSampler(data, [0]), given, neg_sampling=negatives, batch_size=50
    )
    edges, sources, targets = stores(batch)
    row, col = edges.edge_label_index[:, 50:]
    pairs = (sources.n_id[row] * 40 + targets.n_id[col]).bincount(minlength=3600).cpu()
    chances = torch.outer(*(w[end] ** (end in weighted) * 1.0 for end in w)).flatten()
    expected, possible = 20_000 * chances / chances.sum(), chances > 0
    assert not pairs[~possible].any()
    chi_squared = ((pairs - expected) ** 2 / expected)[possible].mean()
    assert chi_squared == pytest.approx(1, abs=0.15)


# ---- Chance


def same_links(data, sampler, **options):
    """A loader whose four batches are all of one link."""
    links = data.edge_index[:, :1].repeat(1, 4)
    negatives = NegativeSampling("binary", 2, dst_weight=torch.ones(N))
    return LinkLoader(data, sampler, links, neg_sampling=negatives, **options)


def same_nodes(data, sampler, **options):
    return NodeLoader(data, sampler, torch.arange(5).repeat(4), batch_size=5, **options)


@samplers
@pytest.mark.parametrize("make_loader", [same_nodes, same_links])
@pytest.mark.parametrize("own_generator", [False, True])
def test_batches_differ_and_repeat_from_a_seed(kind, make_loader, own_generator):
    data = make_data()

    def two_epochs(seed):
        generator = (torch.Generator() if own_generator else torch).manual_seed(seed)
        sampler = kind(data, [3, 3], generator=generator if own_generator else None)
        loader = make_loader(data, sampler)
        return contents(loader) + contents(loader)

    first = two_epochs(1)
    assert first == two_epochs(1)
    assert len(set(map(str, first + two_epochs(2)))) == 16


def test_labor_draws_anew_in_each_hop():
    data = HeteroData(user={"num_nodes": 2}, item={"num_nodes": 99})
    data[KNOWS].edge_index = torch.tensor([[1], [0]])
    data[SOLD_TO].edge_index = torch.cartesian_prod(torch.arange(99), torch.arange(2)).T
    batch = around(data, LaborSampler(data, [20, 20]), ("user", [0]))
    assert min(batch["item"].num_sampled_nodes[1:]) > 0


@devices
@pytest.mark.parametrize("weighted", [False, True])
def test_each_batch_has_new_negatives_that_follow_the_seed(host, weighted):
    data = make_data(host.device)
    w = torch.ones(N, device=host.device) if weighted else None
    negatives = NegativeSampling("triplet", 9, dst_weight=w)
    loader = LinkLoader(data, LaborSampler(data, [0]), neg_sampling=negatives)
    torch.manual_seed(1)
    first, second = loader([0]).n_id.tolist(), loader([0]).n_id.tolist()
    torch.manual_seed(1)
    assert loader([0]).n_id.tolist() == first != second


@pytest.mark.parametrize("persistent", [False, True])
def test_forked_workers_differ_and_repeat_from_a_seed(persistent):
    data = make_data()
    sampler = LaborSampler(data, [3, 3], generator=torch.Generator())
    options = {"multiprocessing_context": "fork", "persistent_workers": persistent, "timeout": 120}

    def two_epochs():
        torch.manual_seed(1)
        loader = same_nodes(data, sampler, num_workers=2, **options)
        return contents(loader) + contents(loader)

    first = two_epochs()
    assert first == two_epochs() and len(set(map(str, first))) == 8


def test_a_spawned_worker_gives_what_a_forked_one_does():
    data = make_data()
    sampler = LaborSampler(data, [3, 3], weight_attr="w")
    options = {"transform": add_importance, "filter_per_worker": False, "timeout": 120}
    found = []
    for start in "fork", "spawn":
        torch.manual_seed(1)
        loader = same_links(data, sampler, num_workers=1, multiprocessing_context=start, **options)
        found.append([(batch.e_id.tolist(), batch.edge_importance.tolist()) for batch in loader])
    assert found[0] == found[1]


@on("torch-cuda")
@samplers
def test_the_data_and_the_sampler_may_each_be_on_either_device(host, kind):
    data, found = make_data(), []
    for home, device in itertools.product(["cpu", "cuda"], repeat=2):
        moved = data.clone().to(home)
        torch.manual_seed(1)
        batches = list(same_links(moved, kind(moved, [3, 3], weight_attr="w", device=device)))
        assert (batches[0].edge_index.device.type, batches[0].n_id.device.type) == (home, device)
        found.append(contents(batches))
    assert all(other == found[0] for other in found)


# ---- Refusals


def typed(**changes):
    return HeteroData({KNOWS: {"edge_index": random_edges(5, 5, 9)}, **changes})


@pytest.mark.parametrize(
    ("error", "message", "attempt"),
    [
        (TypeError, "neither a Data", lambda data: LaborSampler((data, data), [1])),
        (TypeError, "sparse adjacency", lambda data: LaborSampler(Data(adj_t=data.x), [1])),
        (TypeError, "without num_nodes", lambda data: LaborSampler(typed(), [1])),
        (IndexError, "must be in", lambda data: LaborSampler(typed(user={"num_nodes": 1}), [1])),
        (ValueError, "must be a list", lambda data: LaborSampler(data, {KNOWS: [1]})),
        (ValueError, "no edges have", lambda data: LaborSampler(data, [1], weight_attr="v")),
        (ValueError, "one per edge", lambda data: LaborSampler(data, [1], weight_attr="x")),
        (
            ValueError,
            "negative, NaN",
            lambda data: LaborSampler(data.update({"w": -data.w}), [1], weight_attr="w"),
        ),
        (
            ValueError,
            "0 with fixed_fanout",
            lambda data: LaborSampler(data, [1], importance_rounds=1, fixed_fanout=True),
        ),
    ],
)
def test_a_sampler_refuses_bad_arguments(error, message, attempt):
    with pytest.raises(error, match=message):
        attempt(make_data())


def test_a_sampler_refuses_bad_batches():
    data, hetero = make_data(), make_hetero()
    sampler = NeighborSampler(data, [1])
    for seed in -1, N:
        with pytest.raises(IndexError, match=f"a seed is {seed}; must be in"):
            around(data, sampler, [0, seed])
    with pytest.raises(NotImplementedError, match="by time"):
        around(data, sampler, [0], input_time=torch.zeros(1))
    with pytest.raises(ValueError, match="none for a Data"):
        around(hetero, sampler, ("user", [0]))
    with pytest.raises(ValueError, match="'shop', which the graph does not have"):
        around(hetero, NeighborSampler(hetero, [1]), ("shop", [0]))
    with pytest.raises(ValueError, match="LaborSampler's batch"):
        around(data, sampler, [0], transform=add_importance)
    negatives = NegativeSampling("binary", src_weight=torch.ones(3))
    with pytest.raises(ValueError, match=r"src_weight has shape \[3\]"):
        LinkLoader(data, sampler, neg_sampling=negatives)([0])


@on("torch-cuda")
def test_a_worker_refuses_a_sampler_on_the_gpu(host, monkeypatch):
    data = make_data(host.device)
    monkeypatch.setattr(torch.utils.data, "get_worker_info", object)
    with pytest.raises(ValueError, match="workers need it on the CPU"):
        around(data, NeighborSampler(data, [1]), [0])
