"""A block function as a plain loop over its bytes, for a block that has no window of constant size.

A region takes the loop in place of the call, and hardens it like the program's own code: its length is computed, and
each access at a secret address sweeps an extent of run-time length. So its time grows as the product of the two.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from vectbin.analysis.models.libc import BlockFunction
from vectbin.codegen.outcomes import Leak, Outcome, Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.elf import linking
from vectbin.elf.image import Image
from vectbin.ir import clone_ids
from vectbin.ir.encode import assembled
from vectbin.ir.registers import general_name
from vectbin.results import assumptions

RETURN, TRAP, ORIGINAL = "return", "trap", "original"
"""The ways out. The last is to the call itself."""
_COPY = "movzx r8d, byte ptr [rsi + {0}]; mov [rdi + {0}], r8b"
_SUBTRACT = "movzx r8d, byte ptr [rdi + rcx]; movzx r9d, byte ptr [rsi + rcx]; sub r8d, r9d"
_STARTS_WITHIN = "mov r8, rdi; sub r8, rsi; cmovz r8, rdx; cmp r8, rdx; jb 0"
_CLEAR = "; ".join(f"xor {name}, {name}" for name in ("edi", "esi", "edx", "ecx", "r8d", "r9d"))
"""A later call must not seem to be passed what these held."""


class Step(NamedTuple):
    """A block."""

    code: list[bytes]
    successors: tuple[str, ...]
    """The target of its branch comes first."""


def loop_of(model: BlockFunction, may_overlap: bool) -> dict[str, Step]:
    """By label, the entry first. Unless blocks `may_overlap`, those that do get the original call."""
    count, steps = general_name(model.count), dict[str, Step]()

    def add(label: str, text: str, *successors: str) -> None:
        steps[label] = Step([assembled(line) for line in text.split(";")], successors)

    def add_loop(label: str, body: str) -> None:
        add(label, f"{'xor eax, eax' if model.action == 'compare' else 'mov rax, rdi'}; xor ecx, ecx", f"{label} test")
        # No block is that long, and a signed test bounds the counter even by a difference.
        add(f"{label} test", f"cmp rcx, {count}; jge 0", "end", f"{label} body")
        add(f"{label} body", f"{body}; add rcx, 1", f"{label} test")

    if model.limit is not None:
        add("limit", f"cmp {general_name(model.limit)}, {count}; jb 0", TRAP, model.action)
    if model.action == "move":
        add("move", _STARTS_WITHIN, "down" if may_overlap else ORIGINAL, "up")
        add_loop("up", _COPY.format("rcx"))
        if may_overlap:
            add_loop("down", f"lea r9, [rdx - 1]; sub r9, rcx; {_COPY.format('r9')}")
    elif model.action == "fill":
        add_loop("fill", f"mov byte ptr [rdi + rcx], {0 if model.value is None else general_name(model.value, 8)}")
    else:
        add_loop("compare", f"{_SUBTRACT}; test eax, eax; cmovz eax, r8d")
    add("end", _CLEAR, RETURN)
    return steps


def without_stand_in(outcome: Outcome, at: int) -> int | None:
    """The call that keeps the site at an address from being hardened, if that is for want of a stand-in."""
    if isinstance(outcome, Refusal) and outcome.reason is Reason.DECOY_SITE:
        return without_stand_in(outcome.details["cause"], outcome.details["at"])
    return clone_ids.address_of(at) if isinstance(outcome, Refusal) and outcome.reason is Reason.NO_STAND_IN else None


def call_outcomes(loops: Mapping[int, str], outcomes: Mapping[Leak, Outcome]) -> dict[Leak, Outcome]:
    """`loops` has the import that each instruction stands for. Raises Refusal if one would still show a secret."""
    for (at, _), outcome in outcomes.items():
        if at in loops and (cause := _shortfall(outcome)):
            raise Refusal(Reason.NO_STAND_IN, name=loops[at], cause=cause)
    return {(at, "call"): _replaced(name) for at, name in loops.items()}


@lru_cache(maxsize=8)
def meant_by(image: Image, name: str) -> str:
    """The version of `memcpy` from before glibc 2.14 is `memmove`."""
    imports = linking.read_references(linking.parse(image.data)).values() if name == "memcpy" else ()
    return "memmove" if any(x[:2] == (name, "GLIBC_2.2.5") for x in imports) else name


def is_for_overlaps(name: str) -> bool:
    return "memcpy" not in name


def _replaced(name: str) -> Replaced:
    rules = assumptions.STANDARD_IMPORT, *[assumptions.COPY_APART] * (not is_for_overlaps(name))
    return Replaced(f"a constant-time {name} in line, byte by byte", tuple((rule, name) for rule in rules))


def _shortfall(outcome: Outcome) -> Refusal | None:
    if isinstance(outcome, Refusal):
        return outcome
    if any(rule == assumptions.ONE_PAGE for rule, _ in outcome.assumed):
        return Refusal(Reason.BLOCK_UNWRITABLE, bytes=None)
    return outcome.residue if isinstance(outcome, Replaced) else None
