"""What ./dev test and ./dev lint share: running commands, and the closing count."""

from __future__ import annotations

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEV = str(ROOT / "dev")
BAZEL = (DEV, "bazel")


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def add(self, passed: bool) -> None:
        self.passed += passed
        self.failed += not passed

    def finish(self) -> None:
        """Prints the closing line and exits."""
        print(f"{self.passed} passed, {self.failed} failed, {self.skipped} skipped", flush=True)
        sys.exit(1 if self.failed or not self.passed else 0)


def announce(step: str) -> None:
    print(f"\n== {step}", flush=True)


def succeeds(*command: str, env: dict[str, str] | None = None) -> bool:
    environment = {**os.environ, **(env or {})}
    return subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode == 0


def output_of(*command: str) -> str:
    """What a command printed. Its other chatter is shown only if it fails, which ends the run."""
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout.strip()
