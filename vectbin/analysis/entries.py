"""Where an analysis starts, and at which of those functions it infers secrets."""

from vectbin.analysis.linked import Linked
from vectbin.policy.model import Policy
from vectbin.program.recover import Program


def entry_points(program: Program, policy: Policy) -> tuple[int, ...]:
    """The named functions. In a whole-file run, also those at which a library or a program can be entered."""
    found = policy.named
    if policy.whole_file:
        image, survey = program.image, program.survey
        if policy.main in (None, image.entry):
            others = program.exports | set(filter(program.may_be_function, survey.taken)) | set(image.initializers)
        else:
            others = _callbacks(program, policy.main or 0)
        found |= set(filter(survey.is_code, others)) | ({policy.main} if policy.main else set())
    return tuple(sorted(found))


def is_inferred(program: Program, policy: Policy, entry: int) -> bool:
    """The loader passes a constructor nothing secret, and `main` only the command line and the environment."""
    by_loader = entry == policy.main or (entry in program.image.initializers and entry not in program.exports)
    return entry in policy.inferred or (policy.infers_all and not by_loader)


def _callbacks(program: Program, main: int) -> set[int]:
    """A program's constructors, the functions whose address its code takes, and any other that may read input."""
    linked, survey, found = Linked(program), program.survey, set(program.image.initializers)
    found |= set(filter(program.may_be_function, linked.readers & survey.taken))
    seen = set()
    pending = [main, *found]
    while pending:
        if (function := pending.pop()) not in seen and function not in linked.extent:
            seen.add(function)
            for address, is_value in linked.mentions(function):
                if is_value and address in survey.taken and program.may_be_function(address):
                    found.add(address)
                elif is_value or program.callee_at(address).address is None:
                    continue
                pending.append(address)
    return {function for function in found if function not in linked.extent}
