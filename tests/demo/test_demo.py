"""The demo host, run as a user runs it, against NetworkX."""

import bz2
import gzip
import lzma
import re

import networkx as nx
import pytest

from demo import GRAPHS, banner, cases, parse, real_graph, run


def check_ranks(path, edges, nodes=(), device="cpu", note=None):
    """Checks the counts and every node's rank, and returns the "name: value" lines."""
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    result = run(path, "--device", device, "--top", "1000000")
    facts, rows = parse(result)
    assert (facts["nodes"], facts["edges"]) == (str(len(graph)), str(len(edges)))
    assert facts["device"] == device
    assert len(rows) == len(graph)
    assert dict(rows) == pytest.approx(nx.pagerank(graph, tol=1e-15, max_iter=1000), abs=2e-10)
    ranks = [rank for _, rank in rows]
    assert ranks == sorted(ranks, reverse=True)
    assert note in result.stderr if note else result.stderr == ""
    return facts


def check_refused(result, *parts, status=1):
    assert result.returncode == status
    assert result.stdout == ""
    for part in parts:
        assert part in result.stderr


# Uneven on purpose: reading it backwards, or losing any one edge, changes the ranks.
EDGES = [(10, 2), (2, 30), (30, 10), (30, 7), (0, 2), (2, 2), (10, 7)]


def listed(line="{} {}", end="\n"):
    return "".join(line.format(*edge, row) + end for row, edge in enumerate(EDGES))


@pytest.mark.parametrize(
    ("name", "num_nodes", "num_edges"),
    [
        ("ca-GrQc.txt", 5242, 28980),
        ("food_edges.csv", 620, 2102),
        ("karate.mtx", 34, 156),
        ("LFAT5.mtx", 14, 46),
        ("Ragusa16.mtx", 24, 81),
    ],
)
def test_real_graphs_match_networkx(name, num_nodes, num_edges, device):
    facts = check_ranks(*real_graph(name), device)
    assert (int(facts["nodes"]), int(facts["edges"])) == (num_nodes, num_edges)


@pytest.mark.parametrize("edges", cases(GRAPHS))
def test_made_graphs_match_networkx(edges, device, write):
    check_ranks(write("".join(f"{u} {v}\n" for u, v in edges)), edges, device=device)


def test_a_repeated_edge_is_listed_but_counts_once(write):
    facts = check_ranks(write(listed() + "10 2\n10 2\n"), [*EDGES, (10, 2), (10, 2)])
    assert facts["repeats"].startswith("2 ")


def test_a_graph_with_no_edges_has_equal_ranks(device, write):
    check_ranks(write(banner() + "4 4 0\n"), [], range(1, 5), device)


def test_the_generated_graph_is_skewed_and_always_the_same(device):
    facts, rows = parse(run("--device", device))
    assert (facts["nodes"], facts["edges"]) == ("250000", "2500000")
    assert re.match(r"[\d.]+ ms for \d+ iterations", facts["time"])
    assert len(rows) == 10
    assert rows[0][1] > 100 / 250000
    assert dict(rows) == pytest.approx(dict(parse(run("--device", "cpu"))[1]), abs=2e-10)


def parse_samples(result):
    """Each method's (vertices, edges) by layer, and each listed node's (neighbour, visits)."""
    assert result.returncode == 0, result.stderr

    def pairs(pattern, text):
        return [(int(a), int(b)) for a, b in re.findall(pattern, text)]

    layers = re.findall(r"^  (neighbors|labor) (.*)$", result.stdout, re.MULTILINE)
    lists = re.findall(r"^  node (\d+) ->(.*)$", result.stdout, re.MULTILINE)
    return (
        {method: pairs(r"(\d+) / (\d+)", text) for method, text in layers},
        {int(node): pairs(r"(\d+) \((\d+)\)", text) for node, text in lists},
    )


def test_samples_follow_edges_backwards_under_the_files_ids(device, write):
    big = 2**64 - 1
    path = write(f"{big} 50\n7 {big}\n8 7\n9 7\n")
    layers, lists = parse_samples(run(path, "--device", device))
    assert layers["neighbors"] == layers["labor"] == [(2, 1), (3, 2), (5, 4)]
    assert list(lists) == [50, big, 7, 8, 9]
    expected = {big: 1000, 7: 500, 8: 125, 9: 125}
    assert dict(lists[50]) == pytest.approx(expected, abs=70)
    assert lists[50][0] == (big, 1000)
    assert lists[8] == lists[9] == []


