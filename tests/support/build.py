"""Compiles C or assembly text for a test. Assembly is Intel syntax without register prefixes."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

Language = Literal["c", "c++", "asm"]

_SUFFIXES = {"c": ".c", "c++": ".cc", "asm": ".s"}
_ASM_PROLOGUE = '.intel_syntax noprefix\n.section .note.GNU-stack,"",@progbits\n.text\n'


def shared_library(
    output: Path, source: str, *, language: Language = "c", compiler: str = "gcc", flags: Sequence[str] = ("-O2",)
) -> Path:
    """Build a stripped library whose SONAME is its file name."""
    return _compile(output, source, language, [compiler, "-shared", "-fPIC", f"-Wl,-soname,{output.name}"], flags)


def program(
    output: Path,
    source: str,
    *,
    language: Language = "c",
    compiler: str = "gcc",
    flags: Sequence[str] = ("-O2",),
    libraries: Sequence[Path] = (),
) -> Path:
    """Build a stripped program. It finds `libraries` where they are now, unless LD_LIBRARY_PATH has others."""
    search = [f"-Wl,--enable-new-dtags,-rpath,{library.absolute().parent}" for library in libraries]
    return _compile(output, source, language, [compiler], [*map(str, libraries), *search, *flags])


def asm_function(name: str, body: str, *, exported: bool = True) -> str:
    """Give `body` the symbol, size and unwind entry that a compiler would."""
    lines = [".p2align 4", f".type {name}, @function", f"{name}:", ".cfi_startproc", body, ".cfi_endproc"]
    return "\n".join([f".globl {name}" if exported else "", *lines, f".size {name}, . - {name}\n"])


def _compile(output: Path, source: str, language: Language, command: list[str], flags: Sequence[str]) -> Path:
    output.parent.mkdir(parents=True, exist_ok=True)
    file = output.with_name(output.name + _SUFFIXES[language])
    file.write_text((_ASM_PROLOGUE if language == "asm" else "") + source + "\n")
    # Flags go last so that a -l among them follows the code that needs it.
    result = subprocess.run([*command, "-s", "-o", output, file, *flags], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{file} did not build:\n{result.stderr}")
    return output
