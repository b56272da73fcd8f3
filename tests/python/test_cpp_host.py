"""The C++ host of docs/embedding.md gives Python's logits, and refuses a damaged file."""

import importlib
import io
import os
import re
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
NUM_NODES = 600


@pytest.fixture(scope="module")
def serve(unavailable):
    program, library = (os.environ.get(name) for name in ("HOPKIT_SERVE", "HOPKIT_LIBRARY"))
    if not (program and library):
        unavailable("HOPKIT_SERVE or HOPKIT_LIBRARY is not set")

    def run(model, requests="0\n", threads=1, library=library):
        command = [program, library, model, str(threads)]
        return subprocess.run(command, input=requests, capture_output=True, text=True, timeout=60)

    return run


@pytest.fixture(scope="module")
def script():
    pytest.importorskip("torch")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return importlib.import_module("serve.export")


@pytest.fixture(scope="module")
def trained(script, tmp_path_factory):
    """A model's file, and PyTorch's logits."""
    path = tmp_path_factory.mktemp("serve") / "sage.bin"
    data = script.graph_data.labelled(None, NUM_NODES)
    logits = script.export(path, data, "cpu", epochs=10, seed=0)
    assert (logits.argmax(1).numpy() == data.labels).mean() > 0.6  # chance is 0.2
    return path, logits.numpy()


def assert_answers(done, nodes, logits):
    table = np.loadtxt(io.StringIO(done.stdout), ndmin=2)
    assert table[:, 0].tolist() == nodes
    assert_allclose(table[:, 1:], logits[nodes], rtol=1e-5, atol=1e-4)


def test_it_gives_pythons_logits_on_its_own_memory_and_threads(serve, trained):
    path, logits = trained
    nodes = list(range(NUM_NODES))
    requests = " ".join(map(str, nodes)) + "\n\n7 599\t7\r\n3"
    alone, together = (serve(path, requests, threads) for threads in (1, 3))
    assert (alone.returncode, together.returncode, alone.stdout) == (0, 0, together.stdout)
    assert_answers(together, [*nodes, 7, 599, 7, 3], logits)
    lent, reused, returned, num_tasks = map(int, re.findall(r"\d+", together.stderr))
    assert lent == returned > reused > 0 and num_tasks > 0


def test_the_script_prints_what_is_served(serve, script, tmp_path, monkeypatch, capsys):
    path = tmp_path / "sage.bin"
    monkeypatch.setattr("sys.argv", ["export.py", str(path), "--epochs=1"])
    script.main()
    printed = capsys.readouterr().out.partition("logits of node 0:")[2]
    assert_answers(serve(path), [0], np.array([printed.split()], float))


@pytest.mark.parametrize("word", ["600", "-1", "1.5", "seven", "9" * 20])
def test_a_bad_request_is_reported_and_the_next_is_served(serve, trained, word):
    path, logits = trained
    done = serve(path, f"1\n2 {word}\n3\n")
    assert done.returncode == 1
    assert f"line 2: a node is '{word}'; must be an integer from 0 to 599" in done.stderr
    assert_answers(done, [1, 3], logits)


def assert_fails(done, message):
    assert (done.returncode, done.stdout) == (1, "")
    assert re.match(f"serve: {message}", done.stderr), done.stderr


def with_integer(contents, index, value):
    """The file with one int64 changed, under a checksum that fits."""
    body = bytearray(contents[:-4])
    struct.pack_into("<q", body, 8 + 8 * index, value)
    return body + struct.pack("<I", zlib.crc32(body))


def test_a_damaged_file_is_refused(serve, trained, tmp_path):
    good, path = trained[0].read_bytes(), tmp_path / "damaged.bin"
    cuts = [0, 7, 20, 40, 100, len(good) // 2, len(good) - 100, len(good) - 1]
    cases = [(good[:cut], "truncated") for cut in cuts]
    for at in (100, len(good) // 2, len(good) - 5, len(good) - 1):
        cases.append((good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :], "checksum"))
    for count in range(6):  # of nodes, edges and layers, and the three widths
        cases += [(with_integer(good, count, value), "corrupt") for value in (-1, 0, 2**63 - 1)]
    cases += [(good + b"\n", "checksum"), (b"0 1\n1 2\n2 0\n", "not a model")]
    for contents, reason in cases:
        path.write_bytes(contents)
        assert_fails(serve(path), f"cannot read {path}: .*{reason}")


def test_the_plugin_reports_a_bad_id_in_the_graph(serve, trained, tmp_path):
    path = tmp_path / "bad.bin"
    path.write_bytes(with_integer(trained[0].read_bytes(), 6 + NUM_NODES + 1, NUM_NODES))
    done = serve(path)
    assert_fails(done, r"line 1: sample\.block: indices\[0\] is 600")
    assert re.search(r"borrowed (\d+) tensors .* \1 returned", done.stderr)


def test_a_wrong_argument_is_named(serve, trained, tmp_path):
    assert_fails(serve(tmp_path / "none"), "cannot read .*none: No such file")
    assert_fails(serve(tmp_path), "cannot read .*: it is not a regular file")
    assert_fails(serve(trained[0], threads=0), "THREADS is '0'")
    assert_fails(serve(trained[0], library=tmp_path / "none.so"), "cannot load hopkit: .*none.so")
