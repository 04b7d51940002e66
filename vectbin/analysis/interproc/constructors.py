"""Constructors that choose among implementations, by the CPU and the environment, and set function pointers to them."""

from vectbin.analysis.domain.cells import EMPTY
from vectbin.analysis.domain.labels import Source, direct, either
from vectbin.analysis.domain.memory import Memory
from vectbin.analysis.domain.roots import GLOBALS, Kind
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.models.streams import ENVIRONMENT
from vectbin.cfg.recover import Program
from vectbin.elf.image import Image
from vectbin.policy.model import Policy


def configuration(state: State, memory: Memory, policy: Policy) -> list[Source]:
    """The environment, if all that a constructor leaves of it is a choice among the file's functions."""
    labels = memory.labels
    read = labels.where(lambda source: source.kind == "stream" and source.root.key in ENVIRONMENT)
    # The text itself is an object that the import hands out, and that is lost unless a variable points to it.
    left = [value for root, _, _, value in state.stores() if root.kind is not Kind.HEAP]
    kept = [value for value in left if either(labels.settled(value.labels)) & read]
    pointers = (root for value in left for root, _ in value.pointers)
    are_choices = all(_may_be_code(memory.image, value) and not direct(value.labels) & read for value in kept)
    if policy.imports or not (kept and are_choices) or any(root.kind is Kind.HEAP for root in pointers):
        return []
    return [source for _, source in labels.among(read)]


def chosen_at_load(program: Program, summary: Summary) -> set[int]:
    """The function pointers that only this constructor sets, and by no input.

    A stub may run it again, even under a secret branch. It then stores what is there already.
    """
    address, xrefs, found = summary.function.address, program.xrefs, set[int]()
    cells = summary.exit.objects.get(GLOBALS, EMPTY).all_cells() if address in program.image.initializers else ()
    for start, stop, value, *_ in cells:
        writers = {xrefs.start_before(at) for at in xrefs.writers.get(start, ())}
        inputs = either(value.labels) & ~summary.labels.existing(Source("field", GLOBALS, start, stop))
        if writers == {address} and not inputs and _may_be_code(program.image, value):
            found.add(start)
    return found


def _may_be_code(image: Image, value: Value) -> bool:
    return any(root.in_file and image.in_code(root.key) for root, _ in value.pointers)
