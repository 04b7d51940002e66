"""Builds originals, drivers and hardened files into a folder that several processes may share."""

import fcntl
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from .model import CORPUS, CorpusError, Installed, Target

LIBRARY_FOLDER = Path("/usr/lib/x86_64-linux-gnu")
_WARNINGS = ("-Wall", "-Wextra")


class Workspace:
    """Each file is made once and never refreshed, so start from an empty folder when sources change."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def original(self, target: Target) -> Path:
        origin = target.origin
        if isinstance(origin, Installed):
            library = LIBRARY_FOLDER / target.soname
            if not library.exists():
                raise CorpusError(f"{library} is missing; install the Debian package {origin.package}")
            return library
        command = [*origin.command, *_WARNINGS, "-shared", "-fPIC", "-s", f"-Wl,-soname,{target.soname}"]
        path = self.folder / target.name / "original" / target.soname
        return self.once(path, lambda output: run_tool([*command, *origin.sources, "-o", output]))

    def hardened_path(self, target: Target) -> Path:
        """Where the hardened file belongs: alone in its folder and under its SONAME, for LD_LIBRARY_PATH."""
        path = self.folder / target.name / "hardened" / target.soname
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def driver(self, target: Target) -> Path:
        """The builds of a program have one SONAME, so they share a driver."""
        packages = [target.origin.package] if isinstance(target.origin, Installed) else []
        return self.link_driver(target.driver, [self.original(target)], packages)

    def link_driver(self, source: Path, libraries: Sequence[Path] = (), packages: Sequence[str] = ()) -> Path:
        """Build a program from a file that defines `subjects`, with the command line and the tracer."""
        command = ["gcc", "-O2", *_WARNINGS, f"-I{CORPUS / 'drivers'}", str(source)]
        inputs = [self._harness(), *libraries]
        return self.once(
            self.folder / "drivers" / source.stem,
            lambda output: run_tool([*command, *inputs, "-lZydis", "-o", output], packages),
        )

    def untraced_driver(self, target: Target) -> Path:
        """A small program with one thread, which can neither share memory nor set a handler."""
        drivers = CORPUS / "drivers"
        inputs = [target.driver, drivers / "main.c", drivers / "untraced.c", self.original(target)]
        return self.once(
            self.folder / "drivers" / f"{target.driver.stem}-untraced",
            lambda output: run_tool(["gcc", "-O2", f"-I{drivers}", *inputs, "-o", output]),
        )

    def once(self, path: Path, make: Callable[[Path], object]) -> Path:
        """Have `make` write `path`, which may be relative to the workspace, unless that was done already."""
        path = self.folder / path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_name(f".{path.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                partial = path.with_name(f".{path.name}.partial")
                make(partial)
                partial.rename(path)
        return path

    def _harness(self) -> Path:
        sources = [CORPUS / "drivers" / "main.c", *sorted((CORPUS / "tracer").glob("*.c"))]
        return self.once(
            self.folder / "drivers" / "harness.o",
            lambda output: run_tool(["gcc", "-O2", *_WARNINGS, "-r", *sources, "-o", output], ["libzydis-dev"]),
        )


def run_tool(command: Sequence[str | Path], packages: Sequence[str] = ()) -> str:
    """The output of a step of a build."""
    try:
        result = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        raise CorpusError(f"{command[0]} is not installed") from None
    if result.returncode:
        needs = f" (it needs {', '.join(packages)})" if packages else ""
        raise CorpusError(f"this did not build{needs}: {' '.join(map(str, command))}\n{result.stderr}")
    return result.stdout
