"""The benchmark's results in Markdown."""

from collections.abc import Collection, Iterator

from tools.benchmark.ciphers.results import Cipher, Results
from tools.benchmark.page import number, table
from tools.benchmark.variants import OLDER, ORIGINAL, VARIANTS

_NEAR_LIMIT = 1.2


def sections(results: Results) -> Iterator[str]:
    yield "Time to encrypt one block with a warm cache, over the original's. The best round counts; in brackets is how"
    yield from ("far the median round lies above it. The mean leaves out ciphers with secret stores.", "")
    yield from _time_table(results, VARIANTS)

    yield from ("", "## Without AVX-512", "", "The same for `--target avx2` and `--target sse2`, on this CPU.", "")
    yield from _time_table(results, OLDER)

    yield from ("", "## Load limit", "")
    yield f"Each dependent step sweeps the original tables that it reads, at {results.line_ns:.2f} ns a line."
    yield from ("Merging equal tables can beat this limit.", "")
    header = ["Library", "Cipher", "Steps", "Lines a step", "Limit over original", "auto over limit", "Within 20%"]
    yield from table(header, _limits(results), 2)

    yield from ("", "## Code growth", "", "KiB of code and constants added for both directions and the key set-up.", "")
    yield from table(["Library", "Cipher", *VARIANTS, *OLDER], map(_growth, results.ciphers), 2)


def _time_table(results: Results, variants: Collection[str]) -> Iterator[str]:
    means = ["Geometric mean", "", "", *(number(results.mean(variant)) for variant in variants)]
    rows = [*(_times(cipher, variants) for cipher in results.ciphers), means]
    return table(["Library", "Cipher", "Original (ns)", *variants], rows, 2)


def _times(cipher: Cipher, variants: Collection[str]) -> list[str]:
    original = cipher.timings[ORIGINAL]
    cells = [
        f"{cipher.ratio(name):.2f} (+{cipher.timings[name].spread:.0%})" if name in cipher.timings else "sites remain"
        for name in variants
    ]
    return [cipher.library, cipher.name, f"{original.best:.1f} (+{original.spread:.0%})", *cells]


def _limits(results: Results) -> Iterator[list[str]]:
    for cipher in results.ciphers:
        if (limit := cipher.limit) and (floor := results.floor(cipher)):
            auto = cipher.ratio("auto")
            excess = auto and auto / floor
            figures = [str(limit.steps), f"{limit.lines / limit.steps:.0f}", number(floor), number(excess)]
            yield [cipher.library, cipher.name, *figures, "yes" if excess and excess <= _NEAR_LIMIT else "no"]


def _growth(cipher: Cipher) -> list[str]:
    sizes = (cipher.added_bytes.get(variant) for variant in VARIANTS | OLDER)
    return [cipher.library, cipher.name, *("-" if size is None else f"{size / 1024:.1f}" for size in sizes)]
