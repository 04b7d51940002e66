"""Run every check on each target that this CPU has."""

import tempfile
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from vectbin.analysis.interproc.scans import summarizer_for
from vectbin.analysis.taint.assertions import apply_assertions
from vectbin.analysis.taint.entry_points import entry_points
from vectbin.analysis.taint.findings import analyse
from vectbin.cfg.recover import Program
from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.ir import clone_ids
from vectbin.results.evidence import Check, SeenLeak, Unreached, VerifyReport
from vectbin.support import cpu
from vectbin.support.arguments import Progress
from vectbin.support.text import count
from vectbin.support.tuning import tuned
from vectbin.verification.checks.calls import EntryCall, check_call
from vectbin.verification.checks.command import SECRET_BYTES, Command, Side
from vectbin.verification.checks.endings import Finished
from vectbin.verification.inputs.buffers import Arena, Inputs
from vectbin.verification.inputs.declared import can_vary
from vectbin.verification.inputs.search import choose
from vectbin.verification.inputs.shapes import CallShape, shape_of
from vectbin.verification.inputs.subject import Subject
from vectbin.verification.pair import FilePair
from vectbin.verification.tracer import library
from vectbin.verification.tracer.failure import Failure
from vectbin.verification.tracer.loader import moved_functions
from vectbin.verification.tracer.staging import Stage, Variants, runnable_variants, targets_in

_OBSERVED = ("load", "store", "branch", "division")


