"""An object's dummy-slot copy on the stack, and the code that fills it and writes it back.

Two words beside the copy hold its address and the start of the object that it stands for, which is zero while it is
empty. It is filled at the first access that needs it, so a loop that runs no times never touches the object.
"""

from dataclasses import dataclass

from vectbin.analysis.bounds.extents import LINE
from vectbin.analysis.domain.values import Value
from vectbin.codegen.builder import Roles, left_over
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.tags import Tag
from vectbin.ir.registers import RSP
from vectbin.passes.memory.shared_stores import keeping_flags, store_if

MAX_OBJECT = 4096
"""A larger object is rewritten in place, so that a copy fits on the smallest thread stack."""
_UNROLLED = 10


@dataclass(eq=False)
class PaddedCopy:
    place: Value
    """What is known of the object's start."""
    size: int
    slot: int
    pool: Pool
    words: int = 0
    """Where its two words are, from the program's stack pointer."""
    unit: int = 0
    """If others may be using the object, the size of its elements. A second copy then shows which of them changed."""

    @property
    def payload(self) -> int:
        return LINE - self.slot

    @property
    def lines(self) -> int:
        return -(-self.size // self.payload)

    @property
    def bytes(self) -> int:
        return self.lines * LINE * (2 if self.unit else 1)

    @property
    def tags(self) -> list[Tag]:
        """For a stub that writes it back."""
        return ["retry"] if self.unit else []

    @property
    def room(self) -> int:
        """The stack that it takes, with its words and what aligning it may cost."""
        return 16 + self.bytes + LINE

    @property
    def moves(self) -> bool:
        """Whether it may stand for different objects in turn, such as the rows of a matrix."""
        return self.place.place is None

    def start(self, roles: Roles) -> str:
        return f"qword ptr [{roles.assigned.at(RSP, self.words)}]"

    def address(self, roles: Roles) -> str:
        return f"qword ptr [{roles.assigned.at(RSP, self.words + 8)}]"

    def pattern(self, payload: int, slot: int) -> str:
        """A line with one byte in the payload and another in the slot."""
        return self.pool.address(bytes([payload] * self.payload + [slot] * self.slot))

    def set_up(self, roles: Roles) -> list[str]:
        """The second scan cannot follow the rounded address, and so takes all that comes from the copy as secret."""
        copy, line = roles.general("copy"), roles.vector("line")
        return [
            f"mov {self.start(roles)}, 0",
            f"lea {copy}, [{roles.assigned.at(RSP, self.words - self.bytes)}]",
            f"vmovq xmm{line}, {copy}",
            f"vpandq xmm{line}, xmm{line}, qword ptr [{self.pool.number(-LINE, 8)}]{{1to2}}",
            f"vmovq {self.address(roles)}, xmm{line}",
        ]

    def hold(self, roles: Roles, start: str) -> list[str]:
        """Make it stand for the object at the register `start`, if it does not yet. That register is lost."""
        done, copy, line = roles.label(), roles.general("copy"), roles.vector("line")
        roles.counter()
        code = [f"mov rcx, {self.start(roles)}"]
        if self.moves:
            code += ["not rcx", f"lea rcx, [rcx+{start}+1]", f"jump_if_zero {done}", *self.write_back(roles)]
        else:
            code.append(f"jump_unless_zero {done}")

        def one(number: int, count: int = LINE) -> list[str]:
            loaded = load_low(roles, self.pool, line, f"{start}+{number * self.payload}", count)
            return [loaded, *(f"vmovdqa64 zmmword ptr [{copy}+{at}], zmm{line}" for at in self._homes(number))]

        code += [f"mov {self.start(roles)}, {start}", f"mov {copy}, {self.address(roles)}"]
        code += roles.repeat(self._full_lines, _UNROLLED, one, {start: self.payload, copy: LINE})
        code += [text for number, count in self._short_lines() for text in one(number, count)]
        return [*code, f"{done}:"]

    def write_back(self, roles: Roles) -> list[str]:
        """Leave it empty and wiped. Each whole line spills its slot into the object, and the next one mends that."""
        done, start, copy = roles.label(), roles.general("table"), roles.general("copy")
        line, zero = roles.vector("line"), roles.vector("zero")
        roles.counter()

        def one(number: int, count: int = LINE) -> list[str]:
            wipes = [f"vmovdqa64 zmmword ptr [{copy}+{at}], zmm{zero}" for at in self._homes(number)]
            fetch = f"vmovdqa64 zmm{line}, zmmword ptr [{copy}+{number * LINE}]"
            return (
                wipes if self.unit else [fetch, *wipes, f"store_low {start}+{number * self.payload}, {line}, {count}"]
            )

        code = [f"mov rcx, {self.start(roles)}", f"jump_if_zero {done}", f"mov {start}, rcx"]
        code += [f"mov {copy}, {self.address(roles)}", f"vpxord xmm{zero}, xmm{zero}, xmm{zero}"]
        code += self._swap_changes(roles, start, copy) if self.unit else []
        code += roles.repeat(self._full_lines, _UNROLLED, one, {start: self.payload, copy: LINE})
        code += [text for number, count in self._short_lines() for text in one(number, count)]
        return [*code, f"mov {self.start(roles)}, 0", f"{done}:"]

    def skip_slots(self, roles: Roles, offsets: int, unit: int) -> str:
        inverse = self.pool.lanes([-(-(1 << 16) // (self.payload // self.slot))] * 16)
        return f"skip_slots {offsets}, {roles.vector('line')}, {(self.slot // unit).bit_length() - 1}, {inverse}"

    def _homes(self, number: int) -> range:
        """The offsets of a line in the copy, and in the second one if there is one."""
        return range(number * LINE, self.bytes, self.lines * LINE)

    def _swap_changes(self, roles: Roles, start: str, copy: str) -> list[str]:
        """The first word has been read, so the flags can wait there. `copy` goes round, and is then set again."""
        index, changed, top, within = roles.general("index"), roles.general("changed"), roles.label(), roles.label()
        lines = [f"mov {index}, 0", f"{top}:", f"mov {changed}, [{copy}]", f"xor {changed}, [{copy}+{self.bytes // 2}]"]
        lines += [f"shl {changed}, {64 - 8 * self.unit}"] * (self.unit < 8)
        lines += [store_if(roles, f"{start}+{index}", self.unit, copy, changed), f"add {copy}, {self.unit}"]
        lines += [f"lea rcx, [{copy}+{self.slot}]", f"test cl, {LINE - 1}", f"jnz {within}", f"mov {copy}, rcx"]
        lines += [f"{within}:", f"add {index}, {self.unit}", f"cmp {index}, {self.size - self.unit}", f"jbe {top}"]
        lines = keeping_flags(lines, roles.assigned.at(RSP, self.words))
        return [*lines, f"mov {copy}, {self.address(roles)}"]

    @property
    def _full_lines(self) -> int:
        """Those that start at least 64 bytes before the object's end."""
        return max((self.size - LINE) // self.payload + 1, 0)

    def _short_lines(self) -> list[tuple[int, int]]:
        """The others, as their distance from where `Roles.repeat` stops and their bytes of data."""
        skipped = self._full_lines - left_over(self._full_lines, _UNROLLED)
        numbers = range(self._full_lines, self.lines)
        return [(number - skipped, min(self.size - number * self.payload, self.payload)) for number in numbers]


@dataclass(frozen=True)
class View:
    """A site's reach, as a part of a copy."""

    shadow: PaddedCopy
    bias: int
    """How far into the object the reach starts."""

    def keeps_whole(self, step: int, size: int) -> bool:
        """Whether no slot can come between the bytes of an element."""
        return self.shadow.slot % size == 0 and (step | self.bias) % size == 0

    def locate(self, roles: Roles, offsets: int, unit: int, table: str) -> list[str]:
        """Turn offsets in the reach into offsets in the copy, and point the register `table` to that."""
        shadow = self.shadow
        biased = [f"all_lanes vpaddd, {offsets}, {shadow.pool.number(self.bias // unit)}"] if self.bias else []
        return [*biased, shadow.skip_slots(roles, offsets, unit), f"mov {table}, {shadow.address(roles)}"]


def load_low(roles: Roles, pool: Pool, line: int, address: str, count: int) -> str:
    mask = f"{roles.mask('tail')}, {pool.number((1 << count) - 1, 8)}" if count < LINE else "0, 0"
    return f"load_low {line}, {address}, {count}, {mask}"
