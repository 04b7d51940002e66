"""The kinds of argument that all of the API's functions take."""

import os
from collections.abc import Callable

StrPath = str | os.PathLike[str]
Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the work done and its total."""


def quiet(stage: str, done: int, total: int) -> None:
    """The progress of a caller who asked for none."""
