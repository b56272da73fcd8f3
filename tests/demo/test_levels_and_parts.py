"""The demo's coarsening and partitions, against figures that are worked out here."""

import itertools
import random
import re
from collections import Counter

import networkx as nx
import pytest

from demo import GRAPHS, banner, cases, real_graph, run

NUM_PARTS, MOST_LEVELS = 4, 6


def figures(*args):
    """Each level's (nodes, links, edges inside), and each rule's (nodes, edges, cut)."""
    result = run(*args)
    assert result.returncode == 0, result.stderr
    levels = re.findall(r"^  level \d +(\d+) nodes +(\d+) links +(\d+) edges", result.stdout, re.M)
    parts = re.findall(
        r"^  by (\w+) +nodes (.*)  edges (.*)  cut (\d+) \((.*)%", result.stdout, re.M
    )
    num_edges = int(re.search(r"^edges: (\d+)", result.stdout, re.M)[1])
    for *_, cut, percent in parts:
        assert percent == f"{100 * int(cut) / max(num_edges, 1):.1f}"
    return [tuple(map(int, level)) for level in levels], {
        rule: ([*map(int, nodes.split())], [*map(int, edges.split())], int(cut))
        for rule, nodes, edges, cut, _ in parts
    }


def edge_list(edges):
    return "".join(f"{u} {v}\n" for u, v in edges)


def links_of(edges):
    return Counter(frozenset(edge) for edge in edges if edge[0] != edge[1])


def expected_parts(edges, nodes):
    count = len(nodes)
    ends = [count * (part + 1) // NUM_PARTS for part in range(NUM_PARTS)]
    rules = {
        "remainder": lambda place: place % NUM_PARTS,
        "ranges": lambda place: sum(place >= end for end in ends),
    }
    expected = {}
    for name, rule in rules.items():
        part_of = {node: rule(place) for place, node in enumerate(sorted(nodes))}
        tallies = Counter(part_of.values()), Counter(part_of[v] for _, v in edges)
        sizes = [[tally[part] for part in range(NUM_PARTS)] for tally in tallies]
        expected[name] = (*sizes, sum(part_of[u] != part_of[v] for u, v in edges))
    return expected


def check_any_graph(path, edges, nodes, device):
    """The parts and level 0 exactly, and of the other levels what holds however ties fall."""
    nodes = set(nodes) or set(itertools.chain(*edges))
    levels, parts = figures(path, "--device", device)
    assert parts == expected_parts(edges, nodes)
    links = links_of(edges)
    assert levels[0] == (len(nodes), len(links), len(edges) - links.total())
    if links:
        # No maximal matching has more than twice the pairs of another.
        num_pairs = len(nx.maximal_matching(nx.Graph(map(tuple, links))))
        assert num_pairs / 2 <= levels[0][0] - levels[1][0] <= 2 * num_pairs
    for fine, coarse in itertools.pairwise(levels):
        num_pairs = fine[0] - coarse[0]
        assert 0 < num_pairs <= min(fine[0] // 2, fine[1] - coarse[1], coarse[2] - fine[2])
        assert (coarse[2] == len(edges)) == (coarse[1] == 0)
    assert len(levels) == MOST_LEVELS or levels[-1][1] == 0
    return levels


@pytest.mark.parametrize("name", ["ca-GrQc.txt", "food_edges.csv", "LFAT5.mtx", "Ragusa16.mtx"])
def test_real_graphs(name, device):
    check_any_graph(*real_graph(name), device)


@pytest.mark.parametrize("edges", cases(GRAPHS))
def test_made_graphs(edges, device, write):
    check_any_graph(write(edge_list(edges)), edges, (), device)


def test_a_graph_with_no_edges_has_one_level(device, write):
    assert check_any_graph(write(banner() + "3 3 0\n"), [], range(1, 4), device) == [(3, 0, 0)]


def test_the_files_weights_are_not_used(device, write):
    path = write(banner("real general") + "5 5 4\n1 2 -1\n2 1 -7\n2 3 99\n3 4 NaN\n")
    levels = check_any_graph(path, [(1, 2), (2, 1), (2, 3), (3, 4)], range(1, 6), device)
    assert levels == [(5, 3, 0), (3, 1, 3), (2, 0, 4)]


def test_a_clique_halves_and_a_star_loses_one_leaf(device, write):
    levels, _ = figures(write(edge_list(itertools.combinations(range(8), 2))), "--device", device)
    assert levels == [(8, 28, 0), (4, 6, 4), (2, 1, 12), (1, 0, 28)]
    levels, _ = figures(write(edge_list((0, leaf) for leaf in range(1, 20))), "--device", device)
    assert levels == [(20 - i, 19 - i, i) for i in range(MOST_LEVELS)]


def greedy_levels(edges):
    levels, nodes = [], set(itertools.chain(*edges))
    while len(levels) < MOST_LEVELS and (not levels or levels[-1][1]):
        links = links_of(edges)
        assert len(set(links.values())) == len(links), "a tie would be the key's to break"
        levels.append((len(nodes), len(links), len(edges) - links.total()))
        leader = {}
        for link, _ in links.most_common():
            if leader.keys().isdisjoint(link):
                leader |= dict.fromkeys(link, min(link))
        nodes = {leader.get(node, node) for node in nodes}
        edges = [(leader.get(u, u), leader.get(v, v)) for u, v in edges]
    return levels


@pytest.mark.parametrize("seed", range(3))
def test_levels_follow_the_heaviest_links(seed, device, write):
    draws = random.Random(seed)
    links = draws.sample(list(itertools.combinations(range(12), 2)), 14)
    # Powers of two have no equal sums, so no level has a tie.
    edges = [draws.sample(link, 2) for i, link in enumerate(links) for _ in range(2**i)]
    assert figures(write(edge_list(edges)), "--device", device)[0] == greedy_levels(edges)


def test_cuda_gives_the_cpus_figures(write, gpu):
    path = write(edge_list(GRAPHS["hubs, repeats and dangling nodes"]))
    assert figures(path, "--device", "cuda") == figures(path, "--device", "cpu")
