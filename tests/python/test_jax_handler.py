"""The C handler: its view of XLA's structs, and frames that hopkit.jax would never send."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from hosts import GRAPH, SUM, X, run_python

jax = pytest.importorskip("jax")
pytest.importorskip("hopkit.jax")

HEADER = Path(__file__).parents[2] / "python/xla/ffi.h"

HEAD = "head.size=struct_size head.extensions=extension_start"
# Our struct -> XLA's, and its fields as ours=theirs.
READ = {
    "extension": ("Link", "size=struct_size kind=type next=next"),
    "metadata": ("Metadata", "size=struct_size version=api_version traits=traits"),
    "metadata_query": ("Metadata_Extension", "extension=extension_base metadata=metadata"),
    "buffer": ("Buffer", f"{HEAD} type=dtype data=data num_axes=rank extents=dims"),
    "buffers": ("Args", f"{HEAD} count=size kinds=types buffers=args"),
    "string": ("ByteSpan", "chars=ptr length=len"),
    "scalar": ("Scalar", "type=dtype value=value"),
    "attributes": ("Attrs", f"{HEAD} count=size kinds=types names=names values=attrs"),
    "api": (
        "Api",
        f"{HEAD} version=api_version new_error=XLA_FFI_Error_Create "
        "delete_error=XLA_FFI_Error_Destroy get_stream=XLA_FFI_Stream_Get "
        "allocate=XLA_FFI_DeviceMemory_Allocate release=XLA_FFI_DeviceMemory_Free "
        "get_device=XLA_FFI_DeviceOrdinal_Get",
    ),
    "frame": (
        "CallFrame",
        f"{HEAD} api=api context=ctx stage=stage operands=args results=rets attributes=attrs "
        "results.count=rets.size results.buffers=rets.rets",
    ),
}
WRITTEN = {
    "version": ("Api_Version", f"{HEAD} major=major_version minor=minor_version"),
    "new_error": ("Error_Create_Args", f"{HEAD} message=message code=errc"),
    "delete_error": ("Error_Destroy_Args", f"{HEAD} error=error"),
    "get_stream": ("Stream_Get_Args", f"{HEAD} context=ctx stream=stream"),
    "get_device": ("DeviceOrdinal_Get_Args", f"{HEAD} context=ctx device_id=device_ordinal"),
    "allocate": (
        "DeviceMemory_Allocate_Args",
        f"{HEAD} context=ctx bytes=size alignment=alignment data=data",
    ),
    "release": ("DeviceMemory_Free_Args", f"{HEAD} context=ctx bytes=size data=data"),
}
CONSTANTS = {
    "MAJOR_VERSION": "API_MAJOR",
    "EXTENSION_METADATA": "Extension_Metadata",
    "STAGE_EXECUTE": "ExecutionStage_EXECUTE",
    "ATTRIBUTE_SCALAR": "AttrType_SCALAR",
    "ATTRIBUTE_STRING": "AttrType_STRING",
} | {
    code: f"Error_Code_{code}"
    for code in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "OUT_OF_RANGE", "INTERNAL")
}


def layout_claims():
    yield "FFI_MINOR_VERSION <= XLA_FFI_API_MINOR"
    for name in re.findall(r"\bFFI_(?!MINOR)(\w+) =", HEADER.read_text()):
        yield f"(int)FFI_{name} == (int)XLA_FFI_{CONSTANTS.get(name, f'DataType_{name}')}"
    for ours, (theirs, fields) in (READ | WRITTEN).items():
        for a, b in (pair.split("=") for pair in fields.split()):
            yield f"offsetof(ffi_{ours}, {a}) == offsetof(XLA_FFI_{theirs}, {b})"
            yield f"sizeof ((ffi_{ours} *)0)->{a} == sizeof ((XLA_FFI_{theirs} *)0)->{b}"
    for ours, (theirs, _) in WRITTEN.items():
        yield f"sizeof(ffi_{ours}) >= XLA_FFI_{theirs}_STRUCT_SIZE"


def test_our_structs_are_laid_out_like_xlas(unavailable):
    if not shutil.which("gcc"):
        unavailable("gcc is not installed")
    declared = set(re.findall(r"^} ffi_(\w+);", HEADER.read_text(), re.M))
    assert declared == {"head", *READ, *WRITTEN}
    lines = ['#include "xla/ffi/api/c_api.h"', f'#include "{HEADER}"']
    # This struct has had two names.
    lines += ["typedef __typeof__(*((XLA_FFI_CallFrame *)0)->extension_start) XLA_FFI_Link;"]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in layout_claims()]
    command = ["gcc", "-fsyntax-only", "-isystem", jax.ffi.include_dir(), "-xc", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def call_by_hand(x=X, **changes):
    attributes = {"hopkit_op": "spmm.csr", "hopkit_tensors": "indptr indices x out"} | changes
    given = {key: value for key, value in attributes.items() if value is not None}
    return jax.ffi.ffi_call("hopkit", X)(*GRAPH.values(), x, **given).tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hopkit_op": None}, "hopkit_op or hopkit_tensors is missing"),
        ({"hopkit_op": "spmm"}, "hopkit_op names no op"),
        ({"hopkit_tensors": "indptr indices x"}, "too few names"),
        ({"reduce": "sum" * 1000}, "too long"),
        ({"reduce": np.arange(2)}, "must be a number or a string"),
        ({"return_args": np.int32(0)}, "must be a bool, an int64 or a float64"),
        ({f"a{i}": "" for i in range(40)}, "too many arguments"),
        ({"x": X.astype(np.complex64)}, "dtype that is not supported"),
        ({"x": X[:, :1]}, r"spmm\.csr: out has shape \[3, 2\]; must have shape \[3, 1\]"),
    ],
)
def test_a_malformed_custom_call_is_refused(changes, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"INVALID_ARGUMENT: .*{message}"):
        call_by_hand(**changes)
    assert call_by_hand() == SUM


def test_a_call_keeps_within_set_num_threads():
    run_python("""
        import os, hopkit, hopkit.jax, jax, numpy as np
        jax.config.update("jax_platforms", "cpu")
        ids = np.arange(2**18, dtype=np.int32)

        def threads_after(limit):
            hopkit.set_num_threads(limit)
            hopkit.jax.call("spmm.csr", ids, ids, np.ones((2**18, 8), "f")).out.block_until_ready()
            return len(os.listdir("/proc/self/task"))

        alone = threads_after(1)
        assert threads_after(2) == alone + 1
    """)
