"""`infer_policy` and `carry_policy`. Like `scan`, they import the analysis only once the request has been checked."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from vectbin.authoring.model import CarriedPolicy
from vectbin.options import Options
from vectbin.policy import source
from vectbin.policy.file import parse_policy, read_policy
from vectbin.policy.request import from_options
from vectbin.support import deadline, output_files
from vectbin.support.arguments import Commands, Progress, StrPath, path_of, paths, quiet


def infer_policy(
    file: StrPath | Iterable[StrPath],
    output: StrPath | None = None,
    *,
    functions: Iterable[str] = (),
    secrets: Iterable[str] = (),
    owned: Iterable[str] = (),
    policy: StrPath | None = None,
    commands: Commands = (),
    time_limit: float | None = None,
    progress: Progress | None = None,
) -> str:
    """What `scan` takes for secret and for public under the same arguments, as the text of a policy file.

    It is also written to `output`, if that is given. Raises InputError or InternalError, and then writes nothing.
    """
    request = from_options(functions, secrets, owned)
    if policy is not None:
        request += read_policy(path_of("policy", policy))
    files = paths("input", file)
    destination = _claim(output, files, policy=policy)

    from vectbin.authoring.builds import load_originals
    from vectbin.authoring.inferred import describe

    with deadline.time_limit(time_limit, progress or quiet) as shown:
        if commands:
            from vectbin.learning.api import lesson

            with lesson(files, request, commands, Options(), shown) as learned:
                request = learned.request
        text = describe(load_originals(files, request=request), request, shown)
    _write(destination, text)
    return text


def carry_policy(
    file: StrPath | Iterable[StrPath],
    output: StrPath | None = None,
    *,
    policy: StrPath,
    original: StrPath | Iterable[StrPath],
    progress: Progress | None = None,
) -> CarriedPolicy:
    """`policy`, which is for the build `original`, rewritten for the build `file`. The rest is as above."""
    text = source.read_text(path_of("policy", policy))
    request = parse_policy(text, os.fspath(policy))
    files = paths("input", file)
    olds = paths("original", original)
    destination = _claim(output, files, policy=policy, **output_files.by_role("original", olds))

    from vectbin.authoring.builds import load_originals
    from vectbin.authoring.carry import carry

    old, new = (load_originals(names, as_one=True)[0] for names in (olds, files))
    carried = carry(source.parse(text, os.fspath(policy)), request, old, new, progress or quiet)
    _write(destination, carried.text)
    return carried


def _claim(output: StrPath | None, files: Sequence[str], **inputs: StrPath | None) -> Path | None:
    taken = {role: None if path is None else path_of(role, path) for role, path in inputs.items()}
    return (
        None
        if output is None
        else output_files.claim("output", output, {**output_files.by_role("input", files), **taken})
    )


def _write(destination: Path | None, text: str) -> None:
    if destination:
        output_files.write_atomically(destination, text.encode(), output_files.report_mode())
