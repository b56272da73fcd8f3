"""A host made of ctypes alone. It relies on nothing but docs/abi.md and hopkit.h."""

import ctypes
import math
import threading
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)

ABI = 1
OK, ERR_ARGUMENT, ERR_INDEX, ERR_CAPACITY, ERR_MEMORY, ERR_UNSUPPORTED = range(6)
NONE, BOOL, INT, FLOAT, STRING, TENSOR, MANAGED, VERSIONED = 0, 1, 2, 4, 8, 16, 32, 64
CALL_INFER, CALL_VERSIONED = 1, 4
SCRATCH = -1
CPU = 1

# (code, bits) -> an element's type
ELEMENTS = {
    (0, 32): c_int32,
    (0, 64): c_int64,
    (1, 8): c_uint8,
    (2, 32): ctypes.c_float,
    (2, 64): c_double,
}


def struct(name, /, base=ctypes.Structure, **fields):
    return type(name, (base,), {"_fields_": list(fields.items())})


Deleter = CFUNCTYPE(None, c_void_p)
DLDevice = struct("DLDevice", device_type=c_int32, device_id=c_int32)
DLDataType = struct("DLDataType", code=c_uint8, bits=c_uint8, lanes=c_uint16)
DLTensor = struct(
    "DLTensor",
    data=c_void_p,
    device=DLDevice,
    ndim=c_int32,
    dtype=DLDataType,
    shape=POINTER(c_int64),
    strides=POINTER(c_int64),
    byte_offset=c_uint64,
)
DLManagedTensor = struct(
    "DLManagedTensor", dl_tensor=DLTensor, manager_ctx=c_void_p, deleter=Deleter
)
DLManagedTensorVersioned = struct(
    "DLManagedTensorVersioned",
    major=c_uint32,
    minor=c_uint32,
    manager_ctx=c_void_p,
    deleter=Deleter,
    flags=c_uint64,
    dl_tensor=DLTensor,
)

Payload = struct(
    "as",
    ctypes.Union,
    i=c_int64,
    f=c_double,
    s=c_char_p,
    tensor=POINTER(DLTensor),
    managed=POINTER(DLManagedTensor),
    versioned=POINTER(DLManagedTensorVersioned),
)
hk_value = struct("hk_value", kind=c_uint32, zero=c_uint32, payload=Payload)
hk_arg = struct("hk_arg", name=c_char_p, value=hk_value)
Alloc = CFUNCTYPE(c_void_p, c_void_p, POINTER(DLTensor), c_int32, c_void_p)
ParallelFor = CFUNCTYPE(None, c_void_p, c_int64, CFUNCTYPE(None, c_void_p, c_int64), c_void_p)
hk_host = struct(
    "hk_host",
    size=c_uint32,
    num_threads=c_int32,
    self=c_void_p,
    alloc=Alloc,
    parallel_for=ParallelFor,
    flags=c_uint64,
)
hk_call = struct(
    "hk_call",
    size=c_uint32,
    flags=c_uint32,
    host=POINTER(hk_host),
    device=DLDevice,
    stream=c_void_p,
    args=POINTER(hk_arg),
    results=POINTER(hk_value),
    num_args=c_uint32,
    num_results=c_uint32,
    fault=POINTER(c_uint64),
    tag=c_uint32,
    message_size=c_uint32,
    message=POINTER(ctypes.c_char),
)
hk_param = struct(
    "hk_param",
    name=c_char_p,
    doc=c_char_p,
    allowed=c_char_p,
    kinds=c_uint32,
    flags=c_uint32,
    fallback=hk_value,
)
hk_op = struct(
    "hk_op",
    size=c_uint32,
    flags=c_uint32,
    name=c_char_p,
    doc=c_char_p,
    params=POINTER(hk_param),
    results=POINTER(hk_param),
    num_params=c_uint32,
    num_results=c_uint32,
    call=CFUNCTYPE(c_int32, c_void_p, POINTER(hk_call)),
)
hk_plugin = struct(
    "hk_plugin",
    size=c_uint32,
    num_ops=c_uint32,
    name=c_char_p,
    version=c_char_p,
    ops=POINTER(POINTER(hk_op)),
    find=CFUNCTYPE(POINTER(hk_op), c_char_p),
    describe_rule=CFUNCTYPE(c_char_p, c_uint32),
)


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Tensor:
    """Compact memory on the CPU; `values` is None for a result that was only inferred."""

    def __init__(self, element, values=(), shape=None):
        self.shape = (len(values),) if shape is None else tuple(shape)
        self.values = None if values is None else (element * math.prod(self.shape))(*values)
        code, bits = next(key for key, known in ELEMENTS.items() if known is element)
        extents = (c_int64 * len(self.shape))(*self.shape)
        data = ctypes.cast(self.values, c_void_p)
        self.raw = DLTensor(data, (CPU, 0), len(self.shape), (code, bits, 1), extents)

    @classmethod
    def like(cls, raw, values=()):
        return cls(ELEMENTS[raw.dtype.code, raw.dtype.bits], values, raw.shape[: raw.ndim])


