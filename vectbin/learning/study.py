"""Analyse what the runs have reached, until that accounts for all that they showed, and give the facts.

The analysis may in turn know of secrets that the runs could not see. Then they are repeated with those.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.scans import summarizer_for
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.interproc.summary import Obstacle, Summary
from vectbin.analysis.taint.entry_points import entry_points, runs_last
from vectbin.analysis.taint.findings import Analysis, Finding, analyse
from vectbin.analysis.taint.layouts import Relatives
from vectbin.analysis.taint.writers import Writers
from vectbin.cfg.recover import Program
from vectbin.driver.adaptive import adaptive_entries
from vectbin.ir.instruction import Flow
from vectbin.learning import bounds, data, implicit
from vectbin.learning.runs import Runs
from vectbin.learning.scope import Scope, is_plain
from vectbin.options import Options
from vectbin.policy.facts import IMPORT, KINDS, OUTSIDE, Fact, Learned
from vectbin.policy.model import About, Argument, Global, Policy
from vectbin.policy.write import spell
from vectbin.support import deadline
from vectbin.support.arguments import Progress
from vectbin.support.graphs import walk

Line = Fact[About]

_MOST_ROUNDS = 3
_TIME_SHARE = 0.3
_IMPLICIT = ("branch", "store", "call")
"""The sites from which a secret may flow on unseen."""


@dataclass(frozen=True)
class _Deciding(Learned[About]):
    """Decides which calls to skip as the analysis comes upon them."""

    scope: Scope | None = None
    skipped: dict[tuple[int, int], bool] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return True

    def skips(self, at: About, callee: About) -> bool:
        assert isinstance(at, int) and isinstance(callee, int) and self.scope
        if (at, callee) not in self.skipped:
            self.skipped[at, callee] = not self.scope.follows(at, callee)
        return self.skipped[at, callee]


class Study:
    def __init__(self, program: Program, policy: Policy, runs: Runs, options: Options, progress: Progress) -> None:
        """Raises InputError, as does `facts`."""
        self._program, self._policy, self._runs, self._progress = program, policy, runs, progress
        self._options = options
        self._handed: set[int] = set()
        """The calls that met no secret in a run, and to which the analysis passes an implicit one."""
        self._summarizer: Summarizer = summarizer_for(program, policy)
        self._deciding = _Deciding()
        self._observe()

    def facts(self) -> list[Line]:
        while True:
            if adaptive := self._if_adaptive():
                return self._without_bounds(adaptive)
            has_news = self._tell_runs(analysis := self._account())
            if not (has_news and self._runs.have_time()):
                break
            self._observe()
        lost = {function for function, left in self._runs.implicit.items() if has_news or not left.is_whole}
        lost.update(x.function for x in analysis.findings if x.obstacle is Obstacle.OUT_OF_TIME)
        inputs = (x for x in self._about_entries(self._entries) if x.kind != "apart" or x.subject in analysis.entries)
        gaps: list[Line] = [Line("lost", function) for function in lost]
        gaps += [Line("unseen", function) for function in self._unseen - self._inferred]
        return sorted({*inputs, *gaps, *self._skips(analysis), *self._about_code(analysis)}, key=_order)

    def _if_adaptive(self) -> Analysis | None:
        """The analysis of the named functions, if they all get adaptive clones."""
        named = self._policy.named
        shown: list[Line] = [
            Line("reached", at) for at in self._seen.showing if self._program.operation(at).flow is Flow.BRANCH
        ]
        if not shown:
            return None
        analysis = self._analyse(named, shown)
        return analysis if named.issubset(adaptive_entries(analysis, self._options)) else None

    def _without_bounds(self, analysis: Analysis) -> list[Line]:
        """Adaptive clones take every value for secret and learn their own bounds, so further runs would gain little."""
        named = self._policy.named
        gaps: list[Line] = [Line("lost", function) for function in named]
        gaps += [Line("unseen", function) for function in self._unseen - self._inferred]
        found = {*self._about_entries(named), *gaps, *self._skips(analysis)}
        found.update(x for x in self._about_paths(analysis) if x.kind != "branch")  # both sides are cloned
        found.update(
            x for x in self._deciding.facts if isinstance(x.subject, int) and self._scope.function_of(x.subject)
        )
        return sorted(found, key=_order)

    def _observe(self) -> None:
        """Summaries are kept if the new run leads to the same calls."""
        self._seen, old = self._runs.observe(), self._deciding
        graph, self._unseen = self._summarizer.graph, set(filter(self._may_get_secret, self._seen.called_unseen))
        self._inferred = {function for function in self._unseen if is_plain(graph, function)}
        policy = replace(self._policy, inferred=(*self._policy.inferred, *self._inferred))
        scope = self._scope = Scope(graph, self._seen, policy, self._handed)
        self._deciding = _Deciding(tuple(sorted(self._calls(), key=_order)), scope, old.skipped)
        is_same = old.facts == self._deciding.facts and all(x != scope.follows(*at) for at, x in old.skipped.items())
        if old.scope and not is_same:
            self._summarizer = summarizer_for(self._program, self._policy)
            self._deciding.skipped.clear()
        self._summarizer.policy = replace(self._policy, learned=self._deciding)
        self._inputs: dict[int, list[Line]] = {}
        """The facts about each function that has been probed."""
        self._variables: set[Line] = set()

    def _may_get_secret(self, function: int) -> bool:
        """From the host, in a way that the policy does not yet allow for. A return from an import is no call."""
        program = self._program
        is_automatic = function in program.image.initializers or runs_last(program, function)
        is_function = program.is_function_start(function) and program.callee_at(function).address == function
        return is_function and not is_automatic and function not in self._policy.inferred

    def _account(self) -> Analysis:
        """Choose entry points from which the analysis finds what the last run showed."""
        scope, entries = self._scope, self._scope.entries() | self._policy.named | self._inferred
        self._probe(walk(entries, lambda function: () if function in scope.workers else scope.next_below(function)))
        analysis = self._analyse(entries)
        relays = set[int]()
        while loose := self._loose(analysis, entries):
            relays |= loose
            entries = entries.union(*map(scope.next_below, loose)) - relays
            analysis = self._analyse(entries)
        for _ in range(_MOST_ROUNDS):
            found = {*analysis.dead_checks, *(finding.address for finding in analysis.findings)}
            if not (more := scope.holding(filter(self._is_site, self._seen.showing - found)) - entries):
                break
            self._probe(more)
            analysis = self._analyse(entries := entries | more)
        self._entries = entries
        return analysis

    def _tell_runs(self, analysis: Analysis) -> bool:
        """Of the implicit flows that the analysis has found. Returns whether there is news."""
        runs, seen, secrets = self._runs, self._seen, analysis.secrets.labels
        before = self._told()
        shown = [x for x in analysis.findings if x.channel in _IMPLICIT and x.address in seen.showing]
        # The finding of a tail call is at its target.
        jumping = self._scope.holding(at for at in seen.showing if not self._is_site(at))
        shown += [x for x in analysis.findings if x.channel == "call" and x.function in jumping]
        frequent = (x for x in runs.marker.given_up() if runs.most_calls[x] == implicit.MOST_INNER_CALLS)
        holders = {x.function for x in shown}.union(*map(self._scope.callers, frequent))
        skipped = {at for (at, _), is_skipped in self._deciding.skipped.items() if is_skipped}
        summaries = [summary for summary in secrets if summary.function.address in holders]
        for summary in summaries:
            function, below = summary.function.address, {x.function.address for x in callers_first([summary])}
            has_library_site = any(x.channel == "call" and x.function in below for x in shown)
            left = implicit.leavings(summary, secrets[summary], skipped, has_library_site)
            if left != implicit.Leavings():
                runs.implicit[function] = runs.implicit.get(function, implicit.Leavings()).joined(left)
                callers = self._scope.callers(function) if function not in seen.called_from_outside else set()
                is_inner = bool(callers) and callers <= analysis.functions - {function}
                runs.most_calls[function] = implicit.MOST_INNER_CALLS if is_inner else implicit.MOST_CALLS
            unfollowed = (x for x in analysis.left_out if x.obstacle is Obstacle.NOT_EXERCISED and x.function in below)
            self._handed.update(x.address for x in unfollowed if x.address in skipped and x.address in seen.went)
        self._settle_doubts()
        return before != self._told()

    def _told(self) -> object:
        return dict(self._runs.implicit), len(self._runs.data_loads), len(self._runs.decided), len(self._handed)

    def _settle_doubts(self) -> None:
        runs, writers = self._runs, Writers(Relatives(self._summarizer, self._entries))
        for load in self._seen.doubting:
            summaries = map(self._summarizer.attempt, self._scope.holding([load]))
            if any(summary is None or data.takes_data(summary, load, writers) for summary in summaries):
                runs.data_loads.add(load)
        for summary in map(self._summarizer.attempt, filter(self._may_get_secret, sorted(self._seen.called_in_doubt))):
            runs.decided.update(data.data_arguments(summary) if summary else ())

    def _probe(self, functions: Iterable[int]) -> None:
        new, summaries = sorted(set(functions) - self._inputs.keys()), dict[int, Summary]()
        with deadline.share(_TIME_SHARE):
            for done, function in enumerate(new):
                self._progress("reading the code that they reach", done, len(new))
                summaries |= {function: summary} if (summary := self._summarizer.attempt(function)) else {}
        inputs = self._runs.inputs(summaries)
        self._inputs |= {function: [Line("apart", function)] * (function in inputs.apart()) for function in new}
        for function, places in inputs.secrets().items():
            arguments = {place for place in places if isinstance(place, Argument)}
            variables = {place for place in places if isinstance(place, Global) and self._is_variable(place)}
            self._inputs[function] += [Line("secret", place) for place in arguments - {*self._policy.secrets}]
            self._variables.update(Line("secret", place) for place in variables - {*self._policy.globals})
            if variables and not arguments and function not in self._policy.named:
                self._inputs[function].append(Line("entry", function))

    def _about_entries(self, entries: Collection[int]) -> list[Line]:
        named: list[Line] = [Line("entry" if x in entries else "relay", x) for x in self._policy.named]
        named += [Line("inferred", function) for function in self._inferred]
        return sorted(
            (*named, *self._variables, *(x for entry in entries for x in self._inputs.get(entry, ()))), key=_order
        )

    def _analyse(self, entries: Collection[int], more: Iterable[Line] = ()) -> Analysis:
        learned = replace(self._deciding, facts=(*self._deciding.facts, *self._about_entries(entries), *more))
        policy, progress = replace(self._policy, learned=learned), partial(self._progress, "learning")
        with deadline.share(_TIME_SHARE):
            return analyse(self._summarizer, policy, entry_points(self._program, policy), progress)

    def _loose(self, analysis: Analysis, entries: Collection[int]) -> set[int]:
        """The entry points that only pass a secret on, and from which the analysis loses track of where it is.

        That shows as a branch or a call that it takes for secret, and that ran and never was. Below a branch that was
        secret, the runs cannot tell, unless the analysis blames memory that it could not identify.
        """
        seen, scope = self._seen, self._scope
        steered = scope.holding(at for at in seen.showing if self._program.operation(at).flow is Flow.BRANCH)
        suspects = (x for x in analysis.findings if x.channel in ("branch", "call") and x.address not in seen.showing)
        doubted = [finding for finding in suspects if finding.address in seen.went]
        loose = set[int]()
        for summary in analysis.secrets.entries:
            entry, reached = summary.function.address, {x.function.address for x in callers_first([summary])}
            lower = scope.below([entry]) - {entry}
            has_heirs = any(fact.kind != "apart" for function in lower for fact in self._inputs.get(function, ()))
            if (
                entry in entries
                and entry not in (*scope.workers, *self._policy.inferred, *self._inferred)
                and has_heirs
            ):
                is_exact = steered.isdisjoint(reached)
                loose.update(entry for x in doubted if x.function in reached and (is_exact or _is_lost(x)))
        return loose

    def _is_variable(self, place: Global) -> bool:
        image = self._program.image
        segment, size = image.segment_at(place.address), 8 if place.path else place.stop or 0
        is_inside = segment is not None and place.address + size <= segment.end
        return is_inside and not image.is_read_only(place.address, place.address + 1)

    def _is_site(self, at: int) -> bool:
        """What an import shows is for its model to say: `free` looks at bytes that were secret, and shows none."""
        return self._program.operation(at).flow not in (Flow.CALL, Flow.JUMP, Flow.INDIRECT_JUMP, Flow.RETURN)

    def _calls(self) -> Iterator[Line]:
        program = self._program
        for at, targets in self._seen.went.items():
            operation = program.operation(at)
            if operation.flow in (Flow.CALL, Flow.INDIRECT_JUMP) and not operation.target:
                for target in sorted(targets, key=str):
                    if not isinstance(target, int):
                        yield Line("call", at, None, IMPORT + target if target else OUTSIDE)
                    elif program.is_function_start(target):
                        callee = program.callee_at(target)
                        yield Line("call", at, callee.address, "" if callee.address else IMPORT + str(callee.name))

    def _skips(self, analysis: Analysis) -> Iterator[Line]:
        """By the callee, unless another call of that is followed."""
        functions = {summary.function for summary in analysis.secrets.labels}
        made = {call: x for call, x in self._deciding.skipped.items() if any(call[0] in f.block_of for f in functions)}
        followed = {callee for (_, callee), is_skipped in made.items() if not is_skipped}
        return (Line("skip", at if to in followed else to) for (at, to), is_skipped in made.items() if is_skipped)

    def _about_paths(self, analysis: Analysis) -> Iterator[Line]:
        seen, program = self._seen, self._program
        functions = {summary.function for summary in analysis.secrets.labels}
        endings = {x.operations[-1].address: x for f in functions for x in f.blocks.values() if x.operations}
        for fact in self._deciding.facts:
            assert isinstance(fact.subject, int)
            if fact.subject in endings:
                yield from [fact] * (endings[fact.subject].callee is None)
            elif fact.target in analysis.entries and program.callee_at(fact.subject).address == fact.subject:
                yield fact
        sites = {finding.address for finding in analysis.findings}
        for at, targets in seen.went.items():
            if at in endings and at not in sites and program.operation(at).flow is Flow.BRANCH and len(targets) == 1:
                (target,) = targets
                if isinstance(target, int):
                    yield Line("branch", at, target)
        for at in (at for at in seen.showing if self._is_site(at) or at in sites):
            yield Line("reached", at)

    def _about_code(self, analysis: Analysis) -> Iterator[Line]:
        seen = self._seen
        yield from self._about_paths(analysis)
        for function in {summary.function for summary in analysis.secrets.labels}:
            yield from bounds.of_loops(function, seen)
        open_sites = bounds.unbounded(analysis, seen) if self._runs.have_time() else set()
        for at, size, bits in self._runs.tables(open_sites):
            yield from bounds.of_access(at, size, bits)


def _is_lost(finding: Finding) -> bool:
    return finding.witness is not None and finding.witness[1] == finding.witness[0].labels.unidentified


def _order(fact: Line) -> tuple[int, int, str, int, str]:
    subject, text = fact.subject, spell(fact, hex)
    at = subject if isinstance(subject, int) else subject.function if isinstance(subject, Argument) else subject.address
    return KINDS.index(fact.kind), at, text.rpartition("[")[0], getattr(subject, "start", 0), text
