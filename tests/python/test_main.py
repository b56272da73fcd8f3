"""python -m hopkit."""

import os
import subprocess
import sys

import pytest

import hopkit
from hopkit import _self_check
from hopkit.__main__ import main
from hosts import on


def report(**env):
    command = [sys.executable, "-m", "hopkit"]
    return subprocess.check_output(command, text=True, env=os.environ | env)


def test_it_describes_the_installation_and_checks_five_families():
    text = report(HOPKIT_ISA="portable", HOPKIT_NUM_THREADS="3", CUDA_VISIBLE_DEVICES="")
    assert {hopkit.__version__, hopkit.library_path(), *hopkit.ops()} <= set(text.split())
    assert "portable, 3 thread(s)" in text
    has_cuda = "cuda" in hopkit.schema("spmm.csr").devices
    assert ("there is no GPU" if has_cuda else "not in this build") in text
    assert (text.count("ok on cpu"), text.count("on cuda")) == (5, 0)


def test_it_ends_quietly_when_its_reader_has_gone():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        ended = subprocess.run(
            [sys.executable, "-m", "hopkit"], stdout=pipe, stderr=subprocess.PIPE, check=False
        )
    assert ended.returncode != 0 and b"Traceback" not in ended.stderr


@pytest.mark.gpu
def test_it_checks_the_gpu(torch_cuda):
    assert report().count("ok on cuda") == 5


@on()
def test_the_checks_serve_every_library(host):
    for run, expected in _self_check.FAMILIES.values():
        found = run(_self_check.path().to(host.array([0])))
        assert host.owns(found) and found.tolist() == expected


def test_a_wrong_answer_or_an_error_fails_it_and_the_rest_still_run(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["hopkit"])
    monkeypatch.setattr(hopkit, "spmm", lambda graph, x, w: x)
    monkeypatch.setattr(hopkit, "match", lambda *arguments: hopkit.call("coarsen.match"))
    assert main() == 1
    text = capsys.readouterr().out
    assert "FAILED on cpu: gave [1.0, 2.0, 4.0, 8.0], not [2, 21, 26, 8]" in text
    assert "FAILED on cpu: TypeError: coarsen.match" in text
    assert text.count("ok on cpu") == 3
