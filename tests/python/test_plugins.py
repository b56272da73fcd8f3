"""hopkit.load_plugin, and the plugin of docs/plugins.md.

A plugin is never unloaded, so a test that loads one does so in a process of its own.
"""

import os
import re
import shutil
import subprocess
from ctypes import c_int32, c_int64
from pathlib import Path

import numpy as np
import pytest

import ctypes_host
import hopkit
from ctypes_host import Failure, Lender, Plugin, Tensor
from hosts import on, run_python

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def in_the_guide(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, unavailable):
    """Holds the public headers and the example, and nothing else of the repository."""
    if not (os.environ.get("HOPKIT_DLPACK_INCLUDE") and shutil.which("cc")):
        unavailable("cc is not installed, or HOPKIT_DLPACK_INCLUDE is not set")
    made = tmp_path_factory.mktemp("plugins")
    for part in ("include", "examples/components"):
        shutil.copytree(ROOT / part, made / part)
    return made


@pytest.fixture(scope="module")
def components(folder):
    subprocess.run(in_the_guide("sh"), shell=True, check=True, cwd=folder)
    return folder / "libcomponents.so"


def build_probe(path, **macros):
    includes = [f"-I{ROOT}/include", f"-I{os.environ['HOPKIT_DLPACK_INCLUDE']}"]
    options = [f"-D{name}={text}" for name, text in macros.items()]
    command = ["cc", "-shared", "-fPIC", *includes, *options, HERE / "probe_plugin.c", "-o", path]
    subprocess.run(command, check=True)
    return path


@pytest.fixture(scope="module")
def probe(folder):
    return build_probe(folder / "libprobe.so")


def test_the_guides_example_prints_what_it_says(components):
    example = in_the_guide("python")
    assert run_python(example, cwd=components.parent).stdout == example.rpartition("  # ")[2]


EVERY_LIBRARY = """
import hopkit, numpy as np, pytest
from hosts import HOSTS

kind, device = HOSTS[name]
host = kind(device)
before = hopkit.ops()
if name == "jax-cpu":
    import hopkit.jax, jax  # the handler is registered before the plugin is loaded
assert hopkit.load_plugin(components) == ["components.label"]
assert hopkit.ops() == sorted([*before, "components.label"])
assert str(hopkit.schema("components.label")).startswith("components.label(indptr, indices) ->")

graph = host.arrays(indptr=np.int32([0, 1, 1, 1, 2]), indices=np.int32([2, 1]))
assert host.call("components.label", **graph).labels.tolist() == [0, 1, 0, 1]
assert hopkit.infer("components.label", **graph).labels == hopkit.TensorSpec((4,), "int32")
strided = host.array([2, 9, 1, 9], "int32")[::2]
assert host.call("components.label", **graph | {"indices": strided}).labels.tolist() == [0, 1, 0, 1]
for error, message, changes in [
    (IndexError, r"indices\\[1\\] is 4; ids must be in \\[0, 4\\)", {"indices": np.int32([2, 4])}),
    (TypeError, "indices must be a vector of int32", {"indices": np.float32([2, 1])}),
    (ValueError, "indptr is empty", {"indptr": np.int32([])}),
]:
    with pytest.raises(error, match="^components.label: " + message):
        host.call("components.label", **graph | changes)

hopkit.load_plugin(probe)
hopkit.set_num_threads(3)
if name == "torch-cpu":
    host.module.set_num_threads(2)
assert hopkit.call("probe.threads", strided).out == (2 if name == "torch-cpu" else 3)

if name == "jax-cpu":
    label = jax.jit(lambda graph: hopkit.jax.call("components.label", **graph).labels)
    with pytest.raises(jax.errors.JaxRuntimeError, match="components.label: indices.1. is 4"):
        label(graph | {"indices": host.array([2, 4], "int32")}).block_until_ready()
    assert label(graph).tolist() == [0, 1, 0, 1]
"""


@on("numpy", "torch-cpu", "jax-cpu")
def test_every_library_reaches_a_plugin(host, components, probe, request):
    name = request.node.callspec.params["host"]
    given = f"name, components, probe = {name!r}, {str(components)!r}, {str(probe)!r}"
    run_python(given + EVERY_LIBRARY, cwd=HERE)


def test_a_plugin_loads_once_from_any_thread_and_its_mistakes_are_errors(folder, probe):
    build_probe(folder / "libother.so", PREFIX='"other"')
    shutil.copy(probe, folder / "libcopy.so")
    (folder / "liblink.so").symlink_to(probe)
    source = """
        import pathlib, sys, threading, hopkit, pytest
        from concurrent.futures import ThreadPoolExecutor

        paths = ["libprobe.so", "libother.so", pathlib.Path("liblink.so"), hopkit.library_path()]
        own, start = hopkit.ops(), threading.Barrier(8)
        names = {prefix: [f"{prefix}.{op}" for op in ("borrowed", "silent", "threads")]
                 for prefix in ("probe", "other")}

        def load(path):
            start.wait()
            return hopkit.load_plugin(path)

        sys.setswitchinterval(1e-6)
        with ThreadPoolExecutor(8) as pool:
            loaded = list(pool.map(load, 2 * paths))
        assert loaded == 2 * [names["probe"], names["other"], names["probe"], own]
        assert hopkit.ops() == sorted(own + names["probe"] + names["other"])
        with pytest.raises(ImportError, match="borrowed is already taken, by the plugin probe"):
            hopkit.load_plugin("libcopy.so")

        with pytest.raises(RuntimeError, match="^other.silent: failed with status 99"):
            hopkit.call("other.silent")
        with pytest.raises(RuntimeError, match="^probe.borrowed: .* is not HK_MANAGED"):
            hopkit.call("probe.borrowed")
    """
    run_python(source, cwd=folder)


