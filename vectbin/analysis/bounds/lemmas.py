"""What holds of the divisions, bit scans and products, whose results the formulas leave unknown."""

from collections.abc import Mapping, Sequence
from typing import Any

import z3
from iced_x86 import Instruction, Mnemonic

from vectbin.analysis.bounds.prover import Formula
from vectbin.ir import registers
from vectbin.ir.registers import RAX, RDX

DIVISIONS = (Mnemonic.DIV, Mnemonic.IDIV)
KNOWN = (*DIVISIONS, Mnemonic.BSF, Mnemonic.TZCNT, Mnemonic.BSR, Mnemonic.LZCNT, Mnemonic.POPCNT, Mnemonic.BTR)

Held = Mapping[Any, Formula]


def of(instruction: Instruction, operands: Sequence[Formula | None], before: Held, after: Held) -> Formula | None:
    """An immediate operand is None."""
    mnemonic, first, source = instruction.mnemonic, operands[0], operands[-1]
    if source is None or source.size() < 32:
        return None
    width = source.size()
    if mnemonic in DIVISIONS:
        high, low, remainder, quotient = (z3.Extract(width - 1, 0, x[at]) for x in (before, after) for at in (RDX, RAX))
        is_natural = z3.And(low >= 0, source > 0) if mnemonic == Mnemonic.IDIV else source != 0
        return z3.Implies(z3.And(high == 0, is_natural), _division(low, source, quotient, remainder))
    fields = registers.fields(instruction.op0_register)
    if not fields or fields[0].location not in after:
        return None
    whole = after[fields[0].location]
    result, is_short = z3.Extract(width - 1, 0, whole), z3.ULT(whole, width)
    match mnemonic:
        case Mnemonic.BTR:
            return result == first & ~(1 << (source & width - 1))
        case Mnemonic.POPCNT:
            return z3.ULE(whole, width)
        case Mnemonic.BSF | Mnemonic.TZCNT:
            fact = z3.And(is_short, source & -source == 1 << result)
        case Mnemonic.BSR:
            fact = z3.And(is_short, z3.LShR(source, result) == 1)
        case _:
            fact = is_short
    # An old CPU runs `tzcnt` as `bsf` and `lzcnt` as `bsr`, which define no result for zero.
    return z3.Implies(source != 0, fact)


def of_product(term: Formula, factor: int, product: Formula) -> Formula:
    """Unless it overflows, it lies between the products with the powers of two around the positive `factor`."""
    bits = factor.bit_length()
    low, high = term << bits - 1, term << bits
    return z3.And(
        z3.Implies(z3.LShR(high, bits) == term, z3.And(z3.ULE(low, product), z3.ULE(product, high))),
        z3.Implies(z3.And(term < 0, high >> bits == term), z3.And(high <= product, product <= low)),
    )


def _division(dividend: Formula, divisor: Formula, quotient: Formula, remainder: Formula) -> Formula:
    """Only inequalities, since a solver is slow with the product."""
    shrinks = (z3.Implies(z3.UGE(divisor, 1 << n), z3.ULE(quotient, z3.LShR(dividend, n))) for n in (0, 1, 2, 3, 4, 8))
    small = z3.And(quotient == 0, remainder == dividend)
    large = z3.And(quotient != 0, z3.ULE(remainder, z3.LShR(dividend, 1)))
    return z3.And(z3.ULT(remainder, divisor), z3.If(z3.ULT(dividend, divisor), small, large), *shrinks)
