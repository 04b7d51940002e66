"""What a callee's contract means at one call."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from vectbin.analysis.domain import values
from vectbin.analysis.domain.cells import EMPTY, Cell, Contents
from vectbin.analysis.domain.labels import Source, either, indirect, union
from vectbin.analysis.domain.state import AbstractMachine, State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interproc.summary import Summary
from vectbin.ir.contract import ArgumentBytes, Contract

PREDICATE = Source("stream", stop=-1)
"""Whether a clone is called as a decoy. No summary has this label, so it is secret."""
Signature = frozenset[Source]
"""The inputs of a clone that depend on a predicate, although they are public in the original."""
SecretLabels = Mapping[Summary, int]
"""For each summary of one function."""


class Touched(NamedTuple):
    address: Value
    size: int
    writes: bool


def touched(machine: AbstractMachine, state: State, accesses: Iterable[ArgumentBytes]) -> Iterator[Touched]:
    """`state` is the caller's, before the call."""
    for register, start, stop, writes in accesses:
        address = values.apply("add", machine.get(state, register), values.constant(start % (1 << 64)))
        yield Touched(address, stop - start, writes)


def pointers_of(contract: Contract) -> set[Source]:
    return {Source("register", start=access.register) for access in contract.may}


def passed_on(secrets: SecretLabels, at: int, callee: int) -> SecretLabels:
    """What one call passes, as opposed to all the calls of its callee."""
    found: dict[Summary, int] = {}
    for summary, secret in secrets.items():
        for call in (x for x in summary.all_calls if (x.address, x.callee.function.address) == (at, callee)):
            passed = union(bit for bit, mine in call.passed.items() if either(mine) & secret)
            found[call.callee] = found.get(call.callee, 0) | passed
    return found


def has_secret_pointer(contract: Contract, secrets: SecretLabels) -> bool:
    return any(x.labels.existing(source) & secrets[x] for x in secrets for source in pointers_of(contract))


def under_predicate(machine: AbstractMachine, before: State, after: State) -> State:
    """A decoy stores nothing and may load zeros, so all that the call of a clone changes depends on its predicate."""
    label = indirect(machine.memory.labels.of(PREDICATE))
    changed = (x for x, value in after.registers.items() if not value.place and value != machine.get(before, x))
    objects = {root: _marked(new, before.objects.get(root, EMPTY), label) for root, new in after.objects.items()}
    return State(after.registers | {x: after.registers[x].tainted(label) for x in changed}, objects)


def _marked(new: Contents, old: Contents, label: int) -> Contents:
    def cell(found: Cell) -> Cell:
        is_same = found in old.cells(found.start, found.stop)
        return found if is_same else found._replace(value=found.value.tainted(label))

    if new is old:
        return new
    updates = {
        key: update if old.weak_updates.get(key) == update else update._replace(value=update.value.tainted(label))
        for key, update in new.weak_updates.items()
    }
    return Contents(new.changed(cell).words, updates)
