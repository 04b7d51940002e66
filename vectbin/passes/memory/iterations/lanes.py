"""Cut terms into dwords, each of which a vector holds for all the iterations of a batch."""

from vectbin.passes.memory.iterations.recurrence import MAX_SCALAR
from vectbin.passes.memory.iterations.terms import Kind, Term, Terms, Unsuitable, mask

_Halves = tuple[Term | None, Term | None]
"""The low dword and the high one, or None for one that no vector instruction gives."""


class Lanes:
    """Its terms have 32 bits, and their leaves are constants and `lanes`."""

    def __init__(self, terms: Terms) -> None:
        self._terms, self._zero = terms, terms.constant(0, 32)
        self._halves: dict[Term, _Halves] = {}
        for term in list(terms.all.values()):
            self._halves[term] = self._completed(term, self._split(term))

    def dwords(self, term: Term) -> list[Term]:
        """Of a term that was made before this object. Raises Unsuitable."""
        wanted = self._halves[term][: 1 + (term.width > 32)]
        if None in wanted:
            raise Unsuitable
        return [dword for dword in wanted if dword]

    def _completed(self, term: Term, halves: _Halves) -> _Halves:
        """What is missing is computed for each iteration apart, if it is small."""
        terms = self._terms

        def dword(number: int) -> Term | None:
            if not term.ones >> 32 * number & mask(32):
                return self._zero
            if halves[number] or term.size > MAX_SCALAR:
                return halves[number]
            scalar = terms.bits(term, 32 * number, 32)
            return scalar if scalar.kind == "constant" else terms.make("lanes", 32, (scalar,))

        return dword(0), dword(1)

    def _split(self, term: Term) -> _Halves:
        if not term.args:
            return None, None
        (low, high), (other_low, other_high) = self._halves[term.args[0]], self._halves[term.args[-1]]
        match term.kind:
            case "lookup":
                return low and self._terms.make("lookup", 32, (low, term.args[1]), term.value), None
            case "zero_extend" | "truncate":
                return self._cut(term, low), None
            case "and" | "or" | "xor":
                return self._apply(term, low, other_low), self._apply(term, high, other_high)
            case "add" | "sub" | "mul":
                return self._cut(term, self._apply(term, low, other_low)), None
            case "shl" | "shr" if term.args[1].kind == "constant":
                return self._shifted(term, low, high)
            case "shl" | "shr" if other_high is self._zero and (term.kind == "shl" or high is self._zero):
                return self._cut(term, self._apply(term, low, other_low)), None
        return None, None

    def _shifted(self, term: Term, low: Term | None, high: Term | None) -> _Halves:
        terms, by = self._terms, term.args[1].value
        leaving, staying = (low, high) if term.kind == "shl" else (high, low)
        back: Kind = "shr" if term.kind == "shl" else "shl"
        halves: _Halves
        if by >= 32:
            halves = self._zero, leaving and terms.apply(term.kind, leaving, by - 32)
        else:
            moved, kept = (x and terms.apply(term.kind, x, by) for x in (leaving, staying))
            halves = moved, leaving and kept and terms.apply("or", kept, terms.apply(back, leaving, 32 - by))
        return (self._cut(term, halves[0]), halves[1]) if term.kind == "shl" else (halves[1], halves[0])

    def _apply(self, term: Term, left: Term | None, right: Term | None) -> Term | None:
        return left and right and self._terms.apply(term.kind, left, right)

    def _cut(self, term: Term, low: Term | None) -> Term | None:
        return low and self._terms.apply("and", low, mask(min(term.width, 32)))