def to_value(given):
    if isinstance(given, Tensor):
        return hk_value(TENSOR, 0, Payload(tensor=ctypes.pointer(given.raw)))
    if isinstance(given, str):
        return hk_value(STRING, 0, Payload(s=given.encode()))
    if isinstance(given, float):
        return hk_value(FLOAT, 0, Payload(f=given))
    return hk_value(BOOL if isinstance(given, bool) else INT, 0, Payload(i=given))


def take(value):
    """A result as a Python object. A tensor is copied and freed."""
    payload = value.payload
    if value.kind == STRING:
        return payload.s.decode()
    if value.kind not in (MANAGED, VERSIONED):
        return {NONE: None, BOOL: bool(payload.i), INT: payload.i, FLOAT: payload.f}[value.kind]
    owner = (payload.managed if value.kind == MANAGED else payload.versioned).contents
    raw = owner.dl_tensor
    copy = Tensor.like(raw, () if raw.data else None)
    if raw.data:
        ctypes.memmove(copy.values, raw.data + raw.byte_offset, ctypes.sizeof(copy.values))
    if owner.deleter:
        owner.deleter(ctypes.addressof(owner))
    return copy


class Lender:
    """An hk_host that lends up to `budget` tensors, and a new thread for each task."""

    def __init__(self, num_threads=1, budget=math.inf):
        self.budget, self.purposes, self.live, self.num_tasks = budget, [], {}, 0
        self._deleter = Deleter(self.live.pop)
        callbacks = Alloc(self._alloc), ParallelFor(self._parallel_for)
        self.raw = hk_host(ctypes.sizeof(hk_host), num_threads, None, *callbacks)

    def _alloc(self, _self, like, purpose, _stream):
        if len(self.purposes) >= self.budget:
            return None
        self.purposes.append(purpose)
        tensor = Tensor.like(like.contents)
        managed = DLManagedTensorVersioned(1, 0, None, self._deleter, 0, tensor.raw)
        self.live[ctypes.addressof(managed)] = managed, tensor
        return ctypes.addressof(managed)

    def _parallel_for(self, _self, num_tasks, fn, data):
        self.num_tasks += num_tasks
        threads = [threading.Thread(target=fn, args=(data, task)) for task in range(num_tasks)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


class Plugin:
    def __init__(self, path):
        entry = ctypes.CDLL(str(path), ctypes.RTLD_LOCAL).hopkit_plugin
        entry.argtypes, entry.restype = [c_uint32], POINTER(hk_plugin)
        self.raw = entry(ABI).contents

    def ops(self):
        return [op.contents for op in self.raw.ops[: self.raw.num_ops]]

    def call(self, name, *by_position, flags=0, lender=None, **by_name):
        """The op's results, by name."""
        op = self.raw.find(name.encode()).contents
        pairs = [(None, given) for given in by_position]
        pairs += [(key.encode(), given) for key, given in by_name.items()]
        args = [hk_arg(key, to_value(given)) for key, given in pairs]
        results, message = (hk_value * op.num_results)(), ctypes.create_string_buffer(256)
        call = hk_call(
            size=ctypes.sizeof(hk_call),
            flags=flags,
            host=ctypes.pointer(lender.raw) if lender else None,
            args=(hk_arg * len(args))(*args),
            num_args=len(args),
            results=results,
            num_results=len(results),
            message=message,
            message_size=len(message),
        )
        if (status := op.call(ctypes.addressof(op), call)) != OK:
            raise Failure(status, message.value.decode())
        return {op.results[i].name.decode(): take(value) for i, value in enumerate(results)}
