"""Assemble the copies and write them into the file."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from iced_x86 import Decoder, EncodingKind, RegisterExt

from vectbin.elf.image import Image
from vectbin.elf.state import UnwindState
from vectbin.elf.unwind import Frame
from vectbin.elf.write import Addition, CopiedFrame, build, plan_layout
from vectbin.emit.assembler import assemble, macro_source
from vectbin.emit.copy import Copy
from vectbin.emit.marks import Mark
from vectbin.emit.startup import startup_assembly
from vectbin.emit.trampolines import Trampoline
from vectbin.program import keys
from vectbin.rewrite.pool import Pool

_MACRO_FOLDERS = ("scalar", "avx512")


@dataclass(frozen=True)
class Output:
    data: bytes
    entries: dict[int, int]
    """Where each copied function now starts, if not where it did."""
    marks: list[tuple[int, int, int, Mark]]
    """The start, end and function of every stretch of the copies, in address order."""
    needs_avx512: bool

    def mark_at(self, address: int) -> tuple[int, Mark] | None:
        """The function and mark of an address in a copy."""
        position = bisect_right(self.marks, address, key=lambda entry: entry[0]) - 1
        return self.marks[position][2:] if position >= 0 and address < self.marks[position][1] else None


def link(
    image: Image, copies: Sequence[Copy], trampolines: Mapping[int, Trampoline], pool: Pool, names: Mapping[int, str]
) -> Output:
    layout = plan_layout(image)
    lines = [macro_source(*_MACRO_FOLDERS), "origin:", f".set file, origin - {layout.code_address:#x}"]
    labels = (label for copy in copies for label in copy.variables)
    variables = {label: layout.data_address + 8 * number for number, label in enumerate(labels)}
    bindings = {variables[label]: slot for copy in copies for label, slot in copy.bindings.items()}
    lines += [f".set {label}, file + {address:#x}" for label, address in variables.items()]
    lines += [f".set redirected_{function:x}, 1" for function, way in trampolines.items() if way.patch is None]
    lines += [line for copy in copies for line in copy.lines]
    lines += [".p2align 4", startup_assembly(layout), *pool.assembly()]
    assembled = assemble("\n".join(lines))
    placed = {label: layout.code_address + offset for label, offset in assembled.labels.items()}

    marks = []
    redirects: dict[int, int] = {}
    frames: list[CopiedFrame] = []
    patches: dict[int, bytes] = {}
    for copy in copies:
        starts = [placed[mark.label] for mark in copy.marks]
        stretches = list(zip(starts, [*starts[1:], placed[copy.end_label]], copy.marks, strict=True))
        marks += [(start, end, copy.function, mark) for start, end, mark in stretches if start < end]
        frames += _frames(image, stretches, {pad: placed[label] for pad, label in copy.pads.items()})
        if way := trampolines.get(copy.function):
            patches |= way.patches(placed[copy.label])
            redirects |= {copy.function: placed[copy.label]} if way.patch is None else {}
    symbols = {placed[copy.label]: names[copy.function] for copy in copies}
    at = layout.code_address
    wide = any(_uses_avx512(assembled.code[start - at : end - at]) for start, end, _, m in marks if m.role == "added")
    startup = placed["startup" if wide else "unchecked"]
    addition = Addition(assembled.code, patches, frames, startup, redirects, 8 * len(variables), symbols, bindings)
    return Output(build(image, layout, addition), redirects, marks, wide)


def _uses_avx512(code: bytes) -> bool:
    return any(
        instruction.encoding == EncodingKind.EVEX
        or any(RegisterExt.is_k(instruction.op_register(n)) for n in range(instruction.op_count))
        for instruction in Decoder(64, code)
    )


def _frames(image: Image, stretches: list[tuple[int, int, Mark]], pads: dict[int, int]) -> Iterator[CopiedFrame]:
    """One for each run of code that had the same unwind entry."""
    filled = (stretch for stretch in stretches if stretch[0] < stretch[1])
    for frame, members in groupby(filled, key=lambda stretch: image.frames.at(_site(stretch[2]))):
        if frame is not None:
            run = list(members)
            states = ((start, _state(frame, mark)) for start, _, mark in run)
            rows = [next(same) for _, same in groupby(states, key=lambda row: row[1])]
            yield CopiedFrame(
                frame, run[0][0], run[-1][1], rows, [(start, _site(mark)) for start, _, mark in run], pads
            )


def _site(mark: Mark) -> int:
    """The old address whose unwind entry and exception handler apply."""
    return keys.address_of(mark.unwinds_as) if keys.instance_of(mark.origin) else mark.origin


def _state(frame: Frame, mark: Mark) -> UnwindState:
    return (mark.state or frame.state_at(keys.address_of(mark.unwinds_as))).lowered(mark.lowered)
