"""A function with the changes that the passes have made to it. Emission lays it out as a copy."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

from vectbin.cfg.recover import Program
from vectbin.cfg.returned_flags import handed_flags, returned_flags
from vectbin.codegen.linearized import LinearizedRegion
from vectbin.codegen.outcomes import Assumed, Outcome, SiteKey
from vectbin.codegen.outer_frame import OuterFrame
from vectbin.codegen.stack_scope import StackScope
from vectbin.codegen.stub import Stub
from vectbin.elf.bindings import Binding
from vectbin.ir import clone_ids, registers
from vectbin.ir.function import Function
from vectbin.ir.liveness import live_before
from vectbin.support.graphs import walk


@dataclass
class Rewritten:
    """A function and the changes to make in its copy, by the address of the instruction concerned."""

    function: Function
    live: dict[int, int]
    free: int
    """AVX-512 registers that neither the function nor its callers use."""
    before: dict[int, list[Stub]] = field(default_factory=dict)
    instead: dict[int, Stub] = field(default_factory=dict)
    on_edges: dict[tuple[int, int], list[Stub]] = field(default_factory=dict)
    """Code for the way from one block to another. The first is in no stack scope, and passes on no vector."""
    predicated: frozenset[int] = frozenset()
    """The blocks that also run on decoy paths. Their stubs are given a predicate."""
    regions: dict[int, LinearizedRegion | None] = field(default_factory=dict)
    """Code that takes the place of a block and of its region, or None for a block that is no longer reached."""
    scopes: list[StackScope] = field(default_factory=list)
    room: int = 0
    """The bytes that each region sets aside for its stubs, where they have no registers of their own."""
    around: dict[int, tuple[Stub, Stub]] = field(default_factory=dict)
    """By a region's entry: the stubs that borrow vector registers for all of it, and that give them back."""
    flushes: int = 0
    """How many copies its stubs have of the code that makes a loop's batch of stores."""
    passing: int = 0
    """The upper halves that a region must keep at full width, since the function does not show how wide they are."""
    imports: dict[str, Binding] = field(default_factory=dict)
    """The variables through which its stubs call imports, by label."""
    outer_frame: OuterFrame | None = None
    lengths: set[Hashable] = field(default_factory=set)
    """The definitions of the public values that stubs compute extents from. No decoy may mask the load of one."""
    trip_counts: dict[int, Stub] = field(default_factory=dict)
    """The stubs that compute the bounds of loops in regions, by each loop's head."""
    clones: "dict[int, Clone]" = field(default_factory=dict)
    """What each call in a region leads to, unless it has a stand-in."""
    number: int = 0
    """For a clone, what tells it from the function's other copies."""

    @property
    def key(self) -> int:
        return clone_ids.key(self.function.address, self.number)

    def clones_below(self) -> "list[Clone]":
        """Those that it calls, and theirs, once each."""
        return list(walk(self.clones.values(), lambda clone: clone.rewritten.clones.values()))

    @classmethod
    def of(cls, program: Program, function: Function) -> "Rewritten":
        """With no change yet."""
        xrefs, address = program.xrefs, clone_ids.address_of(function.address)
        flags = returned_flags(xrefs, address), handed_flags(xrefs, function)
        live = live_before(function, xrefs.wide_state_kept_for(address), *flags)
        return cls(function, live, registers.AVX512_ONLY & ~reduce(or_, set(live.values()), 0))

    def fresh(self, has_avx512: bool) -> "Rewritten":
        """The same with no stub yet, for one target."""
        regions = dict.fromkeys(self.regions)
        free = self.free * has_avx512
        return replace(
            self,
            free=free,
            before={},
            instead={},
            on_edges={},
            regions=regions,
            scopes=[],
            room=0,
            around={},
            flushes=0,
            imports={},
            outer_frame=None,
            lengths=set(),
            trip_counts={},
            clones={},
        )


@dataclass(frozen=True, eq=False)
class Clone:
    """A callee that runs under its caller's predicate."""

    rewritten: Rewritten
    outcomes: list[tuple[SiteKey, Outcome]]
    """Of its sites, and those of the functions inlined in it."""
    assumed: tuple[Assumed, ...]
    """What its decoys rest on."""
    slots: dict[Binding, int]
    """Its callers must check that each is bound to the function that was inlined or cloned for it."""

    @property
    def stack(self) -> int:
        """The bytes that a call of it may take."""
        return 8 + max(region.stack for region in self.rewritten.regions.values() if region)
