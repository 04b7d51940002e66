"""Write the code by which a witness notes its pages, and the guard that holds a decoy to them."""

from vectbin.codegen.inst import Operand
from vectbin.elf.headers import PAGE
from vectbin.passes.linearize import area
from vectbin.passes.linearize.builder import RegionBuilder


def clear(code: RegionBuilder, span: int) -> None:
    """`span` is the offset of two qwords in the area: the first address, and the one past the last."""
    for end in _ends(code, span):
        code.put("mov", end, 0)


def copy(code: RegionBuilder, span: int, ends: Operand, spare: Operand) -> None:
    for number, end in enumerate(_ends(code, span)):
        code.put("mov", spare, (ends + 8 * number).at(64))
        code.put("mov", end, spare)


def note(code: RegionBuilder, span: int, address: Operand, size: int, spare: Operand) -> None:
    """Pages that do not touch the span take its place. The flags change."""
    (start, stop), outside, apart = _ends(code, span), code.label(), code.label()
    code.put("lea", spare, address)
    code.put("cmp", spare, start)
    code.put("jb", outside)
    code.put("add", spare, size)
    code.put("cmp", spare, stop)
    code.put("ja", outside)
    done = code.place()
    with code.aside():
        code.place(outside)
        for extra, beyond, other in ((0, "ja", stop), (size + PAGE - 1, "jb", start)):
            _page_of(code, spare, address + extra)
            code.put("cmp", spare, other)
            code.put(beyond, apart)
        for end, extra, inner in ((start, 0, "cmova"), (stop, size + PAGE - 1, "cmovb")):
            _page_of(code, spare, address + extra)
            code.put("cmp", spare, end)
            code.put(inner, spare, end)
            code.put("mov", end, spare)
        code.put("jmp", done)
        code.place(apart)
        for end, extra in ((start, 0), (stop, size + PAGE - 1)):
            _page_of(code, spare, address + extra)
            code.put("mov", end, spare)
        code.put("jmp", done)


def guard(code: RegionBuilder, span: int, pointer: Operand, size: int) -> None:
    """A decoy whose bytes at `pointer` are not all in the span gets the stage instead. The flags change."""
    (start, stop), outside = _ends(code, span), code.label()
    code.put("cmp", pointer, start)
    code.jump("b", outside, "barrier")
    code.put("cmp", pointer, stop)
    code.jump("ae", outside, "barrier")
    code.put("add", pointer, size)
    code.put("cmp", pointer, stop)
    code.put("lea", pointer, pointer + -size)
    code.jump("a", outside, "barrier")
    _turn_away(code, outside, pointer, size)


def guard_beside(code: RegionBuilder, start: Operand, span: int, pointer: Operand, size: int, spare: Operand) -> None:
    """The same, unless those bytes and the ones from `start` to `span` past it are all on one page."""
    outside = code.label()
    for other in (*[start + span] * bool(span), pointer + 0, *[pointer + (size - 1)] * (size > 1)):
        code.put("lea", spare, other)
        code.put("xor", spare, start)
        code.put("cmp", spare, PAGE)
        code.jump("ae", outside, "barrier")
    _turn_away(code, outside, pointer, size)


def _turn_away(code: RegionBuilder, outside: Operand, pointer: Operand, size: int) -> None:
    done = code.place()
    with code.aside():
        code.place(outside)
        code.put("cmp", code.predicate, 0)
        code.jump("ne", done, "barrier")
        code.put("lea", pointer, code.address(area.STAGE, size))
        code.put("jmp", done)


def _ends(code: RegionBuilder, span: int) -> tuple[Operand, Operand]:
    return code.slot(span), code.slot(span + 8)


def _page_of(code: RegionBuilder, into: Operand, address: Operand) -> None:
    code.put("lea", into, address)
    code.put("and", into, -PAGE)
