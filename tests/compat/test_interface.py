"""Since abi1/ was written, the header and the schemas have only gained."""

import os
import shutil
from pathlib import Path

import pytest
from interface import HEADER, dump_layouts, layout_breaks, schema_breaks

HERE = Path(__file__).resolve().parent
LAYOUTS, SCHEMAS = ((HERE / f"abi1/{name}.txt").read_text() for name in ("layouts", "schemas"))
FIRST_HEADER = (HERE / "abi1/hopkit/hopkit.h").read_text()


@pytest.fixture
def dump(unavailable):
    if not (os.environ.get("HOPKIT_DLPACK_INCLUDE") and shutil.which("cc")):
        unavailable("cc is not installed, or HOPKIT_DLPACK_INCLUDE is not set")
    return lambda header: dump_layouts(header, os.environ["HOPKIT_DLPACK_INCLUDE"])


def test_the_header_has_only_gained(dump):
    assert layout_breaks(LAYOUTS, dump(HEADER.read_text())) == []


def test_the_schemas_have_only_gained():
    """abi_test holds tests/abi/schemas.txt equal to the library's."""
    assert schema_breaks(SCHEMAS, (HERE.parent / "abi/schemas.txt").read_text()) == []


def edited(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("} hk_call;", "  int64_t more;\n} hk_call;", False),
        ("HK_CALL_VERSIONED = 4", "HK_CALL_VERSIONED = 4, HK_CALL_MORE = 8", False),
        ("} hk_param;", "  int64_t more;\n} hk_param;", True),
        ("  uint32_t tag;", "  int64_t more;\n  uint32_t tag;", True),
        ("  uint32_t tag;", "  float tag;", True),
        ("    double f;", "    float f;", True),
        ("int64_t num_tasks", "int32_t num_tasks", True),
        ("void *data, int64_t task", "int64_t task, void *data", True),
        ("HK_ERR_DEVICE = 7", "HK_ERR_DEVICE = 8", True),
        ("HK_PARAM_BITS = 32", "HK_PARAM_RAW = 32", True),
        ("(word) >> 32", "(word) >> 40", True),
        ("#define HK_ABI 1", "#define HK_ABI 2", True),
    ],
)
def test_which_edits_of_the_header_break_hosts(dump, old, new, breaks):
    assert bool(layout_breaks(dump(FIRST_HEADER), dump(edited(FIRST_HEADER, old, new)))) == breaks


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("spmm.plan [", "spmm.more [cpu]\n  param x: int\n\nspmm.plan [", False),
        ("  result traces", "  param more: int [optional]\n  result traces", False),
        ("  result plan: tensor(uint8)\n", "  result plan: tensor(uint8)\n  result n: int\n", True),
        ("(quick|thorough)", "(quick|middling|thorough)", False),
        ("(quick|thorough)", "(quick)", True),
        ("  result traces", "  param more: int\n  result traces", True),
        ("  param slope", "  param more: int [optional]\n  param slope", True),
        ("  param return_tangent: bool = false [optional]\n", "", True),
        ("float = 0.2", "float = 0.1", True),
        ("result plan: tensor(uint8)", "result plan: tensor(uint8|int64)", True),
        ("spmm.csr [cpu, capturable]", "spmm.csr [cpu]", True),
        ("runtime.info [", "runtime.about [", True),
    ],
)
def test_which_edits_of_a_schema_break_hosts(old, new, breaks):
    assert bool(schema_breaks(SCHEMAS, edited(SCHEMAS, old, new))) == breaks
