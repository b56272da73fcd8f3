"""Describes this installation of hopkit, and checks each family of ops on each kind of device."""

import argparse
import importlib
import importlib.util
import signal
import textwrap

import hopkit
from hopkit._self_check import FAMILIES, flaw


def _show(label: str, text: object) -> None:
    print(f"{label:<18}{text}", flush=True)


def _describe_gpus() -> tuple[str, bool]:
    """What there is, and whether it can be checked. That imports a library that has GPU arrays."""
    if "cuda" not in hopkit.schema("spmm.csr").devices:
        return "not in this build", False
    count = hopkit.call("runtime.cuda_devices").count
    if count == 0:
        return "in this build, but there is no GPU, or no driver that is new enough", False
    for name in filter(importlib.util.find_spec, ("cupy", "torch")):
        if importlib.import_module(name).cuda.is_available():
            return f"{count} GPU(s), reached through {name}", True
    return f"{count} GPU(s), not checked: that needs CuPy, or PyTorch for CUDA", False


def main() -> int:
    argparse.ArgumentParser(prog="python -m hopkit", description=__doc__).parse_args()
    _show("hopkit", hopkit.__version__)
    _show("library", hopkit.library_path())
    _show("headers", hopkit.include_path())
    _show("cpu", f"{hopkit.call('runtime.info').isa}, {hopkit.get_num_threads()} thread(s)")
    gpus, can_check_gpu = _describe_gpus()
    _show("cuda", gpus)
    _show("ops", ("\n" + " " * 18).join(textwrap.wrap(" ".join(hopkit.ops()), 80)))
    print()
    has_failed = False
    for device in ("cpu", "cuda") if can_check_gpu else ("cpu",):
        for family in FAMILIES:
            found = flaw(family, device)
            _show(family, f"FAILED on {device}: {found}" if found else f"ok on {device}")
            has_failed |= found is not None
    return int(has_failed)


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    raise SystemExit(main())
