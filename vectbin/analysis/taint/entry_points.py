"""Where an analysis starts, and at which of those functions it infers secrets."""

from vectbin.analysis.models.static_libc import LinkedLibc
from vectbin.cfg.recover import Program
from vectbin.cfg.throws import Throws
from vectbin.elf.scope import lacking
from vectbin.errors import InputError
from vectbin.ir.instruction import Flow
from vectbin.ir.registers import RDI
from vectbin.policy.model import Policy

_STEPS_TO_ATEXIT = 12


def entry_points(program: Program, policy: Policy) -> tuple[int, ...]:
    """The named functions. In a whole-file run, also those at which a library or a program can be entered."""
    found = policy.named
    if policy.whole_file:
        image, xrefs = program.image, program.xrefs
        if policy.main in (None, image.entry):
            others = program.exports | set(filter(program.may_be_function, xrefs.taken)) | set(image.initializers)
        else:
            others = _callbacks(program, policy.main or 0)
        exported = (symbol.address for symbol in image.symbols if symbol.exported)
        entered = {*exported, *image.initializers, *filter(None, [policy.main])}
        others -= Throws(program).only_in_panics(others - entered, entered)
        found |= set(filter(xrefs.is_code, others)) | ({policy.main} if policy.main else set())
    return tuple(sorted(found))


def check_named(program: Program, policy: Policy) -> None:
    """Raises InputError for an address at which the policy names a function and none can start."""
    for entry in sorted(policy.named):
        if not program.is_instruction(entry):
            raise InputError(f"{policy.blame_function(entry)}{entry:#x} is not the start of an instruction")


def is_inferred(program: Program, policy: Policy, entry: int) -> bool:
    """The loader passes a constructor nothing secret. A policy that lists a program's inputs leaves out the others."""
    if entry == policy.main:
        is_left_out = policy.inputs is not None or entry == program.image.entry
    else:
        is_left_out = entry in program.image.initializers and entry not in program.exports
    return entry in policy.inferred or (policy.infers_all and not is_left_out)


def runs_last(program: Program, entry: int) -> bool:
    """Whether all that is done with a function's address is to register it as an exit handler."""
    takers = program.xrefs.takers.get(entry, ())
    return bool(takers) and entry not in program.xrefs.stored and all(_registers(program, at) for at in takers)


def stands_alone(program: Program) -> bool:
    """Whether it needs no library but the C library, so that no other code can hand it a secret."""
    return not any(lacking(file, program.image.files) for file in program.image.files)


def _registers(program: Program, at: int) -> bool:
    """Whether the address made at `at` goes straight to `atexit`."""
    operation = program.operation(at)
    if operation.access.writes != 1 << RDI:
        return False
    for _ in range(_STEPS_TO_ATEXIT):
        operation = program.operation(operation.target or operation.end)
        if operation.flow in (Flow.CALL, Flow.JUMP) and operation.target:
            if name := program.callee_at(operation.target).name:
                return name in ("atexit", "__cxa_atexit")
        elif operation.flow is not Flow.NEXT or (operation.access.reads | operation.access.writes) >> RDI & 1:
            break
    return False


def _callbacks(program: Program, main: int) -> set[int]:
    """A program's constructors, the functions whose address its code takes, and any other that may read input."""
    linked, xrefs, found = LinkedLibc(program), program.xrefs, set(program.image.initializers)
    found |= set(filter(program.may_be_function, linked.readers & xrefs.taken))
    seen = set()
    pending = [main, *found]
    while pending:
        if (function := pending.pop()) not in seen and function not in linked.extent:
            seen.add(function)
            for address, is_value in linked.mentions(function):
                if is_value and address in xrefs.taken and program.may_be_function(address):
                    found.add(address)
                elif is_value or program.callee_at(address).address is None:
                    continue
                pending.append(address)
    return {function for function in found if function not in linked.extent}
