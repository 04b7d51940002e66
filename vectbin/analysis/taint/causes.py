"""The root cause of a finding: the entry point's input that makes it secret, and how much that input matters.

This only orders a report. No site, and no status, depends on it.
"""

from functools import cache
from typing import NamedTuple

from vectbin.analysis.domain.labels import Source, either
from vectbin.analysis.domain.memory import SMALLEST_FIELD
from vectbin.analysis.domain.place_names import argument_root, by_value
from vectbin.analysis.domain.roots import GLOBALS, Root
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.models import streams
from vectbin.analysis.taint.entry_points import is_inferred
from vectbin.analysis.taint.evidence import claims_of
from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.analysis.taint.layouts import IN_MEMORY, LARGE, OPEN_ENDED
from vectbin.analysis.taint.witness import input_name
from vectbin.results.model import CONCERNS, Concern


class Cause(NamedTuple):
    name: str
    concern: Concern


class Causes:
    def __init__(self, analysis: Analysis) -> None:
        self._secrets, self._summarizer = analysis.secrets, analysis.summarizer
        self._origin, self._concern, self._cause = cache(self._trace), cache(self._judge), cache(self._name)
        self._claims, self._keys = cache(claims_of), cache(self._key_objects)

    def worst(self, summary: Summary, labels: int) -> Concern | None:
        """Among some secret labels of an entry point."""
        concerns = (self._concern(summary, bit) for bit, _ in summary.labels.among(labels))
        return min(concerns, key=CONCERNS.index, default=None)

    def gravest_witness(self, finding: Finding) -> tuple[Summary, int] | None:
        """Its own, unless a secret of greater concern gets there too."""
        if finding.witness is None or finding.channel == "unanalysed":
            return finding.witness
        summary, first = finding.witness
        observed = self._secrets.observed(summary).get((finding.address, finding.channel), 0)
        shown = either(observed) & self._secrets.labels[summary]
        bits = (first, *(bit for bit, _ in summary.labels.among(shown)))
        return summary, min(bits, key=lambda bit: CONCERNS.index(self._concern(*self._origin(summary, bit))))

    def of(self, finding: Finding) -> Cause | None:
        """None if it was not traced."""
        if finding.witness is None or finding.channel == "unanalysed":
            return None
        return self._cause(*self._origin(*finding.witness))

    def _name(self, summary: Summary, bit: int) -> Cause:
        """The data in one object is one cause, and each count beside it another."""
        source = summary.labels.source(bit)
        if self._is_data(summary, bit):
            shown = summary.labels.among(self._secrets.entries.get(summary, 0) & summary.relevant | bit)
            alike = [x for other, x in shown if x.root == source.root and self._is_data(summary, other)]
            start, stop = max(min(x.start for x in alike), 0), max(1, *(x.stop for x in alike))
            source = Source("span", source.root, start, stop)
        return Cause(input_name(self._secrets, summary, bit, source), self._concern(summary, bit))

    def _is_data(self, summary: Summary, bit: int) -> bool:
        source = summary.labels.source(bit)
        is_in_object = source.kind in IN_MEMORY and argument_root(source.root) is not None
        return is_in_object and self._concern(summary, bit) != "bookkeeping"

    def _trace(self, summary: Summary, bit: int) -> tuple[Summary, int]:
        """As far back as a label stands for the secret. The readers of a handle may also be its writers."""
        seen = set()
        while (summary, bit) not in seen and (passed := self._secrets.came_by.get((summary, bit))) and not passed.lent:
            seen.add((summary, bit))
            summary, bit = passed.caller, passed.bit
        return summary, bit

    def _judge(self, summary: Summary, bit: int) -> Concern:
        source, uses = summary.labels.source(bit), summary.uses
        if source.kind == "unknown" or (source.kind == "stream" and source.start == streams.UNKNOWN_CODE):
            return "not followed"
        if source.kind == "stream":
            is_made = source.start in (streams.MADE, streams.NAMED) and source.root.key not in streams.ENVIRONMENT
            return "key material" if is_made or bit & uses.mixed else "data"
        if not is_inferred(self._summarizer.program, self._summarizer.policy, summary.function.address):
            return "key material"  # the user named it
        claims, is_value = self._claims(summary), by_value(source) is not None
        is_word = is_value or source.stop - source.start >= SMALLEST_FIELD
        if bit & (claims.pointers | claims.lengths & uses.lengths) or (is_word and bit & claims.modes):
            return "bookkeeping"
        if is_value or source.root == GLOBALS or source.kind == "register":
            return "key material" if bit & uses.mixed and not bit & uses.lengths else "data"
        return "key material" if source.root in self._keys(summary) else "data"

    def _key_objects(self, summary: Summary) -> set[Root]:
        """Those whose bytes are mixed as a cipher does, or fill a state that is larger than any block."""
        labels, claims = summary.uses.mixed & ~summary.uses.lengths, self._claims(summary)
        for root, start, stop, value in summary.stores():
            if argument_root(root) and LARGE < stop - start < OPEN_ENDED:
                labels |= either(value.labels)
            elif argument_root(root) and stop - start > LARGE and not claims.lengths & claims.values:
                # With no length to go by, a loop over a few bytes that it looks up expands them.
                fields = summary.labels.where(lambda source: source.kind == "field")
                labels |= either(value.labels) & summary.uses.table_index & fields
        return {source.root for _, source in summary.labels.among(labels) if source.kind in IN_MEMORY}
