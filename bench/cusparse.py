"""cuSPARSE, called directly so that every algorithm can be timed with its setup excluded."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import torch

# Name -> (cusparseSpMMAlg_t, whether to preprocess). Preprocessing changes only ALG3. The usual
# winners are first.
ALGORITHMS = {"ALG2": (6, False), "ALG3+pre": (12, True), "ALG3": (12, False), "ALG1": (4, False)}

_DATA_TYPES = {torch.float32: 0, torch.float16: 2}
_INDEX_32 = 2
_ROW_MAJOR = 2
_AS_IS, _TRANSPOSED = 0, 1
_ONE, _ZERO = c_float(1), c_float(0)


@cache
def _library() -> ctypes.CDLL:
    """The copy that torch has loaded."""
    return ctypes.CDLL("libcusparse.so.12")


def _call(name: str, *args: Any) -> None:
    status = getattr(_library(), "cusparse" + name)(*args)
    if status != 0:
        raise RuntimeError(f"cusparse{name} gave status {status}")


def _create(stack: ExitStack, maker: str, destroyer: str, *args: Any) -> c_void_p:
    handle = c_void_p()
    _call(maker, byref(handle), *args)
    stack.callback(_call, destroyer, handle)
    return handle


def _address(tensor: torch.Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())


def _dense(stack: ExitStack, matrix: torch.Tensor) -> c_void_p:
    rows, width = (c_int64(extent) for extent in matrix.shape)
    layout = (rows, width, width, _address(matrix), _DATA_TYPES[matrix.dtype], _ROW_MAJOR)
    return _create(stack, "CreateDnMat", "DestroyDnMat", *layout)


def _sparse(stack: ExitStack, csr: tuple[torch.Tensor, ...], num_cols: int) -> c_void_p:
    indptr, indices, values = csr
    sizes = (c_int64(size) for size in (len(indptr) - 1, num_cols, len(indices)))
    types = (_INDEX_32, _INDEX_32, 0, _DATA_TYPES[values.dtype])
    return _create(stack, "CreateCsr", "DestroySpMat", *sizes, *map(_address, csr), *types)


def _prepare(
    stack: ExitStack, routine: str, problem: tuple[Any, ...], code: int, preprocess: bool
) -> Callable[[], None]:
    handle = _create(stack, "Create", "Destroy")
    _call("SetStream", handle, c_void_p(torch.cuda.current_stream().cuda_stream))
    arguments = (handle, *problem, _DATA_TYPES[torch.float32], code)
    size = c_size_t()
    _call(f"{routine}_bufferSize", *arguments, byref(size))
    workspace = torch.empty(size.value + 1, dtype=torch.uint8, device="cuda")
    if preprocess:
        _call(f"{routine}_preprocess", *arguments, _address(workspace))
    return lambda: _call(routine, *arguments, _address(workspace))


@contextmanager
def prepared(
    algorithm: str, csr: tuple[torch.Tensor, ...], x: torch.Tensor, out: torch.Tensor
) -> Iterator[Callable[[], None]]:
    """Yields a function that sets `out` to the product of `csr` = (indptr, indices, w) and `x`."""
    with ExitStack() as stack:
        factors = (_sparse(stack, csr, len(x)), _dense(stack, x))
        problem = (_AS_IS, _AS_IS, byref(_ONE), *factors, byref(_ZERO), _dense(stack, out))
        yield _prepare(stack, "SpMM", problem, *ALGORITHMS[algorithm])


@contextmanager
def prepared_sddmm(
    csr: tuple[torch.Tensor, ...], by_row: torch.Tensor, by_column: torch.Tensor, preprocess: bool
) -> Iterator[Callable[[], None]]:
    """Yields a function that sets each value of `csr` to its row's dot product with its column."""
    with ExitStack() as stack:
        factors = (_dense(stack, by_row), _dense(stack, by_column))
        out = _sparse(stack, csr, len(by_column))
        problem = (_AS_IS, _TRANSPOSED, byref(_ONE), *factors, byref(_ZERO), out)
        yield _prepare(stack, "SDDMM", problem, 0, preprocess)
