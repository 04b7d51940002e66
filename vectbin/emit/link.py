"""Assemble the copies and write them into the file.

The added code is the descriptor, then a selector for each function if there are several variants, then each variant
with its constants. Variants are assembled apart, so their labels may be the same.
"""

from bisect import bisect_right
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from vectbin.codegen.constants import pool
from vectbin.codegen.inst import old_address
from vectbin.elf.bindings import Binding
from vectbin.elf.headers import align
from vectbin.elf.image import Image
from vectbin.elf.layout import Addition, CopiedFrame, plan_layout
from vectbin.elf.unwind.reader import UnwindFrame
from vectbin.elf.unwind.row import UnwindState
from vectbin.elf.write import build
from vectbin.emit import descriptor, selector
from vectbin.emit.assembler import Assemble, assembler, macro_source
from vectbin.emit.copy import Copy, callee_label, entry_label
from vectbin.emit.features import needs_check
from vectbin.emit.marks import Mark
from vectbin.emit.startup import SHARED_DATA, notes_zmm, startup_assembly, startup_symbols, thread_imports
from vectbin.emit.trampolines import Trampoline
from vectbin.ir import clone_ids
from vectbin.passes.targets import TARGETS
from vectbin.support.cpu import TargetName

_ALIGNMENT = 64


class Variant(NamedTuple):
    """The code for one target. Each has a copy of every function that has a trampoline."""

    target: TargetName
    copies: Sequence[Copy]
    without_flags: Container[int] = ()
    """The functions at whose entry no flag is live."""


@dataclass(frozen=True)
class Output:
    """The file, as it runs while one variant is chosen."""

    data: bytes
    entries: dict[int, int]
    """Where each copied function now starts, if not where it did."""
    marks: list[tuple[int, int, int, Mark]]
    """The start, end and function of every stretch of the selectors and the variant's copies, in address order."""
    target: TargetName
    needs: TargetName | None = None
    """The file stops at load on a CPU that lacks this."""
    assembly: Mapping[str, str] = field(default_factory=dict)
    """The text of each part of the file's added code: `selectors` if there are any, then each target."""
    labels: Mapping[str, int] = field(default_factory=dict)
    """The addresses of the variant's labels and variables. Its constants lie from `pool` to `pool_end`."""

    def mark_at(self, address: int) -> tuple[int, Mark] | None:
        """The function and mark of an address in a copy."""
        position = bisect_right(self.marks, address, key=lambda entry: entry[0]) - 1
        return self.marks[position][2:] if position >= 0 and address < self.marks[position][1] else None


@dataclass
class _Part:
    """Copies that were assembled together."""

    address: int
    text: str
    code: bytes
    placed: dict[str, int]
    marks: list[tuple[int, int, int, Mark]] = field(default_factory=list)
    frames: list[CopiedFrame] = field(default_factory=list)

    def added(self) -> Iterator[tuple[bytes, Mark]]:
        for start, end, _, mark in self.marks:
            if mark.role == "added" or "replaced" in mark.tags:
                yield self.code[start - self.address : end - self.address], mark


def link_variants(
    image: Image, variants: Sequence[Variant], trampolines: Mapping[int, Trampoline], names: Mapping[int, str]
) -> list[Output]:
    """An output for each variant, all with the same data. The best comes first in both lists."""
    with assembler() as assemble:
        return _link(assemble, image, variants, trampolines, names)


