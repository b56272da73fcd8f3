"""Third parties' plugins."""

import os
import struct

from hopkit import _core

# A 64-bit ELF header as far as the offset of the section table, which ends the file.
_ELF = struct.Struct("<5s35xQ")


def load_plugin(path: str | os.PathLike[str]) -> list[str]:
    """Opens a third party's plugin for the life of the process, and gives the names of its ops.

    `call`, `infer`, `ops`, `schema` and `hopkit.jax.call` then reach them as they do hopkit's own.
    Loading a plugin again changes nothing. It is native code: load only what you would import.

    Raises OSError if the file cannot be read, and ImportError if it is no plugin, serves another
    ABI, or has a name that is already taken. None of its ops is then added.

    >>> hopkit.load_plugin(hopkit.library_path()) == hopkit.ops()
    True
    """
    file = os.path.abspath(path)  # dlopen would search the system's folders for a bare name
    try:
        _refuse_if_truncated(file)
        return _core.load_plugin(file)
    except ImportError as error:
        reason = str(error).removeprefix(f"{file}: ")
        raise ImportError(f"cannot load the plugin {file}: {reason}", path=file) from None


def _refuse_if_truncated(file: str) -> None:
    """dlopen would map the missing part, and the process die of SIGBUS."""
    with open(file, "rb") as opened:
        magic, sections = _ELF.unpack(opened.read(_ELF.size).ljust(_ELF.size, b"\0"))
    if magic == b"\x7fELF\x02" and sections > os.path.getsize(file):
        raise ImportError("the file is truncated")
