"""What a run of the benchmark measured, and the targets that it is held to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from tools.benchmark.ciphers.limit import Limit
from tools.benchmark.page import Goal
from tools.benchmark.timing import Timing
from tools.benchmark.variants import ORIGINAL


@dataclass(frozen=True)
class Cipher:
    library: str
    name: str
    timings: Mapping[str, Timing]
    """The original's, and that of each variant that left no site."""
    added_bytes: Mapping[str, int]
    limit: Limit | None
    """None for a cipher with secret stores, which the targets leave out."""

    def ratio(self, variant: str) -> float | None:
        return self.timings[variant].best / self.timings[ORIGINAL].best if variant in self.timings else None


@dataclass(frozen=True)
class Rivalry:
    """One library's two ways to do the same work."""

    hardened: Timing
    by_hand: Timing
    by_hand_in_hardened_file: Timing


@dataclass(frozen=True)
class Results:
    ciphers: Sequence[Cipher]
    line_ns: float
    rivalry: Rivalry | None

    def over_tables(
        self, figure: Callable[[Cipher], float | None], combine: Callable[[list[float]], float] = geometric_mean
    ) -> float | None:
        """None if any cipher lacks the figure: leaving that one out would flatter the rest."""
        figures = [figure(cipher) for cipher in self.ciphers if cipher.limit]
        known = [value for value in figures if value is not None]
        return combine(known) if known and len(known) == len(figures) else None

    def floor(self, cipher: Cipher) -> float | None:
        """The load limit's time, over the original's."""
        return cipher.limit.lines * self.line_ns / cipher.timings[ORIGINAL].best if cipher.limit else None

    def mean(self, variant: str) -> float | None:
        return self.over_tables(lambda cipher: cipher.ratio(variant))


def goals(results: Results) -> list[Goal]:
    """Those that the chosen ciphers bear on."""
    found = []
    if any(cipher.limit for cipher in results.ciphers):
        worst = results.over_tables(lambda cipher: cipher.ratio("auto"), max)
        found += [
            Goal("Time over the original's, geometric mean", results.mean("auto"), 4.5),
            Goal("Time over the original's, worst cipher", worst, 8),
            Goal("Speed over the better of packed and gather", results.over_tables(_lead), 1.8, at_least=True),
        ]
    if rivalry := results.rivalry:
        speed = rivalry.by_hand.best / rivalry.hardened.best
        # Unchanged, to within what two runs of one file differ by.
        change = rivalry.by_hand_in_hardened_file.best / rivalry.by_hand.best
        found += [
            Goal("Speed of BearSSL's hardened aes_big over its aes_ct64, CBC encryption", speed, 2, at_least=True),
            Goal("Time of code with no secret-dependent site (aes_ct64) over the original's", change, 1.05),
        ]
    return found


def _lead(cipher: Cipher) -> float | None:
    auto, packed, gather = map(cipher.ratio, ("auto", "packed", "gather"))
    return min(packed, gather) / auto if auto and packed and gather else None
