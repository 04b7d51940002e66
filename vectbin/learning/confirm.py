"""Show that a site leaks, by running the command with its own secret and with another one.

The other secret is the command's with some bits inverted, while the function that takes it runs.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from iced_x86 import ConditionCode, Instruction, Mnemonic, OpKind

from vectbin.cfg.recover import Program
from vectbin.learning.places import accessed_by, address_of, register_of, value_of
from vectbin.learning.watch import NEVER_AGAIN, Call
from vectbin.policy.model import Argument, Policy
from vectbin.verification.tracer.ptrace import Registers

Seen = str | int
"""The way that a branch went, or an address or an operand."""

_MOST_TIMES, _MOST_BYTES, _SHOWN = 64, 64, 4
_FLIPPED = 0x35
_CF, _PF, _ZF, _SF, _OF = (1 << bit for bit in (0, 2, 6, 7, 11))
_CONDITIONS: dict[int, Callable[[int], object]] = {
    ConditionCode.O: lambda flags: flags & _OF,
    ConditionCode.B: lambda flags: flags & _CF,
    ConditionCode.E: lambda flags: flags & _ZF,
    ConditionCode.BE: lambda flags: flags & (_CF | _ZF),
    ConditionCode.S: lambda flags: flags & _SF,
    ConditionCode.P: lambda flags: flags & _PF,
    ConditionCode.L: lambda flags: bool(flags & _SF) != bool(flags & _OF),
    ConditionCode.LE: lambda flags: flags & _ZF or bool(flags & _SF) != bool(flags & _OF),
}
"""The next code after each is its opposite."""


class SiteTraces:
    """What an observer saw at some instructions in one run, the first few times."""

    def __init__(self, program: Program, policy: Policy, sites: set[int], flips: bool) -> None:
        self._program, self._sites = program, sites
        self._secrets = policy.secrets if flips else ()
        self.probed = sites | {secret.function for secret in self._secrets}
        self._times = Counter[int]()
        self.seen: dict[int, list[Seen]] = defaultdict(list)

    def __call__(self, at: int, call: Call) -> tuple[int, Callable[[], None] | None]:
        if at in self._sites:
            self.seen[at] += _observed(self._program.operation(at).instruction, call.registers)
        self._times[at] += 1
        secrets = [secret for secret in self._secrets if secret.function == at]
        changed = [change for secret in secrets for change in _flip(secret, call)]
        is_done = self._times[at] >= _MOST_TIMES
        return NEVER_AGAIN * is_done, partial(_restore, call, changed) if changed else None

    def differences(self, other: "SiteTraces") -> dict[int, str]:
        """For each site at which the two runs differ, a few steps of each from there on."""
        found = {}
        for at, mine in self.seen.items():
            pairs = list(zip(mine, other.seen.get(at, ()), strict=False))
            if (first := next((n for n, (a, b) in enumerate(pairs) if a != b), None)) is not None:
                shown = pairs[first : first + _SHOWN]
                one, two = (
                    ", ".join(x if isinstance(x, str) else hex(x) for x in side) for side in zip(*shown, strict=True)
                )
                found[at] = f"from its run number {first + 1} on, one secret gave {one}; another gave {two}"
        return found


def _observed(instruction: Instruction, state: Registers) -> list[Seen]:
    if instruction.is_jcc_short_or_near:
        code = instruction.condition_code
        holds = (
            bool(_CONDITIONS[code](state.eflags)) if code in _CONDITIONS else not _CONDITIONS[code - 1](state.eflags)
        )
        return ["taken" if holds else "not taken"]
    if instruction.mnemonic in (Mnemonic.DIV, Mnemonic.IDIV):
        divisor = f" by {value_of(instruction.op0_register, state):#x}" * (instruction.op0_kind == OpKind.REGISTER)
        return [f"{state.rax:#x}{divisor}"]
    if instruction.is_jmp_near_indirect and instruction.op0_register:
        return [value_of(instruction.op0_register, state)]
    return [accessed_by(instruction, state)]


def _flip(secret: Argument, call: Call) -> Iterator[tuple[int, bytes, bytes]]:
    """Yields each address that was written, with its bytes before and after. Of an unknown length it takes one."""
    thread, state = call.thread, call.registers
    address, size = address_of(secret, call), min(secret.stop - secret.start, _MOST_BYTES) if secret.stop else 1
    if not secret.pointee and (in_register := register_of(secret.index)):
        setattr(state, in_register, getattr(state, in_register) ^ _FLIPPED)
        thread.set_registers(state)
        return
    # A page that is shared may be a file's, which must not change.
    is_private = any(x.start <= address <= x.end - size and not x.shared for x in thread.mappings())
    if is_private and (old := thread.read(address, size)):
        thread.write(address, new := bytes(byte ^ _FLIPPED for byte in old))
        yield address, old, new


def _restore(call: Call, changed: list[tuple[int, bytes, bytes]]) -> None:
    for address, old, new in reversed(changed):
        if call.thread.read(address, len(new)) == new:
            call.thread.write(address, old)
