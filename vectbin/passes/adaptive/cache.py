"""Keep the program's registers in the CPU's while a part runs, and commit them under its predicate.

A register below r8 is always kept in itself, since instructions imply those. The others take any that is free.
"""

from collections.abc import Sequence
from typing import Literal

from vectbin.ir import registers
from vectbin.ir.registers import CARRY, FLAGS, R8, R9, R10, R11, R12, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP
from vectbin.ir.registers import general_name as name
from vectbin.passes.adaptive.graph import TARGET

OF_ROUTINES = (R8, R9, R10, R11, R12)
"""Those that a routine of `stubs/adaptive/` may change."""
LOW = (RBP, RBX, RDI, RSI, RCX, RDX, RAX)
_ALL = (*OF_ROUTINES, *LOW)
_LOOK_AHEAD = 24


def home(location: int) -> str:
    return f"qword ptr [r15 + {8 * (RSP if location == TARGET else location)}]"


class Cache:
    def __init__(self, lines: list[str], uses: Sequence[tuple[int, bool]]) -> None:
        """`uses` has the locations that each step names, and whether it calls a routine."""
        self.put, self._uses = lines.append, uses
        self._position = self._live = self._live_flags = 0
        self._hosts: dict[int, int] = {}
        self._dirty: set[int] = set()
        self._locked: set[int] = set()
        self._vectors: dict[int, bool] = {}
        """Whether each that is loaded has changed."""
        self._in_cpu: Literal["flags", "predicate"] | None = None
        self._kept_in: Literal["KEPT_FLAGS", "HELD_FLAGS", "HELD_NO_CARRY"] | None = "KEPT_FLAGS"
        """Where else the program's flags are."""

    def begin(self, position: int, before: int, after: int) -> None:
        """A step, with the live locations around it."""
        self._position, self._live, self._live_flags = position, before | after, before & FLAGS
        self._locked.clear()

    def host(self, location: int, is_read: bool = True) -> int:
        """The register that holds one of the program's, until the step ends."""
        if location not in self._hosts:
            if location < R8:
                self._vacate(location)
            self._hosts[location] = host = location if location < R8 else self.spare()
            if is_read:
                self.put(f"mov {name(host)}, {home(location)}")
        self._locked.add(self._hosts[location])
        return self._hosts[location]

    def spare(self, among: Sequence[int] = _ALL) -> int:
        """A register that is free until the step ends. It is none that the step names."""
        named = self._uses[self._position][0]
        free = (host for host in among if host not in self._locked and not (host < R8 and named >> host & 1))
        self._vacate(host := max(free, key=self._idle_for))
        self._locked.add(host)
        return host

    def take(self, *hosts: int) -> None:
        """Make these spare. They keep their values for now, if this is the real path."""
        for host in hosts:
            self._vacate(host)
        self._locked.update(hosts)

    def unlock(self, *hosts: int) -> None:
        self._locked.difference_update(hosts)

    def vector(self, number: int, is_read: bool) -> None:
        if number not in self._vectors and is_read:
            self.put(f"movaps xmm{number}, xmmword ptr [r15 + VECTORS + {16 * number}]")
        self._vectors.setdefault(number, False)

    def wrote(self, locations: int, live_after: int) -> None:
        """The step's own instruction has run."""
        self._dirty.update(location for location in self._hosts if locations >> location & 1)
        self._vectors |= {n: True for n in self._vectors if locations & registers.vector_bits(n)}
        self._live_flags = live_after & FLAGS
        if locations & FLAGS:
            self._in_cpu, self._kept_in = "flags", None

    def need_flags(self) -> None:
        if self._live_flags and self._in_cpu != "flags":
            by_carry = self._kept_in == "HELD_NO_CARRY"
            self.put("cmp byte ptr [r15 + HELD_NO_CARRY], 1" if by_carry else f"release_flags {self._kept_in}")
            self._in_cpu = "flags"

    def free_flags(self) -> None:
        """Before added code changes them."""
        if self._live_flags and self._kept_in is None:
            self._kept_in = "HELD_NO_CARRY" if self._live_flags == 1 << CARRY else "HELD_FLAGS"
            by_carry = self._kept_in == "HELD_NO_CARRY"
            self.put("setnc byte ptr [r15 + HELD_NO_CARRY]" if by_carry else "hold_flags HELD_FLAGS")
        self._in_cpu = None

    def test_predicate(self) -> None:
        """Set the zero flag on the real path."""
        if self._in_cpu != "predicate":
            self.free_flags()
            self.put("test r13d, r13d")
            self._in_cpu = "predicate"

    def store(self, place: str, value: int, size: int) -> None:
        """To bytes that are the call's own. As a decoy, it loses the value."""
        old = self.spare() if size < 4 else value
        self.test_predicate()
        if size < 4:
            self.put(f"movzx {name(old, 32)}, {'byte' if size == 1 else 'word'} ptr [{place}]")
            self.put(f"cmovz {name(old, 32)}, {name(value, 32)}")
            self.unlock(old)
        else:
            self.put(f"cmovnz {name(value, 8 * size)}, [{place}]")
        self.put(f"mov [{place}], {name(old, 8 * size)}")

    def flush(self, live: int) -> None:
        """Commit all that is `live`, and keep nothing."""
        self._live, self._live_flags = live, live & FLAGS
        for host in list(self._hosts.values()):
            self._vacate(host)
        changed = [n for n, is_dirty in self._vectors.items() if is_dirty and live & registers.vector_bits(n)]
        spare = next(host for host in _ALL if host not in self._locked)
        for number in changed:
            self.put(f"movaps xmmword ptr [r15 + SCRATCH], xmm{number}")
            for half in (0, 8):
                self.put(f"mov {name(spare)}, qword ptr [r15 + SCRATCH + {half}]")
                self.store(f"r15 + VECTORS + {16 * number + half}", spare, 8)
        if self._live_flags and self._kept_in != "KEPT_FLAGS":
            if self._kept_in != "HELD_FLAGS":
                self.need_flags()
                self.put("hold_flags HELD_FLAGS")
            self._kept_in = "HELD_FLAGS"
            self.put(f"mov {name(spare, 32)}, dword ptr [r15 + HELD_FLAGS]")
            self.store("r15 + KEPT_FLAGS", spare, 4)
        self._vectors.clear()
        self._kept_in = "KEPT_FLAGS"

    def _vacate(self, host: int) -> None:
        for location in [location for location, held in self._hosts.items() if held == host]:
            if location in self._dirty and self._live >> location & 1:
                self.test_predicate()
                self.put(f"cmovnz {name(host)}, {home(location)}")
                self.put(f"mov {home(location)}, {name(host)}")
            self._dirty.discard(location)
            del self._hosts[location]

    def _idle_for(self, host: int) -> tuple[int, bool]:
        """The steps until something else needs it, and whether taking it costs nothing now."""
        held = [location for location, at in self._hosts.items() if at == host and self._live >> location & 1]
        wanted = registers.bits(held) | (host < R8) << host
        coming = self._uses[self._position : self._position + _LOOK_AHEAD]
        clashes = (n for n, (named, calls) in enumerate(coming) if named & wanted or (calls and host >= R8))
        return next(clashes, _LOOK_AHEAD), not held