def assert_refused(path, reason):
    before = hopkit.ops()
    with pytest.raises(ImportError, match=f"^cannot load the plugin {path}: .*{reason}"):
        hopkit.load_plugin(path)
    assert hopkit.ops() == before
    assert str(path) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ("abi++", "does not serve ABI 1"),
        ('ops[2].name = "spmm.csr"', "spmm.csr is already taken, by the plugin hopkit"),
        ("list[2] = list[1]", r"ops\[2\] is malformed: .* none repeated"),
        ("list[1] = 0", r"ops\[1\] is malformed: it is NULL"),
        ("plugin.size = 0", r"size must be sizeof\(hk_plugin\)"),
        ("plugin.describe_rule = 0", "describe_rule must be set"),
        ("plugin.num_ops = 0", "it has no ops"),
        ("ops[2].size = 0", r"size must be sizeof\(hk_op\)"),
        ("ops[2].call = 0", "call must be set"),
        ("ops[2].num_results = 17", "no more than 16 results"),
        ("ops[2].params = 0", "as long as their counts"),
        ("results[0].name = 0", "needs a name"),
        ("params[0].fallback.kind = HK_STRING", "a fallback string is NULL"),
    ],
)
def test_a_flawed_plugin_adds_nothing(folder, tmp_path, flaw, reason):
    assert_refused(build_probe(tmp_path / "libflawed.so", FLAW=flaw), reason)


def test_a_file_that_is_no_plugin_is_refused(probe, tmp_path):
    path = tmp_path / "libnone.so"
    with pytest.raises(FileNotFoundError, match=r"libnone\.so"):
        hopkit.load_plugin(path)
    with pytest.raises(IsADirectoryError):
        hopkit.load_plugin(tmp_path)
    for contents, reason in [
        (b"", "too short"),
        (b"int main(void);\n" * 9, "invalid ELF header"),
        (probe.read_bytes()[:2000], "truncated"),
    ]:
        path.write_bytes(contents)
        assert_refused(path, reason)
    assert_refused(build_probe(path, hopkit_plugin="other"), "does not export hopkit_plugin")


@pytest.fixture(scope="module")
def label(components):
    """The example's op, as a host other than the binding calls it."""
    plugin = Plugin(components)
    return lambda *args, **kwargs: plugin.call("components.label", *args, **kwargs)["labels"]


@pytest.mark.parametrize(
    ("element", "flags"), [(c_int32, 0), (c_int64, ctypes_host.CALL_VERSIONED)]
)
def test_the_example_finds_scipys_components(label, element, flags):
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.csr_matrix(np.random.default_rng(0).random((300, 300)) < 0.002)
    _, parts = sparse.csgraph.connected_components(matrix, directed=False)
    expected = np.unique(parts, return_index=True)[1][parts].tolist()
    graph = Tensor(c_int32, matrix.indptr), Tensor(element, matrix.indices)
    lender, destination = Lender(), Tensor(element, shape=[300])
    assert label(*graph, flags=flags).values[:] == expected
    assert label(*graph, flags=flags, lender=lender).values[:] == expected
    assert lender.purposes == [0] and not lender.live
    assert label(*graph, labels=destination) is None and destination.values[:] == expected


def ids(*values):
    return Tensor(c_int32, values)


PAIR = ids(1, 0)


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"indptr": ids(0, 2, 1)}, "INDEX", "indptr falls .* at row 1"),
        ({"indptr": ids(0, 1, 3)}, "INDEX", r"leaves \[0, 2\] at row 1"),
        ({"indices": ids(1, -1)}, "INDEX", r"indices\[1\] is -1"),
        ({"indices": 3}, "ARGUMENT", "indices must be a vector"),
        ({"indices": None}, "ARGUMENT", "indices is missing"),
        ({"weights": PAIR}, "ARGUMENT", "weights is unknown"),
        ({"labels": ids(0)}, "ARGUMENT", "labels must be 2 ids of int32"),
        ({"labels": PAIR}, "ARGUMENT", "labels overlaps"),
        ({"flags": 8}, "UNSUPPORTED", "newer than this plugin"),
        ({"lender": Lender(budget=0)}, "MEMORY", "out of memory"),
    ],
)
def test_the_example_refuses_bad_input(label, changes, status, message):
    lender = Lender()
    arguments = {"indptr": ids(0, 1, 2), "indices": PAIR, "lender": lender} | changes
    with pytest.raises(Failure, match=f"^components.label: .*{message}") as failure:
        label(**{key: value for key, value in arguments.items() if value is not None})
    assert failure.value.status == getattr(ctypes_host, f"ERR_{status}")
    assert not lender.live
