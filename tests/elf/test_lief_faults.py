"""Why LIEF's builder does not write the output. Each test shows a fault, so it fails once a release mends that.

The builder can be the writer when it keeps .gnu.hash and one way to add segments suits every kind of file.
"""

import io
import subprocess

import lief
import pytest

from tests.elf.copying import compile_file, run
from tests.elf.test_elf_tools import WORK, build
from vectbin.elf.headers import Headers

Way = lief.ELF.Binary.PHDR_RELOC
BSS = 1 << 20


def built(kind, folder):
    file, program = build(kind, folder, WORK.replace("32 << 20", str(BSS)))
    assert run(program) == "1 1"
    return file, program


def parse(file):
    lief.logging.disable()
    return lief.ELF.parse(io.BytesIO(file.read_bytes()))


def add_code(file, way):
    """Returns the headers before and after."""
    old, binary = Headers(file.read_bytes()), parse(file)
    assert binary.relocate_phdr_table(way)
    section = lief.ELF.Section(".added")
    section.content, section.alignment = [0xC3] * 64, 0x1000
    section.add(lief.ELF.Section.FLAGS.ALLOC)
    section.add(lief.ELF.Section.FLAGS.EXECINSTR)
    binary.add(section)
    file.write_bytes(binary.write_to_bytes())
    return old, Headers(file.read_bytes())


@pytest.mark.parametrize("switches", [True, False], ids=["default", "every rebuild off"])
def test_an_untouched_program_loses_entries_of_its_hash_table(switches, tmp_path):
    """A program lists there the imports whose address it takes, so that such a pointer is the same in each module."""
    library = compile_file(tmp_path / "libself.so", "void *self(void) { return self; }", "-shared", "-fPIC")
    source = "void *self(void); int main() { return self() != self; }"
    program = compile_file(tmp_path / "program", source, "-no-pie", "-fno-pie", library)
    run(program)
    config = lief.ELF.Builder.config_t()
    for name in () if switches else dir(config):
        if not name.startswith("_"):
            setattr(config, name, name == "skip_dynamic")
    program.write_bytes(parse(program).write_to_bytes(config))
    assert subprocess.run([program]).returncode == 1


@pytest.mark.parametrize("way", [Way.AUTO, Way.PIE_SHIFT])
def test_the_usual_way_moves_the_code(way, tmp_path):
    old, new = add_code(built("library", tmp_path)[0], way)
    assert new.section(".text").address > old.section(".text").address


def test_a_file_from_lld_has_no_gap_for_the_table(tmp_path):
    assert not parse(built("library-lld", tmp_path)[0]).relocate_phdr_table(Way.SEGMENT_GAP)


def test_a_table_in_a_gap_does_not_survive_strip(tmp_path):
    file, program = built("library", tmp_path)
    add_code(file, Way.SEGMENT_GAP)
    assert run(program) == "1 1"
    subprocess.run(["strip", file], capture_output=True)
    assert subprocess.run([program], capture_output=True).stdout != b"1 1"


def test_a_table_after_the_bss_puts_all_of_that_in_the_file(tmp_path):
    old, new = add_code(built("library", tmp_path)[0], Way.BSS_END)
    assert len(new.data) > len(old.data) + BSS


def test_a_table_at_the_end_is_not_found_by_its_offset(tmp_path):
    file, program = built("library", tmp_path)
    add_code(file, Way.FILE_END)
    assert run(program) == "0 1"
