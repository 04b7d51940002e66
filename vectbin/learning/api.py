"""Learn from commands before a file is analysed, and try them on its output afterwards."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from vectbin.analysis.taint.entry_points import check_named
from vectbin.cfg.recover import Program
from vectbin.driver import views
from vectbin.driver.inputs import load_inputs
from vectbin.emit import descriptor
from vectbin.errors import InputError, InternalError
from vectbin.learning.command import Command, Failed
from vectbin.learning.runs import Runs
from vectbin.learning.study import Study
from vectbin.options import Options
from vectbin.policy.request import ParsedPolicy, parse_fact
from vectbin.policy.write import spell
from vectbin.results.model import Report, Site
from vectbin.support import deadline
from vectbin.support.arguments import Commands, Progress
from vectbin.support.tuning import tuned
from vectbin.verification.inputs.settings import split_command
from vectbin.verification.tracer.staging import Stage, check_found
from vectbin.verification.tracer.supervisor import Supervisor

_RUN_SECONDS = 120
"""How long a run may take without `--time-limit`."""
_LEAST_SECONDS = 5
"""And at least, when the time is nearly up."""
_SLOWDOWN = 20
"""How many times longer than a traced run one on the output may take, whatever the time limit."""


class Lesson:
    """The commands, and the files that they run on."""

    @tuned
    def __init__(
        self,
        files: Sequence[str],
        request: ParsedPolicy,
        commands: Sequence[Sequence[str]],
        options: Options,
        folder: Path,
        progress: Progress,
    ) -> None:
        self._folder, self._progress = folder, progress
        inputs = load_inputs(files, folder)
        for one in inputs:
            if one.image.hardened:
                raise InputError(f"{one.name} is already hardened; --command learns from the original file")
        self._image, policy = views.views([views.as_one(inputs, inputs[0])], replace(request, learned=()))[0]
        if policy is None or policy.whole_file:
            raise InputError("--command follows a secret from the function that takes it; name that with --secret")
        stage = Stage(self._image, folder, inputs)
        self._commands = [Command(words, stage, _seconds) for words in commands]
        for words in commands:
            check_found(words)
        progress("reading the file", 0, 0)
        check_named(program := Program(self._image), policy)
        self._runs = Runs(program, policy, self._commands, progress)
        facts = Study(program, policy, self._runs, options, progress).facts()
        lines = [spell(fact, self._image.spelled, self._image.spelled) for fact in facts]
        self.request = replace(request, learned=tuple(parse_fact(line, f"learned '{line}'") for line in lines))
        """With these facts in place of any older ones."""

    def confirmed(self, report: Report) -> Report:
        """With the sites ranked higher at which two secrets give different traces."""
        bases = {file.label or None: file.base for file in self._image.files}

        def place(site: Site) -> int:
            return bases.get(site.file, 0) + site.address

        suspects = {place(site) for site in report.sites if site.rank == "reached" and site.kind != "call"}
        traces = self._runs.differences(suspects) if suspects and not deadline.has_passed() else {}
        sites = (
            replace(site, rank="confirmed", observed=traces[place(site)])
            if site.rank and place(site) in traces
            else site
            for site in report.sites
        )
        return replace(report, sites=tuple(sites))

    def checked(self, report: Report, outputs: Mapping[str, bytes]) -> Report:
        """Run the commands on the outputs, which are by their labels. Raises InternalError if they do not pass."""
        targets = [found for data in outputs.values() if (found := descriptor.targets_of(data))]
        if not all(set(found) & set(descriptor.supported()) for found in targets):
            warning = "the command was not run on the output, which has no code for this CPU"
            return replace(report, warnings=(*report.warnings, warning))
        members = []
        for member, file in zip(self._image.members.values(), self._labels(), strict=True):
            path = Path(tempfile.mkdtemp(dir=self._folder), member.path.name)
            path.write_bytes(outputs[file])
            path.chmod(0o700)
            members.append(replace(member, path=path) if outputs[file] != member.data else member)
        hardened = self._image.with_members(members)
        for number, (command, before) in enumerate(zip(self._commands, self._runs.results, strict=True)):
            self._progress("running the command on the output", number, len(self._commands))
            command = command._replace(seconds=partial(max, _RUN_SECONDS, _SLOWDOWN * self._runs.slowest))
            try:
                after = command.run(hardened, Supervisor(hardened, ()))
            except Failed as failure:
                raise InternalError(f"with the output in place of the original, {failure}") from None
            # What differs between two runs on the original, such as a time, says nothing.
            if after != before[0] and all(result == before[0] for result in (*before, self._again(command))):
                raise InternalError(command.blamed("prints or writes something else with the output in place", ""))
        return report

    def _labels(self) -> list[str]:
        return list(self._image.members) if self._image.label else [""]

    def _again(self, command: Command) -> object:
        return command.run(self._image, Supervisor(self._image, ()))


def _seconds() -> float:
    return max(round(deadline.seconds_left(_RUN_SECONDS)), _LEAST_SECONDS)


@contextmanager
def lesson(
    files: Sequence[str], request: ParsedPolicy, commands: Commands, options: Options, progress: Progress
) -> Iterator[Lesson]:
    """Raises InputError."""
    if isinstance(commands, str):
        raise InputError("'commands' takes a list of commands; put this one in a list")
    words = [split_command(command) for command in commands]
    with tempfile.TemporaryDirectory(prefix="vectbin-") as folder:
        yield Lesson(files, request, words, options, Path(folder), progress)
