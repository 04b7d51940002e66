"""Assembly text to bytes, with LLVM's assembler."""

import io
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from elftools.elf.elffile import ELFFile

from vectbin.elf.headers import SHF_ALLOC, SYMBOL
from vectbin.errors import InternalError
from vectbin.support.installation import STUBS
from vectbin.support.workers.scripts import running_script

_HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Assembled:
    code: bytes
    labels: dict[str, int]  # offsets into the code; names that start with .L are left out


Assemble = Callable[[str], Assembled]


def assemble(text: str) -> Assembled:
    """Assemble Intel syntax without prefixes. The text must stay in .text and need no relocation."""
    with assembler() as once:
        return once(text)


@contextmanager
def assembler() -> Iterator[Assemble]:
    """For several texts in turn. It takes longer to load LLVM than to assemble most."""
    with running_script(_HERE / "llvm_worker.py", stderr=subprocess.STDOUT) as worker:
        yield partial(_assemble, worker)


def _assemble(worker: subprocess.Popen[bytes], text: str) -> Assembled:
    # The prologue shares the first line, so that LLVM's line numbers are those of `text`.
    file = ELFFile(io.BytesIO(_run_llvm(worker, f".intel_syntax noprefix; .text; {text}\n")))
    table = file.get_section_by_name(".symtab")
    relocations = file.get_section_by_name(".rela.text")
    if relocations is not None and relocations.num_relocations():
        first = relocations.get_relocation(0)
        name = table.get_symbol(first["r_info_sym"]).name or "an absolute address"
        raise InternalError(f"the assembler left a relocation against {name} at offset {first['r_offset']:#x}")
    for section in file.iter_sections():
        if section["sh_flags"] & SHF_ALLOC and section["sh_size"] and section.name != ".text":
            raise InternalError(f"the assembly text puts bytes in {section.name}, but only .text is kept")

    index = file.get_section_index(".text")
    labels = {}
    if table is not None:
        names = table.stringtable.data()
        # pyelftools takes seconds over the labels of a large library.
        for start, _, _, section_index, value, _ in SYMBOL.iter_unpack(table.data()):
            if start and section_index == index:
                labels[names[start : names.index(0, start)].decode()] = value - (value >> 63 << 64)
    return Assembled(file.get_section(index).data(), labels)


def stub_source(*names: str) -> str:
    """The text of files under stubs/, such as "avx512/tree.s", joined in order."""
    try:
        return "".join((STUBS / name).read_text(encoding="utf-8") + "\n" for name in names)
    except FileNotFoundError as error:
        raise InternalError(f"{error.filename} is missing from this installation") from None


def macro_source(*folders: str) -> str:
    """The text of every file in these folders under stubs/."""
    return stub_source(*(f"{name}/{path.name}" for name in folders for path in sorted((STUBS / name).glob("*.s"))))


def _run_llvm(worker: subprocess.Popen[bytes], text: str) -> bytes:
    assert worker.stdin and worker.stdout
    with suppress(BrokenPipeError):  # its messages say why it ended
        worker.stdin.writelines([b"%d\n" % len(request := text.encode()), request])
        worker.stdin.flush()
    messages = bytearray()
    while (last := worker.stdout.readline()) and not last.startswith(b"\0"):
        messages += last
    lines = [" ".join(line.split()) for line in messages.decode(errors="replace").splitlines() if line.strip()]
    for number, line in enumerate(lines):
        if "error:" in line:
            # LLVM quotes the source on the next line.
            raise InternalError("the assembler failed: " + ": ".join(lines[number : number + 2]))
    if not last or len(file := worker.stdout.read(int(last[1:]))) < int(last[1:]):
        raise InternalError(f"the assembler failed: {lines[-1] if lines else f'status {worker.wait()}'}")
    return file
