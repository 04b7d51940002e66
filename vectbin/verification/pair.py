"""The two files and what to check them for, loaded and found fit to compare."""

from collections.abc import Sequence
from dataclasses import dataclass

from vectbin.driver import views
from vectbin.elf.image import Image
from vectbin.elf.read import load
from vectbin.errors import InputError
from vectbin.options import Channels
from vectbin.policy.model import Policy
from vectbin.policy.request import ParsedPolicy
from vectbin.policy.resolve import resolve
from vectbin.record.joined import joined_record
from vectbin.record.model import Record
from vectbin.record.read import read_record
from vectbin.verification.inputs.settings import Settings, checked_size, read_settings, split_command


@dataclass(frozen=True)
class FilePair:
    names: tuple[str, str]
    """As they were given."""
    original: Image
    hardened: Image
    record: Record | None
    policy: Policy
    settings: Settings
    channels: Channels
    notes: tuple[str, ...]

    @classmethod
    def load(
        cls,
        originals: Sequence[str],
        outputs: Sequence[str],
        request: ParsedPolicy,
        channels: Channels,
        command: str | Sequence[str] | None,
        secret_bytes: int | None,
    ) -> list["FilePair"]:
        """One for each file, with all the others beside it."""
        members = views.load_files(originals)
        hardened = {member.label: load(name) for member, name in zip(members, outputs, strict=True)}
        for (label, old), *names in zip(members, originals, outputs, strict=True):
            _check_order(old, hardened[label], *names)
        olds = views.linked(members, as_one=True)
        news = [old.with_members([hardened[label] for label in old.members]) for old in olds]
        return [
            cls._of((original, output), old, new, request, channels, command, secret_bytes)
            for original, output, old, new in zip(originals, outputs, olds, news, strict=True)
        ]

    @classmethod
    def _of(
        cls,
        names: tuple[str, str],
        old: Image,
        new: Image,
        request: ParsedPolicy,
        channels: Channels,
        command: str | Sequence[str] | None,
        secret_bytes: int | None,
    ) -> "FilePair":
        record, policy, notes = joined_record(new), resolve(request, old), []
        if record and record.together and len(old.files) == 1:
            others = ", ".join(label for label, digest in record.together.items() if digest != record.input_sha256)
            raise InputError(f"{names[1]} was hardened together with {others}; name each original, and then the folder")
        records = zip(old.members.values(), map(read_record, new.members.values()), strict=True)
        if any(its and its.input_sha256 != original.sha256 for original, its in records):
            notes.append("The hardened file's record names another original than this one.")
        elif record and policy == resolve(ParsedPolicy(), old):
            recorded = resolve(views.recorded_request(new), old) if old.label else record.policy
            notes += ["No secret was named, so the policy is the one recorded in the hardened file."] * (
                recorded != policy
            )
            policy = recorded
        if record and (missing := _missing_flags(record.options.channels, channels)):
            notes.append(f"The file was hardened with {missing}. Give verify the same to observe those channels.")
        if record and (unclosed := _missing_flags(channels, record.options.channels)):
            notes.append(f"The file was hardened without {unclosed}, so it may leak there on other inputs.")

        settings = read_settings(request.verify, old)
        if command is not None:
            settings.command = split_command(command)
        if secret_bytes is not None:
            settings.secret_bytes = checked_size(secret_bytes)
        if settings.command is None and any(file.is_program for file in old.files):
            settings.command = ["{file}"]
        if settings.command is None and settings.secret_bytes:
            raise InputError("the secret's size has no effect without a command")
        if settings.command and settings.calls:
            origin = settings.origins[next(iter(settings.calls))]
            raise InputError(f"{origin}: generated calls have no effect on a program, or together with a command")
        return cls(names, old, new, record, policy, settings, channels, tuple(notes))


def _check_order(old: Image, new: Image, original: str, hardened: str) -> None:
    if old.hardened and not new.hardened:
        raise InputError(f"{original} is hardened and {hardened} is not; give the original first")
    if old.hardened and old.data == new.data:
        raise InputError(f"{original} and {hardened} are the same hardened file; give the original first")
    if old.is_program != new.is_program:
        raise InputError(f"one of {original} and {hardened} is a program and the other a library")


def _missing_flags(wanted: Channels, present: Channels) -> str:
    flags = {
        f"--doit --doit-revision {wanted.doit}": wanted.doit and not present.doit,
        "--silent-stores": wanted.silent_stores and not present.silent_stores,
        "--comp-simp": wanted.comp_simp and not present.comp_simp,
    }
    return " ".join(flag for flag, is_missing in flags.items() if is_missing)