class Session:
    def __init__(self, pair: FilePair, timed: bool, seconds: float, progress: Progress) -> None:
        self._pair, self._timed, self._seconds, self._progress = pair, timed, seconds, progress
        self._notes = list(pair.notes)
        self._expects_leak = any(site.kind in _OBSERVED for site in (pair.record.sites if pair.record else ()))

    @cached_property
    def _program(self) -> Program:
        return Program(self._pair.original)

    def run(self) -> VerifyReport:
        pair = self._pair
        with tempfile.TemporaryDirectory(prefix="vectbin-") as name:
            variants = runnable_variants(pair.hardened, Path(name))
            checks = self._by_command(variants, Path(name)) if pair.settings.commands else self._by_calls(variants)
            finished = list(checks) if self._entries and variants else []
        sites, unreached = self._coverage(variants, finished)
        left = [(x.address, x.kind) for x in (pair.record.sites if pair.record else ()) if x.status == "remaining"]
        if remaining := sum(site not in pair.record.unexercised for site in left if pair.record):
            self._notes.append(f"The file still has {count(remaining, 'remaining site')}, whatever the checks show.")
        return VerifyReport(
            *pair.names,
            pair.original.sha256,
            pair.hardened.sha256,
            cpu.name(),
            tuple(self._with_origins(check) for check, _, _ in finished),
            tuple(target for target in targets_in(pair.hardened) if target not in variants),
            sites,
            unreached,
            tuple(dict.fromkeys(self._notes)),
            self._expects_leak,
        )

    @cached_property
    def _readers(self) -> set[int]:
        """The functions that became entry points because they read a secret in a handle or a variable."""
        pair, program = self._pair, self._program
        recorded = pair.record.entry_points if pair.record and not pair.policy.whole_file else ()
        return {at for at in recorded if program.xrefs.is_code(at) and program.is_instruction(at)} - pair.policy.named

    @cached_property
    def _entries(self) -> list[int]:
        pair = self._pair
        entries = {*entry_points(self._program, pair.policy), *self._readers}
        for function, origin in pair.settings.origins.items():
            if function not in entries:
                raise InputError(f"{origin}: that function is not an entry point under this policy")
        for entry in () if pair.policy.whole_file else entries:
            if not self._program.is_instruction(entry):
                raise InputError(f"{entry:#x} is not the start of an instruction")
        if pair.settings.skip:
            self._notes.append(f"The policy skips {count(len(pair.settings.skip), 'entry point')}.")
        loaded = set(pair.original.initializers) - self._program.exports if pair.policy.whole_file else set()
        called = (entry for entry in entries if pair.settings.commands or pair.original.is_own(entry))
        return sorted(set(called) - loaded - pair.settings.skip)

    def _by_command(self, variants: Variants, folder: Path) -> Iterator[Finished]:
        pair, entries = self._pair, self._entries
        if pair.policy.whole_file:
            # A breakpoint must not land on data.
            known = {frame.start for entry in entries if (frame := pair.original.frames.at(entry))}
            entries = [entry for entry in entries if entry in known or entry in self._program.exports]
            # All else in a program runs within main, or in what main starts.
            entries = [pair.policy.main] if pair.policy.main else entries or [pair.original.entry]
        size = pair.settings.secret_bytes or SECRET_BYTES
        stage, moved = Stage(pair.original, folder, pair.inputs), moved_functions(pair.original, pair.hardened)
        starts = [moved.get(entry, entry) for entry in entries]
        commands = [Command(x, stage, size, self._seconds, bool(pair.policy.imports)) for x in pair.settings.commands]
        for number, command in enumerate(commands):
            old = Side(pair.original, False, entries, pair.channels)
            for done, (target, image) in enumerate(variants.items(), number * len(variants)):
                self._progress("running the command", done, len(commands) * len(variants))
                new = Side(image, True, starts, pair.channels)
                yield command.check(old, new, target, self._timed)
            if command.clocks:
                self._notes.append("The command did not repeat itself, so its clocks and process IDs were fixed too.")

    def _by_calls(self, variants: Variants) -> Iterator[Finished]:
        pair, shapes, arena, uncalled, unprepared = self._pair, self._shapes(), Arena(), [], []
        self._expects_leak |= any(shape.sites for _, shape in shapes)
        if fixed := [secret for secret in pair.policy.globals if not can_vary(secret, pair.original)]:
            reason = "read-only, behind a pointer or of unknown size"
            self._notes.append(f"{count(len(fixed), 'secret global')} could not be varied, being {reason}.")
        with ExitStack() as cleanup:

            def load(image: Image) -> Subject:
                process = library.load(pair.original, image, pair.channels, self._seconds, cleanup)
                return Subject.of(pair.original, image, process, arena)

            try:
                original = load(pair.original)
            except Failure as failure:
                yield Finished(Check(pair.names[0], None, problem=f"the original {failure}"))
                return
            subjects = {}
            for target, image in variants.items():
                try:
                    subjects[target] = load(image)
                except Failure as failure:
                    yield Finished(Check(pair.names[1], target, difference=f"the hardened file {failure}"))
            for target, subject in subjects.items():
                found = subject.process.addresses.exports
                if lost := [name for name in original.process.addresses.exports if name not in found]:
                    difference = f"the loader does not find {count(len(lost), 'export')} in it, as {lost[0]}"
                    yield Finished(Check(pair.names[1], target, difference=difference))
            for done, (function, shape) in enumerate(shapes if subjects else ()):
                self._progress("calling", done, len(shapes))
                name, is_guessed = self._program.name(function), function in self._readers - pair.settings.calls.keys()
                # No made-up object has the function pointers that the file would store in it.
                needs_set_up = is_guessed and pair.record and pair.record.entry_targets.get(function)
                if needs_set_up or ((choices := choose(original, function, shape))[0].failure and is_guessed):
                    unprepared.append(name)
                    continue
                if choices[0].failure and not shape.sites and function not in pair.policy.named:
                    uncalled.append(name)
                    continue
                for target, subject in subjects.items():
                    for alias, hardened in subject.as_exported(original, function):
                        call = EntryCall(alias or name, function, choices, shape.sites)
                        yield check_call(call, original, hardened, target, self._timed, pair.channels.silent_stores)

        if unprepared:
            what = f"{count(len(unprepared), 'reader')} of a handle, as {unprepared[0]}"
            self._notes.append(f"Not tested: {what}. Give a `setup` under [[verify.calls]], or use --command.")
        if uncalled:
            what = count(len(uncalled), "entry point")
            self._notes.append(f"Not tested: {what} with no site, for which no input was found, as {uncalled[0]}.")

    @tuned
    def _shapes(self) -> list[tuple[int, CallShape]]:
        policy, calls = self._pair.policy, self._pair.settings.calls
        entries = entry_points(self._program, policy)
        analysis = analyse(summarizer_for(self._program, policy), policy, entries, partial(self._progress, "analysing"))
        # Only for its errors: a waived site is still one that the inputs should reach.
        apply_assertions(replace(analysis, assumptions=set()), policy)
        return [
            (function, shape_of(analysis, policy, function, given))
            for function in self._entries
            if function in analysis.entries or function not in self._readers
            for given in calls.get(function, [Inputs()])
        ]

    def _coverage(self, variants: Variants, finished: list[Finished]) -> tuple[int | None, tuple[Unreached, ...]]:
        record = self._pair.record
        if record is None:
            return None, ()
        total, unreached = 0, []
        for target in (target for target in record.targets if target in variants or None in variants):
            on_target = [done for done in finished if done.check.target in (target, None) and done.hardened]
            before = set[int]().union(*(done.original for done in on_target))
            after = set[int]().union(*(done.hardened for done in on_target))
            for site in record.hardened_sites(target):
                total += 1
                ran = any(not after.isdisjoint(range(start, end)) for start, end in site.ranges)
                # A lookup that a batch has absorbed has no code of its own.
                if not (ran if site.ranges else site.address in before):
                    unreached.append(Unreached(target, site.kind, site.function, site.address))
        return total, tuple(unreached)

    def _with_origins(self, check: Check) -> Check:
        variants = self._pair.record.variants if self._pair.record and check.leaks else ()
        stretches = sorted(stretch[:4] for variant in variants for stretch in variant.stretches)

        def traced_back(leak: SeenLeak) -> SeenLeak:
            if leak.module or self._pair.original.segment_at(leak.address):
                return leak
            position = bisect_right(stretches, leak.address, key=lambda stretch: stretch[0]) - 1
            if position < 0 or leak.address >= stretches[position][1]:
                return replace(leak, origin=None)
            function, origin = map(clone_ids.address_of, stretches[position][2:])
            return replace(leak, function=leak.function or self._program.name(function), origin=origin)

        leaks, waived = list(map(traced_back, check.leaks)), {waiver.address for waiver in self._pair.policy.waived}
        counted = tuple(leak for leak in leaks if leak.origin not in waived)
        return replace(check, leaks=counted, waived_leaks=tuple(leak for leak in leaks if leak.origin in waived))
