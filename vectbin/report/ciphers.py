"""The ciphers that still leak, by the exports that they are behind."""

import re
from collections import Counter

from vectbin.results.model import Report
from vectbin.support.grouping import grouped

_WORD = re.compile(r"[A-Za-z][a-z0-9]+|[A-Z0-9]+(?![a-z])")


def leaking_keys(report: Report) -> list[str]:
    return [export.name for export in report.exports if export.concern == "key material"]


def families(report: Report) -> list[list[str]]:
    """The exports that leak key material, by the first word that their names do not share with most of the others."""
    counts = Counter(word for export in report.exports for word in set(_WORD.findall(export.name)))

    def family(name: str) -> str:
        words = _WORD.findall(name)
        return next((word for word in words if 2 * counts[word] <= len(report.exports)), name)

    return list(grouped(sorted(leaking_keys(report), key=lambda name: (name[0] == "_", name)), family).values())
