"""./dev dist: builds the wheel, the sdist and the C archive, with code for every supported GPU.

It insists on CUDA 12.8 or later, unless HOPKIT_CUDA=0. It runs in the root of the source tree.
"""

import argparse
import io
import os
import tarfile
import time
from pathlib import Path

import wheel_backend
from wheel_backend import PLATFORM, STEM, VERSION

TEMPLATES = Path("tools/c_archive")


def write_c_archive(folder: Path, package: dict[str, bytes]) -> str:
    """A prefix that works wherever it is unpacked, with the wheel's library and headers."""
    files = {
        "LICENSE": Path("LICENSE").read_bytes(),
        "lib/libhopkit.so": package["hopkit/libhopkit.so"],
    }
    for name, data in package.items():
        if name.startswith("hopkit/include/"):
            files[name.removeprefix("hopkit/")] = data
    for path in sorted(filter(Path.is_file, TEMPLATES.rglob("*"))):
        text = path.read_text(encoding="utf-8").replace("@VERSION@", VERSION)
        files[str(path.relative_to(TEMPLATES))] = text.encode()
    root = f"{STEM}-{PLATFORM}"
    with tarfile.open(folder / f"{root}.tar.gz", "w:gz") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(f"{root}/{name}")
            entry.size, entry.mtime = len(data), int(time.time())
            entry.mode = wheel_backend.mode_of(name)
            archive.addfile(entry, io.BytesIO(data))
    return f"{root}.tar.gz"


def main() -> None:
    argparse.ArgumentParser(prog="./dev dist", description=__doc__).parse_args()
    os.environ.setdefault("HOPKIT_CUDA", "1")
    package = wheel_backend.build_package("--config=release")
    folder = Path("dist")
    folder.mkdir(exist_ok=True)
    print(folder / wheel_backend.write_wheel(str(folder), package))
    print(folder / wheel_backend.build_sdist(str(folder)))
    print(folder / write_c_archive(folder, package))


if __name__ == "__main__":
    main()
