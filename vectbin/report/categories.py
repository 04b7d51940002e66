"""Guess from its instructions whether a function is a cipher, a table lookup, or ordinary code."""

from collections.abc import Sequence

from iced_x86 import Mnemonic, OpKind, Register

from vectbin.ir.function import Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.results.model import Category, Site

_MIXING = frozenset(
    getattr(Mnemonic, name)
    for name in (
        *("XOR", "ROL", "ROR", "RORX", "SHL", "SHR", "SHLX", "SHRX", "SHLD", "SHRD", "BSWAP", "ANDN"),
        *("ADC", "SBB", "MUL", "MULX", "ADCX", "ADOX"),
        *("PXOR", "VPXOR", "XORPS", "VXORPS", "VPXORD", "VPXORQ", "PSHUFB", "VPSHUFB", "PCLMULQDQ", "VPCLMULQDQ"),
    )
)
_LEAST_MIXING = 6
_LEAST_SHARE = 0.12
_LEAST_UNBOUNDED = 4
_LEAST_TABLE = 16
"""Bytes. Less is more likely a choice among a few fields."""


def categorize(function: Function | None, sites: Sequence[Site]) -> Category:
    """Ciphers, hashes and big numbers mix bits far more often than they branch; parsers do the opposite."""
    operations = list(function.operations()) if function else []
    mixing = sum(map(_mixes, operations))
    branches = sum(operation.flow is Flow.BRANCH for operation in operations)
    lookups = sum(site.extent is not None and site.extent.size >= _LEAST_TABLE for site in sites)
    secret_branches = sum(site.kind == "branch" for site in sites)
    # With no secret branch to make a counter secret, an index is data even if it has no known bound.
    loads = {site.address for site in sites if site.kind == "load"}
    indexed = sum(op.address in loads and op.instruction.memory_index != Register.NONE for op in operations)
    looks_up = lookups > secret_branches or (indexed >= _LEAST_UNBOUNDED and not secret_branches)
    if mixing >= max(_LEAST_MIXING, _LEAST_SHARE * len(operations), branches):
        return "table cipher" if looks_up else "cipher-like"
    return "lookups" if looks_up else "other"


def _mixes(operation: Operation) -> bool:
    instruction = operation.instruction
    if instruction.mnemonic not in _MIXING:
        return False
    last = instruction.op_count - 1
    clears = (
        last > 0
        and instruction.op_kind(last) == OpKind.REGISTER
        and instruction.op_register(last) == instruction.op_register(last - 1)
    )
    return not clears
