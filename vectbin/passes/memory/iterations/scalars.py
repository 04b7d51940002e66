"""Compute a small term in general registers."""

from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import RSP, Operand, general, in_file, virtual
from vectbin.ir import registers, semantics
from vectbin.passes.memory.iterations.terms import Address, Term, Terms, Unsuitable

SCRATCH = (registers.RAX, registers.RCX, registers.RDX, registers.R8, registers.R9, registers.R10, registers.R11)
"""A batch works in these. An unwinder needs none of them."""
_MNEMONICS = {"add": "add", "sub": "sub", "and": "and", "or": "or", "xor": "xor", "mul": "imul"}


class Scalars:
    """Its code changes the flags. Each result is zero-extended in a virtual register of its own."""

    def __init__(self, code: Builder, terms: Terms, saved: Operand) -> None:
        """`saved` is the address of the program's values of `SCRATCH`."""
        self._code, self._terms, self._saved = code, terms, saved

    def home(self, location: int) -> Operand:
        """Of one of the program's general registers."""
        return (self._saved + 8 * SCRATCH.index(location)).at(64) if location in SCRATCH else general(location)

    def address(self, address: Address, holder: Operand | None = None) -> Operand:
        """`holder` is a register that has the base already. Raises Unsuitable."""
        base, offset = address
        if not _is_short(offset):
            raise Unsuitable
        if base is self._terms.file:
            return in_file(offset)
        if base.kind == "register" and base.value in registers.GENERAL and base.value not in SCRATCH:
            return general(base.value) + offset
        return (holder or self.value(base)) + offset

    def source(self, address: Address, size: int) -> Operand:
        """Where to read what the program would read at an address."""
        return self.address(address).at(8 * size)

    def pointer(self, term: Term) -> Operand:
        return self.address(self._terms.address(self._terms.summands(term)))

    def value(self, term: Term) -> Operand:
        """Raises Unsuitable."""
        code, first, last = self._code, *((term.args[0], term.args[-1]) if term.args else (term, term))
        is_by_constant = last.kind == "constant" and _is_short(semantics.signed(last.value, 64))
        result = virtual("general")
        if term.kind == "constant":
            code.put("mov", result, semantics.signed(term.value, 64))
        elif term.kind == "address" or (term.kind == "add" and first.kind == "address" and is_by_constant):
            code.put("lea", result, self.pointer(term))
        elif term.kind == "register" and term.value == registers.RSP:
            code.put("lea", result, RSP + 0)
        elif term.kind == "register" and term.value in registers.GENERAL:
            code.put("mov", result, self.home(term.value))
        elif term.kind == "load":
            code.fetch(result, self.source(Address(first, term.value), term.width // 8))
        elif term.kind in ("zero_extend", "truncate"):
            result = self.value(first)
        elif term.kind == "sign_extend":
            code.fetch(result := self.value(first), result.at(first.width), signed=True)
        elif term.kind in _MNEMONICS or (term.kind in ("shl", "shr") and is_by_constant and last.value < 64):
            result = self.value(first)
            operand = semantics.signed(last.value, 64) if is_by_constant else self.value(last)
            code.put(_MNEMONICS.get(term.kind, term.kind), result, operand)
        else:
            raise Unsuitable
        if term.width < 64 and term.kind not in ("constant", "load", "zero_extend"):
            code.fetch(result, result.at(term.width))
        return result


def _is_short(number: int) -> bool:
    """Whether an instruction can hold it, with room for a frame's size."""
    return abs(number) < 1 << 30
