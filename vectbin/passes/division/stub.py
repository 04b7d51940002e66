"""The code that stands for one `div` or `idiv`: magnitudes, the checks for a fault, a core, and the signs."""

from vectbin.codegen import locations
from vectbin.codegen.stub import Assignment, Bank, Virtual
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RAX, RDX, Field
from vectbin.passes.division.strategy import WORD, Method, Shape, divisor_field


class Divider:
    def __init__(self, operation: Operation, shape: Shape) -> None:
        self.operation, self.shape = operation, shape
        roles = ["divisor", "low", "spare"]
        roles += ["high"] * shape.is_wide + ["wide", "rest"] * (shape.method is Method.WIDE_RECIPROCAL)
        roles += ["quotient_sign", "remainder_sign"] * shape.has_signs + ["old_rax", "old_rdx"] * (shape.width < 32)
        self._scratch = {role: Virtual(Bank.GENERAL) for role in roles}

    @property
    def needs(self) -> tuple[Virtual, ...]:
        return tuple(self._scratch.values())

    def render(self, assigned: Assignment, divisor: Field | None = None) -> list[str]:
        """`divisor` is a register that holds what the memory operand would."""
        names = {role: assigned.name(virtual) for role, virtual in self._scratch.items()}
        for role in ("divisor", "low", "spare"):
            names |= {f"{role}{width}": assigned.name(self._scratch[role], width) for width in (8, 16, 32)}
        names["predicate"] = assigned.predicate or ""
        lines = [
            *self._divisor(assigned, divisor or divisor_field(self.operation)),
            *self._dividend(),
            *self._magnitudes(),
            *self._check_before(assigned.predicate is not None),
            *self._core(),
            *self._check_after(),
            *self._results(),
        ]
        return [line.format_map(names) for line in lines]

    def _extend(self, role: str, source: str, width: int, signed: bool) -> str:
        if width == 64:
            return f"mov {{{role}}}, {source}"
        if signed:
            return f"{'movsxd' if width == 32 else 'movsx'} {{{role}}}, {source}"
        return f"{'mov' if width == 32 else 'movzx'} {{{role}32}}, {source}"

    def _divisor(self, assigned: Assignment, field: Field | None) -> list[str]:
        shape, lines = self.shape, []
        if shape.divisor.exact:
            return [f"mov {{divisor}}, {shape.divisor.low}"]
        if field is None:
            source = locations.memory_operand(self.operation, assigned, shape.width // 8)
        elif field.offset:
            lines = [f"mov {{divisor}}, {registers.general_name(field.location)}", "shr {divisor}, 8"]
            source = "{divisor8}"
        else:
            source = registers.general_name(field.location, field.width)
        return [*lines, self._extend("divisor", source, shape.width, shape.signed)]

    def _dividend(self) -> list[str]:
        shape, width = self.shape, self.shape.width
        lines = ["mov {old_rax}, rax", "mov {old_rdx}, rdx"] * (width < 32)
        low, high = (registers.general_name(location, width) for location in (RAX, RDX))
        if shape.halved:
            return [*lines, self._extend("low", low, width, shape.signed)]
        if width == 8:
            return [*lines, self._extend("low", "ax", 16, shape.signed)]
        if width == 64:
            return ["mov {low}, rax", "mov {high}, rdx"]
        lines += [self._extend("low", low, width, False), self._extend("spare", high, width, shape.signed)]
        return [*lines, f"shl {{spare}}, {width}", "or {low}, {spare}"]

    def _magnitudes(self) -> list[str]:
        if not self.shape.has_signs:
            return []
        lines = ["mov {quotient_sign}, {divisor}", "sar {quotient_sign}, 63", "divide_sign {divisor}, {quotient_sign}"]
        lines += [f"mov {{remainder_sign}}, {'{high}' if self.shape.is_wide else '{low}'}", "sar {remainder_sign}, 63"]
        lines += ["xor {quotient_sign}, {remainder_sign}"]
        negation = "divide_sign {low}, {remainder_sign}"
        if self.shape.is_wide:
            return [*lines, "xor {high}, {remainder_sign}", negation, "sbb {high}, {remainder_sign}"]
        return [*lines, negation]

    def _check_before(self, predicated: bool) -> list[str]:
        shape, lines = self.shape, []
        if shape.is_wide:
            lines = ["cmp {high}, {divisor}", "divide_check ae, {spare}, {predicate}"]
        elif not shape.smallest_divisor:
            lines = ["test {divisor}, {divisor}", "divide_check z, {spare}, {predicate}"]
        divides = shape.method in (Method.PLAIN, Method.RECIPROCAL, Method.WIDE_RECIPROCAL)
        if predicated and divides and not (shape.divisor.exact and shape.divisor.low):
            lines += ["cmp {divisor}, 1", "adc {divisor}, 0"]  # a decoy's zero becomes one
        return lines

    def _core(self) -> list[str]:
        shape = self.shape
        match shape.method:
            case Method.PLAIN:
                return ["mov rax, {low}", "mov edx, 0", "div {divisor}"]
            case Method.WIDE_RECIPROCAL:
                return ["divide_wide_public {high}, {low}, {divisor}, {spare}, {wide}, {rest}"]
            case Method.WIDE_SERIAL:
                return ["divide_wide_secret {high}, {low}, {divisor}, {spare}"]
            case Method.CONSTANT:
                lines = [f"mov rax, {(WORD - 1) // shape.largest_divisor}"]
            case Method.RECIPROCAL:
                lines = ["divide_reciprocal {divisor}"]
            case Method.NEWTON:
                sizes = f"{shape.largest_divisor.bit_length()}, {shape.newton_steps}"
                lines = [f"divide_newton {{spare}}, {{divisor}}, {sizes}", "mov rax, {spare}"]
        return [*lines, f"divide_multiply {{low}}, {{divisor}}, {shape.corrections}"]

    def _check_after(self) -> list[str]:
        """A negative quotient may be one larger."""
        shape = self.shape
        if not shape.may_overflow or shape.largest_quotient == WORD - 1:
            return []
        lines = [f"mov {{spare}}, {shape.largest_quotient}", *["sub {spare}, {quotient_sign}"] * shape.has_signs]
        return [*lines, "cmp rax, {spare}", "divide_check a, {spare}, {predicate}"]

    def _results(self) -> list[str]:
        lines = ["divide_sign rax, {quotient_sign}", "divide_sign rdx, {remainder_sign}"] * self.shape.has_signs
        kept = ["mov {low}, rax", "mov {spare}, rdx", "mov rax, {old_rax}", "mov rdx, {old_rdx}", "mov ax, {low16}"]
        by_width = {8: ["mov ah, dl", *kept], 16: [*kept, "mov dx, {spare16}"], 32: ["mov eax, eax", "mov edx, edx"]}
        return lines + by_width.get(self.shape.width, [])
