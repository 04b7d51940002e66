"""What differs from the baseline."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from vectbin.match.fingerprints import parse_function, parse_site
from vectbin.match.pairing import ancestors, pair_sites
from vectbin.regression.baseline import Snapshot, StoredSite
from vectbin.regression.manifest import FileSpec
from vectbin.regression.model import TestItem
from vectbin.support.text import count

Named = Callable[[str], list[str]]
"""The fingerprints of the new build's functions of a name."""
_ROUNDING_BYTES = 8192
"""A few more bytes can cost a small file two more pages."""


def changes(
    entry: FileSpec, old: Snapshot | None, new: Snapshot, named: Named, original_bytes: int
) -> Iterator[TestItem]:
    if old is None:
        remaining = [f"remaining: {_name(site)}" for site in new.sites if site.status == "remaining"]
        yield TestItem("baseline", "changed", "there is none for this file yet", tuple(remaining))
        return
    yield _sites(old, new, entry.track_hardened, named)
    tolerance = max(entry.size_tolerance, 1 + _ROUNDING_BYTES / (old.size * original_bytes))
    yield _ratios("size", {"size": old.size}, {"size": new.size}, tolerance, "the original's {}")
    tolerance = entry.slowdown_tolerance
    if new.instructions:
        yield _ratios("slowdown", old.instructions, new.instructions, tolerance, "the instructions on {}")
    if new.times:
        yield _ratios("time", old.times, new.times, tolerance, "the time on {}")


def _sites(old: Snapshot, new: Snapshot, is_tracked: bool, named: Named) -> TestItem:
    pairs = ancestors(_prints(old.sites), _prints(new.sites))
    heirs = {new.sites[pair.new]: old.sites[pair.old] for pair in pairs}
    # An accepted leak excuses one leak, however much others resemble it.
    accepted, remaining = _with_status(old, "remaining"), _with_status(new, "remaining")
    kept = pair_sites(_prints(accepted), _prints(remaining))
    excused, still_there = {remaining[pair.new] for pair in kept}, {accepted[pair.old] for pair in kept}
    was_tracked = bool(_with_status(old, "hardened")) or not old.hardened

    worse, better = [], []
    for site in new.sites:
        before = heirs[site].status if site in heirs else None
        if site.status == "remaining" and site not in excused:
            worse.append(f"{'was hardened, now remains' if before == 'hardened' else 'new, remains'}: {_name(site)}")
        elif site.status == "hardened" and before is None and was_tracked:
            worse.append(f"new, hardened: {_name(site)}")
    worse.sort(key=lambda line: line.startswith("new, hardened"))
    better += [f"no longer remains: {_name(site)}" for site in accepted if site not in still_there]
    fewer = old.hardened - new.hardened
    if is_tracked and was_tracked:
        lost, gone = _vanished(old, new, {old.sites[pair.old] for pair in pairs}, named)
        worse[:0] = (f"was hardened, no longer found: {_name(site)}" for site in lost)
        better += (f"was hardened, gone from changed code: {_name(site)}" for site in gone)
    elif old.sha256 == new.sha256 and (missing := fewer - len(remaining) + len(kept)) > 0:
        worse.insert(0, f"were hardened, no longer found: {count(missing, 'site')}")
    elif fewer > 0:
        better.append(f"{count(fewer, 'hardened site')} fewer than before")
    totals = f"{new.hardened} hardened, {len(remaining)} remaining"
    if (new.hardened, len(remaining)) != (old.hardened, len(accepted)):
        totals += f" (was {old.hardened} and {len(accepted)})"
    is_news = bool(worse or better) or (old.hardened, old.sha256) != (new.hardened, new.sha256)
    totals += "; the original is another build" * (old.sha256 != new.sha256)
    return TestItem("sites", "changed" if worse else "passed", totals, (*worse, *better), is_news)


def _vanished(
    old: Snapshot, new: Snapshot, with_heirs: set[StoredSite], named: Named
) -> tuple[list[StoredSite], list[StoredSite]]:
    """The hardened sites that the report now lacks: those whose code is still there, and the others."""
    hardened = _with_status(old, "hardened")
    if old.sha256 == new.sha256:
        found = {(site.kind, site.address) for site in new.sites}
        return [site for site in hardened if (site.kind, site.address) not in found], []
    vanished = [site for site in hardened if site not in with_heirs]
    functions = {parse_site(site.fingerprint).function for site in new.sites}
    functions |= {parse_function(text) for site in vanished for text in named(site.function)}
    lost = {site for site in vanished if parse_site(site.fingerprint).function in functions}
    return [site for site in vanished if site in lost], [site for site in vanished if site not in lost]


def _with_status(snapshot: Snapshot, status: str) -> list[StoredSite]:
    return [site for site in snapshot.sites if site.status == status]


def _prints(sites: Sequence[StoredSite]) -> list[str]:
    return [site.fingerprint for site in sites]


def _name(site: StoredSite) -> str:
    return f"{site.kind} at {site.address} in {site.function}"


def _ratios(name: str, old: Mapping[str, float], new: Mapping[str, float], tolerance: float, noun: str) -> TestItem:
    """A figure that the baseline lacks, as one from another CPU does, is shown and not judged."""
    parts, grew, moved = [], False, False
    for key, ratio in new.items():
        was = f"{old[key]:.2f}" if key in old else "not measured"
        parts.append(f"{ratio:.2f} times {noun.format(key)}" + f" (was {was})" * (was != f"{ratio:.2f}"))
        moved |= was != f"{ratio:.2f}"
        grew |= ratio > old.get(key, ratio) * tolerance
    return TestItem(name, "changed" if grew else "passed", ", ".join(parts), (), moved)
