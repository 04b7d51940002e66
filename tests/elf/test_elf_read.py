import contextlib
import os
import random
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.elf.copying import address_of, announcing_startup, compile_file, drop_section_headers
from vectbin.elf.layout import Addition, plan_layout
from vectbin.elf.read import load
from vectbin.elf.write import build
from vectbin.errors import InputError

LIBRARY = r"""
extern int imported(void);
const char constant[16] = "constant";
int variable[4] = {1}, zeros[4];
static int hidden(void) { return imported(); }
int (*const pointer)(void) = hidden;
int *inside = &variable[2];
__thread int per_thread;
static void *resolve(void) { return hidden; }
int chosen(void) __attribute__((ifunc("resolve")));
int exported(void) { return chosen() + per_thread; }
__attribute__((constructor)) static void first(void) { zeros[0] = imported(); }
__asm__(".text; .globl untyped, \"bad\xff\"; untyped: \"bad\xff\": ret");
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return compile_file(tmp_path_factory.mktemp("read") / "lib.so", LIBRARY, "-shared", "-fPIC")


def test_symbols(library: Path) -> None:
    symbols = {s.name: (s.is_function, s.exported, s.is_ifunc) for s in load(library).symbols}
    assert symbols["exported"] == symbols["untyped"] == symbols["bad\\xff"] == (True, True, False)
    assert symbols["hidden"] == (True, False, False)
    assert symbols["chosen"] == (True, True, True)
    assert symbols["variable"] == (False, True, False)
    assert not {"imported", "per_thread"} & symbols.keys()


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,pack-relative-relocs"], ["-fuse-ld=lld"]], ids=["ld", "relr", "lld"])
def test_relocations(flags: list[str], tmp_path: Path) -> None:
    path = compile_file(tmp_path / "lib.so", LIBRARY, "-shared", "-fPIC", *flags)
    image = load(path)
    pointer = address_of(image, "pointer")
    found = {(r.kind, r.target, r.symbol) for r in image.relocations.values()}
    assert image.relocations[pointer].target == address_of(image, "hidden")
    assert ("symbol", address_of(image, "variable") + 8, "variable") in found
    assert ("symbol", None, "imported") in found
    assert ("ifunc", address_of(image, "resolve"), "chosen") in found
    assert ("other", None, "per_thread") in found
    assert image.has_relocation(pointer + 7, pointer + 8)
    assert not image.has_relocation(address_of(image, "variable"), address_of(image, "variable") + 16)
    assert address_of(image, "first") in image.initializers

    drop_section_headers(path)
    bare = load(path)
    assert (bare.relocations, bare.initializers) == (image.relocations, image.initializers)
    assert list(bare.frames) == list(image.frames)
    assert set(bare.symbols) == {symbol for symbol in image.symbols if symbol.exported}


def test_memory(library: Path) -> None:
    image = load(library)
    assert image.read(address_of(image, "constant"), 8) == b"constant"
    assert image.read(address_of(image, "zeros"), 16) == bytes(16)
    assert len(image.read(image.segments[-1].end - 3, 8)) == 3
    assert image.segment_at(image.segments[-1].end) is None
    for name, expected in {"constant": True, "pointer": True, "variable": False, "zeros": False}.items():
        assert image.is_read_only(address_of(image, name), address_of(image, name) + 8) == expected


def test_a_copy_relocation_covers_its_object(tmp_path: Path) -> None:
    library = compile_file(tmp_path / "lib.so", "const char table[256] = {1};", "-shared", "-fPIC")
    source = "extern const char table[]; int main(int n) { return table[n]; }"
    image = load(compile_file(tmp_path / "program", source, "-no-pie", "-fno-pie", library))
    table = address_of(image, "table")
    assert image.fixed_address
    assert image.has_relocation(table + 255, table + 256)


def test_a_static_program(tmp_path: Path) -> None:
    source = 'int x; __attribute__((constructor)) void first(void) { x = __builtin_printf("%d", x); } int main() {}'
    image = load(compile_file(tmp_path / "program", source, "-static"))
    assert {relocation.kind for relocation in image.relocations.values()} == {"ifunc"}
    assert address_of(image, "first") in image.initializers
    assert image.frames.at(address_of(image, "main"))


def overwrite(offset: int, contents: bytes) -> Callable[[bytes], bytes]:
    return lambda data: data[:offset] + contents + data[offset + len(contents) :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda _: b"", "is empty"),
        (lambda _: b"hello\n", "not an ELF file"),
        (lambda _: b"!<arch>\n", "an archive"),
        (lambda _: b"/* GNU ld script */\nGROUP ( libc.so.6 )\n", "a linker script"),
        (lambda data: data[:30], "truncated"),
        (lambda data: data[:5000], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (overwrite(4, b"\1"), "32-bit"),
        (overwrite(18, b"\xb7\0"), "AArch64"),
        (overwrite(16, b"\1\0"), "an object file"),
        (overwrite(16, b"\4\0"), "a core dump"),
        (overwrite(54, b"\1\0"), "corrupt headers"),
        (overwrite(64 + 40, b"\xff" * 8), "corrupt headers"),
        (lambda data: overwrite(40, bytes(8))(overwrite(1000, b"UPX!")(data)), "packed"),
    ],
)
def test_bad_contents(damage: Callable[[bytes], bytes], cause: str, library: Path, tmp_path: Path) -> None:
    path = tmp_path / "input"
    path.write_bytes(damage(library.read_bytes()))
    with pytest.raises(InputError) as error:
        load(path)
    assert cause in str(error.value).removeprefix(f"{path}: ")
    assert "\n" not in str(error.value)


def test_bad_paths(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {"missing": "no such file", ".": "a folder", "pipe": "not a regular file"}.items():
        with pytest.raises(InputError, match=cause):
            load(tmp_path / name)


def test_text_relocations(tmp_path: Path) -> None:
    path = compile_file(tmp_path / "lib.so", '__asm__(".text; here: .quad here");', "-shared", "-Wl,-z,notext")
    with pytest.raises(InputError, match="has text relocations"):
        load(path)


def test_mutations_fail_cleanly(library: Path, tmp_path: Path, capfd: pytest.CaptureFixture[str]) -> None:
    original, path, generator = library.read_bytes(), tmp_path / "input", random.Random(1)
    used = [offset for offset in range(len(original)) if any(original[max(0, offset - 4) : offset + 1])]
    for round_number in range(300):
        data = bytearray(original)
        for offset in generator.sample(used, 4):
            data[offset] = generator.choice([0, 0x80, 0xFF, generator.randrange(256)])
        path.write_bytes(data)
        with contextlib.suppress(InputError):
            image = load(path)
            for frame in image.frames:
                frame.state_at(frame.start).lowered(8)
                frame.landing_pad(frame.start)
            layout = plan_layout(image)
            if round_number % 20 == 0:  # each build starts a process
                build(image, layout, Addition(announcing_startup(layout), {}, [], layout.code_address))
    assert capfd.readouterr() == ("", "")
