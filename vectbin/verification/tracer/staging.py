"""Put one file or another where a command will find it."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vectbin.driver.inputs import Input
from vectbin.elf.image import Image
from vectbin.elf.scope import names_of
from vectbin.emit import descriptor
from vectbin.errors import InputError
from vectbin.options import TARGETS
from vectbin.support import cpu
from vectbin.support.cpu import TargetName
from vectbin.verification.tracer.loader import environment_for
from vectbin.verification.tracer.substitution import Substitution
from vectbin.verification.tracer.supervisor import Supervisor

Variants = dict[str | None, Image]
"""The key is a target's name, which may go on with what it does without. It is None for a file with no choice."""

_LONGEST_NAME = 255
_LAST_BYTES, _LAST_LINES = 400, 3


@dataclass(frozen=True)
class Result:
    """Of a run of a command. Two are equal if what it computed is."""

    status: int | None
    """None if it did not end by itself."""
    stdout: bytes
    output: bytes | None
    stderr: bytes = field(compare=False)

    @property
    def last_words(self) -> str:
        """As one line."""
        lines = os.fsdecode((self.stderr.strip() or self.stdout.strip())[-_LAST_BYTES:]).splitlines()
        return " | ".join(line.strip() for line in lines[-_LAST_LINES:])

    @property
    def complaint(self) -> str:
        """The last line of its standard error."""
        return self.stderr[-1000:].decode(errors="replace").strip().rpartition("\n")[2]


class Stage:
    """Each file gets the same path in turn, so that nothing else tells two runs apart."""

    def __init__(self, original: Image, parent: Path, inputs: Sequence[Input] = ()) -> None:
        """A package among the `inputs` is put there as the folder that it unpacks to."""
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self.libraries = self.folder / "file"
        self.libraries.mkdir()
        self._links = {self.libraries / name: file.label for file in original.files[::-1] for name in _names(file)}
        self._linked: dict[Path, Path] = {}
        self._original, self._substitutions = original, dict[Image, Substitution]()
        self.file = self.libraries / original.path.name
        for name, package in {one.name: one.package for one in inputs if one.package}.items():
            package.unpack(self.folder / "packages" / Path(name).stem)
        for one in (one for one in inputs if one.package):
            tree = self.folder / "packages" / Path(one.name).stem
            self._links[tree / one.entry] = one.label
            self.file = tree if one.label == original.label else self.file
        has_library = not all(file.is_program for file in original.files)
        self.environment = environment_for(original, self.libraries if has_library else None)

    def put(self, image: Image) -> None:
        files = {file.label: file for file in image.files}
        for link, label in self._links.items():
            if self._linked.get(link) != (path := files[label].path.absolute()):
                link.unlink(missing_ok=True)
                link.symlink_to(os.path.realpath(path))
                self._linked[link] = path

    def command(self, image: Image, words: Sequence[str], values: Mapping[str, object]) -> list[str]:
        """Put a file in place, and give the words with `{file}` and the values filled in."""
        self.put(image)
        return fill(words, {**values, "file": self.file})

    def run(
        self,
        image: Image,
        words: Sequence[str],
        secret: bytes,
        supervisor: Supervisor,
        seconds: float,
        timed: bool = False,
    ) -> Result:
        """Run a command on a file and a secret. Raises Failure."""
        files = {name: self.folder / name for name in ("secret", "stdout", "stderr", "output")}
        files["secret"].write_bytes(secret)
        files["output"].unlink(missing_ok=True)
        values = {"secret_hex": secret.hex(), "secret": files["secret"], "output": files["output"]}
        if image not in self._substitutions:
            self._substitutions[image] = Substitution(self._original, image)
        # A stop at each system call would hide the file's share of the time.
        if self._substitutions[image].is_needed or not timed:
            supervisor.intercept(self._substitutions[image])
        with (
            files["secret"].open("rb") as given,
            files["stdout"].open("wb") as out,
            files["stderr"].open("wb") as errors,
        ):
            status = supervisor.run(self.command(image, words, values), self.environment, (given, out, errors), seconds)
        return self.result(status)

    def result(self, status: int | None = None) -> Result:
        """Of the last run."""
        stdout, stderr, output = (self.folder / name for name in ("stdout", "stderr", "output"))
        return Result(
            status, stdout.read_bytes(), output.read_bytes() if output.is_file() else None, stderr.read_bytes()
        )


def check_found(words: Sequence[str]) -> None:
    """Raises InputError."""
    if "{file}" not in words[0] and shutil.which(words[0]) is None:
        raise InputError(f"the command's program '{words[0]}' was not found, or is not executable")


def _names(file: Image) -> set[str]:
    return {Path(name).name[:_LONGEST_NAME] for name in names_of(file)} - {"", ".."}


def fill(words: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Replace each `{name}`. Other braces stay, and no value is searched in its turn."""
    pattern = re.compile("|".join(rf"\{{({name})\}}" for name in values))
    return [pattern.sub(lambda found: str(values[found[0][1:-1]]), word) for word in words]


def targets_in(hardened: Image) -> tuple[TargetName, ...]:
    """Those of any of its files, best first."""
    found = {target for file in hardened.files for target in descriptor.targets_of(file.data)}
    return tuple(target for target in TARGETS if target in found)


def runnable_variants(hardened: Image, parent: Path) -> Variants:
    """A file for each way in which this CPU can run it. The first is the file itself, which would choose that one."""

    def limited(file: Image, target: TargetName, allowed: dict[str, bool]) -> Image:
        path, has_choice = Path(tempfile.mkdtemp(dir=parent), file.path.name), descriptor.targets_of(file.data)
        path.write_bytes(descriptor.limited(file.data, target, **allowed) if has_choice else file.data)
        path.chmod(0o700)
        return replace(file, path=path)

    targets, variants = targets_in(hardened), Variants()
    for target in (target for target in targets if target in descriptor.supported()):
        ways: dict[str, dict[str, bool]] = {target: {}}
        if cpu.has_gfni() and any(descriptor.uses_gfni(x.data, target) for x in hardened.files):
            ways[f"{target} without GFNI"] = {"gfni": False}
        if any(descriptor.uses_aes(x.data, target) for x in hardened.files):
            ways[f"{target} without AES-NI"] = {"aes": False}
        for name, allowed in ways.items():
            variants[name] = hardened.with_members(
                [limited(x, target, allowed) if variants else replace(x) for x in hardened.members.values()]
            )
    return variants if targets else {None: hardened}
