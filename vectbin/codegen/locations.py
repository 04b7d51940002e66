"""Where a stub can read a term that the program has computed."""

from vectbin.analysis.bounds.terms import BlockTerms, Term
from vectbin.analysis.domain.roots import GLOBALS
from vectbin.codegen.inst import Operand, general, in_file
from vectbin.ir import registers


def find(terms: BlockTerms, term: Term, position: int, live: int) -> Operand | None:
    """A general register that holds it, or the address of memory that does."""
    for location in terms.registers_with(term, position, live):
        if location != registers.RSP:
            return general(location)
    for home in terms.homes_of(term, position):
        if home.root == GLOBALS:
            return in_file(home.offset)
        if near := terms.register_near(home.root, position, live):
            return general(near[0]) + (home.offset - near[1])
    return None
