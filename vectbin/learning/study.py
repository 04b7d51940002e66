"""Run the commands until the analysis accounts for all that they show, and write that down as facts."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from vectbin.analysis.interproc.call_graph import CallGraph
from vectbin.analysis.interproc.scans import summarizer_for
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.taint.entry_points import check_named, entry_points
from vectbin.analysis.taint.findings import Analysis, analyse
from vectbin.cfg.recover import Program
from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.ir.function import Function
from vectbin.ir.instruction import Flow
from vectbin.learning.command import Command, Failed, Result
from vectbin.learning.confirm import SiteTraces
from vectbin.learning.inputs import Inputs
from vectbin.learning.observations import Observations
from vectbin.learning.scope import Scope
from vectbin.learning.tracing import Learner, Probe, Watch
from vectbin.learning.translate import Hooks, Mark
from vectbin.policy.facts import IMPORT, KINDS, OUTSIDE, Fact, Learned
from vectbin.policy.model import About, Argument, Global, Policy
from vectbin.policy.write import spell
from vectbin.support import deadline
from vectbin.support.arguments import Progress

_MOST_ROUNDS = 3
_LARGEST_UNSEEN = 3000
"""The most instructions, with its callees, in a function that is analysed although it met no secret in the runs."""
_TIME_SHARE = 0.3
_PATIENCE = 5
"""How many times longer a run may take under a secret that the command did not choose."""
_LARGEST_RANGE = 1 << 32


@dataclass(frozen=True)
class _Deciding(Learned[About]):
    """Decides which functions to skip as the analysis comes upon them."""

    graph: CallGraph | None = None
    followed: Collection[int] = ()
    decided: dict[int, bool] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return True

    def skips(self, function: About) -> bool:
        assert isinstance(function, int) and self.graph
        if function not in self.decided:
            self.decided[function] = not (function in self.followed or self.graph.is_within(_LARGEST_UNSEEN, function))
        return self.decided[function]


class Study:
    def __init__(self, image: Image, policy: Policy, commands: Sequence[Command], progress: Progress) -> None:
        self._image, self._policy, self._commands, self._progress = image, policy, commands, progress
        self._program = Program(image)
        check_named(self._program, policy)
        self._summarizer = summarizer_for(self._program, policy)
        self._seen, self._slowest = Observations(), 1.0
        self.results: list[list[Result]] = [[] for _ in commands]
        """Of each run of each command."""

    def facts(self) -> list[Fact[About]]:
        """Raises InputError."""
        policy, summarizer = self._policy, self._summarizer
        self._run("following the secrets", self._watch(self._seen))
        self._check_arrival()
        scope = Scope(summarizer.graph, self._seen, policy.named)
        known = tuple(self._calls())
        deciding = _Deciding(known, summarizer.graph, scope.on_the_way | scope.below(policy.inferred) | policy.named)
        summarizer.policy = policy = replace(policy, learned=deciding)
        wanted, probed, inputs = scope.entries() | policy.named, set[int](), set[Fact[About]]()
        for _ in range(_MOST_ROUNDS):
            inputs.update(self._about_inputs(sorted(wanted)))
            probed |= wanted
            learned = replace(deciding, facts=(*known, *sorted(inputs, key=_order)))
            found = replace(policy, learned=learned)
            with deadline.share(_TIME_SHARE):
                analysis = analyse(
                    summarizer, found, entry_points(self._program, found), partial(self._progress, "learning")
                )
            missed = self._seen.showing - {finding.address for finding in analysis.findings} - {*analysis.dead_checks}
            if not (wanted := scope.holding(filter(self._is_site, missed)) - probed):
                break
        facts = {
            *(Fact[About]("entry", function) for function in self._policy.named & self._seen.started),
            *(fact for fact in inputs if fact.kind == "secret" or fact.subject in analysis.entries),
            *(Fact[About]("skip", function) for function, is_skipped in deciding.decided.items() if is_skipped),
            *self._about_code(analysis, scope),
        }
        return sorted(facts, key=_order)

    def differences(self, sites: set[int]) -> dict[int, str]:
        """The traces of those sites at which two secrets give different ones."""
        found: dict[int, str] = {}
        for number, command in enumerate(self._commands):
            self._progress("confirming what remains", number, len(self._commands))
            # The command's own secret comes last, so that what it leaves behind is what it always does.
            other, own = (SiteTraces(self._program, self._policy, sites, flips) for flips in (True, False))
            for traces in (other, own):
                with suppress(Failed):  # as a self-test must, under another key
                    limited = command._replace(seconds=partial(min, command.seconds(), _PATIENCE * self._slowest))
                    limited.run(self._image, Learner(self._watch(Observations(), traces, traces.probed)))
            found = own.differences(other) | found
        return found

    def _run(self, stage: str, watch: Watch) -> None:
        for number, command in enumerate(self._commands):
            self._progress(stage, number, len(self._commands))
            self.results[number].append(command.run(self._image, learner := Learner(watch)))
            self._slowest = max(self._slowest, learner.seconds)

    def _watch(self, seen: Observations, probe: Probe | None = None, probed: Collection[int] = ()) -> Watch:
        policy, program = self._policy, self._program
        hooks = {function: Hooks(is_probed=True) for function in probed}
        for mark in (*(Mark(x, True) for x in policy.secrets), *(Mark(x, False) for x in policy.public)):
            old = hooks.get(mark.place.function, Hooks())
            hooks[mark.place.function] = old._replace(marks=(*old.marks, mark))
        variables = [(x.address + x.start, x.stop - x.start) for x in policy.globals if x.stop and not x.path]
        starts = {*filter(program.xrefs.is_code, program.xrefs.declared), *policy.named}
        return Watch(self._image, policy.named, starts, hooks, variables, probe, seen)

    def _check_arrival(self) -> None:
        policy, image = self._policy, self._image
        for function in sorted({*policy.inferred, *(x.function for x in policy.secrets)} - self._seen.started):
            file, problem = image.file_at(function), f"never called {self._program.name(function)}"
            if file.label not in self._seen.loaded:
                how = "run it as {file}" if file.is_program else "it must find it through LD_LIBRARY_PATH or {file}"
                problem = f"never loaded {file.path.name} ({how})"
            if self._commands[1:]:
                raise InputError(f"{policy.blame_function(function)}the commands {problem}")
            raise InputError(
                policy.blame_function(function) + self._commands[0].blamed(problem, self.results[0][0].last_words)
            )

    def _about_inputs(self, functions: Sequence[int]) -> Iterator[Fact[About]]:
        summaries: dict[int, Summary] = {}
        for done, function in enumerate(functions):
            self._progress("reading the code that they reach", done, len(functions))
            with deadline.share(_TIME_SHARE):
                summaries |= {function: summary} if (summary := self._summarizer.attempt(function)) else {}
        inputs = Inputs(summaries)
        if summaries:
            self._run("finding where they lie", self._watch(Observations(), inputs, summaries))
        places = inputs.secrets() - {*self._policy.secrets, *self._policy.globals}
        yield from (Fact[About]("secret", x) for x in places if isinstance(x, Argument) or self._is_variable(x))
        yield from (Fact[About]("apart", function) for function in inputs.apart())

    def _is_variable(self, place: Global) -> bool:
        segment, size = self._image.segment_at(place.address), 8 if place.path else place.stop or 0
        is_inside = segment is not None and place.address + size <= segment.end
        return is_inside and not self._image.is_read_only(place.address, place.address + 1)

    def _is_site(self, at: int) -> bool:
        """What an import shows is for its model to say: `free` looks at bytes that were secret, and shows none."""
        operation = self._program.operation(at)
        return operation.flow not in (Flow.CALL, Flow.JUMP, Flow.INDIRECT_JUMP, Flow.RETURN)

    def _calls(self) -> Iterator[Fact[About]]:
        program = self._program
        for at, targets in self._seen.went.items():
            operation = program.operation(at)
            if operation.flow in (Flow.CALL, Flow.INDIRECT_JUMP) and not operation.target:
                for target in targets:
                    if not isinstance(target, int):
                        yield Fact("call", at, None, IMPORT + target if target else OUTSIDE)
                    elif program.is_function_start(target):
                        callee = program.callee_at(target)
                        yield Fact("call", at, callee.address, "" if callee.address else IMPORT + str(callee.name))

    def _about_code(self, analysis: Analysis, scope: Scope) -> Iterator[Fact[About]]:
        seen, program = self._seen, self._program
        functions = {summary.function for summary in analysis.secrets.labels}
        endings = {x.operations[-1].address: x for f in functions for x in f.blocks.values() if x.operations}
        for fact in self._calls():
            assert isinstance(fact.subject, int)
            if fact.subject in endings:
                yield from [fact] * (endings[fact.subject].callee is None)
            elif fact.target in analysis.entries and scope.function_of(fact.subject):
                yield fact
        sites = {finding.address for finding in analysis.findings}
        for at, targets in seen.went.items():
            if at in endings and at not in sites and program.operation(at).flow is Flow.BRANCH and len(targets) == 1:
                yield from (Fact[About]("branch", at, target) for target in targets if isinstance(target, int))
        for at in (at for at in seen.showing if self._is_site(at) or at in sites):
            yield Fact("reached", at)
            if program.operation(at).flow is Flow.BRANCH and len(seen.went[at]) > 1 and seen.repeats[at] > 1:
                is_exit = any(_leaves_loop(function, at) for function in functions)
                yield from [Fact[About]("loop", at, None, str(1 << seen.repeats[at].bit_length()))] * is_exit
            elif 0 < seen.offsets[at] < _LARGEST_RANGE:
                yield Fact("range", at, None, str(1 << seen.offsets[at].bit_length()))


def _leaves_loop(function: Function, branch: int) -> bool:
    block = function.block_of.get(branch)
    return block is not None and any((block.address, to) in function.structure.cycles_left for to in block.successors)


def _order(fact: Fact[About]) -> tuple[int, int, list[object]]:
    subject = fact.subject
    at = subject if isinstance(subject, int) else subject.function if isinstance(subject, Argument) else subject.address
    text = spell(fact, hex)
    return KINDS.index(fact.kind), at, [text.rpartition("[")[0], getattr(subject, "start", 0), text]
