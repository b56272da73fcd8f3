"""./dev lint: formatters, linters, the type checker, and a build in which warnings are errors."""

from __future__ import annotations

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checks import BAZEL, ROOT, Tally, announce, output_of, succeeds

C_SUFFIXES = (".c", ".h", ".inc", ".cc", ".cu", ".cuh")
SHARED_KERNELS = ("kernels/runtime/", "kernels/message/", "kernels/runs/")

# These ask for loads from rules_cc, of which bazel/repos.bzl makes only a stub.
NATIVE_RULES = ("binary", "library", "test", "common", "info")
BUILDIFIER = ("buildifier", "-warnings=" + ",".join(f"-native-cc-{rule}" for rule in NATIVE_RULES))

GCC_ONLY = {
    "-fno-canonical-system-headers",
    "-Wunused-but-set-parameter",
    "-Wno-free-nonheap-object",
    "-Werror",
}


def files_named(*endings: str) -> list[str]:
    listed = output_of("git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    return [name for name in listed if name.endswith(endings) and (ROOT / name).exists()]


def write_compile_commands() -> list[str]:
    """Writes compile_commands.json, which editors use too, and returns the files in it."""
    execroot = output_of(*BAZEL, "info", "--config=strict", "execution_root")
    external = Path(execroot).parent.parent
    query = ("aquery", "--config=strict", "mnemonic(CppCompile, //...)", "--output=jsonproto")

    def locate(argument: str) -> str:
        if argument.startswith("external/"):
            return f"{external}/{argument}"
        return f"{execroot}/{argument}" if argument.startswith("bazel-out/") else argument

    commands = []
    for action in json.loads(output_of(*BAZEL, *query))["actions"]:
        arguments = [locate(word) for word in action["arguments"] if word not in GCC_ONLY]
        source = arguments[arguments.index("-c") + 1]
        commands.append({"directory": str(ROOT), "file": source, "arguments": arguments})
    (ROOT / "compile_commands.json").write_text(json.dumps(commands, indent=1))
    return sorted({str(command["file"]) for command in commands})


def clang_tidy() -> bool:
    """Checks the C and C++ files. It cannot parse CUDA 13, so .cu files rely on nvcc's warnings."""
    if not succeeds(*BAZEL, "build", "--config=strict", "--show_result=0", "//..."):
        return False
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        tidy = (
            "clang-tidy",
            "--quiet",
            f"-p={ROOT}",
            "--extra-arg=-fno-caret-diagnostics",
            "--extra-arg=-UNDEBUG",
        )
        results = list(pool.map(lambda name: succeeds(*tidy, name), write_compile_commands()))
    return all(results)


def families_keep_apart() -> bool:
    """Two families' types of one name in `hk` would be linked as one, with no warning."""
    strays = [
        name
        for name in files_named(".cu", ".cuh")
        if not name.startswith(SHARED_KERNELS) and "namespace hk {" in (ROOT / name).read_text()
    ]
    for name in strays:
        print(f"{name}: use the namespace hk::{Path(name).parent.name}")
    return not strays


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="apply the formatters, and stop")
    sources = files_named(*C_SUFFIXES)
    starlark = files_named("BUILD", "WORKSPACE", ".bzl")
    tally = Tally()
    if parser.parse_args().fix:
        commands = [
            ("clang-format", "-i", *sources),
            (*BUILDIFIER, "-lint=fix", *starlark),
            ("ruff", "check", "--fix"),
            ("ruff", "format"),
        ]
        results = [succeeds(*command) for command in commands]
        raise SystemExit(not all(results))
    for command in [
        ("clang-format", "--dry-run", "--Werror", *sources),
        (*BUILDIFIER, "-mode=check", "-lint=warn", *starlark),
        ("shellcheck", "dev", ".ci/run"),
        ("ruff", "check"),
        ("ruff", "format", "--check"),
        ("mypy",),
    ]:
        announce(command[0])
        tally.add(succeeds(*command))
    announce("namespaces")
    tally.add(families_keep_apart())
    announce("compiler warnings and clang-tidy")
    tally.add(clang_tidy())
    tally.finish()


if __name__ == "__main__":
    main()
