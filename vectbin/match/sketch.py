"""Sets of features, hashed to a few bytes each so that they can be stored and compared."""

import base64
import hashlib
from collections.abc import Iterable, Sequence

_BYTES = 2
Sketch = frozenset[bytes]


def sketch(features: Iterable[object], most: int) -> Sketch:
    """The `most` lowest hashes. Two large sets keep the same share of what they have in common."""
    hashes = {hashlib.blake2s(str(feature).encode(errors="replace")).digest()[:_BYTES] for feature in features}
    return frozenset(sorted(hashes)[:most])


def encode(sketches: Iterable[Sketch]) -> str:
    return ".".join(base64.urlsafe_b64encode(b"".join(sorted(one))).decode().rstrip("=") for one in sketches)


def decode(text: str, count: int) -> tuple[Sketch, ...]:
    """Raises ValueError."""
    parts = [base64.b64decode(part + "=" * (-len(part) % 4), b"-_", validate=True) for part in text.split(".")]
    if len(parts) != count or any(len(part) % _BYTES for part in parts):
        raise ValueError(f"'{text}' is not part of a fingerprint")
    return tuple(frozenset(part[at : at + _BYTES] for at in range(0, len(part), _BYTES)) for part in parts)


def likeness(first: Sequence[Sketch], second: Sequence[Sketch], weights: Sequence[float]) -> float:
    """From 0 to 1: the weighted mean of the groups' overlaps. A group that is empty on both sides says nothing."""
    score = total = 0.0
    for mine, theirs, weight in zip(first, second, weights, strict=True):
        if mine or theirs:
            common = len(mine & theirs)
            score += weight * common / (len(mine) + len(theirs) - common)
            total += weight
    return score / total if total else 0.0
