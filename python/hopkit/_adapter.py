"""What the adapters of frameworks share: replacing names, checking a version and counting calls."""

from __future__ import annotations

import contextlib
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Counts(NamedTuple):
    """Where the calls that an adapter saw have gone."""

    served: Counter[str]
    """By hopkit, under the framework's name for each."""
    passed_on: Counter[tuple[str, str]]
    """To the framework, by that name and the reason."""


class Uncovered(Exception):
    """The call must go to the framework. The message is the reason, out of a fixed few."""


class Adapter:
    """The state of one framework's adapter."""

    def __init__(self, framework: str, tested: Sequence[str]) -> None:
        self._framework, self._tested = framework, tested
        self._counts = Counts(Counter(), Counter())
        self._undo: contextlib.ExitStack | None = None
        self._lock = threading.RLock()

    def enable(self, version: str, untested: bool, *installers: Callable[[], None]) -> None:
        """Runs the installers, which call `replace`. If one fails, nothing stays replaced."""
        release = ".".join(re.findall(r"\d+", version)[:2])
        if release not in self._tested and not untested:
            raise RuntimeError(
                f"hopkit is tested with {self._framework} {' and '.join(self._tested)}, and this "
                f"is {version}; call enable(untested=True) to try it anyway"
            )
        with self._lock:
            if self._undo is not None:
                return
            self._undo = contextlib.ExitStack()
            try:
                for install in installers:
                    install()
            except BaseException:
                self.disable()
                raise

    def disable(self) -> None:
        with self._lock:
            undo, self._undo = self._undo, None
            if undo is not None:
                undo.close()

    def is_enabled(self) -> bool:
        return self._undo is not None

    def on_disable(self, action: Callable[..., object], *arguments: Any) -> None:
        assert self._undo is not None
        self._undo.callback(action, *arguments)

    def replace(self, owner: object, name: str, value: object) -> None:
        """Sets an attribute of a module or a class until `disable`."""
        if name in vars(owner):
            self.on_disable(setattr, owner, name, vars(owner)[name])
        else:
            self.on_disable(delattr, owner, name)
        setattr(owner, name, value)

    def served(self, name: str) -> None:
        self._counts.served[name] += 1

    def passed_on(self, name: str, reason: str) -> None:
        self._counts.passed_on[name, reason] += 1

    def counts(self, reset: bool) -> Counts:
        found = Counts(self._counts.served.copy(), self._counts.passed_on.copy())
        if reset:
            self._counts = Counts(Counter(), Counter())
        return found