def test_labor_needs_fewer_vertices_and_both_devices_draw_the_same(device):
    result = run("--device", device, "--top", "3")
    layers, lists = parse_samples(result)
    assert layers["neighbors"][0][1] == 1000 * 10
    assert layers["labor"][0][1] == pytest.approx(1000 * 10, rel=0.1)
    assert layers["labor"][2][0] < layers["neighbors"][2][0]
    assert list(lists) == [node for node, _ in parse(result)[1]]
    for node, found in lists.items():
        assert len(found) == 5
        assert node not in dict(found)
    assert (layers, lists) == parse_samples(run("--device", "cpu", "--top", "3"))


EDGE_LISTS = {
    "spaces": listed(),
    "tabs": listed("{}\t{}"),
    "commas": listed("{},{}"),
    "semicolons": listed("{};{}"),
    "pipes": listed("{}|{}"),
    "padded commas": listed(" {} , {} "),
    "aligned": listed("{:6} {:6}  "),
    "aligned with tabs": listed("{}\t\t{}"),
    "indented with a tab": listed("\t{}\t{}"),
    "tabs, then spaces": listed().replace(" ", "\t", 2),
    "CRLF": listed(end="\r\n"),
    "CR": listed(end="\r"),
    "no last newline": listed().rstrip(),
    "blank lines": "\n \n" + listed(end="\n\t\n\n"),
    "empty rows": ",,\nfrom,to,\n" + listed("{},{},", end="\n,,\n"),
    "comments": "# 1 2\n% 3 4\n" + listed(end="\n  #5 6\n"),
    "a header as a comment": "# FromNodeId\tToNodeId\n" + listed("{}\t{}\t{}"),
    "a comment that is no header": "# to be from here\n" + listed("{} {} {} 7"),
    "trailing comments": listed('{},{} # 5,"6'),
    "UTF-8 BOM": "\ufeff" + listed(),
    "UTF-16LE": ("\ufeff起点\t终点\r\n" + listed("{}\t{}", "\r\n")).encode("utf-16-le"),
    "UTF-16BE": ("\ufeff" + listed()).encode("utf-16-be"),
    "Latin-1 header": ("départ;arrivée\n" + listed("{};{}")).encode("latin-1"),
    "header": "node_1,node_2\n" + listed("{},{}"),
    "header with spaces": "Source Node\tTarget Node\n" + listed("{}\t{}"),
    "title": "Links from pages to pages in 2020\n" + listed(),
    "quotes": '"a;b","c"\n' + listed('"{}","{}"'),
    "weights": listed("{} {} -0.5 1700000000"),
    "decimal commas": listed("{};{};0,5"),
    "decimal commas after blanks": listed("{} {} 0,5"),
    "quoted text": listed('{},{},"a, ""b"" #c"'),
    "text between tabs": listed("{}\t{}\t#tag, or not"),
    "NetworkX attributes": listed("{} {} {{'a': 1, 'b': 2}}"),
    "many columns": listed("{},{}" + ",1" * 100),
    "leading zeros": listed("{:04} {:04}"),
    "floats": listed("{:.1f},{:.1f}"),
    "numpy.savetxt": listed("{:.18e} {:.18e}"),
    "powers of ten": listed().replace("30", "3e+01"),
    "named columns": "Id,Target,Source\n" + listed("e{2},{1},{0}"),
    "named columns with blanks": "id src dst\n" + listed("{2} {0} {1}"),
    "names that end in id": "id,source_id,target_id\n" + listed("{2},{0},{1}"),
    "names in camel case": "total,ToNodeId,FromNodeId\n" + listed("{2},{1},{0}"),
    "names in upper case": "N;DESTINATION ID;SRC_NODE\n" + listed("{2};{1};{0}"),
    "the closest names": "src_port,dst_port,src_id,dst_id\n" + listed("{2},{2},{0},{1}"),
}


