"""Near misses, for messages about an unknown name."""

from collections.abc import Iterable
from difflib import get_close_matches

from vectbin.support.demangle import readable, without_arguments

_MOST = 3


def near_symbols(word: str, symbols: Iterable[str]) -> str:
    """As `did_you_mean`, in the form in which the word is written."""
    if word.startswith(("_Z", "_R")):
        return did_you_mean(word, symbols)
    return did_you_mean(word, (name if "(" in word else without_arguments(name) for name in map(readable, symbols)))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A clause to append to the message; empty if nothing is close."""
    spellings = {name.lower(): name for name in sorted(known)}
    word = word.lower()
    # A name that lacks its prefix or its mangling is far away by edit distance, so substrings count too.
    containing = sorted((name for name in spellings if word in name), key=len) if len(word) >= 4 else []
    close = [word] if word in spellings else get_close_matches(word, spellings, _MOST, cutoff=0.75) + containing
    names = [f"'{spellings[name]}'" for name in dict.fromkeys(close)][:_MOST]
    return f"; did you mean {' or '.join(names)}?" if names else ""
