"""What compiled hosts depend on, as text, and which changes to it would break them.

Run with the folder of DLPack's headers, this prints the layouts and constants of hopkit.h.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HEADER = Path(__file__).resolve().parents[2] / "include/hopkit/hopkit.h"


def _probes(header: str) -> Iterator[tuple[str, str]]:
    """Each line of the dump, as a printf format and the C expression that completes it."""
    code = re.sub(r"/\*.*?\*/", "", header, flags=re.S)
    for line in re.findall(r"^(?:#define HK_.*|typedef [^{\n]*;|hk_\w+ \w+;)", code, re.M):
        yield " ".join(line.split()).replace("%", "%%") + "%s", '""'
    for name in re.findall(r"\b(HK_\w+)\s*(?==|,|})", " ".join(re.findall(r"enum {[^}]*}", code))):
        yield f"{name} = %d", name
    for struct, body in re.findall(r"^typedef struct (\w+) {(.*?)^}", code, re.S | re.M):
        yield f"{struct} has %zu bytes", f"sizeof({struct})"
        for declaration in re.findall(r"(?:[^;{]|{[^}]*})+(?=;)", body):
            text = " ".join(declaration.split())
            (field,) = re.findall(r"\(\*(\w+)\)\(", text) or re.findall(r"(\w+)$", text)
            yield f"{struct} at %zu: {text}", f"offsetof({struct}, {field})"


def dump_layouts(header: str, dlpack_include: str) -> str:
    """The layouts and constants of `header`, as the C compiler sees them."""
    prints = "".join(f'printf("{text}\\n", {value});\n' for text, value in _probes(header))
    source = f"#include <stddef.h>\n#include <stdio.h>\n{header}\nint main(void) {{\n{prints}}}\n"
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-xc", "-", f"-I{dlpack_include}", "-o", f"{folder}/dump"]
        subprocess.run(command, input=source, text=True, check=True)
        return subprocess.check_output([f"{folder}/dump"], text=True)


def layout_breaks(old: str, new: str) -> list[str]:
    """The lines at fault. Only a struct that starts with `size` may gain fields, past its end."""
    old_sizes, new_sizes = (
        {struct: int(size) for struct, size in re.findall(r"^(\w+) has (\d+) bytes", dump, re.M)}
        for dump in (old, new)
    )
    growing = re.findall(r"^(\w+) at 0: uint32_t size$", old, re.M)
    before, after = set(old.splitlines()), set(new.splitlines())
    grown = {
        f"{struct} has {old_sizes[struct]} bytes"
        for struct in growing
        if new_sizes.get(struct, 0) > old_sizes[struct]
    }
    squeezed_in = [
        line
        for line in after - before
        if (field := re.match(r"(\w+) at (\d+):", line))
        and int(field[2]) < old_sizes.get(field[1], 0)
    ]
    return sorted([*(before - after - grown), *squeezed_in])


def _ops(dump: str) -> dict[str, dict[str, list[str]]]:
    return {
        name: {"flags": [flags]}
        | {role: re.findall(rf"^  {role} (.*)", body, re.M) for role in ("param", "result")}
        for name, flags, body in re.findall(r"^([\w.]+) (\[.*)\n((?:  .*\n)*)", dump, re.M)
    }


def _extends(old: str, new: str) -> bool:
    """Whether the parameter `new` is `old`, perhaps with more dtypes or choices."""
    allowed = re.compile(r"\((.*?)\)")
    before, after = (set("".join(allowed.findall(line)).split("|")) for line in (old, new))
    return allowed.sub("", old) == allowed.sub("", new) and before <= after


def schema_breaks(old: str, new: str) -> list[str]:
    """The entries at fault. An op may gain only optional parameters and results, at the end."""
    breaks, now = [], _ops(new)
    for name, lists in _ops(old).items():
        for role, before in lists.items():
            after = now.get(name, {}).get(role, [])
            fits = _extends if role == "param" else str.__eq__
            faults = [
                was for was, entry in zip(before, after, strict=False) if not fits(was, entry)
            ]
            faults += before[len(after) :]
            faults += [entry for entry in after[len(before) :] if "[optional" not in entry]
            breaks += [f"{name} {role} {fault}" for fault in faults]
    return breaks


if __name__ == "__main__":
    print(dump_layouts(HEADER.read_text(), sys.argv[1]), end="")
