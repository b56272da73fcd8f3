"""The PEP 517 backend: builds //python:package with Bazel and packs it as a wheel.

The build has CUDA if nvcc is found. HOPKIT_CUDA=0 leaves it out, and HOPKIT_CUDA=1 insists on it.
Hooks run in the root of the source tree.
"""

import base64
import hashlib
import io
import os
import shutil
import stat
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# What a source distribution holds: all that the build and the tests read.
SOURCES = """
    .bazelignore .bazelrc .bazelversion BUILD LICENSE README.md VERSION WORKSPACE dev pyproject.toml
    bazel bench docs examples include kernels plugin python registry tests tools
""".split()  # noqa: SIM905

PROJECT = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
VERSION = Path("VERSION").read_text(encoding="utf-8").strip()
STEM = f"{PROJECT['name']}-{VERSION}"
DIST_INFO = f"{STEM}.dist-info"
PLATFORM = sysconfig.get_platform().replace("-", "_").replace(".", "_")
TAG = f"cp310-abi3-{PLATFORM}"


def _metadata() -> bytes:
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", PROJECT["name"]),
        ("Version", VERSION),
        ("Summary", PROJECT["description"]),
        ("License-Expression", PROJECT["license"]),
        *(("License-File", name) for name in PROJECT["license-files"]),
        ("Requires-Python", PROJECT["requires-python"]),
        *(("Requires-Dist", requirement) for requirement in PROJECT["dependencies"]),
        ("Description-Content-Type", "text/markdown"),
    ]
    header = "".join(f"{name}: {value}\n" for name, value in fields)
    return f"{header}\n".encode() + Path(PROJECT["readme"]).read_bytes()


def _dist_info() -> dict[str, bytes]:
    wheel = f"Wheel-Version: 1.0\nGenerator: hopkit\nRoot-Is-Purelib: false\nTag: {TAG}\n"
    files = {"METADATA": _metadata(), "WHEEL": wheel.encode()}
    files |= {f"licenses/{name}": Path(name).read_bytes() for name in PROJECT["license-files"]}
    return {f"{DIST_INFO}/{name}": data for name, data in files.items()}


def _bazel() -> list[str]:
    """The pinned Bazel of ./dev, which names any missing prerequisite; else the user's own."""
    own = shutil.which("bazelisk") or shutil.which("bazel")
    if own and not shutil.which("micromamba"):
        return ["env", f"HOPKIT_PYTHON_INCLUDE={sysconfig.get_path('include')}", own]
    return ["bash", "dev", "bazel"]


def build_package(*flags: str) -> dict[str, bytes]:
    """The files of the package, by path, from a fresh build with these further Bazel flags."""
    if sys.platform != "linux" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise SystemExit("hopkit needs Linux and a CPython with the GIL")
    with tempfile.TemporaryDirectory(prefix="hopkit-build-") as scratch:
        # --batch starts no server, so nothing outlives the scratch folder.
        startup = ["--batch", f"--output_base={scratch}/base"]
        options = [f"--symlink_prefix={scratch}/", "--linkopt=-Wl,--strip-all", "--curses=no"]
        command = [*_bazel(), *startup, "build", *options, *flags, "//python:package"]
        status = subprocess.call(command)
        if status != 0:
            raise SystemExit(status)  # the reason has been printed, and a traceback would bury it
        root = Path(scratch, "bin/python/package")
        files = sorted(filter(Path.is_file, root.rglob("*")))
        return {str(path.relative_to(root)): path.read_bytes() for path in files}


def _record(files: dict[str, bytes]) -> bytes:
    lines = []
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        lines.append(f"{name},sha256={digest},{len(data)}\n")
    return f"{''.join(lines)}{DIST_INFO}/RECORD,,\n".encode()


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    """Lets pip resolve dependencies without compiling."""
    for name, data in _dist_info().items():
        path = Path(metadata_directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return DIST_INFO


def mode_of(name: str) -> int:
    return 0o755 if name.endswith(".so") else 0o644


def write_wheel(wheel_directory: str, package: dict[str, bytes]) -> str:
    files = package | _dist_info()
    files[f"{DIST_INFO}/RECORD"] = _record(files)
    filename = f"{STEM}-{TAG}.whl"
    with zipfile.ZipFile(Path(wheel_directory, filename), "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # with a fixed date, so that equal builds are equal files
            entry.external_attr = (stat.S_IFREG | mode_of(name)) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return filename


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    return write_wheel(wheel_directory, build_package())


def _without_caches_or_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return None if os.path.basename(entry.name) == "__pycache__" else entry


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    filename = f"{STEM}.tar.gz"
    with tarfile.open(Path(sdist_directory, filename), "w:gz") as archive:
        for source in filter(os.path.exists, SOURCES):
            archive.add(source, f"{STEM}/{source}", filter=_without_caches_or_owner)
        metadata = _metadata()
        entry = tarfile.TarInfo(f"{STEM}/PKG-INFO")
        entry.size = len(metadata)
        archive.addfile(entry, io.BytesIO(metadata))
    return filename
