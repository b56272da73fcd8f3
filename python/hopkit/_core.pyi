from collections.abc import Callable
from typing import TypeAlias

from hopkit._support import Results

# name, doc, allowed, kinds, flags and fallback, as in hopkit.h's hk_param.
RawParameter: TypeAlias = tuple[
    str, str | None, str | None, int, int, bool | int | float | str | None
]
# doc, flags, params and results, as in hk_op.
RawSchema: TypeAlias = tuple[str | None, int, tuple[RawParameter, ...], tuple[RawParameter, ...]]

version: str

def call(name: str, /, *args: object, **kwargs: object) -> Results: ...
def infer(name: str, /, *args: object, **kwargs: object) -> Results: ...
def ops() -> list[str]: ...
def check() -> None: ...
def schema(name: str, /) -> RawSchema: ...

# Changes the settings that are given, and returns both.
def configure(*, max_threads: int = ..., strict: bool = ...) -> tuple[int, bool]: ...

# The address of bridge.h's hk_bridge. `wait` is called wherever XLA's GPU work has to be finished.
def bridge_to_xla(wait: Callable[[], None] | None, /) -> int: ...
