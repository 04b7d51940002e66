"""A minimal rewriter: it copies functions unchanged, so that the writer can be tested on any CPU."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import iced_x86 as iced

from vectbin.elf.image import Image
from vectbin.elf.layout import Addition, CopiedFrame, SegmentLayout, plan_layout
from vectbin.elf.read import load
from vectbin.elf.unwind.reader import UnwindFrame
from vectbin.elf.write import build
from vectbin.support.output_files import write_atomically

ENDBR64 = bytes.fromhex("f30f1efa")
STARTED = "started\n"


def run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, ""), (result.returncode, result.stderr)
    return result.stdout


def compile_file(output: Path, source: str, *flags: str | Path, compiler: str = "gcc") -> Path:
    """Build with symbols, which the tests use to find functions."""
    file = output.with_name(output.name + (".cc" if "++" in compiler else ".c"))
    file.write_text(source)
    subprocess.run([compiler, "-O2", "-w", "-o", output, file, *flags], check=True)
    return output


def drop_section_headers(path: Path) -> None:
    data = bytearray(path.read_bytes())
    data[0x28:0x30], data[0x3C:0x40] = bytes(8), bytes(4)
    path.write_bytes(data)


def address_of(image: Image, name: str) -> int:
    return next(symbol.address for symbol in image.symbols if symbol.name == name)


def jump(source: int, target: int) -> bytes:
    return b"\xe9" + (target - source - 5).to_bytes(4, "little", signed=True)


def announcing_startup(layout: SegmentLayout) -> bytes:
    """Prints STARTED and chains. To be placed at the start of the code."""
    code = ENDBR64 + bytes.fromhex(
        "57 56 52"  # push rdi, rsi, rdx
        f"48b8 {STARTED.encode().hex()} 50"  # push the text
        "4889e6 bf01000000 ba08000000 b801000000 0f05"  # write(1, rsp, 8)
        "58 5a 5e 5f"
    )
    return code + (b"\xc3" if layout.old_startup is None else jump(layout.code_address + len(code), layout.old_startup))


def copy_frame(image: Image, frame: UnwindFrame, address: int, *, move_pads: bool = True) -> tuple[bytes, CopiedFrame]:
    """Re-encode the frame's code at `address`, with a nop before each instruction so that every offset changes."""
    old = list(iced.Decoder(64, image.read(frame.start, frame.end - frame.start), ip=frame.start))
    for instruction in old:
        instruction.as_near_branch()
    moved, end = {}, address
    for instruction in old:
        moved[instruction.ip] = end
        end += 1 + iced.Encoder(64).encode(instruction, end + 1)
    encoder = iced.Encoder(64)
    for instruction in old:
        if instruction.op0_kind == iced.OpKind.NEAR_BRANCH64:
            instruction.near_branch64 = moved.get(instruction.near_branch64, instruction.near_branch64)
        encoder.write_u8(0x90)
        encoder.encode(instruction, moved[instruction.ip] + 1)
    rows = [(new, frame.state_at(origin)) for origin, new in moved.items()]
    origins = [(new, origin) for origin, new in moved.items()]
    return encoder.take_buffer(), CopiedFrame(frame, address, end, rows, origins, moved if move_pads else {})


def copying_addition(
    image: Image, layout: SegmentLayout, functions: Sequence[int], *, move_pads: bool = True
) -> Addition:
    """If the pads move too, the old bodies become traps: only the copies can then give the right result."""
    code, patches, frames = announcing_startup(layout), {}, []
    for function in functions:
        frame = image.frames.at(function)
        assert frame is not None
        body, copy = copy_frame(image, frame, layout.code_address + len(code), move_pads=move_pads)
        code += body
        frames.append(copy)
        patches[function] = jump(function, copy.start).ljust(frame.end - function if move_pads else 0, b"\xcc")
    return Addition(code, patches, frames, startup=layout.code_address)


def rewrite(path: Path, functions: Sequence[int], *, move_pads: bool = True) -> Image:
    """Replace the file by one with copies of the functions, and return the image that it had."""
    image = load(path)
    layout = plan_layout(image)
    write_atomically(path, build(image, layout, copying_addition(image, layout, functions, move_pads=move_pads)), 0o755)
    return image
