"""What a run was asked to do, checked and loaded."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from vectbin.options import Options
from vectbin.policy.file import read_policy
from vectbin.policy.request import ParsedPolicy, from_options
from vectbin.results.assumptions import DECLARED_PUBLIC
from vectbin.results.model import Assumption, Report, Request
from vectbin.support.arguments import StrPath, path_of, strings
from vectbin.support.version import tool_version

if TYPE_CHECKING:
    from vectbin.driver.inputs import Input
    from vectbin.elf.image import Image
    from vectbin.policy.model import Policy
    from vectbin.record.model import Record


@dataclass(frozen=True)
class Invocation:
    """The part of a run that is about one file."""

    source: Input
    image: Image
    """With the files that it is linked with."""
    request: Request
    policy: Policy | None
    """None if no entry point can lead into the file."""
    options: Options
    debug: bytes | None
    """The debug file, if one was named for it."""
    parsed: ParsedPolicy
    """The request for all the files, with no name resolved."""

    @classmethod
    def load(
        cls,
        files: Sequence[str],
        functions: Iterable[str],
        secrets: Iterable[str],
        owned: Iterable[str],
        policy: StrPath | None,
        options: Options,
        debug_file: StrPath | None = None,
        takes_outputs: bool = False,
    ) -> list[Invocation]:
        given = Request(strings("functions", functions), strings("secrets", secrets), strings("owned", owned))
        request = from_options(given.functions, given.secrets, given.owned)
        if policy is not None:
            request += read_policy(path_of("policy", policy))
            given = replace(given, file=os.fspath(policy), sha256=request.sha256)

        from vectbin.driver import views
        from vectbin.driver.inputs import load_inputs
        from vectbin.report.source_lines import read_debug_file

        inputs = views.as_recorded(load_inputs(files)) if takes_outputs else load_inputs(files)
        originals = [one.image for one in inputs]
        debug = {} if debug_file is None else read_debug_file(originals, path_of("debug file", debug_file))
        return [
            cls(one, image, given, resolved, options, debug.get(image.own), request)
            for one, (image, resolved) in zip(
                inputs, views.views(views.linked(inputs, request=request), request), strict=True
            )
        ]

    @staticmethod
    def under(jobs: Sequence[Invocation], request: ParsedPolicy) -> list[Invocation]:
        """The same files under another request."""
        from vectbin.driver import views

        found = views.views(views.linked([job.source for job in jobs], request=request), request)
        return [
            replace(job, image=x.image, policy=x.policy, parsed=request) for job, x in zip(jobs, found, strict=True)
        ]

    @property
    def has_policy(self) -> bool:
        return self.request != Request()

    def completed_by(self, record: Record, policy: Policy | None) -> Invocation:
        """An output is scanned as it was hardened, unless the user names other secrets or channels."""
        options = replace(record.options, channels=self.options.channels or record.options.channels)
        return replace(self, policy=self.policy if self.has_policy else policy, options=options)

    def signed(self, report: Report) -> Report:
        """The pipeline's report, tied to the input, the policy and the options."""
        from vectbin.policy.write import to_toml
        from vectbin.report import provenance, self_checks
        from vectbin.report.rewording import demangled
        from vectbin.report.source_lines import with_source_lines

        own, spelled = self.image.own, self.image.spelled
        entries = self._entries()
        public = (Assumption(DECLARED_PUBLIC, "the policy", item) for key, item in entries if key == "public")
        text = to_toml(self.policy, spelled, spelled) if self.policy else ""
        signed = replace(
            report,
            assumptions=(*report.assumptions, *public),
            input=self.source.name,
            input_file=provenance.describe(own.data),
            tool_version=tool_version(),
            options=self.options,
            policy=replace(self.request, text=text, lines=tuple(map(": ".join, entries))),
            warnings=(*report.warnings, *(() if own.hardened or not self.policy else self_checks.warnings(own))),
        )
        return with_source_lines(demangled(signed, self.image), own, self.debug)

    def _entries(self) -> list[tuple[str, str]]:
        """The policy's, each with its key."""
        from vectbin.policy.write import lists, settings
        from vectbin.support.demangle import readable

        image, policy = self.image, self.policy
        symbols = {symbol.address: symbol.name for symbol in sorted(image.symbols, key=lambda x: x.exported)}

        def name(address: int) -> str:
            return readable(image.spelled(address, symbols.get(address)))

        if policy is None:
            return []
        found = [(key, value) for key, _, value in (x.partition(" = ") for x in settings(policy, name).splitlines())]
        listed = lists(policy, name, image.spelled)
        return found + [(key, item) for key, items in listed.items() if key != "learned" for item in items]
