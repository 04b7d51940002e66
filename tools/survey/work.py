"""Runs a subject's work with a given file in the subject's place."""

import hashlib
import json
import os
import random
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tools.survey.subjects import LIBRARY_FOLDERS, PROGRAM_FOLDERS, Subject, SurveyError

_SECONDS = 120
_LICENCES = Path("/usr/share/common-licenses")


@dataclass(frozen=True)
class Behaviour:
    status: int | None
    stdout: bytes
    stderr: bytes
    files: dict[str, str]
    """A hash of each file that the work leaves in its folder."""


def expected(subject: Subject, original: Path, folder: Path) -> Behaviour:
    """What the original does. The work must succeed with it, and fail with a useless file in its place."""
    behaviour = perform(subject, original, folder)
    if behaviour.status != 0 or not behaviour.stdout:
        raise SurveyError(f"the work fails or prints nothing on the original: {behaviour.stderr[-300:]!r}")
    useless = folder / "useless"
    useless.write_text("#!/bin/sh\nexit 99\n")
    useless.chmod(0o755)
    if perform(subject, useless, folder).status == 0:
        raise SurveyError("the work does not use the file")
    return behaviour


def perform(subject: Subject, file: Path, folder: Path) -> Behaviour:
    stage, desk = folder / "stage", folder / "desk"
    for place in (stage, desk):
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir(parents=True)
    shutil.copy(file, stage / subject.name)
    for name, contents in _inputs().items():
        (desk / name).write_bytes(contents)
        os.utime(desk / name, (10**9, 10**9))
    tops = (folder / "root", Path("/"))
    environment = {
        "PATH": ":".join(map(str, [stage, *(top / part for top in tops for part in PROGRAM_FOLDERS)])),
        "LD_LIBRARY_PATH": ":".join(map(str, [stage, *(tops[0] / part for part in LIBRARY_FOLDERS)])),
        **{"HOME": str(desk), "LC_ALL": "C.UTF-8", "TZ": "UTC", "TERM": "xterm"},
    }
    command = ["/usr/bin/timeout", "-k5", str(_SECONDS), "/bin/bash", "-e", "-o", "pipefail", "-c", subject.work]
    result = subprocess.run(command, cwd=desk, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    files = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in desk.iterdir() if path.is_file()}
    return Behaviour(result.returncode, result.stdout, result.stderr, files)


def _inputs() -> dict[str, bytes]:
    generator = random.Random(1)
    text = (_LICENCES / "GPL-3").read_bytes()
    words = [word for word in text.decode().split() if word.isalpha()]
    rows = [(generator.choice(words), generator.randrange(10**6), generator.choice(words)) for _ in range(500)]
    return {
        "text": text,
        "other": (_LICENCES / "GPL-2").read_bytes(),
        "bytes": generator.randbytes(20_000),
        "words": "".join(f"{word}\n" for word in sorted(words)).encode(),
        "numbers": "".join(f"{generator.getrandbits(8 + n % 50)}\n" for n in range(300)).encode(),
        "table": "".join(f"{a}\t{b}\t{c}\n" for a, b, c in sorted(rows)).encode(),
        "json": json.dumps([{"name": a, "size": b, "tags": [c, None, b / 7]} for a, b, c in rows]).encode(),
        "xml": ("<l>" + "".join(f'<i n="{b}">{a} &amp; <b>{c}</b></i>\n' for a, b, c in rows) + "</l>").encode(),
    }
