"""Shrink a program for as long as it keeps its fault."""

from collections.abc import Callable


def reduce(source: str, keeps_fault: Callable[[str], bool]) -> str:
    """Delete statements, and unwrap blocks. `keeps_fault` is false for a source that does not compile."""
    lines, changed = source.splitlines(), True
    while changed:
        changed, at = False, 0
        while at < len(lines):
            smaller = next((less for less in _without(lines, at) if keeps_fault("\n".join([*less, ""]))), None)
            if smaller is None:
                at += 1
            else:
                lines, changed = smaller, True
    return "\n".join([*lines, ""])


def _without(lines: list[str], at: int) -> list[list[str]]:
    line = lines[at]
    indent = line[: len(line) - len(line.lstrip())]
    if not indent or line.strip() == "}":
        return []
    if not line.endswith("{"):
        return [lines[:at] + lines[at + 1 :]]
    end = lines.index(f"{indent}}}", at)
    inner = [text.removeprefix("    ") for text in lines[at + 1 : end]]
    return [lines[:at] + lines[end + 1 :], lines[:at] + inner + lines[end + 1 :]]
