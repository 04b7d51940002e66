"""What differs from the baseline."""

from collections.abc import Iterator, Mapping, Sequence

from vectbin.match.pairing import ancestors, pair_sites
from vectbin.regression.baseline import Snapshot, StoredSite
from vectbin.regression.manifest import Entry
from vectbin.regression.model import Item
from vectbin.text import count


def changes(entry: Entry, old: Snapshot | None, new: Snapshot) -> Iterator[Item]:
    if old is None:
        remaining = [f"remaining: {_name(site)}" for site in new.sites if site.status == "remaining"]
        yield Item("baseline", "changed", "there is none for this file yet", tuple(remaining))
        return
    yield _sites(old, new)
    yield _ratios("size", {"size": old.size}, {"size": new.size}, entry.size_tolerance, "the original's {}")
    tolerance = entry.slowdown_tolerance
    if new.instructions:
        yield _ratios("slowdown", old.instructions, new.instructions, tolerance, "the instructions on {}")
    if new.times:
        yield _ratios("time", old.times, new.times, tolerance, "the time on {}")


def _sites(old: Snapshot, new: Snapshot) -> Item:
    def with_status(snapshot: Snapshot, status: str) -> list[StoredSite]:
        return [site for site in snapshot.sites if site.status == status]

    def prints(sites: Sequence[StoredSite]) -> list[str]:
        return [site.fingerprint for site in sites]

    pairs = ancestors(prints(old.sites), prints(new.sites))
    heirs = {new.sites[pair.new]: old.sites[pair.old] for pair in pairs}
    # An accepted leak excuses one leak, however much others resemble it.
    accepted, remaining = with_status(old, "remaining"), with_status(new, "remaining")
    kept = pair_sites(prints(accepted), prints(remaining))
    excused, still_there = {remaining[pair.new] for pair in kept}, {accepted[pair.old] for pair in kept}
    was_tracked = bool(with_status(old, "hardened")) or not old.hardened

    worse, better = [], []
    for site in new.sites:
        before = heirs[site].status if site in heirs else None
        if site.status == "remaining" and site not in excused:
            worse.append(f"{'was hardened, now remains' if before == 'hardened' else 'new, remains'}: {_name(site)}")
        elif site.status == "hardened" and before is None and was_tracked:
            worse.append(f"new, hardened: {_name(site)}")
    worse.sort(key=lambda line: line.startswith("new, hardened"))
    better += [f"no longer remains: {_name(site)}" for site in accepted if site not in still_there]
    if new.hardened < old.hardened:
        better.append(f"{count(old.hardened - new.hardened, 'hardened site')} fewer than before")
    totals = f"{new.hardened} hardened, {len(remaining)} remaining"
    if (new.hardened, len(remaining)) != (old.hardened, len(accepted)):
        totals += f" (was {old.hardened} and {len(accepted)})"
    is_news = bool(worse or better) or (old.hardened, old.sha256) != (new.hardened, new.sha256)
    totals += "; the original is another build" * (old.sha256 != new.sha256)
    return Item("sites", "changed" if worse else "passed", totals, (*worse, *better), is_news)


def _name(site: StoredSite) -> str:
    return f"{site.kind} at {site.address} in {site.function}"


def _ratios(name: str, old: Mapping[str, float], new: Mapping[str, float], tolerance: float, noun: str) -> Item:
    """A figure that the baseline lacks, as one from another CPU does, is shown and not judged."""
    parts, grew, moved = [], False, False
    for key, ratio in new.items():
        was = f"{old[key]:.2f}" if key in old else "not measured"
        parts.append(f"{ratio:.2f} times {noun.format(key)}" + f" (was {was})" * (was != f"{ratio:.2f}"))
        moved |= was != f"{ratio:.2f}"
        grew |= ratio > old.get(key, ratio) * tolerance
    return Item(name, "changed" if grew else "passed", ", ".join(parts), (), moved)
