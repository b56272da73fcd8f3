"""PyTorch tensors."""

import ctypes
import os

import torch
import torch.backends.openmp
import torch.utils.dlpack

from hopkit import _core
from hopkit._library import CPU, Allocator, Array, Library, Producer


def _address_of(name: str) -> int:
    """Of a function in torch or in a library that it links, or 0."""
    function = getattr(ctypes.CDLL(torch._C.__file__), name, None)
    return (ctypes.cast(function, ctypes.c_void_p).value or 0) if function else 0


def _refuse_unless_dense(tensor: Array) -> None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError("the tensor is sparse, nested or quantized; must be dense")
    # A subclass that wraps other tensors, or fakes one, has a storage but no memory in it.
    wraps = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if tensor.is_meta or not torch._C._has_storage(tensor) or (wraps and _is_hollow(tensor)):
        raise TypeError("the tensor has no data of its own; hopkit.infer needs none")


def _is_hollow(tensor: Array) -> bool:
    try:
        return bool(
            tensor.numel() and tensor.data_ptr() == tensor.storage_offset() * tensor.element_size()
        )
    except RuntimeError:
        return True


def _refuse_tracing() -> None:
    """A tracer would record the result's allocation, but not the op that fills it."""
    if torch._C._is_tracing() or (
        torch._C._len_torch_dispatch_stack()
        and torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    ):
        raise RuntimeError("hopkit.call cannot be traced by torch.jit.trace or make_fx")


def _threads_within_setting() -> int:
    """torch's threads, within HOPKIT_NUM_THREADS unless set_num_threads has overruled that."""
    max_threads, _ = _core.configure()
    return int(min(torch.get_num_threads(), max_threads or _core.call("runtime.info").num_threads))


class PyTorch(Library):
    name = "PyTorch"
    lends_scratch = True
    has_streams = True
    exchange_api = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    plain_type = torch.Tensor
    before_call = staticmethod(_refuse_tracing)
    num_threads = staticmethod(
        _threads_within_setting if os.environ.get("HOPKIT_NUM_THREADS") else torch.get_num_threads
    )
    parallel_for = _address_of("torch_parallel_for")  # from torch 2.10
    openmp_parallel = _address_of("GOMP_parallel") if torch.backends.openmp.is_available() else 0
    export = staticmethod(torch.utils.dlpack.to_dlpack)

    def resolve(self, array: Array, written: bool) -> Array:
        _refuse_unless_dense(array)
        if array.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                "the tensor requires grad, and hopkit.call records no gradient; "
                "detach it, or call under torch.no_grad()"
            )
        if array.is_neg() or array.is_conj() or array._is_zerotensor():
            if written:
                raise ValueError("a destination cannot be lazily negated, conjugated or zero")
            return torch.empty_like(array).copy_(array)
        if written:
            # Autograd then notices if a backward pass needed the old values.
            torch.autograd.graph.increment_version(array)
        return array

    def compact(self, array: Array) -> Array:
        pinned = self.is_pinned(array)
        copy = torch.empty(array.shape, dtype=array.dtype, device=array.device, pin_memory=pinned)
        return copy.copy_(array)

    def from_dlpack(self, producer: Producer) -> Array:
        return torch.utils.dlpack.from_dlpack(producer.__dlpack__())

    def is_pinned(self, array: Array) -> bool:
        return bool(array.is_cpu and torch.cuda.is_initialized() and array.is_pinned())

    def allocator(self, dtype: str, device: int) -> Allocator:
        place = torch.device("cpu") if device == CPU else torch.device("cuda", device)
        empty, element = torch.empty, getattr(torch, dtype)
        # By keyword, because torch takes a microsecond longer to parse a positional shape.
        return lambda shape: empty(size=shape, dtype=element, device=place)

    def stream(self, device: int) -> int:
        return int(torch._C._cuda_getCurrentRawStream(device))

    def synchronize(self, device: int) -> None:
        if not torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize(device)


LIBRARY = PyTorch()
