"""The branches on public facts by which a batch chooses its way."""

from collections.abc import Iterable

from vectbin.codegen.inst import HAS_AES, Operand, in_file
from vectbin.passes.memory.vectorize import comparison
from vectbin.passes.memory.vectorize.builder import TreeBuilder, VectorBuilder
from vectbin.passes.memory.vectorize.words import Element


def unless_guessed(code: TreeBuilder, elements: Iterable[Element], wrong: Operand) -> None:
    """Go to `wrong` unless each one's pointer leads to the table that was guessed, or its table holds what was."""
    candidates = [element.candidate for element in elements]
    if compared := {(each.lookup.start, each.expected) for each in candidates if each.expected}:
        code.compared[code.step] |= compared
        comparison.unless_same(code, wrong)
    for candidate in {(each.pointer, each.guessed_pointer): each for each in candidates if not each.expected}.values():
        base = candidate.base_at(code.step.position)
        assert base is not None and base.anchor is not None and candidate.copied_from is not None
        code.put("lea", code.general("first"), in_file(candidate.copied_from - base.constant))
        code.put("cmp", code.general("first"), base.anchor)
        code.put("jne", wrong)


def if_aes(code: VectorBuilder, present: Operand) -> None:
    code.put("cmp", HAS_AES, 0)
    code.put("jne", present)


def if_gfni(code: VectorBuilder, present: Operand) -> None:
    code.put("cmp", HAS_AES, 1)
    code.put("ja", present)
