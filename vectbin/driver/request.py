"""What a run was asked to do, checked and loaded."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from vectbin.options import Options
from vectbin.policy.file import read_policy
from vectbin.policy.request import from_options
from vectbin.results.model import Report, Request
from vectbin.support.arguments import StrPath, path_of, strings
from vectbin.support.version import tool_version

if TYPE_CHECKING:
    from vectbin.elf.image import Image
    from vectbin.policy.model import Policy
    from vectbin.record.model import Record


@dataclass(frozen=True)
class Invocation:
    file: str
    """As it was given."""
    image: Image
    request: Request
    policy: Policy
    options: Options
    debug: bytes | None
    """The debug file, if one was named."""

    @classmethod
    def load(
        cls,
        file: StrPath,
        functions: Iterable[str],
        secrets: Iterable[str],
        owned: Iterable[str],
        policy: StrPath | None,
        options: Options,
        debug_file: StrPath | None = None,
    ) -> Invocation:
        path = path_of("input", file)
        given = Request(strings("functions", functions), strings("secrets", secrets), strings("owned", owned))
        request = from_options(given.functions, given.secrets, given.owned)
        if policy is not None:
            request += read_policy(path_of("policy", policy))
            given = replace(given, file=os.fspath(policy), sha256=request.sha256)

        from vectbin.elf.read import load
        from vectbin.policy.resolve import resolve
        from vectbin.report.source_lines import read_debug_file

        image = load(path)
        debug = None if debug_file is None else read_debug_file(image, path_of("debug file", debug_file))
        return cls(os.fspath(file), image, given, resolve(request, image), options, debug)

    @property
    def has_policy(self) -> bool:
        return self.request != Request()

    def completed_by(self, record: Record) -> Invocation:
        """An output is scanned as it was hardened, unless the user names other secrets or channels."""
        options = replace(record.options, channels=self.options.channels or record.options.channels)
        return replace(self, policy=self.policy if self.has_policy else record.policy, options=options)

    def signed(self, report: Report) -> Report:
        """The pipeline's report, tied to the input, the policy and the options."""
        from vectbin.policy.write import to_toml
        from vectbin.report import provenance, self_checks
        from vectbin.report.source_lines import with_source_lines

        signed = replace(
            report,
            input=self.file,
            input_file=provenance.describe(self.image.data),
            tool_version=tool_version(),
            options=self.options,
            policy=replace(self.request, text=to_toml(self.policy)),
            warnings=(*report.warnings, *(() if self.image.hardened else self_checks.warnings(self.image))),
        )
        return with_source_lines(signed, self.image, self.debug)
