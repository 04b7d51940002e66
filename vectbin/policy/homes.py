"""Which of a run's files each entry of a policy is about."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.policy.grammar import NamedArgument, NamedArray, NamedGlobal, NamedRange
from vectbin.policy.names import Names
from vectbin.policy.request import Entry, NamedFact, ParsedPolicy, blame
from vectbin.policy.suggest import did_you_mean, near_symbols

_SECRECY = ("functions", "secrets")
"""The keys that may stand for several files at once, since they assert nothing."""


def placed(request: ParsedPolicy, files: Mapping[str, Image]) -> ParsedPolicy:
    """The same with a file, by its label, for each entry. Raises InputError."""

    def spread(key: str, entry: Entry[Any]) -> list[Entry[Any]]:
        with blame(entry.origin):
            if entry.file is not None and entry.file not in files:
                entry = _unqualified(entry, files)
            labels = [entry.file] if entry.file else _homes(key, entry.value, files)
        if isinstance(entry.value, NamedFact) and entry.value.target:
            entry = replace(entry, value=entry.value._replace(target=spread(key, entry.value.target)[0]))
        return [replace(entry, file=label) for label in labels]

    return _mapped(request, spread)


def within(request: ParsedPolicy, labels: Container[str]) -> ParsedPolicy | None:
    """The part of a placed request that is about these files. None if it leaves them out of the run."""
    part = _mapped(request, lambda _, entry: [entry] * (entry.file in labels))
    if part.functions or part.secrets or request.whole_file or not (request.functions or request.secrets):
        return part
    for entry in entries(replace(part, build_ids=())):
        raise InputError(f"{entry.origin}: no entry point leads into {entry.file}")
    return None


def entries(request: ParsedPolicy) -> list[Entry[Any]]:
    values = (getattr(request, part.name) for part in fields(request))
    listed = (item for value in values for item in (value if isinstance(value, tuple) else [value]))
    return [item for item in listed if isinstance(item, Entry)]


def _mapped(request: ParsedPolicy, change: Callable[[str, Entry[Any]], Iterable[Entry[Any]]]) -> ParsedPolicy:
    changed: dict[str, Any] = {}
    for key, value in vars(request).items():
        if isinstance(value, Entry):
            changed[key] = next(iter(change(key, value)), None)
        elif isinstance(value, tuple) and any(isinstance(item, Entry) for item in value):
            changed[key] = tuple(new for entry in value for new in change(key, entry))
    return replace(request, **changed)


def _unqualified(entry: Entry[Any], files: Mapping[str, Image]) -> Entry[Any]:
    """The `!` may be part of a symbol."""
    if not any(image.symbols_named(str(_named(entry.whole))) for image in files.values()):
        hint = did_you_mean(entry.file or "", files)
        raise InputError(f"'{entry.file}' is not among the files of this command{hint}")
    return Entry(entry.whole, entry.origin)


def _homes(key: str, value: object, files: Mapping[str, Image]) -> list[str]:
    if len(files) == 1:
        return [*files]
    name = None if key == "build_ids" else _named(value)
    if not isinstance(name, str):
        raise InputError(f"with several files, put the file's name and '!' before it, as in {next(iter(files))}!...")
    defining = [label for label, image in files.items() if image.symbols_named(name)]
    found = [label for label in defining if any(x.exported for x in files[label].symbols_named(name))] or defining
    if name == "main":
        found = [label for label, image in files.items() if image.is_program] or found
    if not found and key == "secrets":
        found = [label for label, image in files.items() if Names(image).is_import(name)]
    if not found:
        hint = near_symbols(name, (known for image in files.values() for known in image.symbols_by_name))
        raise InputError(f"none of the files defines '{name}'{hint}")
    if len(found) > 1 and key not in _SECRECY:
        raise InputError(f"{len(found)} files define '{name}'; choose one, as in {found[0]}!{name}")
    return found


def _named(value: object) -> object:
    """The function or the variable of an entry."""
    match value:
        case NamedArgument():
            return value.function
        case NamedArray() | NamedRange():
            return value.argument.function
        case NamedFact():
            return _named(value.subject)
        case NamedGlobal():
            return value.symbol
    return value
