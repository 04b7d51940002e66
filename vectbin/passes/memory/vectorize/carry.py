"""Keep a loop's state in a vector from one round to the next.

The first batch of a tree cuts its indices from words that the tree starts with. If every block that leads there
computes that part of the indices in a fixed register, the words need not pass through scalar code on the way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vectbin.ir.function import Block
from vectbin.passes.memory.vectorize import words, xor_forms
from vectbin.passes.memory.vectorize.batch import SumBatch
from vectbin.passes.memory.vectorize.flow import Tree
from vectbin.passes.memory.vectorize.held import HeldForms
from vectbin.passes.memory.vectorize.words import Word
from vectbin.passes.memory.vectorize.xor_forms import Form


@dataclass
class Carry:
    lanes: list[Form]
    """As forms of the words that the tree starts with."""
    cares: list[int]
    sources: dict[Block, list[Form]]
    """The same lanes, as each block that leads to the tree has them at its end."""

    def lane_for(self, form: Form, care: int, preferred: int) -> int | None:
        """A lane that has all that `form` takes from those words."""
        wanted = _entered(form)
        found = [n for n, lane in enumerate(self.lanes) if wanted and lane == wanted and not care & ~self.cares[n]]
        return preferred if preferred in found else min(found, default=None)


def find_carry(batches: Sequence[SumBatch], leading: Mapping[Block, Tree]) -> Carry | None:
    """For a tree with these batches. None if there is nothing to gain, or if some block cannot do its part."""
    looping = {step.block for block, tree in leading.items() for step in tree.steps[block][-1].backwards()}
    first = [batch for batch in batches if batch.level == 1]
    if not first:
        return None
    batch = max(first, key=lambda batch: (batch.step.block in looping, len(batch.indices)))
    lanes, sources = [_entered(index) for index in batch.indices], {}
    for block, tree in leading.items():
        held = {word: _at_end(word, tree.ends[block]) for word in xor_forms.owners(*lanes)}
        meanings = {(w, n): xor_forms.shifted(f, -32 * n, 32) for w, f in held.items() if f is not None for n in (0, 1)}
        if None in held.values():
            return None
        sources[block] = [xor_forms.substituted(lane, meanings.__getitem__) for lane in lanes]
        if any(word.since > tree.steps[block][-1].time for word in xor_forms.owners(*sources[block])):
            return None
    gains = any(words.is_computed(word) for source in sources.values() for word in xor_forms.owners(*source))
    return Carry(lanes, batch.cares, sources) if gains else None


def _entered(form: Form) -> Form:
    return xor_forms.only(form, lambda word: word is not None and word.entered is not None)


def _at_end(word: Word, held: HeldForms) -> Form | None:
    assert word.entered is not None
    return held.registers[word.entered] if isinstance(word.entered, int) else held.read(word.entered, word.width // 8)
