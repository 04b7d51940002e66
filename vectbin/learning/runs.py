"""The runs of the commands on the originals, each kind with what it watches."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic

from vectbin.analysis.interproc.summary import Summary
from vectbin.cfg.recover import Program
from vectbin.errors import InputError
from vectbin.learning import implicit, places
from vectbin.learning.bounds import ObjectSizes
from vectbin.learning.command import Command, Failed
from vectbin.learning.confirm import SiteTraces
from vectbin.learning.copies import EarlierCopies
from vectbin.learning.implicit import Leavings, Marker
from vectbin.learning.inputs import Inputs
from vectbin.learning.learner import Learner
from vectbin.learning.marks import Mark
from vectbin.learning.observations import Observations
from vectbin.learning.translate import Hooks, Plan
from vectbin.learning.watch import Call, Probe, Watch
from vectbin.policy.model import Argument, Policy
from vectbin.support import deadline
from vectbin.support.arguments import Progress
from vectbin.verification.tracer.staging import Result

_RUNS_IN_A_ROUND = 4
_PATIENCE = 5
"""How many times longer a run may take under a secret that the command did not choose."""
_WHOLE_SECONDS, _WHOLE_SHARE = 80, 5
"""For how long the commands are followed to their end, and under a time limit, for which part of what is left."""


class Runs:
    """Its methods raise InputError for a command that does not end well."""

    def __init__(self, program: Program, policy: Policy, commands: Sequence[Command], progress: Progress) -> None:
        self._program, self._policy, self._commands, self._progress = program, policy, commands, progress
        self.implicit: dict[int, Leavings] = {}
        """What further runs are to mark when these functions return."""
        self.most_calls: dict[int, int] = {}
        """For how many calls of each."""
        self.data_loads: set[int] = set()
        """Where they are to take bytes in doubt for secret."""
        self.decided: set[Argument] = set()
        """The values that they are to take for secret, since the host's branches may have made them."""
        self.marker = Marker({}, {})
        """That of the last run."""
        self._seen = Observations()
        """By the last run that looked at everything."""
        self.slowest = 1.0
        """In seconds."""
        self.results: list[list[Result]] = [[] for _ in commands]
        """Of each run of each command."""

    def have_time(self) -> bool:
        """Whether the time limit leaves room for another round of them."""
        return deadline.seconds_left(inf) > _RUNS_IN_A_ROUND * self.slowest * len(self._commands)

    def observe(self) -> Observations:
        patience = deadline.seconds_left(_WHOLE_SECONDS * _WHOLE_SHARE) / _WHOLE_SHARE * self._seen.is_whole
        self._run("following the secrets", watch := replace(self._watch(), patient_until=monotonic() + patience))
        policy, image = self._policy, self._program.image
        missing = sorted(policy.named - watch.seen.started.keys())
        for function in missing:
            file, problem = image.file_at(function), f"never called {self._program.name(function)}"
            if file.label not in watch.seen.loaded:
                how = "run it as {file}" if file.is_program else "it must find it through LD_LIBRARY_PATH or {file}"
                problem = f"never loaded {file.path.name} ({how})"
            raise self._refusal(policy.blame_function(function), problem)
        if not (policy.inferred or watch.seen.has_met_secret):
            raise self._refusal(
                policy.blame_function(min(policy.named)), "passed no secret there that the code then read"
            )
        self._seen = watch.seen
        if not watch.seen.is_whole or implicit.MOST_CALLS in map(self.most_calls.get, self.marker.given_up()):
            watch.seen.called_unseen |= watch.seen.called_from_outside
        return watch.seen

    def inputs(self, summaries: Mapping[int, Summary]) -> Inputs:
        inputs = Inputs(summaries)
        if summaries:
            self._run("finding where they lie", self._watch(inputs, summaries))
        return inputs

    def tables(self, sites: set[int]) -> list[tuple[int, int | None, int]]:
        """Each site with the size of its largest object, and the bits of its offsets."""
        watch = self._watch(objects := ObjectSizes(self._program, sites), sites)
        if sites:
            self._run("measuring their tables", watch)
        return [(at, size, watch.seen.offsets[at]) for at, size in objects.sizes.items()]

    def differences(self, sites: set[int]) -> dict[int, str]:
        """The traces of those sites at which two secrets give different ones."""
        found: dict[int, str] = {}
        for number, command in enumerate(self._commands):
            self._progress("confirming what remains", number, len(self._commands))
            limited = command._replace(seconds=partial(min, command.seconds(), _PATIENCE * self.slowest))
            # The command's own secret comes last, so that what it leaves behind is what it always does.
            other, own = (SiteTraces(self._program, self._policy, sites, flips) for flips in (True, False))
            for traces in (other, own):
                with suppress(Failed):  # as a self-test must, under another key
                    limited.run(self._program.image, Learner(self._watch(traces, traces.probed)))
            found = own.differences(other) | found
        return found

    def _refusal(self, origin: str, problem: str) -> InputError:
        if self._commands[1:]:
            return InputError(f"{origin}the commands {problem}")
        return InputError(origin + self._commands[0].blamed(problem, self.results[0][0].last_words))

    def _run(self, stage: str, watch: Watch) -> None:
        for number, command in enumerate(self._commands):
            self._progress(stage, number, len(self._commands))
            self.results[number].append(command.run(self._program.image, learner := Learner(watch)))
            self.slowest = max(self.slowest, learner.seconds)

    def _watch(self, probe: Probe | None = None, probed: Collection[int] = ()) -> Watch:
        policy, xrefs = self._policy, self._program.xrefs
        self.marker, copies = Marker(self.implicit, self.most_calls), EarlierCopies(policy.secrets)
        # When a function returns they act in the opposite order, so what is declassified ends up public.
        probes: list[tuple[Collection[int], Probe]] = [
            ({place.function for place in policy.declassified}, self._declassify),
            (copies.functions, copies),
            (self.implicit, self.marker),
            *([(probed, probe)] if probe else []),
        ]
        hooks = {at: Hooks(is_probed=True) for addresses, _ in probes for at in addresses}
        hooks |= {at: hooks.get(at, Hooks())._replace(takes_data=True) for at in self.data_loads}
        for mark in (
            *(Mark(x, True) for x in (*policy.secrets, *sorted(self.decided, key=str))),
            *(Mark(x, False) for x in policy.public),
        ):
            old = hooks.get(mark.place.function, Hooks())
            hooks[mark.place.function] = old._replace(marks=(*old.marks, mark))
        variables = [(x.address + x.start, x.stop - x.start) for x in policy.globals if x.stop and not x.path]
        starts = {*filter(xrefs.is_code, xrefs.declared), *policy.named}
        plan = Plan(starts, hooks, isinstance(probe, Inputs))
        needed = max([self._seen.last_news, *(self._seen.started.get(at, 0) for at in probed)]) * self._seen.is_whole
        return Watch(self._program.image, policy.named, plan, probes, variables, needed_steps=needed)

    def _declassify(self, function: int, call: Call) -> tuple[int, Callable[[], None]]:
        results = [places.declassifier(x, call) for x in self._policy.declassified if x.function == function]
        return 0, partial(_each, results)


def _each(actions: Sequence[Callable[[], None]]) -> None:
    for action in actions:
        action()
