"""Run a function again, for the facts that rewriting it needs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Set
from copy import copy

from vectbin.analysis.bounds.set_up import SetUp
from vectbin.analysis.bounds.terms import AnalysisRuns
from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import Labels, Source, either, union
from vectbin.analysis.domain.memory import Memory
from vectbin.analysis.domain.roots import NUMBER
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.contracts import PREDICATE, SecretLabels, Signature
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.analysis.interp.transfer import Channel
from vectbin.analysis.interproc.summary import ArgumentFacts, Obstacle, Summary
from vectbin.analysis.taint.findings import Analysis
from vectbin.ir.function import Function
from vectbin.ir.registers import ARGUMENTS
from vectbin.policy.limits import Limits, is_large, unexercised

_MAX_CALLER_DEPTH = 4


class Contexts:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.program, self.limits = analysis, analysis.summarizer.program, analysis.summarizer.limits
        self._set_up = SetUp(analysis.summarizer, analysis.entries) if self.limits.asks_writers else None
        self._signature: Signature = frozenset()
        self._public: frozenset[Source] = frozenset()
        self._summaries: dict[int, list[Summary]] = defaultdict(list)
        for summary in analysis.secrets.labels:
            self._summaries[summary.function.address].append(summary)
        leaks: dict[int, set[Channel]] = {at: {"branch"} for at in analysis.dead_checks}
        for finding in analysis.findings:
            leaks.setdefault(finding.address, set()).add(finding.channel)
        self.leaks: Mapping[int, Set[Channel]] = leaks
        self._unexercised = set[int]()
        if analysis.exercised is not None and is_large(self.program.image):
            run = {finding.function for finding in analysis.findings if finding.address in analysis.exercised}
            self._unexercised = {finding.function for finding in analysis.findings} - run

    def of(self, function: int) -> "Contexts":
        """With the limits that hold for a function."""
        summarizer = self.analysis.summarizer
        if function in self._unexercised:
            return self.within(unexercised(self.limits))
        if (limits := summarizer.limits_for(function)) == self.limits:
            return self
        its = self.within(limits)
        its._set_up = self._set_up or SetUp(summarizer, self.analysis.entries)
        return its

    def within(self, limits: Limits) -> "Contexts":
        other = copy(self)
        other.limits = limits
        return other

    def reading(self, labels: Mapping[Summary, int], leaks: Mapping[int, Set[Channel]]) -> "Contexts":
        """One that knows what is secret only from these, which stand for its own."""
        other, old = copy(self), self.analysis
        other.analysis = Analysis(old.summarizer, old.entries, {}, old.secrets.only(labels), [])
        other.leaks, other._unexercised = leaks, set()
        return other

    def for_clone(self, signature: Signature, pointers: Iterable[Source]) -> "Contexts":
        """Its callers show the `pointers` to be public, unless they are in the `signature`."""
        other = copy(self)
        other._signature, other._public = signature, frozenset(pointers)
        return other

    def secrets_in(self, function: int) -> SecretLabels:
        """With nothing secret in any of its summaries, it has one of them."""
        labels, every = self.analysis.secrets.labels, self._summaries[function]
        found = [summary for summary in every if labels[summary]] or every[:1]
        return {x: labels[x] & ~either(union(map(x.labels.existing, self._public))) for x in found}

    def by_predicates(self, run: Interpreter) -> int:
        """The labels of a run that are secret only because of predicates."""
        return either(union(map(run.machine.memory.labels.existing, (PREDICATE, *self._signature))))

    def views(self, function: int) -> AnalysisRuns:
        """Raises OverBudget."""
        return self.views_beside(self._run(function, (), strict=True))

    def views_beside(self, strict: Interpreter, decided: Collection[int] = ()) -> AnalysisRuns:
        """The same for the function of a strict run, which may have been changed. Raises OverBudget.

        What the loads at `decided` find depends on a predicate.
        """
        function = strict.function
        tainted = [self._tainted(*pair, function, decided) for pair in self.secrets_in(function.address).items()]
        seeds = self._seeds(function.address)
        return AnalysisRuns(strict, self._rerun(function, seeds) if seeds else tainted[0][0], tainted, self._set_up)

    def leaks_at(self, address: int) -> Set[Channel]:
        """How an instruction depends on secrets, in any function that has it."""
        return self.leaks.get(address, frozenset())

    def is_analysed(self, function: int) -> bool:
        return bool(self._summaries[function])

    def meets_secrets(self, function: int) -> bool:
        return any(self.analysis.secrets.labels[summary] for summary in self._summaries[function])

    def work(self, function: int) -> int:
        """The steps that it takes to run a function in all its contexts."""
        return sum(summary.work for summary in self._summaries[function])

    def assumes(self, function: int, rule: str) -> bool:
        return any(guess.rule == rule for summary in self._summaries[function] for guess in summary.assumptions)

    def callees(self, function: int, at: int) -> set[int]:
        """The file's functions that a call was found to reach."""
        calls = (call for summary in self._summaries[function] for call in summary.all_calls)
        return {call.callee.function.address for call in calls if call.address == at}

    def reaches_import(self, function: int, at: int) -> bool:
        """Whether a call through a pointer may be one of an import."""
        notes = (summary.notes.get(at) for summary in self._summaries[function])
        return any(note is None or note.obstacle is Obstacle.IMPORT for note in notes)

    def _rerun(self, function: Function, seeds: ArgumentFacts, decided: Collection[int] = ()) -> Interpreter:
        summarizer = self.analysis.summarizer
        if function is summarizer.program.function(function.address):
            return summarizer.kept_runs.get((function.address, seeds)) or self._run(function.address, seeds)
        run = Interpreter(function, Memory(summarizer.constants, Labels()), summarizer, seeds)
        memory = run.machine.memory
        memory.input_loads |= {at: memory.labels.of(PREDICATE) for at in decided}
        run.run()
        return run

    def _tainted(
        self, summary: Summary, secret: int, function: Function, decided: Collection[int]
    ) -> tuple[Interpreter, int]:
        """A run like the one that was summarised, and which of its labels are secret."""
        run = self._rerun(function, summary.facts, decided)
        old = summary.labels
        sources = enumerate(run.machine.memory.labels.sources)
        # An input that the summary lacks is taken as secret; the second scan checks the result either way.
        public = (n for n, source in sources if (bit := old.existing(source)) and not either(old.settled(bit)) & secret)
        return run, ~sum(1 << 2 * number for number in public) | self.by_predicates(run)

    def _run(self, function: int, seeds: ArgumentFacts, strict: bool = False) -> Interpreter:
        return self.analysis.summarizer.interpret(function, seeds, strict)[0]

    def _seeds(self, function: int) -> ArgumentFacts:
        """What the analysed calls pass in each argument register, where that is a number or an address in the file."""
        known = ((location, self._passed(function, location, _MAX_CALLER_DEPTH)) for location in ARGUMENTS)
        return tuple((location, value) for location, value in known if value is not None)

    def _passed(self, function: int, location: int, depth: int) -> Value | None:
        calls = self.analysis.secrets.callers.get(function)
        if not calls or not depth or function in self.analysis.entries:
            return None
        joined = None
        for caller, call in calls:
            value: Value | None = call.arguments[ARGUMENTS.index(location)]
            assert value is not None
            forwarded = value.vn and value.vn.definition[0] is None and value.vn.definition[1] in ARGUMENTS
            if value.vn and forwarded and not value.vn.delta:
                inherited = self._passed(caller.function.address, value.vn.definition[1], depth - 1)  # type: ignore[arg-type]
                if inherited is not None and value.vn.width < 64:
                    inherited = values.zero_extend(values.truncate(inherited, value.vn.width), 64)
                value = inherited or value
            if not value.parts or not all(_is_portable(*part) for part in value.parts):
                return None
            joined = value if joined is None else values.join(joined, value)
        return joined and Value(0, 64, joined.parts, None, joined.low and joined.low._replace(vn=None, low=None))


def _is_portable(root: roots.Root, reach: Range) -> bool:
    """Whether it means the same in the callee."""
    return root is NUMBER or (root.in_file and roots.is_bounded(reach))
