"""What the manifest describes."""

from dataclasses import dataclass
from pathlib import Path

CORPUS = Path(__file__).resolve().parents[2] / "corpus"


class CorpusError(Exception):
    """The manifest is wrong, or something in it could not be built or run."""


@dataclass(frozen=True)
class Vector:
    """A published known answer."""

    source: str
    key: bytes
    input: bytes
    output: bytes


@dataclass(frozen=True)
class Case:
    """One subject of a driver, and the policy that covers it."""

    name: str
    functions: tuple[str, ...]
    secrets: tuple[str, ...]
    finds: frozenset[str]
    """The kinds of site that it has."""
    remaining: frozenset[str]
    """The kinds that hardening leaves."""
    vectors: tuple[Vector, ...]
    trace_key_setup: bool
    public: tuple[str, ...] = ()
    owned: tuple[str, ...] = ()


@dataclass(frozen=True)
class Compiled:
    sources: tuple[Path, ...]
    command: tuple[str, ...]


@dataclass(frozen=True)
class Installed:
    package: str


@dataclass(frozen=True)
class Target:
    """One file to harden: a Debian library, or one build of a program."""

    name: str
    soname: str
    origin: Compiled | Installed
    driver: Path
    cases: tuple[Case, ...]

    @property
    def functions(self) -> list[str]:
        return [function for case in self.cases for function in case.functions]

    @property
    def secrets(self) -> list[str]:
        return [secret for case in self.cases for secret in case.secrets]
