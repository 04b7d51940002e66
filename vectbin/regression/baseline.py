"""The stored results that a run is compared with."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from vectbin.errors import InputError
from vectbin.match.fingerprints import parse_site
from vectbin.policy.request import blame

VERSION = 1


class StoredSite(NamedTuple):
    status: str
    kind: str
    function: str
    address: str
    """For people. Only the fingerprint is matched."""
    fingerprint: str


@dataclass(frozen=True)
class Snapshot:
    """One file's."""

    sha256: str
    """The original's."""
    hardened: int
    size: float
    """The output's over the original's."""
    instructions: dict[str, float]
    """For each target that was run, how many times the original's number it runs."""
    times: dict[str, float]
    """The same for time, by target and CPU."""
    sites: list[StoredSite]
    """In address order."""


def read_baseline(path: Path) -> dict[str, Snapshot]:
    """Empty if there is none yet."""
    try:
        document = json.loads(path.read_bytes())
        version = document["version"]
        if version != VERSION:
            raise InputError(f"{path}: unknown baseline version {version!r}; this vectbin reads version {VERSION}")
        with blame(str(path)):
            return {name: _snapshot(entry) for name, entry in document["files"].items()}
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InputError(f"cannot read the baseline {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise InputError(
            f"{path}: not a baseline, or a damaged one; restore it, or delete it and use --update"
        ) from None


def _snapshot(entry: dict[str, Any]) -> Snapshot:
    def ratios(key: str) -> dict[str, float]:
        return {name: ratio(value) for name, value in entry[key].items()}

    def ratio(value: float) -> float:
        if not 0 < value < 1e12:
            raise ValueError
        return value

    sites = [StoredSite(*map(str, row)) for row in entry["sites"]]
    for site in sites:
        parse_site(site.fingerprint)
    size = ratio(entry["size"])
    return Snapshot(str(entry["sha256"]), int(entry["hardened"]), size, ratios("instructions"), ratios("times"), sites)


def to_json(snapshots: Mapping[str, Snapshot]) -> str:
    """With a line for each site, so that a change reads well in a diff."""

    def members(items: list[str], indent: int, brackets: str) -> str:
        inner = ",".join(f"\n{' ' * (indent + 2)}{item}" for item in items)
        return f"{brackets[0]}{inner}\n{' ' * indent}{brackets[1]}" if items else brackets

    def file(snapshot: Snapshot) -> str:
        fields = {key: json.dumps(value, sort_keys=True) for key, value in asdict(snapshot).items()}
        fields["sites"] = members([json.dumps(site) for site in snapshot.sites], 6, "[]")
        return members([f'"{key}": {text}' for key, text in fields.items()], 4, "{}")

    files = members([f"{json.dumps(name)}: {file(snapshot)}" for name, snapshot in snapshots.items()], 2, "{}")
    return members([f'"version": {VERSION}', f'"files": {files}'], 0, "{}") + "\n"