@pytest.mark.parametrize("contents", cases(EDGE_LISTS))
def test_edge_list_forms(contents, write):
    check_ranks(write(contents), EDGES)


# The heading, the form of an edge's line, and the columns that the note must name.
GUESSES = {
    "pandas": (",u,v", "{2},{0},{1}", "2 (u) to column 3 (v)"),
    "pandas with tabs": ("\tu\tv", "{2}\t{0}\t{1}", "2 (u) to column 3 (v)"),
    "pandas without names": (",0,1", "{2},{0},{1}", "2 (0) to column 3 (1)"),
    "pandas without names, tabs": ("\t0\t1", "{2}\t{0}\t{1}", "2 (0) to column 3 (1)"),
    "pandas reset_index": ("index,node_1,node_2", "{2},{0},{1}", "2 (node_1) to column 3 (node_2)"),
    "pandas read back": ("Unnamed: 0,a,b", "{2},{0},{1}", "2 (a) to column 3 (b)"),
    "pandas saved twice": (",Unnamed: 0,a,b", "{2},{2},{0},{1}", "3 (a) to column 4 (b)"),
    "write.csv": ('"","u","v"', '"{2}",{0},{1}', "2 (u) to column 3 (v)"),
    "write.table": ('"from" "to"', '"{2}" {0} {1}', "2 (from) to column 3 (to)"),
    "write.table with tabs": ('"from"\t"to"', '"{2}"\t{0}\t{1}', "2 (from) to column 3 (to)"),
    "write.table with commas": ('"to","from"', '"{2}",{1},{0}', "3 (from) to column 2 (to)"),
    "write.table with weights": ('"a" "b" "w"', '"{2}" {0} {1} 5', "2 (a) to column 3 (b)"),
    "an empty last column": ("a,b,", "{},{},", "1 (a) to column 2 (b)"),
    "weights first": ("weight,u,v", "{2},{0},{1}", "2 (u) to column 3 (v)"),
    "weights last": ("u,v,w", "{0},{1},{2}", "1 (u) to column 2 (v)"),
    "weights without a name": ("u v", "{} {} 0.5", "1 (u) to column 2 (v)"),
    "id is a node": ("id,parent,weight", "{0},{1},{2}", "1 (id) to column 2 (parent)"),
    "loose names": ("n,to_page,srcpage", "{2},{1},{0}", "3 (srcpage) to column 2 (to_page)"),
    "total is not to": ("from,v,total", "{0},{1},{2}", "1 (from) to column 2 (v)"),
    "SNAP": (
        "# A graph\n# ToNodeId\tFromNodeId",
        "{1}\t{0}",
        "2 (FromNodeId) to column 1 (ToNodeId)",
    ),
    "numpy.savetxt": ("# time,src,dst", "{2},{0},{1}", "2 (src) to column 3 (dst)"),
    "a title": ("Links from pages to pages", "{0} {1} {2}", "1 to column 2"),
}


@pytest.mark.parametrize("case", cases(GUESSES))
def test_guessed_columns_are_named(case, write):
    heading, line, columns = case
    path = write(f"{heading}\n{listed(line)}")
    check_ranks(path, EDGES, note=f"note: edges go from column {columns};")


@pytest.mark.parametrize("contents", ["0,1\n10,20\n", "\t0\t1\n\t10\t20\n"])
def test_a_first_line_of_0_and_1_is_an_edge(contents, write):
    check_ranks(write(contents), [(0, 1), (10, 20)])


def test_titles_above_the_header_are_skipped_with_a_note(write):
    path = write("Our graph\n2020 survey\n\nu,v\n" + listed("{},{}"))
    check_ranks(path, EDGES, note="line 4: note:")


def test_a_row_of_units_does_not_displace_the_header(write):
    path = write("target,source\n(id),(id)\n" + listed("{1},{0}"))
    check_ranks(path, EDGES, note="line 2: note:")


def test_uneven_columns_are_read_with_a_note(write):
    check_ranks(write("1 2\n2 3 4 5\n"), [(1, 2), (2, 3)], note="line 2: note: has 4 columns")


