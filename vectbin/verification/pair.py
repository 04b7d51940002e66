"""The two files and what to check them for, loaded and found fit to compare."""

from collections.abc import Sequence
from dataclasses import dataclass

from vectbin.driver import views
from vectbin.driver.inputs import Input
from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.options import Channels
from vectbin.policy import homes
from vectbin.policy.model import Policy
from vectbin.policy.request import ParsedPolicy
from vectbin.policy.resolve import resolve
from vectbin.record.joined import joined_record
from vectbin.record.model import Record
from vectbin.record.read import read_record
from vectbin.verification.inputs.settings import Settings, checked_size, read_settings, split_command
from vectbin.verification.sides import Sides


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
    inputs: Sequence[Input]
    """All the originals of the run."""

    @classmethod
    def load(
        cls,
        sides: Sides,
        request: ParsedPolicy,
        channels: Channels,
        commands: Sequence[str | Sequence[str]],
        secret_bytes: int | None,
    ) -> list["FilePair"]:
        """One for all the files if a command runs them. Otherwise one for each, with those that it is linked with."""
        is_run = commands or (request.verify and "command" in request.verify.value)
        is_run = is_run or any(one.image.is_program for one in sides.originals)
        is_run = is_run or any((x := read_record(one.image)) and x.policy.learned for one in sides.outputs)
        images = [sides.together()[0]] if is_run else views.linked(sides.originals, request=request)
        found = [(view, sides.hardened(view.image)) for view in views.views(images, request)]
        if not homes.entries(request):  # then only the records say what was asked for
            found = [(view, new) for view, new in found if joined_record(new)] or found
        return [
            cls._of(sides, old, new, policy, request, channels, commands, secret_bytes)
            for (old, policy), new in found
            if policy
        ]

    @classmethod
    def _of(
        cls,
        sides: Sides,
        old: Image,
        new: Image,
        policy: Policy,
        request: ParsedPolicy,
        channels: Channels,
        commands: Sequence[str | Sequence[str]],
        secret_bytes: int | None,
    ) -> "FilePair":
        given, output = next(pair for pair in zip(*sides, strict=True) if pair[0].image is old.own)
        record, names, notes = joined_record(new), (given.name, output.name), []
        if record and record.together and len(sides.originals) == 1:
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
        elif record and record.policy.learned and not policy.learned:
            policy = policy.in_scope_of(resolve(views.recorded_request(new), old) if old.label else record.policy)
        policy = policy.with_learned_secrets()
        if record and (missing := _missing_flags(record.options.channels, channels)):
            notes.append(f"The file was hardened with {missing}. Give verify the same to observe those channels.")
        if record and (unclosed := _missing_flags(channels, record.options.channels)):
            notes.append(f"The file was hardened without {unclosed}, so it may leak there on other inputs.")

        settings = read_settings(request.verify, old, {one.label: one.image for one in sides.originals})
        settings.commands = list(map(split_command, commands)) or settings.commands
        if secret_bytes is not None:
            settings.secret_bytes = checked_size(secret_bytes)
        if old.is_program and not settings.commands:
            settings.commands = [["{file}" + f"/{given.entry}" * bool(given.entry)]]
        if not settings.commands and settings.secret_bytes:
            raise InputError("the secret's size has no effect without a command")
        if settings.commands and settings.calls:
            origin = settings.origins[next(iter(settings.calls))]
            raise InputError(f"{origin}: generated calls have no effect on a program, or together with a command")
        return cls(names, old, new, record, policy, settings, channels, tuple(notes), sides.originals)


def _missing_flags(wanted: Channels, present: Channels) -> str:
    flags = {
        f"--doit --doit-revision {wanted.doit}": wanted.doit and not present.doit,
        "--silent-stores": wanted.silent_stores and not present.silent_stores,
        "--comp-simp": wanted.comp_simp and not present.comp_simp,
    }
    return " ".join(flag for flag, is_missing in flags.items() if is_missing)
