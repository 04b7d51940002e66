"""Start a copy with a check of each argument whose range rests on the policy's word."""

from collections.abc import Iterable

from vectbin.analysis.domain.places import stack_offset
from vectbin.emit.copy import Copy
from vectbin.emit.marks import Mark
from vectbin.ir.registers import ARGUMENTS, general_name
from vectbin.ir.x86 import SIZE_NAMES
from vectbin.policy.model import ValueRange


def check_ranges(copy: Copy, ranges: Iterable[ValueRange]) -> None:
    """The flags hold nothing on entry. A valid call takes the same path whatever its arguments are."""
    label, lines = f"ranges_{copy.function:x}", []
    for _, index, width, low, high in (item for item in ranges if item.function == copy.function):
        slot = f"{SIZE_NAMES[width // 8]} ptr [rsp+{stack_offset(index)}]"
        value = general_name(ARGUMENTS[index], width) if index < len(ARGUMENTS) else slot
        for bound, inside in ((high, "jbe"), (low, "jae"))[: 2 if low else 1]:
            lines += [f"cmp {value}, {bound}", f"{inside} 1f", "ud2", "1:"]
    if lines:
        start = copy.lines.index(f"{copy.label}:") + 1
        copy.lines[start:start] = [f"{label}:", "endbr64", *lines]
        copy.marks.insert(0, Mark(label, copy.function, "added", copy.function))
