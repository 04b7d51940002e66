"""Which inputs of an entry point are secret: those declared, or those that nothing marks as bookkeeping."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from vectbin.analysis import places, streams
from vectbin.analysis.declared import owned_places
from vectbin.analysis.labels import Source, either
from vectbin.analysis.memory import KNOWN_EXTENT
from vectbin.analysis.places import Place
from vectbin.analysis.roots import FRAME, Root
from vectbin.analysis.rules import PUBLIC_ARGUMENT, PUBLIC_FIELD, READ_INPUT
from vectbin.analysis.summary import Guess, Summary
from vectbin.analysis.wording import argument_index, by_value, describe_bytes
from vectbin.policy.model import Policy
from vectbin.program.registers import VECTOR_ARGUMENTS

_MAX_ARGUMENTS = 256


@dataclass
class EntrySecrets:
    pointers: Container[int | None]
    """The arguments that may point to secrets, whether or not the function reads them."""
    labels: int = 0
    guesses: list[Guess] = field(default_factory=list)
    inferred: dict[Source, bool] = field(default_factory=dict)
    """For each input that inference decided on, whether it is public."""
    public: int = 0
    """The labels that the policy declares public."""
    globals: list[tuple[Root, int, int]] = field(default_factory=list)
    """The objects and bytes of the globals that it declares secret."""
    runs_once: bool = False
    """Whether it never finds what an earlier call of its own left behind."""
    runs_last: bool = False
    """Whether it runs only after the one that runs once has ended."""


def entry_secrets(summary: Summary, policy: Policy, inferred: bool, decided: Mapping[Source, bool]) -> EntrySecrets:
    """`decided` holds what was inferred for the same function before it was hardened."""
    address = summary.function.address
    arguments = [argument for argument in policy.secrets if argument.function == address]
    declared: list[Place] = [*arguments, *policy.globals]
    public: list[Place] = [*(item for item in policy.public if item.function == address), *policy.public_globals]
    pointers = places.pointer_fields([*declared, *public, *owned_places(policy, address)])
    result = EntrySecrets(range(_MAX_ARGUMENTS) if inferred else {item.index for item in arguments if item.pointee})
    result.globals = [places.locate(item) for item in policy.globals]
    result.runs_once = address == policy.main
    guessed: dict[int, Source] = {}
    steering = either(summary.roles.control | summary.roles.table_index | _divided(summary))
    for number, source in enumerate(summary.labels.sources):
        bit = 1 << 2 * number
        if source.kind == "overlay":
            continue
        named = [item for item in declared if places.touches(source, item)]
        # Code that is handed a public object can still follow its pointers to a secret one.
        leads_on = source.kind == "reach" and any(places.locate(item)[0] != source.root for item in named)
        if source in pointers or (not leads_on and any(places.lies_within(source, item) for item in public)):
            result.public |= bit
            if inferred and not named and _would_guess(summary, source, bit):
                guessed[bit] = source
                result.inferred |= {source: True} if by_value(source) is None else {}
        elif source.kind == "stream":
            if streams.is_secret(source, policy.inputs, inferred or policy.infers_all):
                result.labels |= bit
                result.guesses += [Guess(READ_INPUT, "")] if source.start >= streams.OPENED else []
        elif source.kind == "unknown" or named:
            result.labels |= bit
        elif inferred and _is_vector_argument(source) and bit & steering:
            result.guesses.append(Guess(PUBLIC_ARGUMENT, "in a vector register"))
        elif inferred and by_value(source) is not None:
            guessed[bit] = source
        elif inferred and _argument_behind(source.root) is not None:
            result.inferred[source] = decided[source] if source in decided else _is_bookkeeping(summary, source, bit)
            if result.inferred[source]:
                guessed[bit] = source
            else:
                result.labels |= bit
    while overwritten := [bit for bit, source in guessed.items() if _stored(summary, source) & result.labels]:
        for bit in overwritten:
            result.labels |= bit & ~result.public
            result.inferred[guessed.pop(bit)] = False
    for bit, source in guessed.items():
        if by_value(source) is None:
            result.guesses.append(Guess(PUBLIC_FIELD, describe_bytes(source)))
        elif bit & summary.relevant and (bit & steering or not _is_pointer(summary, source)):
            result.guesses.append(Guess(PUBLIC_ARGUMENT, describe_bytes(source)))
    return result


def _would_guess(summary: Summary, source: Source, bit: int) -> bool:
    """Writing a guess into the policy does not take it off the report."""
    behind = _argument_behind(source.root) is not None
    return by_value(source) is not None or (behind and _is_bookkeeping(summary, source, bit))


def _is_vector_argument(source: Source) -> bool:
    return source.kind == "register" and source.start in VECTOR_ARGUMENTS


def _argument_behind(root: Root) -> int | None:
    """The argument through which an object is reached."""
    return next((index for link in root.lineage() if (index := argument_index(link)) is not None), None)


def _is_bookkeeping(summary: Summary, source: Source, bit: int) -> bool:
    size = source.stop - source.start
    pointee = (source.root.pointee(source.start)[0],) if size == 8 and source.kind == "field" else ()
    if pointee and summary.roles.pointers.get(pointee[0]):
        return True
    others = [other for other in summary.labels.sources if other.root == source.root and other != source]
    if source.kind != "field" or source.root.is_many or (size == 1 and source.start == 0 and not others):
        return False  # a lone byte behind a pointer is the data itself
    for other in () if bit & summary.roles.index else others:
        # An element of an array, unless it counts the rest: the first, or a byte that a read of known extent covers.
        covered = size == 1 and other.start <= source.start < other.stop < other.start + KNOWN_EXTENT
        if other.kind == "span" and (other.start == source.start or covered):
            return False
    return summary.roles.is_bookkeeping(bit, tuple(root for root in pointee if root.parent))


def _stored(summary: Summary, source: Source) -> int:
    """The labels of the data that the function is known to put in a field."""
    contents = summary.exit.objects.get(source.root) if source.root != FRAME and source.kind == "field" else None
    labels = 0
    for cell in contents.cells(source.start, source.stop) if contents else ():
        labels |= cell.value.labels
    return labels


def _divided(summary: Summary) -> int:
    labels = 0
    for (_, channel), shown in summary.observed.items():
        labels |= shown if channel == "division" else 0
    return labels


def _is_pointer(summary: Summary, source: Source) -> bool:
    return any(alone and argument_index(root) == by_value(source) for root, alone in summary.roles.pointers.items())
