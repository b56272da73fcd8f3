"""./dev coverage: the lines of the plugin's C sources that the C++ tests run on the CPU.

Only the library is instrumented. The tests are those of ./dev test, which open it at run time.
"""

from __future__ import annotations

import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path

from checks import BAZEL, announce, output_of, succeeds

FOLDERS = ("kernels/", "plugin/", "registry/")
TESTS = ("tests/abi_test", "tests/ops_test", "tests/fuzz/call_test")
ISAS = ("avx512", "avx2", "portable")


def build(bazel: tuple[str, ...], config: str, *targets: str) -> Path:
    if not succeeds(*bazel, "build", f"--config={config}", "--show_result=0", *targets):
        sys.exit(1)
    return Path(output_of(*bazel, "info", f"--config={config}", "bazel-bin"))


def run_tests(tests: Path, library: Path, counts: Path) -> None:
    """gcc names each file of counts /proc/self/cwd/bazel-out/CONFIGURATION/bin/..."""
    env = {"HOPKIT_LIBRARY": str(library), "GCOV_PREFIX": str(counts), "GCOV_PREFIX_STRIP": "6"}
    # Threads would race for the counters.
    env["HOPKIT_NUM_THREADS"] = "1"
    for test, isa in [*((test, ISAS[0]) for test in TESTS), *((TESTS[1], isa) for isa in ISAS[1:])]:
        announce(f"{test}, up to {isa}")
        options = ("--gtest_brief=1", "--gtest_filter=-*Cuda*:*Huge*")
        if not succeeds(str(tests / test), *options, env=env | {"HOPKIT_ISA": isa}):
            sys.exit(1)


def lines_run(built: Path, counts: Path) -> dict[str, dict[int, bool]]:
    """Whether each line of each source ran, in any of the objects that it is compiled into."""
    sources: dict[str, dict[int, bool]] = defaultdict(dict)
    for notes in built.rglob("*.gcno"):
        beside_counts = counts / notes.relative_to(built)
        beside_counts.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(notes, beside_counts)
        for file in json.loads(output_of("gcov", "--json-format", "--stdout", str(beside_counts)))[
            "files"
        ]:
            lines = sources[file["file"].removeprefix("./")]
            for line in file["lines"]:
                number = line["line_number"]
                lines[number] = lines.get(number, False) or line["count"] != 0
    return {name: lines for name, lines in sources.items() if name.startswith(FOLDERS)}


def main() -> None:
    work = Path(sys.argv[1])
    counts = work / "counts"
    shutil.rmtree(counts, ignore_errors=True)
    built = build((*BAZEL, f"--output_base={work / 'bazel'}"), "gcov", "//:libhopkit.so")
    labels = ("//" + ":".join(test.rsplit("/", 1)) for test in TESTS)
    run_tests(build(BAZEL, "strict", *labels), built / "libhopkit.so", counts)

    announce("lines that never ran")
    sources = lines_run(built, counts)
    for name, lines in sorted(sources.items()):
        if missed := [str(number) for number in sorted(lines) if not lines[number]]:
            print(f"{name}: {' '.join(missed)}")
    ran = [has_run for lines in sources.values() for has_run in lines.values()]
    print(f"{sum(ran)} of {len(ran)} lines ran ({sum(ran) / len(ran):.1%})")


if __name__ == "__main__":
    main()
