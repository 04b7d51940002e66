"""The list of subjects, and where their files come from."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from vectbin.policy.source import parse, read_text

LIST = Path(__file__).with_name("subjects.toml")
LIBRARY_FOLDERS = ("usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu")
PROGRAM_FOLDERS = ("usr/bin", "bin", "usr/sbin", "sbin")


class SurveyError(Exception):
    """The fault is the survey's or the machine's, and says nothing about vectbin."""


@dataclass(frozen=True)
class Subject:
    name: str
    """A program's name, or a library's SONAME."""
    packages: tuple[str, ...]
    """The one that has the file, then any others that the work needs."""
    language: str
    work: str

    @property
    def is_library(self) -> bool:
        return ".so" in self.name


def load(path: Path = LIST) -> list[Subject]:
    document = parse(read_text(path, "list"), str(path)).value
    if document.get("version") != 1:
        raise SurveyError(f"{path}: only version 1 can be read")
    return [
        Subject(name, tuple(group["packages"]), group.get("language", "C"), work)
        for group in document["group"]
        for name, work in group["work"].items()
    ]


def fetch(subject: Subject, root: Path) -> Path:
    """The subject's file. Packages that are not installed are unpacked into `root`."""
    for package in subject.packages:
        if not _is_installed(package) and not (root / "unpacked" / package).exists():
            _unpack(package, root)
    folders = LIBRARY_FOLDERS if subject.is_library else PROGRAM_FOLDERS
    for top in (root, Path("/")):
        for folder in folders:
            if (top / folder / subject.name).exists():
                return (top / folder / subject.name).resolve()
    raise SurveyError(f"{subject.packages[0]} has no {subject.name}")


def _is_installed(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", "--", package]
    return "installed" in subprocess.run(query, capture_output=True, text=True).stdout.split()


def _unpack(package: str, root: Path) -> None:
    (root / "unpacked").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        download = subprocess.run(["apt-get", "download", "--", package], cwd=folder, capture_output=True, text=True)
        if download.returncode:
            raise SurveyError(f"cannot download {package}: {download.stderr.strip()}")
        for archive in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, root], check=True)
    (root / "unpacked" / package).touch()
