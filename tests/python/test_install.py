"""The package as pip builds and installs it."""

import email
import os
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import numpy as np
import pytest

import hopkit

ROOT = Path(__file__).parents[2]

USE = """
import importlib.metadata, pathlib, sys, numpy, hopkit
ids = numpy.array([0, 2]), numpy.array([0, 1])
assert hopkit.call("spmm.csr", *ids, numpy.array([4.0, 5.0])).out.tolist() == [9]
assert pathlib.Path(hopkit.library_path()).is_relative_to(sys.prefix)
assert hopkit.schema("spmm.csr").devices == ("cpu",)
assert b".symtab" not in pathlib.Path(hopkit.library_path()).read_bytes()
wheel = importlib.metadata.distribution("hopkit")
assert wheel.version == hopkit.__version__
assert "Tag: cp310-abi3-linux" in wheel.read_text("WHEEL")
assert {"py.typed", "_core.pyi", "libhopkit_xla.so", "LICENSE"} <= {f.name for f in wheel.files}
assert "hopkit/distributed/__init__.py" in map(str, wheel.files)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def hook_command(name, folder):
    source = f"import wheel_backend; print(wheel_backend.{name}({str(folder)!r}))"
    return [sys.executable, "-B", "-c", f"import sys; sys.path.insert(0, 'tools'); {source}"]


def run_hook(name, folder):
    return folder / run(*hook_command(name, folder), cwd=ROOT).strip()


def test_metadata_needs_no_compiler(tmp_path):
    folder = run_hook("prepare_metadata_for_build_wheel", tmp_path)
    metadata = email.message_from_bytes((folder / "METADATA").read_bytes())
    assert (metadata["Name"], metadata["Version"]) == ("hopkit", hopkit.__version__)
    assert [line.partition(">")[0] for line in metadata.get_all("Requires-Dist")] == ["numpy"]


def test_a_missing_prerequisite_gets_one_line(tmp_path):
    for program in ("bash", "dirname"):
        (tmp_path / program).symlink_to(shutil.which(program))
    command = hook_command("build_wheel", tmp_path)
    done = subprocess.run(
        command, cwd=ROOT, env={"PATH": tmp_path, "HOME": tmp_path}, capture_output=True, text=True
    )
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    assert "gcc is missing; install it with" in line


@pytest.mark.install
def test_pip_installs_from_git(tmp_path, unavailable):
    """The repository is made from an sdist: that tests the sdist, and uncommitted changes too."""
    for program in ("micromamba", "git"):
        if not shutil.which(program):
            unavailable(f"{program} is not installed")
    with tarfile.open(run_hook("build_sdist", tmp_path)) as sdist:
        sdist.extractall(tmp_path, filter="data")
    source = tmp_path / f"hopkit-{hopkit.__version__}"
    env = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "PYTHONPATH"))}
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Import"]):
        run(*git, *arguments, cwd=source, env=env)

    venv.create(tmp_path / "venv", with_pip=True, symlinks=True)
    python = tmp_path / "venv/bin/python"
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    env |= {"HOPKIT_CUDA": "0", "TMPDIR": str(scratch)}
    run(python, "-m", "pip", "install", "--no-deps", f"git+file://{source}", env=env)
    assert not list(scratch.glob("hopkit-build-*"))

    # NumPy is borrowed, so that the test needs no package index.
    run(python, "-c", USE, cwd=scratch, env=env | {"PYTHONPATH": str(Path(np.__path__[0]).parent)})
