"""The paths that end in a C++ throw or a Rust panic, and the checks that lead to them."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from vectbin.cfg.recover import THROWING, Program
from vectbin.ir.function import Block, Callee, CallResult, Function
from vectbin.support.graphs import walk

_RUST = re.compile(rb"/rustc/[0-9a-f]{40}/|rustc version ")
"""Its standard library names its own sources in panic messages, so this survives `strip`."""


class Checks(NamedTuple):
    """By the address of each block."""

    failing: dict[int, int]
    """For a branch with an arm that can only throw, that arm."""
    behind: dict[int, list[int]]
    """For a block that runs only after one of those has failed, which may have."""


class Throws:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.checks, self._always_throws = cache(self._checks), cache(self._only_throws)

    def is_panic(self, address: int | None) -> bool:
        """Whether a function starts a panic. Rust links the code that prints and unwinds into every file."""
        return address is not None and self._is_rust(address) and self._always_throws(address)

    def only_in_panics(self, functions: set[int], entered: Iterable[int]) -> set[int]:
        """Those among `functions` that only a panic leads to, if the file is `entered` at no others that one does."""
        if not any(map(self._is_rust, functions)):
            return set()
        panics = list(filter(self.is_panic, self._program.xrefs.starts))
        runtime, stops = set(walk(panics, self._mentioned)), set(panics)
        others = walk([*entered, *(functions - runtime)], lambda at: () if at in stops else self._mentioned(at))
        return functions & runtime - (set(others) - stops)

    def _checks(self, function: Function) -> Checks:
        blocks, predecessors = function.blocks, function.structure.predecessors
        throwing = [at for at, block in blocks.items() if not block.successors and self._throws(block)]
        if not throwing:
            return Checks({}, {})

        def earlier(to: int) -> Iterator[int]:
            return (at for at in predecessors[to] if to in blocks[at].successors)

        ends = [at for at, block in blocks.items() if block.may_exit and at not in throwing]
        doomed = set(walk(throwing, earlier)) - set(walk([*ends, *function.structure.endless], earlier))
        forks = (block for at, block in blocks.items() if at not in doomed and len(set(block.successors)) == 2)
        failing = {block.address: arm for block in forks for arm in block.successors if arm in doomed}
        passing = set(walk([function.address], lambda at: (to for to in blocks[at].edges if failing.get(at) != to)))
        behind = defaultdict(list)
        for check, arm in failing.items():
            for at in set(walk([arm], lambda at: doomed.intersection(blocks[at].edges))) - passing:
                behind[at].append(check)
        return Checks(failing, dict(behind))

    def _throws(self, block: Block) -> bool:
        callee = block.callee or Callee()
        if block.outcome is not CallResult.LEAVES:
            return False
        return self._always_throws(callee.address) if callee.address else bool(THROWING.fullmatch(callee.name or ""))

    def _only_throws(self, address: int) -> bool:
        """Whether a function ends in no other way than by a throw or an abort, as `exit` or a server's loop would."""
        if self._program.function(address).outcome is not CallResult.LEAVES:
            return False
        for function in map(self._program.function, walk([address], self._last_callees)):
            names = (block.callee.name for block in _last_calls(function) if block.callee)
            if function.structure.endless or not all(THROWING.fullmatch(name) for name in names if name):
                return False
            if function.outcome is CallResult.RETURNS and not self._is_rust(address):
                return False  # it only seems to leave, and may do anything
        return self._is_rust(address) or any(map(self._names_a_throw, walk([address], self._last_callees)))

    def _last_callees(self, address: int) -> Iterator[int]:
        calls = _last_calls(self._program.function(address))
        return (block.callee.address for block in calls if block.callee and block.callee.address)

    def _names_a_throw(self, address: int) -> bool:
        return any(block.callee and block.callee.name for block in _last_calls(self._program.function(address)))

    def _is_rust(self, address: int) -> bool:
        return id(self._program.image.file_at(address)) in self._rust_files

    @cached_property
    def _rust_files(self) -> set[int]:
        return {id(file) for file in self._program.image.files if b"rustc" in file.data and _RUST.search(file.data)}

    def _mentioned(self, address: int) -> Iterator[int]:
        """What a function calls or names, or what the data at an address points to. It may say too much."""
        program = self._program
        if program.xrefs.is_code(address):
            yield from self._mentions.get(program.xrefs.start_before(address) or address, ())
            return
        first = bisect_right(self._named, address)
        end = self._named[first] if first < len(self._named) else program.data_objects.section_at(address).stop
        slots = self._slots[bisect_left(self._slots, address) : bisect_left(self._slots, end)]
        yield from (target for slot in slots if (target := program.image.relocations[slot].target))

    @cached_property
    def _mentions(self) -> dict[int | None, set[int]]:
        xrefs, found = self._program.xrefs, defaultdict[int | None, set[int]](set)
        for target, sources in (*xrefs.calls.items(), *xrefs.jumps.items(), *xrefs.namers.items()):
            for source in sources:
                found[xrefs.start_before(source)].add(target)
        return found

    @cached_property
    def _named(self) -> list[int]:
        return sorted(self._program.xrefs.namers.keys() | self._program.xrefs.stored)

    @cached_property
    def _slots(self) -> list[int]:
        return sorted(self._program.image.relocations)


def _last_calls(function: Function) -> Iterator[Block]:
    return (block for block in function.blocks.values() if block.outcome is CallResult.LEAVES)