STORED = [(2, 1), (3, 3), (4, 2)]
MIRRORED = [*STORED, (1, 2), (2, 4)]


def entries(values=""):
    return "5 5 3\n" + "".join(f"{row} {column} {values}\n" for row, column in STORED)


MATRICES = {
    "pattern": (banner() + entries(), STORED),
    "zeros are edges": (banner("integer general") + entries("0"), STORED),
    "not finite": (banner("complex general") + entries("NaN -inf"), STORED),
    "symmetric": (banner("real symmetric") + entries("-.5e-3"), MIRRORED),
    "skew": (banner("real skew-symmetric") + entries("2"), MIRRORED),
    "hermitian": (banner("complex hermitian") + entries("1 -2"), MIRRORED),
    "upper case": (banner("pattern symmetric").upper() + entries(), MIRRORED),
    "one percent sign": (banner()[1:] + entries(), STORED),
    "comments": ("\n% a\n" + banner() + "% b\n\n" + entries() + "\n% c\n", STORED),
    "Windows": ("\ufeff" + (banner() + entries()).replace("\n", "\r\n"), STORED),
}


@pytest.mark.parametrize("case", cases(MATRICES))
def test_matrix_market_forms(case, write):
    contents, edges = case
    check_ranks(write(contents), edges, range(1, 6))


BAD_LINES = ["3", "3 x", "x 3", "3x 4y", "-3 4", "3.5 4", "1.000 4", "1.23E+11 4", f"{2**64} 4"]
BAD_LINES += ["0x1f 4", '"3 4', '3 4 "open', "#N/A 4", "3.0e 4", "3:4"]


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
@pytest.mark.parametrize("above", ["", "u v\n", "# c\r\n\r\n1 2\r\n"])
@pytest.mark.parametrize("line", BAD_LINES)
def test_a_bad_line_is_reported_wherever_it_is(line, above, separator, write):
    path = write(f"{above}{line}\n5 6\n".replace(" ", separator))
    number = above.count("\n") + 1
    check_refused(run("--device", "cpu", path), f"{path}: line {number}: ")


