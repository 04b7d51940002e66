"""LIEF's check of an output notices each kind of mistake that the writer could make."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from tests.elf.copying import address_of, compile_file, copying_addition
from tools.mutations import mutate
from vectbin.elf import headers as elf
from vectbin.elf import notes
from vectbin.elf.append import Appender
from vectbin.elf.bindings import slots_of
from vectbin.elf.layout import plan_layout
from vectbin.elf.read import load, parse
from vectbin.elf.record import embed
from vectbin.elf.write import build
from vectbin.errors import InputError, InternalError

SOURCE = "int puts(const char *); int work(int x) { return x / 7 + puts(0); } int (*table[])(int) = {work};"


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    image = load(compile_file(tmp_path_factory.mktemp("check") / "a.so", SOURCE, "-shared", "-fPIC"))
    layout, work = plan_layout(image), address_of(image, "work")
    addition = copying_addition(image, layout, [work])
    (binding,) = slots_of(image, work, as_call=True)
    redirects, bindings = {work: addition.frames[0].start}, {layout.data_address: binding}
    return lambda: build(image, layout, replace(addition, redirects=redirects, data_size=8, bindings=bindings))


def flags_of(headers, load):
    return headers.file.program_offset + headers.programs.index(load) * load.FORMAT.size + 4


def value_of(headers, tag):
    return headers.program(elf.PT_DYNAMIC).offset + 16 * list(headers.dynamic).index(tag) + 8


def last_of(headers, name, distance):
    return headers.section(name).offset + headers.section(name).size - distance


MISTAKES = [
    ("segments", lambda headers: flags_of(headers, headers.loads[1])),
    ("added bytes", lambda headers: flags_of(headers, headers.loads[-2])),
    ("added bytes", lambda headers: headers.section(".vectbin.text").offset + 9),
    ("added bytes", lambda headers: last_of(headers, ".text", 1)),
    ("start-up address", lambda headers: value_of(headers, elf.DT_INIT)),
    ("dynamic entries", lambda headers: value_of(headers, elf.DT_FINI)),
    ("symbols", lambda headers: last_of(headers, ".dynsym", 16)),
    ("symbols", lambda headers: last_of(headers, ".dynsym", 24)),
    ("hash, string and version tables", lambda headers: last_of(headers, ".dynstr", 2)),
    ("hash, string and version tables", lambda headers: headers.section(".gnu.hash").offset + 16),
    ("relocations", lambda headers: headers.section(".rela.dyn").offset + 16),
    ("relocations", lambda headers: last_of(headers, ".rela.dyn", 16)),
]


def flipped(data, where):
    out = bytearray(data)
    out[where(elf.Headers(data))] ^= 1
    return bytes(out)


@pytest.mark.parametrize(("part", "where"), MISTAKES)
def test_one_wrong_bit_is_noticed(part, where, write, monkeypatch):
    write()
    finish = Appender.finish
    monkeypatch.setattr(Appender, "finish", lambda *arguments: flipped(finish(*arguments), where))
    with pytest.raises(InternalError, match=f"LIEF does not find in the output the {part} that"):
        write()


def test_a_record_that_is_not_loaded_whole_is_noticed(write, monkeypatch):
    data = write()
    monkeypatch.setattr(notes, "with_own_build_id", lambda out: out.replace(b"the record", b"the rec0rd"))
    with pytest.raises(InternalError, match="added bytes"):
        embed(data, b"the record")


def test_damage_to_the_input_is_not_taken_for_a_mistake(tmp_path):
    image, written = load(compile_file(tmp_path / "program", SOURCE + "int main() {}")), 0
    for seed in range(400):
        with suppress(InputError):
            damaged = parse(image.path, mutate(image, [], random.Random(seed)))
            layout = plan_layout(damaged)
            embed(build(damaged, layout, copying_addition(damaged, layout, [])), b"the record")
            written += 1
    assert written > 200
