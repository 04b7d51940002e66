"""One build of a file: its analysis under a policy, and the names and fingerprints of its code."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from vectbin.analysis.interproc.scans import summarizer_for
from vectbin.analysis.taint.entry_points import check_named, entry_points
from vectbin.analysis.taint.findings import Analysis, analyse
from vectbin.cfg.recover import Program
from vectbin.driver import views
from vectbin.driver.inputs import load_inputs
from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.match.fingerprints import Fingerprints
from vectbin.policy import homes
from vectbin.policy.model import Policy
from vectbin.policy.request import Entry, ParsedPolicy, naming
from vectbin.policy.resolve import resolve, resolved_in
from vectbin.support.arguments import Progress
from vectbin.support.tuning import tuned


def load_originals(files: Sequence[str], as_one: bool = False, request: ParsedPolicy | None = None) -> list[Image]:
    inputs = load_inputs(files)
    for one in inputs:
        if one.image.hardened:
            raise InputError(f"{one.name} is already hardened; a policy is for the original file")
    return [views.as_one(inputs, inputs[0])] if as_one else views.linked(inputs, request)


class Build:
    def __init__(self, image: Image, progress: Progress) -> None:
        self.image, self._progress = image, progress

    @cached_property
    def program(self) -> Program:
        return Program(self.image)

    @cached_property
    def prints(self) -> Fingerprints:
        return Fingerprints(self.program)

    @tuned
    def analyse(self, policy: Policy) -> Analysis:
        """With the waived sites still among the findings."""
        program = self.program
        check_named(program, policy)
        summarizer, stage = summarizer_for(program, policy), f"analysing {self.image.path.name}"
        return analyse(summarizer, policy, entry_points(program, policy), partial(self._progress, stage))

    def find(self, function: str) -> int | None:
        with suppress(InputError):
            return resolve(naming(function, function), self.image).inferred[0]
        return None

    def is_named(self, function: int) -> bool:
        return self.name(function) != self.image.spelled(function)

    def place(self, entry: Entry[Any], may_be_import: bool = False) -> Any:
        """What an entry of a policy is about. Of a name that several files export, it is the first."""
        (first, *_) = homes.placed(ParsedPolicy(secrets=(entry,)), self.image.members).secrets
        return resolved_in(first, self.image, may_be_import)

    def name(self, function: int) -> str:
        """Its symbol, if a policy can name it by that. Otherwise its address."""
        name = self.program.name(function)
        is_plain = name.isprintable() and name == name.strip() and not name.lower().startswith("0x")
        return name if is_plain and self.find(name) == function else self.image.spelled(function)
