"""./dev test: runs each suite, or those named, and ends with one count for all of them."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from checks import BAZEL, DEV, ROOT, Tally, announce, output_of, succeeds

# Suite -> (Bazel configuration, GoogleTest targets, further flags).
CPP_SUITES = {
    "cpp": ("strict", "tests(//...)", []),
    "asan": ("asan", "tests(//...)", []),
    "tsan": ("tsan", "//tests:abi_test + //tests:ops_test", ["--test_filter=*Thread*:Process.*"]),
}
SUITES = [*CPP_SUITES, "python", "frameworks"]
# Environment -> the test files that the one built package must also pass there.
TORCH_TESTS = (
    "autograd",
    "functions",
    "graph",
    "layers",
    "loader",
    "plans",
    "pyg_*",
    "threads",
    "torch",
    "torch_attention",
    "torch_matrix",
    "torch_ops",
)
FRAMEWORKS = {"newest": TORCH_TESTS, "oldest": TORCH_TESTS, "dgl": ("dgl*", "threads")}
PYTHON_TARGETS = [
    "//:libhopkit.so",
    "//python:package",
    "//examples/pagerank",
    "//examples/serve",
    "//tests/guest:libguest.so",
]
DEMO = "examples/pagerank/pagerank"


def count(tally: Tally, reports: list[Path], succeeded: bool) -> None:
    """Adds up JUnit reports. A failure that they do not show, such as a crash, counts as one."""
    failed_before = tally.failed
    for report in filter(Path.exists, reports):
        for case in ElementTree.parse(report).iter("testcase"):
            outcomes = {child.tag for child in case}
            if outcomes & {"failure", "error"}:
                tally.failed += 1
            elif "skipped" in outcomes or case.get("result", "completed") != "completed":
                tally.skipped += 1
            else:
                tally.passed += 1
    if not succeeded and tally.failed == failed_before:
        tally.failed += 1


def build(tally: Tally, config: str, *targets: str) -> Path | None:
    """The folder of the outputs, or None if the build failed."""
    if succeeds(*BAZEL, "build", f"--config={config}", "--show_result=0", *targets):
        return Path(output_of(*BAZEL, "info", f"--config={config}", "bazel-bin"))
    tally.failed += 1
    return None


def run_pytest(tally: Tally, built: Path, *runs: Sequence[str]) -> None:
    """Makes the runs at once. Each is a Python and then pytest's arguments."""
    env = {
        "DGLBACKEND": "pytorch",
        "HOPKIT_DEMO": str(built / DEMO),
        "HOPKIT_DLPACK_INCLUDE": f"{output_of(DEV, 'environment', 'build')}/include",
        "HOPKIT_GUEST_LIBRARY": str(built / "tests/guest/libguest.so"),
        "HOPKIT_LIBRARY": str(built / "libhopkit.so"),
        "HOPKIT_SERVE": str(built / "examples/serve/serve"),
        "PYTHONPATH": str(built / "python/package"),
    }

    def passes(run: Sequence[str], report: Path) -> bool:
        python, *arguments = run
        options = ("-q", "-rfE", "-p", "no:cacheprovider", f"--junitxml={report}")
        return succeeds(python, "-m", "pytest", *options, *arguments, env=env)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        reports = [Path(folder, f"{number}.xml") for number in range(len(runs))]
        count(tally, reports, all(list(pool.map(passes, runs, reports))))


def on_all_cores(*arguments: str) -> list[str]:
    """A file stays with one worker, since its tests may share processes or compiled code."""
    return [
        sys.executable,
        "--numprocesses=auto",
        "--maxprocesses=8",
        "--dist=loadfile",
        *arguments,
    ]


def in_environment(environment: str) -> list[str]:
    python = f"{output_of(DEV, 'environment', environment)}/bin/python"
    patterns = (f"tests/python/test_{name}.py" for name in FRAMEWORKS[environment])
    files = sorted(str(file) for pattern in patterns for file in ROOT.glob(pattern))
    return [python, "-k", "not jax and not cupy", *files]


def run_cpp(tally: Tally, suite: str) -> None:
    config, query, flags = CPP_SUITES[suite]
    targets = output_of(*BAZEL, "query", query).split()
    built = build(tally, config, *targets, "//examples/pagerank", "//:libhopkit.so")
    if not built:
        return
    succeeded = succeeds(*BAZEL, "test", f"--config={config}", *flags, *targets)
    logs = built.with_name("testlogs")
    count(tally, [logs / label[2:].replace(":", "/") / "test.xml" for label in targets], succeeded)
    if suite == "asan":
        run_pytest(tally, built, [sys.executable, "-n", "auto", "tests/demo", "-k", "not cuda"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev test", description=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES)
    tally = Tally()
    for suite in parser.parse_args().suites or SUITES:
        announce(suite)
        if suite in CPP_SUITES:
            run_cpp(tally, suite)
        elif built := build(tally, "strict", *PYTHON_TARGETS):
            runs = map(in_environment, FRAMEWORKS) if suite == "frameworks" else [on_all_cores()]
            run_pytest(tally, built, *runs)
    tally.finish()


if __name__ == "__main__":
    main()
