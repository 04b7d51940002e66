"""The form of an instruction's result, if it has one."""

from collections.abc import Mapping, Sequence

from iced_x86 import Mnemonic, OpKind

from vectbin.codegen import operands
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.semantics import Expr
from vectbin.passes.memory.vectorize import words, xor_forms
from vectbin.passes.memory.vectorize.words import Recipe
from vectbin.passes.memory.vectorize.xor_forms import Form

_MAX_PARTS = 96
_MAX_SCALAR_WORDS = 6
"""A vector takes its words from scalar code one at a time, so scalar code had better combine many."""
_RECIPES = {"add": "vpaddd", "sub": "vpsubd", "and": "vpandd", "or": "vpord"}
_ROTATIONS = {Mnemonic.ROL: "vprolvd", Mnemonic.ROR: "vprorvd"}


class NotLinear(Exception):
    pass


class Evaluator:
    """For one instruction."""

    def __init__(self, held: Mapping[int, Form], loads: Sequence[Form]) -> None:
        self.held, self.loads = held, loads
        self.disjoint: list[tuple[Form, Form]] = []
        """Operands of an OR or an addition that count as XORed because of what the tables hold."""

    def result(self, expr: Expr) -> Form:
        form = self._form(expr)
        if len(form) > _MAX_PARTS or sum(not words.is_computed(w) for w in xor_forms.owners(form)) > _MAX_SCALAR_WORDS:
            raise NotLinear
        return form

    def recipe(self, operation: Operation) -> Recipe | None:
        """For an instruction with one result, which is a dword and not linear."""
        instruction, data = operation.instruction, operation.semantics.writes[0].data
        if instruction.mnemonic in _ROTATIONS and instruction.op0_kind == instruction.op1_kind == OpKind.REGISTER:
            (target,) = registers.fields(instruction.op0_register)
            parts = (xor_forms.masked(self.held[at], xor_forms.DWORD) for at in (target.location, registers.RCX))
            return Recipe(_ROTATIONS[instruction.mnemonic], *parts) if target.width == 32 else None
        if data.op != "zero_extend" or data.args[0].width != 32:
            return None
        while data.op in ("zero_extend", "truncate") and data.args[0].width >= 32:
            data = data.args[0]
        if data.op not in _RECIPES:
            return None
        try:
            return Recipe(_RECIPES[data.op], *(xor_forms.masked(self._form(arg), xor_forms.DWORD) for arg in data.args))
        except NotLinear:
            return None

    def _form(self, expr: Expr) -> Form:
        op, width, args, number = expr
        if width > 64:
            raise NotLinear
        every = (1 << width) - 1
        match op:
            case "constant":
                return xor_forms.constant(number)
            case "register" if number in self.held:
                return xor_forms.masked(self.held[number], every)
            case "load" if number < len(self.loads):
                return self.loads[number]
            case "zero_extend" | "truncate":
                return xor_forms.masked(self._form(args[0]), every)
            case "sign_extend":
                return xor_forms.sign_extended(self._form(args[0]), args[0].width, width)
            case "xor" | "and" | "or" | "add" | "sub" | "shl" | "shr" | "sar":
                return self._binary(op, width, self._form(args[0]), self._form(args[1]))
        raise NotLinear

    def _binary(self, op: str, width: int, left: Form, right: Form) -> Form:
        every = (1 << width) - 1
        if op == "xor" or (op == "sub" and xor_forms.value_of(left) == every):
            return xor_forms.xor(left, right)
        if op in ("and", "or") and xor_forms.value_of(left) is not None:
            left, right = right, left
        number = xor_forms.value_of(right)
        if number is not None:
            match op:
                case "and":
                    return xor_forms.masked(left, number)
                case "or":
                    return xor_forms.xor(xor_forms.masked(left, ~number), right)
                case "shl" | "shr" if number < width:
                    return xor_forms.shifted(left, number if op == "shl" else -number, width)
                case "sar" if number < width:
                    return xor_forms.sign_extended(xor_forms.shifted(left, -number), width - number, width)
        if op not in ("or", "add") or xor_forms.ones(left, words.unit_ones) & xor_forms.ones(right, words.unit_ones):
            raise NotLinear
        if xor_forms.ones(left) & xor_forms.ones(right):
            self.disjoint.append((left, right))
        return xor_forms.xor(left, right)


def is_plain(operation: Operation, live_after: int) -> bool:
    """Whether its expressions say all that matters about it."""
    access = operation.access
    touched = access.reads | access.writes
    flags = access.writes & live_after & registers.FLAGS
    ordinary = operation.flow is Flow.NEXT and not operation.instruction.is_string_instruction
    loads = not operation.semantics.loads or has_plain_operand(operation)
    exact = not operation.semantics.divides and not operation.instruction.has_lock_prefix
    return (
        ordinary
        and loads
        and exact
        and not flags
        and not touched & ~(registers.bits(registers.GENERAL) | registers.FLAGS)
    )


def has_plain_operand(operation: Operation) -> bool:
    memory = operation.access.memory
    is_single = memory_operand(operation.instruction) is not None and len(memory) == 1 and memory[0].certain
    return is_single and operands.has_plain_address(operation)
