"""An output has a build ID of its own, and gives back the record that it was written with."""

from pathlib import Path

import pytest

from tests.elf.copying import STARTED, compile_file, copying_addition, drop_section_headers, run
from vectbin.elf.layout import plan_layout
from vectbin.elf.read import load, parse
from vectbin.elf.record import embed
from vectbin.elf.write import build
from vectbin.support.output_files import write_atomically

RECORD = bytes(range(251)) * 41


@pytest.mark.parametrize(("style", "size"), [("sha1", 20), ("md5", 16), ("none", 20)])
@pytest.mark.parametrize("sections", [True, False])
def test_build_id_and_record(style: str, size: int, sections: bool, tmp_path: Path) -> None:
    program = compile_file(tmp_path / "program", "int main() {}", f"-Wl,--build-id={style}")
    if not sections:
        drop_section_headers(program)
    image = load(program)
    assert (image.build_id is None, image.record) == (style == "none", None)
    layout = plan_layout(image)
    plain = build(image, layout, copying_addition(image, layout, []))
    outputs = [plain, embed(plain, RECORD), embed(plain, RECORD)]
    without, first, second = (parse(program, output) for output in outputs)
    assert (without.record, first.record) == (None, RECORD)
    assert first.build_id == second.build_id and len(first.build_id) == size
    assert len({image.build_id, without.build_id, first.build_id}) == 3

    for strip in ("strip", "llvm-strip") if sections else ("true",):
        write_atomically(program, first.data, 0o755)
        run(strip, program)
        assert run(program) == STARTED
        assert (load(program).build_id, load(program).record) == (first.build_id, RECORD)
        assert f"Build ID: {first.build_id.hex()}" in run("readelf", "--notes", program)
