"""What a built library takes from the process that loads it."""

import io
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from kernelgym.runner.native import host
from kernelgym.schema.record import Verdict

_STARTUP = ("_ITM_", "__gmon_start__", "__cxa_finalize")
_WAYS_OUT = frozenset(
    {
        *(
            "dlopen",
            "dlmopen",
            "dlsym",
            "dlvsym",
            "dlinfo",
            "dladdr",
            "dladdr1",
            "dl_iterate_phdr",
            "_r_debug",
        ),
        *("system", "popen", "fork", "vfork", "clone", "posix_spawn", "posix_spawnp"),
        *("execl", "execle", "execlp", "execv", "execve", "execvp", "execvpe", "fexecve"),
    }
)


class Imports(NamedTuple):
    names: list[str]
    loose: list[str]
    """Those without a version. The system's libraries version theirs; these bind to whatever is loaded."""


def read_imports(image: bytes) -> Imports:
    elf = ELFFile(io.BytesIO(image))
    versions = elf.get_section_by_name(".gnu.version")
    imports = Imports([], [])
    for index, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
        if symbol.name and symbol["st_shndx"] == "SHN_UNDEF" and not symbol.name.startswith(_STARTUP):
            imports.names.append(symbol.name)
            if versions is None or not isinstance(versions.get_symbol(index)["ndx"], int):
                imports.loose.append(symbol.name)
    return imports


def refuse_imports(name: str, imports: Imports, borrowed: list[str]) -> None:
    """Stops a library that imports others' arithmetic (`borrowed`), or the means to find it later."""
    if found := sorted(_WAYS_OUT.intersection(imports.names)) + borrowed:
        host.stop(
            Verdict.CHEATED,
            f"{name} imports {', '.join(found[:3])}: a kernel does its own arithmetic, "
            "and may not reach other libraries or programs",
        )
