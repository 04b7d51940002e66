import subprocess
from pathlib import Path

import pytest

from tests.elf.copying import compile_file
from tests.support.run import Runner
from vectbin.elf.layout import Addition, plan_layout
from vectbin.elf.read import load
from vectbin.elf.write import build
from vectbin.emit.assembler import assemble, assembler, stub_source
from vectbin.emit.startup import startup_assembly
from vectbin.errors import InternalError
from vectbin.passes.targets import TARGETS
from vectbin.support.output_files import write_atomically


def test_one_assembler_keeps_nothing_from_text_to_text() -> None:
    with assembler() as each:
        assert each(".set n, 1\n.macro m\n.byte n\n.endm\nhere: m").code == b"\1"
        assert each(".set n, 2\n.macro m\n.byte 0, 10, n\n.endm\nhere: m").code == b"\0\n\2"
        with pytest.raises(InternalError, match="nonsense"):
            each("nonsense\n" * 5000)  # more messages than a pipe holds


def test_old_code_is_reached_from_the_origin() -> None:
    result = assemble(
        "origin:\n jmp origin - 0x1234\n.Lnext: call origin - 16\nload: lea rax, [rip + origin - 32]\nend:"
    )
    assert result.code.hex() == "e9c7edffff" + "e8e6ffffff" + "488d05cfffffff"
    assert result.labels == {"origin": 0, "load": 10, "end": 17}


def test_macro_syntax_survives() -> None:
    text = r"""
    .macro fetch register, count        # a comment's "quotes", \backslashes, ${braces} and é
    .set total, \count * 2
    .if total == 4
    vmovdqu32 \register{k1}{z}, [rax + 64]
    .endif
    .rept \count
    nop
    .endr
    .endm
    fetch zmm16, 2
    .irp value, 1, 2
    .byte \value
    .endr
    a$b: .ascii "$0\"\\\n"
    """
    result = assemble(text)
    assert result.code == bytes.fromhex("62e17ec96f4001 9090 0102") + b'$0"\\\n'
    assert result.labels == {"a$b": 11}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nop\nfrobnicate rax", r":2:.*invalid instruction mnemonic.*frobnicate rax"),
        ("call elsewhere", "relocation against elsewhere"),
        ("jmp .Lnowhere", "Lnowhere"),
        ("here: .quad here", "relocation"),
        (".data\n.byte 1", r"\.data"),
    ],
)
def test_errors(text: str, cause: str) -> None:
    with pytest.raises(InternalError, match=cause):
        assemble(text)


def test_a_missing_stub() -> None:
    with pytest.raises(InternalError, match="missing"):
        stub_source("startup.s", "absent.s")


@pytest.fixture(scope="module", params=["library", "library without DT_INIT", "program", "static program"])
def checked(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, str]:
    """A program that has the CPU check somewhere, and the name that its message should give."""
    folder = tmp_path_factory.mktemp("startup")
    source = '__attribute__((constructor)) void first(int n, char **v) { __builtin_printf("%d %s", n, v[1]); }\n'
    if "library" in request.param:
        flags = ["-nostartfiles"] if "without" in request.param else []
        file = compile_file(folder / "liba.so.1", source, "-shared", "-fPIC", "-Wl,-soname,liba.so.1", *flags)
        program = compile_file(folder / "program", "int main() {}", "-Wl,--no-as-needed", file, f"-Wl,-rpath,{folder}")
    else:
        flags = ["-static"] if "static" in request.param else []
        file = program = compile_file(folder / "program", source + "int main() {}", *flags)
    image = load(file)
    layout = plan_layout(image)
    result = assemble("origin:\n" + startup_assembly(layout, [TARGETS["avx512"]]))
    addition = Addition(result.code, {}, [], layout.code_address + result.labels["startup"])
    write_atomically(file, build(image, layout, addition), 0o755)
    return program, "this program" if file == program else file.name


@pytest.mark.parametrize("cpu", ["qemu64", "max"])  # without XSAVE; with AVX2
def test_an_older_cpu_gets_a_message(cpu: str, checked: tuple[Path, str]) -> None:
    program, name = checked
    result = subprocess.run(["qemu-x86_64", "-cpu", cpu, program, "word"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (127, "")
    assert result.stderr == f"{name} was hardened by vectbin and needs AVX-512, which this CPU or kernel lacks\n"


def test_avx512_runs_on(checked: tuple[Path, str], run_avx512: Runner) -> None:
    result = run_avx512([checked[0], "word"])
    assert (result.returncode, result.stdout, result.stderr) == (0, "2 word", "")
