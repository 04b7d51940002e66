"""The runs of the commands on the originals, each kind with what it watches."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

from vectbin.analysis.interproc.summary import Summary
from vectbin.cfg.recover import Program
from vectbin.errors import InputError
from vectbin.learning import places
from vectbin.learning.command import Command, Failed, Result
from vectbin.learning.confirm import SiteTraces
from vectbin.learning.inputs import Inputs
from vectbin.learning.observations import Observations
from vectbin.learning.steering import steered
from vectbin.learning.tracing import Learner
from vectbin.learning.translate import Hooks, Mark
from vectbin.learning.watch import Call, Probe, Watch
from vectbin.policy.model import Policy
from vectbin.support.arguments import Progress

_MOST_RUNS = 3
"""That look for the secrets. Each further one knows more of what secret branches decide."""
_PATIENCE = 5
"""How many times longer a run may take under a secret that the command did not choose."""


class Runs:
    """Its methods raise InputError for a command that does not end well."""

    def __init__(self, program: Program, policy: Policy, commands: Sequence[Command], progress: Progress) -> None:
        self._program, self._policy, self._commands, self._progress = program, policy, commands, progress
        self._steered: set[int] = set()
        self.slowest = 1.0
        """In seconds."""
        self.results: list[list[Result]] = [[] for _ in commands]
        """Of each run of each command."""

    def observe(self) -> Observations:
        for _ in range(_MOST_RUNS):
            self._run("following the secrets", watch := self._watch(None, ()))
            if not (more := steered(self._program, watch.seen.showing) - self._steered):
                break
            self._steered |= more
        policy, image = self._policy, self._program.image
        missing = sorted(policy.named - watch.seen.started)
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
        return watch.seen

    def inputs(self, summaries: Mapping[int, Summary]) -> Inputs:
        inputs = Inputs(summaries)
        if summaries:
            self._run("finding where they lie", self._watch(inputs, summaries))
        return inputs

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

    def _watch(self, probe: Probe | None, probed: Collection[int]) -> Watch:
        policy, xrefs = self._policy, self._program.xrefs
        hooks = dict.fromkeys((*probed, *(x.function for x in policy.declassified)), Hooks(is_probed=True))
        hooks |= {at: hooks.get(at, Hooks())._replace(is_steered=True) for at in self._steered}
        for mark in (*(Mark(x, True) for x in policy.secrets), *(Mark(x, False) for x in policy.public)):
            old = hooks.get(mark.place.function, Hooks())
            hooks[mark.place.function] = old._replace(marks=(*old.marks, mark))

        def both(at: int, call: Call) -> tuple[int, Callable[[], None] | None]:
            passing, then = probe(at, call) if probe and at in probed else (0, None)
            results = [places.declassifier(place, call) for place in policy.declassified if place.function == at]
            return (0, partial(_each, [*filter(None, [then]), *results])) if results else (passing, then)

        variables = [(x.address + x.start, x.stop - x.start) for x in policy.globals if x.stop and not x.path]
        starts = {*filter(xrefs.is_code, xrefs.declared), *policy.named}
        return Watch(self._program.image, policy.named, starts, hooks, both, variables, isinstance(probe, Inputs))


def _each(actions: Sequence[Callable[[], None]]) -> None:
    for action in actions:
        action()
