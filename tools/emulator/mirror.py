"""Works out which host files a program needs, and what the guest lacks of them."""

import errno
import io
import os
import re
import shlex
import stat
import subprocess
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .image import GUEST_HOME

Manifest = dict[str, str]
"""The fingerprint that each path had on the host when it was copied."""

_LOADER = "/lib64/ld-linux-x86-64.so.2"
_LOADER_CACHE = Path("/etc/ld.so.cache")
_GUEST_OWNED = ("/proc", "/sys", "/dev", GUEST_HOME)


@dataclass(frozen=True)
class Update:
    """A shell script and the archive it unpacks, which leave the guest as `manifest` describes."""

    script: bytes
    archive: bytes
    manifest: Manifest


def needed_paths(program: Path, files: Iterable[Path], env: Mapping[str, str]) -> set[Path]:
    """List the program, its libraries, `files`, and every folder and link on the way to them."""
    wanted = [Path.cwd(), *_runtime_files(program, env)]
    for file in files:
        wanted.append(file)
        wanted += [path for path in file.rglob("*") if path.is_file() or path.is_dir()]
    steps = {step for path in wanted for step in _steps_to(path.absolute())}
    return {step for step in steps if not any(map(step.is_relative_to, _GUEST_OWNED))}


def plan_update(present: Manifest, needed: Iterable[Path]) -> Update:
    """Drop what has changed or vanished on the host, and add what is needed and absent."""
    stale = [path for path, copied in present.items() if _fingerprint(path) != copied]
    manifest = {path: present[path] for path in present.keys() - set(stale)}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path in sorted(map(str, needed)):
            if path not in manifest:
                manifest[path] = _fingerprint(path)
                _add(tar, path)
        has_members = bool(tar.getmembers())
    lines = [shlex.join(["rm", "-rf", *stale])]
    if has_members:
        lines += [f"tar -xf {GUEST_HOME}/files.tar -C /", f"rm {GUEST_HOME}/files.tar"]
    return Update(os.fsencode("\n".join(lines)), archive.getvalue() if has_members else b"", manifest)


def _runtime_files(program: Path, env: Mapping[str, str]) -> list[Path]:
    with program.open("rb") as file:
        script = re.match(rb"#![ \t]*(\S+)", file.readline(256))
    if script:
        return [program, *_runtime_files(Path(os.fsdecode(script[1])), env)]
    if not _is_dynamic(program):
        return [program]
    # The loader maps the libraries and runs none of their code, so AVX-512 in them does no harm.
    listing = subprocess.run(
        [_LOADER, program.resolve()],
        env={**env, "LD_TRACE_LOADED_OBJECTS": "1"},
        capture_output=True,
        check=False,
    ).stdout
    names = re.findall(r"^\t(?:.* => )?(.+) \(0x[0-9a-f]+\)$", os.fsdecode(listing), re.MULTILINE)
    return [program, *filter(Path.exists, [_LOADER_CACHE, *map(Path, names)])]


def _is_dynamic(program: Path) -> bool:
    return subprocess.run([_LOADER, "--verify", program.resolve()], capture_output=True, check=False).returncode == 0


def _steps_to(path: Path) -> Iterator[Path]:
    """Yield each entry that the kernel visits as it resolves `path`."""
    path.stat()  # Raises for a missing file or a loop of links.
    folder = Path("/")
    for name in path.parts[1:]:
        step = folder / name
        if name != "..":
            yield step
        if step.is_symlink():
            yield from _steps_to(folder / step.readlink())
        folder = step.resolve()


def _fingerprint(path: str) -> str:
    try:
        status = os.lstat(path)
    except OSError:
        return "absent"
    if stat.S_ISDIR(status.st_mode):
        return "folder"
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _add(tar: tarfile.TarFile, path: str) -> None:
    status = os.lstat(path)
    member = tarfile.TarInfo(path.lstrip("/"))
    member.mode = stat.S_IMODE(status.st_mode)
    if stat.S_ISREG(status.st_mode):
        member.size = status.st_size
        with Path(path).open("rb") as file:
            tar.addfile(member, file)
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, str(Path(path).readlink())
        tar.addfile(member)
    elif stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
        tar.addfile(member)
    else:
        raise OSError(errno.EINVAL, "Not a file or folder", path)
