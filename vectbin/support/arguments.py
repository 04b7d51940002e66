"""The kinds of argument that all of the API's functions take."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from vectbin.errors import InputError

StrPath = str | os.PathLike[str]
Commands = Iterable[str | Sequence[str]]
"""Each is split as a shell would, or is a list of words."""
Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the work done and its total."""


def quiet(stage: str, done: int, total: int) -> None:
    """The progress of a caller who asked for none."""


def strings(name: str, values: Iterable[str]) -> tuple[str, ...]:
    """For the keyword `name`. One string would pass for a list of its letters."""
    if isinstance(values, str):
        raise TypeError(f"{name} takes a list of strings, not one string")
    return tuple(values)


def paths(role: str, names: StrPath | Iterable[StrPath]) -> list[str]:
    """One or more, as they were given."""
    listed = [os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)]
    for name in listed or [""]:
        path_of(role, name)
    return listed


def path_of(role: str, name: StrPath) -> Path:
    """An empty name would pass for the working directory."""
    if not os.fspath(name):
        raise InputError(f"the {role} path is empty")
    return Path(name)