BAD_FILES = {
    "empty": ("", "is empty"),
    "only a BOM": ("\ufeff", "is empty"),
    "only comments": ("# 1 2\n\n", "no edges"),
    "only a header": ("u,v\n", "line 1: no edges"),
    "names": ("u,v\nann,bob\nbob,cy\n", 'line 2: "ann" in column 1 is not a node id'),
    "many names, then numbers": ("ann bob\n" * 50 + "1 2\n", 'line 2: "ann"'),
    "text among the edges": ("1 2\nu v\n3 4\n", 'line 2: "u"'),
    "a cell of two lines": ('u,v,t\n1,2,"a\nb,c"\n3,4,d\n', "line 2: a quote must close"),
    "two damaged first lines": ("1 x\ny\n3 4\n", 'line 1: "x"'),
    "a title that may be an edge": ("Links, 2020\n1,2\n", "start it with #"),
    "row numbers or weights": ("from to\n1 10 20\n", "line 2: has one more column than the header"),
    "row numbers or weights, with tabs": ("a\tb\n1\t10\t20\n", "name every column"),
    "an empty first cell": (",5,6\n1,2,3\n", 'line 1: ",5,6" has no node id in column 1'),
    "an empty cell": ("1,2,9\n3,,9\n", 'line 2: "3,,9" has no node id in column 2'),
    "an empty cell between tabs": ("1\t2\t9\n3\t\t9\n", "line 2: "),
    "an empty first cell under a header": ("u\tv\tw\n\t3\t9\n", "line 2: "),
    "thousands": ('1,2\n"1,234",5\n', 'line 2: "1,234"'),
    "another separator": ("1,2\n3;4\n", 'line 2: "3;4"'),
    "a long line": ("1 2\n3 \x1b" + "x" * 100000, 'line 2: "?' + "x" * 59 + '..."'),
    "gzip": (gzip.compress(b"1 2\n"), "gunzip"),
    "bzip2": (bz2.compress(b"1 2\n"), "bunzip2"),
    "xz": (lzma.compress(b"1 2\n"), "unxz"),
    "zstd": (b"\x28\xb5\x2f\xfd\x00", "unzstd"),
    "zip": (b"PK\x03\x04\x00", "zip archive"),
    "binary": (bytes(range(256)), "binary"),
    "a NUL byte": ("1 2\n3 4\n\x005 6\n", "line 3: has a NUL byte"),
    "UTF-16 without a BOM": ("1 2\n".encode("utf-16-le"), "UTF-8"),
    "UTF-16 cut short": ("1 2\n".encode("utf-16")[:-1], "UTF-16"),
    "array": (
        "%%MatrixMarket matrix array real general\n1 1\n1\n",
        'line 1: this is a dense "array',
    ),
    "unknown symmetry": (banner("real symetric") + "1 1 0\n", "line 1: the banner"),
    "no-break spaces": (banner().replace(" ", "\xa0"), 'not "%%MatrixMarket??matrix??'),
    "short banner": ("%%MatrixMarket\n1 1 0\n", "line 1: the banner"),
    "no size line": (banner(), "ends before the size line"),
    "short size line": (banner() + "2 2\n1 2\n", 'line 2: "2 2" is not a size line'),
    "not square": (banner() + "2 3 0\n", "line 2: the matrix is 2 x 3"),
    "no rows": (banner() + "0 0 0\n", "line 2: the matrix is 0 x 0"),
    "too many rows": (banner() + f"{2**40} {2**40} 0\n", "line 2: the matrix is"),
    "too few entries": (banner() + f"2 2 {2**60}\n1 2\n", f"line 3: ends after 1 of its {2**60}"),
    "too many entries": (banner() + "2 2 1\n1 2\n2 1\n", "line 4: goes on past the 1 entries"),
    "row 0": (banner() + "2 2 1\n0 1\n", "line 3: entry (0, 1) is out of range"),
    "column past the end": (banner() + "2 2 1\n1 3\n", "line 3: entry (1, 3) is out of range"),
    "no value": (banner("real general") + "2 2 1\n1 2\n", 'line 3: "1 2" is not an entry'),
    "bad value": (banner("real general") + "2 2 1\n1 2 x\n", 'line 3: "1 2 x" is not an entry'),
}


@pytest.mark.parametrize("case", cases(BAD_FILES))
def test_a_bad_file_is_refused_with_the_cause(case, write):
    contents, cause = case
    path = write(contents)
    check_refused(run("--device", "cpu", path), f"{path}: ", cause)


@pytest.mark.parametrize("name", ["graph.mtx", "graph.MTX"])
def test_a_matrix_without_its_banner_is_not_read_as_an_edge_list(name, tmp_path):
    path = tmp_path / name
    path.write_text(entries("1.0"))
    check_refused(run(path), "line 1: has no %%MatrixMarket banner")


def test_a_directory_and_a_missing_file_are_named(tmp_path):
    check_refused(run(tmp_path), f"{tmp_path}: Is a directory")
    check_refused(run(tmp_path / "none"), "none: No such file")


def test_top_cuts_the_list_and_ties_go_by_id():
    _, rows = parse(run("--top=3", "--device=cpu", "/dev/stdin", stdin="9 1\n5 1\n7 1\n"))
    assert [node for node, _ in rows] == [1, 5, 7]


def test_without_a_gpu_the_cpu_is_the_default_and_cuda_is_refused(write):
    path = write(listed())
    assert parse(run(path, CUDA_VISIBLE_DEVICES=""))[0]["device"] == "cpu"
    check_refused(run(path, "--device", "cuda", CUDA_VISIBLE_DEVICES=""), "no GPU")


def test_a_missing_plugin_is_named(tmp_path):
    check_refused(run(HOPKIT_LIBRARY=str(tmp_path / "none.so")), "none.so", "HOPKIT_LIBRARY")


def test_help():
    result = run("--help")
    assert result.returncode == 0
    assert result.stdout.startswith("usage: pagerank")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--device", "tpu"], "cpu or cuda"),
        (["--top", "-1"], "--top"),
        (["--top"], "--top"),
        (["--fast"], "--fast"),
        (["a", "b"], "one file"),
    ],
)
def test_bad_options(args, cause):
    check_refused(run(*args), cause, status=2)
