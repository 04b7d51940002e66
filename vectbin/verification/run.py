"""Verify the files of one run, once the request has been checked."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vectbin.options import Channels
from vectbin.policy.request import ParsedPolicy
from vectbin.report.rewording import demangled
from vectbin.results.evidence import VerifyReport
from vectbin.support.arguments import Progress
from vectbin.verification.pair import FilePair
from vectbin.verification.session import Session
from vectbin.verification.several import merged
from vectbin.verification.sides import Sides


@dataclass(frozen=True)
class Verifier:
    request: ParsedPolicy
    channels: Channels
    progress: Progress
    commands: Sequence[str | Sequence[str]]
    timing: bool
    timeout: float
    secret_bytes: int | None = None

    def files(self, originals: Sequence[str], outputs: Sequence[str]) -> VerifyReport:
        with tempfile.TemporaryDirectory(prefix="vectbin-") as scratch:
            return self._run(Sides.load(originals, outputs, Path(scratch)))

    def unwritten(self, originals: Sequence[str], outputs: Mapping[str, bytes]) -> VerifyReport:
        """`outputs` has the name that each original's output will get, and its bytes."""
        with tempfile.TemporaryDirectory(prefix="vectbin-") as scratch:
            names = {}
            for original, (name, data) in zip(originals, outputs.items(), strict=True):
                path = Path(tempfile.mkdtemp(dir=scratch), Path(original).name)
                path.write_bytes(data)
                path.chmod(0o700)
                names[str(path)] = name
            olds, news = Sides.load(originals, list(names), Path(scratch))
            return self._run(Sides(olds, [new._replace(name=names[new.name]) for new in news]))

    def _run(self, sides: Sides) -> VerifyReport:
        pairs = FilePair.load(sides, self.request, self.channels, self.commands, self.secret_bytes)
        reports = [demangled(Session(x, self.timing, self.timeout, self.progress).run(), x.original) for x in pairs]
        return merged(reports, [pair.original for pair in pairs], sides)
