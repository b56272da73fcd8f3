"""The packages, as pip and ./dev dist build them, used outside the checkout."""

import email
import os
import re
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

CPU_ONLY = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "PYTHONPATH"))}
CPU_ONLY["HOPKIT_CUDA"] = "0"
# NumPy is borrowed, so that the tests need no package index.
WITH_NUMPY = CPU_ONLY | {"PYTHONPATH": str(Path(np.__path__[0]).parent)}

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


def require(unavailable, *programs):
    for program in programs:
        if not shutil.which(program):
            unavailable(f"{program} is not installed")


def unpack(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return folder / archive.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def source(tmp_path_factory, unavailable):
    """An unpacked sdist: building it tests the sdist, and uncommitted changes too."""
    require(unavailable, "micromamba")
    folder = tmp_path_factory.mktemp("source")
    tree = unpack(run_hook("build_sdist", folder), folder)
    with open(tree / ".bazelrc", "a") as settings:  # so that only the first build compiles
        settings.write(f"build --disk_cache={folder}/objects\n")
    return tree


@pytest.fixture(scope="module")
def dist(source):
    """What ./dev dist makes: the wheel, the sdist and the C archive."""
    return [source / path for path in run(source / "dev", "dist", cwd="/", env=CPU_ONLY).split()]


def install_and_use(requirement, folder):
    """Returns the installation's Python."""
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv/bin/python"
    pip = sys.executable, "-m", "pip", "--python", python
    run(*pip, "install", "--no-deps", requirement, env=CPU_ONLY | {"TMPDIR": str(folder)})
    assert not list(folder.glob("hopkit-build-*"))
    run(python, "-c", USE, cwd=folder, env=WITH_NUMPY)
    assert run(python, "-m", "hopkit", cwd=folder, env=WITH_NUMPY).count("ok on cpu") == 5
    return python


@pytest.mark.install
def test_pip_installs_from_git(source, tmp_path, unavailable):
    require(unavailable, "git")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Import"]):
        run(*git, *arguments, cwd=source, env=CPU_ONLY)
    install_and_use(f"git+file://{source}", tmp_path)


@pytest.mark.install
def test_the_wheel_installs_and_has_what_a_plugin_needs(dist, tmp_path):
    python = install_and_use(dist[0], tmp_path)
    headers = run(python, "-c", "import hopkit; print(hopkit.include_path())", env=WITH_NUMPY)
    plugin = ROOT / "examples/components/components.c"
    run("cc", "-shared", "-fPIC", f"-I{headers.strip()}", plugin, "-o", tmp_path / "plugin.so")
    load = "import hopkit; print(*hopkit.load_plugin('plugin.so'))"
    assert run(python, "-c", load, cwd=tmp_path, env=WITH_NUMPY) == "components.label\n"


@pytest.mark.install
def test_the_sdist_is_the_tree_that_was_built(source, dist, tmp_path):
    def contents(tree):
        files = {path.relative_to(tree): path for path in tree.rglob("*") if path.is_file()}
        made = {".git", "dist", "__pycache__"}
        return {name: path.read_bytes() for name, path in files.items() if not made & {*name.parts}}

    assert contents(unpack(dist[1], tmp_path)) == contents(source)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.mark.install
@pytest.mark.parametrize("tool", ["pkg-config", "cmake"])
def test_the_c_archive_builds_the_readmes_host_as_the_manual_says(
    dist, tool, tmp_path, unavailable
):
    require(unavailable, tool)
    env = CPU_ONLY | {"prefix": str(unpack(dist[2], tmp_path))}
    (tmp_path / "host.c").write_text(blocks("README.md", "c")[0])
    (tmp_path / "CMakeLists.txt").write_text(blocks("docs/packages.md", "cmake")[0])
    (script,) = (block for block in blocks("docs/packages.md", "sh") if tool in block)
    assert run("sh", "-ec", script, cwd=tmp_path, env=env).endswith("4 1\n")
