"""Make names and paths from the input safe to show, and to paste into a shell."""

import shlex
import unicodedata

_ELLIPSIS = "..."


def printable(text: str) -> str:
    """Spell out whatever could move the cursor, reorder the line or hide itself."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def quote(word: str) -> str:
    """One printable shell word that stands for exactly `word`."""
    if word.isprintable():
        return shlex.quote(word)
    body = "".join(
        char if char.isprintable() and char not in "\\'" else "".join(f"\\{byte:03o}" for byte in _encode(char))
        for char in word
    )
    return f"$'{body}'"


def width(text: str) -> int:
    """Terminal columns, never too few."""
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def clip(text: str, columns: int) -> str:
    """Printable and at most `columns` wide. The middle goes, since names and paths differ at both ends."""
    text = printable(text)
    if width(text) <= columns:
        return text
    room = max(columns - len(_ELLIPSIS), 0)
    tail = _head(text[::-1], room // 3)[::-1]
    return _head(text, room - width(tail)) + _ELLIPSIS + tail


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _head(text: str, columns: int) -> str:
    text = text[:columns]
    while width(text) > columns:
        text = text[:-1]
    return text


def _is_raw_byte(char: str) -> bool:
    """Python holds a byte that is not UTF-8 as a lone surrogate."""
    return "\udc80" <= char <= "\udcff"


def _encode(char: str) -> bytes:
    return char.encode(errors="surrogateescape" if _is_raw_byte(char) else "surrogatepass")


def _escape(char: str) -> str:
    return f"\\x{ord(char) & 0xFF:02x}" if _is_raw_byte(char) else char.encode("unicode_escape").decode()
