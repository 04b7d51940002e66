"""One function on its way through the passes, and what they need to know of the CPU that it is for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.contracts import Signature
from vectbin.analysis.interp.transfer import Channel
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand
from vectbin.codegen.outcomes import Leak, Outcome
from vectbin.codegen.reasons import Refusal
from vectbin.codegen.rewritten import Clone, Rewritten
from vectbin.codegen.stub import Stub
from vectbin.ir.contract import Contract
from vectbin.ir.instruction import Operation
from vectbin.options import Options
from vectbin.passes.linearize.grants import Grants
from vectbin.passes.linearize.plan import RegionPlan
from vectbin.passes.memory.run_time.masks import MaskedLoads
from vectbin.support import cpu


class Target(Protocol):
    """An instruction set to harden for. `targets.py` has them all."""

    @property
    def name(self) -> cpu.TargetName: ...

    @property
    def title(self) -> str:
        """What a message calls it."""

    @property
    def vector_bits(self) -> int:
        """The width of its vector registers. With 512 come the masks and 16 further registers."""

    @property
    def features(self) -> tuple[int, ...]:
        """What the start-up check shows the CPU to have, as iced numbers them."""

    @property
    def macros(self) -> tuple[str, ...]:
        """The folders of `stubs/` that its code may use."""

    def lower_accesses(self, unit: "Unit") -> dict[int, Outcome]:
        """Add a sweep for each pending load and store, and return what became of it."""

    def decoy_load(self, unit: "Unit", operation: Operation, address: Value) -> Stub:
        """Fetch a load's operand to the region's stage, on the real path only. Raises Refusal."""

    def decoy_room(self, unit: "Unit") -> int:
        """The bytes that a region must set aside for that."""

    def row_builder(self, unit: "Unit", live: int) -> Builder | None:
        """One for `row_masks`, if the function can have masked loads."""

    def row_masks(self, unit: "Unit", code: Builder, more: Operand, window: Operand) -> MaskedLoads:
        """Fetch a vector to the address `window`. The dword at `more` has how many of its bytes count, less one."""


class Clones(Protocol):
    """`clones/compile.py` makes them."""

    def contract(self, function: int) -> Contract | Refusal: ...

    def clone(self, function: int, signature: Signature, grants: Grants, target: Target) -> Clone | Refusal:
        """Of a function that has a contract."""


@dataclass
class Unit:
    rewritten: Rewritten
    extents: Extents
    options: Options
    target: Target
    leaks: Sequence[Leak]
    contexts: Contexts
    plans: Sequence[RegionPlan] = ()
    """Of the regions that the function has clones of."""
    clones: Clones | None = None
    outcomes: dict[Leak, Outcome] = field(default_factory=dict)

    def pending(self, *channels: Channel) -> list[int]:
        """The addresses of the leaks that no pass has taken up yet."""
        return list(dict.fromkeys(leak[0] for leak in self.leaks if leak[1] in channels and leak not in self.outcomes))


def attempt_each(sites: Iterable[int], harden: Callable[[int], Outcome | None]) -> dict[int, Outcome]:
    """The outcome of each site that `harden` takes up or refuses."""
    outcomes: dict[int, Outcome] = {}
    for address in sites:
        try:
            if outcome := harden(address):
                outcomes[address] = outcome
        except Refusal as refusal:
            outcomes[address] = refusal
    return outcomes