def _link(
    assemble: Assemble,
    image: Image,
    variants: Sequence[Variant],
    trampolines: Mapping[int, Trampoline],
    names: Mapping[int, str],
) -> list[Output]:
    layout = plan_layout(image, max(copy.schedule for variant in variants for copy in variant.copies))
    targets, is_mixed = [variant.target for variant in variants], len(variants) > 1
    first = layout.code_address + descriptor.SIZE
    selectors = {at: first + selector.SIZE * number for number, at in enumerate(sorted(trampolines)) if is_mixed}
    redirected = [function for function, way in trampolines.items() if way.patch is None]
    common, instruction_sets = startup_symbols(layout), [TARGETS[target] for target in targets]
    common += [f".set schedule, file + {layout.reserved.start:#x}"] * bool(layout.reserved)
    for function in redirected:
        entry = f"file + {selectors[function]:#x}" if is_mixed else entry_label(function)
        common += [f".set redirected_{function:x}, 1", f".set entry_{function:x}, {entry}"]

    parts: dict[TargetName, _Part] = {}
    bindings: dict[int, Binding] = {}
    at = align(first + selector.SIZE * len(selectors), _ALIGNMENT)
    tags = {tag for variant in variants for copy in variant.copies for mark in copy.marks for tag in mark.tags}
    shared = image if tags & {"retry", "alone"} else None
    aes, gfni = (
        [x.target for x in variants if any(tag in mark.tags for copy in x.copies for mark in copy.marks)]
        for tag in ("aes", "gfni")
    )
    data_size = SHARED_DATA * bool(is_mixed or shared or aes or layout.reserved or notes_zmm(instruction_sets))
    for target, copies, _ in variants:
        labels = (label for copy in copies for label in copy.variables)
        variables = {label: layout.data_address + data_size + 8 * number for number, label in enumerate(labels)}
        bindings |= {variables[label]: slot for copy in copies for label, slot in copy.bindings.items()}
        before = [*common, *(f".set {label}, file + {address:#x}" for label, address in variables.items())]
        copied = {copy.function for copy in copies}
        for callee in sorted({callee for copy in copies for callee in copy.callees}):
            place = entry_label(callee) if callee in copied else old_address(callee)
            before.append(f".set {callee_label(callee)}, {place}")
        after = [".p2align 4", startup_assembly(layout, instruction_sets, shared, bool(aes))] * (target == targets[-1])
        constants = {name: contents for copy in copies for name, contents in copy.constants.items()}
        after += [".p2align 6", "pool:", *pool(constants), "pool_end:"]
        parts[target] = _part(assemble, image, at, [macro_source(*TARGETS[target].macros), *before], copies, after)
        parts[target].placed |= variables
        at, data_size = align(at + len(parts[target].code), _ALIGNMENT), data_size + 8 * len(variables)

    def places(function: int) -> dict[TargetName, int]:
        return {target: part.placed[entry_label(function)] for target, part in parts.items()}

    selecting = [
        selector.selector(at, places(at), layout.data_address, at not in variants[0].without_flags) for at in selectors
    ]
    head = _part(assemble, image, first, [], selecting, []) if is_mixed else _Part(first, "", b"", {})
    code = descriptor.describe(targets, aes, gfni)
    for part in (head, *parts.values()):
        code = code.ljust(part.address - layout.code_address, b"\xcc") + part.code
    entries = selectors or {function: places(function)[targets[0]] for function in trampolines}
    patches = {
        at: patch for function, way in trampolines.items() for at, patch in way.patches(entries[function]).items()
    }
    redirects = {function: entries[function] for function in redirected}
    symbols = {address: names[function] for function, address in selectors.items()}
    for target, copies, *_ in variants:
        symbols |= {parts[target].placed[x.label]: names[x.function] + f".{target}" * is_mixed for x in copies}

    *_, checked = [needs_check(TARGETS[target], image, part.added()) for target, part in parts.items()]
    checked = checked or any(copy.needs_target for copy in variants[-1].copies)
    startup = parts[targets[-1]].placed["startup" if checked else "unchecked"]
    frames = [frame for part in (head, *parts.values()) for frame in part.frames]
    imports = thread_imports(image, layout) if shared else {}
    addition = Addition(code, patches, frames, startup, redirects, data_size, symbols, bindings, imports)
    data = build(image, layout, addition)
    text = {name: part.text for name, part in (("selectors", head), *parts.items()) if part.text}
    needed = targets[-1] if checked else None
    outputs = []
    for target, part in parts.items():
        marks = [(start, end, function, selector.seen_by(target, mark)) for start, end, function, mark in head.marks]
        marks += part.marks
        outputs.append(Output(data, redirects, marks, target, needed, text, part.placed))
    return outputs


def _part(
    assemble: Assemble, image: Image, address: int, before: list[str], copies: Sequence[Copy], after: list[str]
) -> _Part:
    lines = ["first_byte:", f".set file, first_byte - {address:#x}", *before]
    text = "\n".join([*lines, *(line for copy in copies for line in copy.lines), *after])
    assembled = assemble(text)
    placed = {label: address + offset for label, offset in assembled.labels.items()}
    part = _Part(address, text, assembled.code, placed)
    for copy in copies:
        starts = [placed[mark.label] for mark in copy.marks]
        stretches = list(zip(starts, [*starts[1:], placed[copy.end_label]], copy.marks, strict=True))
        part.marks += [(start, end, copy.function, mark) for start, end, mark in stretches if start < end]
        part.frames += _frames(image, stretches, {pad: placed[label] for pad, label in copy.pads.items()})
    return part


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
    return clone_ids.address_of(mark.unwinds_as) if clone_ids.instance_of(mark.origin) else mark.origin


def _state(frame: UnwindFrame, mark: Mark) -> UnwindState:
    state = (mark.state or frame.state_at(clone_ids.address_of(mark.unwinds_as))).lowered(mark.lowered)
    # If added code traps, the unwinder must raise the stack pointer again for the handler.
    return replace(state, args_size=state.args_size + mark.lowered) if frame.lsda_address else state
