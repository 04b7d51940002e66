"""Which inputs of the entry points are secret: those declared, and under inference all that is not shown public."""

from collections.abc import Collection, Mapping
from functools import cache

from vectbin.analysis.domain import places
from vectbin.analysis.domain.labels import OPENED, Source
from vectbin.analysis.domain.place_names import argument_index, argument_root, by_value, describe_bytes, vector_index
from vectbin.analysis.domain.places import Place
from vectbin.analysis.interp.declared import owned_places
from vectbin.analysis.interproc.summary import ConditionalAssumption, EntrySecrets, Summary
from vectbin.analysis.models import streams
from vectbin.analysis.taint.evidence import Declared, PublicEvidence, claims_of
from vectbin.analysis.taint.layouts import Relatives
from vectbin.analysis.taint.variables import Exposed, exposed_places
from vectbin.policy.model import Policy
from vectbin.results.assumptions import PUBLIC_ARGUMENT, PUBLIC_FIELD, READ_INPUT

_MAX_ARGUMENTS = 256

Decided = Mapping[int, Mapping[Source, bool]]
"""By entry point, whether each input that inference decided on is public."""


def entry_secrets(
    relatives: Relatives, policy: Policy, entries: Collection[Summary], inferred: Collection[Summary], decided: Decided
) -> dict[Summary, EntrySecrets]:
    """`inferred` are those among the `entries` whose secrets are. `decided` is from before they were hardened."""
    fresh = [summary for summary in inferred if summary.function.address not in decided]
    earlier = (x for fields in decided.values() for x, is_public in fields.items() if not is_public)
    recalled = Exposed(relatives.program, (source[1:] for source in earlier if not is_passed(source)))
    exposed = Exposed(relatives.program, exposed_places(relatives.program, relatives, entries) if fresh else ())

    @cache
    def declared(summary: Summary) -> Declared:
        return _declared(summary, policy, recalled if summary.function.address in decided else exposed)

    shown = PublicEvidence(relatives, entries, declared).public(fresh) if fresh else {}
    for summary in set(inferred) - set(fresh):
        shown[summary] = _recalled(summary, decided[summary.function.address])
    return {summary: _secrets(summary, policy, declared(summary), shown.get(summary)) for summary in entries}


def is_passed(source: Source) -> bool:
    """Whether it is an argument, or lies behind one."""
    return by_value(source) is not None or vector_index(source) is not None or argument_root(source.root) is not None


def is_command_line(source: Source) -> bool:
    """Whether an input of `main` is text of its arguments or environment, rather than an array that leads there."""
    root = argument_root(source.root)
    # The third argument is mostly just left in its register, and an import has `environ` anyway.
    return root is not None and (source.root != root or (source.kind == "reach" and argument_index(root) == 1))


def _declared(summary: Summary, policy: Policy, exposed: Exposed) -> Declared:
    address = summary.function.address
    secrets: list[Place] = [*(item for item in policy.secrets if item.function == address), *policy.globals]
    public: list[Place] = [*(item for item in policy.public if item.function == address), *policy.public_globals]
    pointers = places.pointer_fields([*secrets, *public, *owned_places(policy, address)])
    is_input = is_command_line if address == policy.main or summary.function.name == "main" else is_passed
    is_open = is_secret = is_public = 0
    for bit, source in summary.labels.items():
        if source.kind == "clobber":
            continue
        named = [item for item in secrets if places.touches(source, item)]
        # Code that is handed a public object can still follow its pointers to a secret one.
        leads_on = source.kind == "reach" and any(places.locate(item)[0] != source.root for item in named)
        if source in pointers or (not leads_on and any(places.lies_within(source, item) for item in public)):
            is_public |= bit
        if source.kind == "stream":
            is_secret |= bit if streams.is_secret(source, policy.inputs, inferred=True) else 0
        elif source.kind == "unknown" or named:
            is_secret |= bit
        elif is_input(source) or exposed.has(source):
            is_open |= bit
    return Declared(is_open, is_secret, is_public)


def _recalled(summary: Summary, decided: Mapping[Source, bool]) -> int:
    """The labels that were public before. A sweep would sway the evidence, by making an index data."""
    claims = claims_of(summary)
    claimed = claims.public | claims.values
    return sum(bit for bit, x in summary.labels.items() if decided.get(x, x.kind == "register" or bit & claimed))


def _secrets(summary: Summary, policy: Policy, declared: Declared, shown: int | None) -> EntrySecrets:
    """`shown` has the labels for which there is evidence, or is None if nothing is inferred here."""
    address, inferred = summary.function.address, shown is not None
    named = {item.index for item in policy.secrets if item.function == address and item.pointee}
    result = EntrySecrets(range(_MAX_ARGUMENTS) if inferred else named, public=declared.public)
    result.globals = [places.locate(item) for item in policy.globals]
    result.runs_once = address == policy.main
    pointers = claims_of(summary).pointers if inferred else 0
    for bit, source in summary.labels.items():
        if source.kind == "stream":
            if streams.is_secret(source, policy.inputs, inferred or policy.infers_all):
                result.labels |= bit
                result.assumptions += [ConditionalAssumption(READ_INPUT, "")] if source.start >= OPENED else []
        elif bit & declared.open & (shown or 0):
            # Writing a guess into the policy does not take it off the report.
            result.inferred[source] = True
            if by_value(source) is None:
                result.assumptions.append(ConditionalAssumption(PUBLIC_FIELD, describe_bytes(source)))
            elif bit & summary.relevant & ~pointers:
                result.assumptions.append(ConditionalAssumption(PUBLIC_ARGUMENT, describe_bytes(source)))
        elif bit & declared.open & ~declared.public and inferred:
            result.inferred[source] = False
            result.labels |= bit
        else:
            result.labels |= bit & declared.secret & ~declared.public
    return result
