"""The solver's model, with the instructions that only ever appear as originals, each from its definition."""

import z3

from vectbin.codegen.inst import RAX, RDX
from vectbin.postlink.model import SymbolicMachine, bit, joined, lanes, resized

_FALSE = z3.BoolVal(False)


def _has(value, position):
    return value & 1 << position != 0


class Reference(SymbolicMachine):
    apart = True
    exact_products = False

    def rule(self, inst):
        return getattr(self, f"do_{inst.name}", None) or super().rule(inst)

    def product(self, left, right, signed):
        if not self.exact_products:
            return super().product(left, right, signed)
        extend = z3.SignExt if signed else z3.ZeroExt
        return extend(left.size(), left) * extend(left.size(), right)

    def _sources(self, inst):
        return [self.read(operand, inst.operands[0].width) for operand in inst.operands[1:]]

    def _logical(self, inst, result, carry, undefined="P"):
        self.write(inst.operands[0], result)
        self.set_flags(result, C=lambda: carry, O=lambda: _FALSE)
        self.set_flags(None, undefined)

    def do_popcnt(self, inst):
        (source,) = self._sources(inst)
        counts = lanes(source, 1)
        while len(counts) > 1:
            counts = [z3.ZeroExt(1, a) + z3.ZeroExt(1, b) for a, b in zip(counts[::2], counts[1::2], strict=True)]
        self.write(inst.operands[0], resized(counts[0], source.size()))
        self.set_flags(Z=lambda: source == 0, **dict.fromkeys("COSP", lambda: _FALSE))

    def do_lzcnt(self, inst):
        (source,), name, target = self._sources(inst), inst.name, inst.operands[0]
        width = source.size()
        result = z3.BitVecVal(width, width)
        for at in range(width) if name in ("lzcnt", "bsr") else reversed(range(width)):
            result = z3.If(bit(source, at), width - 1 - at if name == "lzcnt" else at, result)
        if name.endswith("cnt"):
            self.write(target, result)
            self.set_flags(None, "OSP", C=lambda: source == 0, Z=lambda: result == 0)
        else:
            before = self.read(target.at(64))
            self.write(target, result)
            self.write(target.at(64), z3.If(source == 0, before, self.read(target.at(64))))
            self.set_flags(None, "COSP", Z=lambda: source == 0)

    do_tzcnt = do_bsf = do_bsr = do_lzcnt

    def do_blsi(self, inst):
        (x,) = self._sources(inst)
        result = {"blsi": x & -x, "blsr": x & x - 1, "blsmsk": x ^ x - 1}[inst.name]
        self._logical(inst, result, x != 0 if inst.name == "blsi" else x == 0)

    do_blsr = do_blsmsk = do_blsi

    def do_bzhi(self, inst):
        source, count = self._sources(inst)
        self._logical(inst, source & ~(-1 << (count & 255)), z3.UGE(count & 255, source.size()))

    def do_bextr(self, inst):
        source, control = self._sources(inst)
        self._logical(inst, z3.LShR(source, control & 255) & ~(-1 << (control >> 8 & 255)), _FALSE, "SP")

    # These three go a bit at a time, as their replacements do. No solver could match them against another shape.

    def do_pext(self, inst):
        source, mask = self._sources(inst)
        result = z3.BitVecVal(0, source.size())
        for at in reversed(range(source.size())):
            incoming = resized(z3.If(_has(source, at), z3.BitVecVal(1, 1), 0), source.size())
            result = z3.If(_has(mask, at), result + result + incoming, result)
        self.write(inst.operands[0], result)

    def do_pdep(self, inst):
        rest, mask = self._sources(inst)
        result = z3.BitVecVal(0, rest.size())
        for at in range(rest.size()):
            result = z3.If(_has(mask, at), z3.If(_has(rest, 0), result | 1 << at, result), result)
            rest = z3.If(_has(mask, at), z3.LShR(rest, 1), rest)
        self.write(inst.operands[0], result)

    def do_crc32(self, inst):
        source = self.read(inst.operands[1])
        width = max(source.size(), 32)
        value = resized(self.read(inst.operands[0].at(32)), width) ^ resized(source, width)
        for _ in range(source.size()):
            value = z3.LShR(value, 1) ^ resized(z3.If(_has(value, 0), z3.BitVecVal(0x82F63B78, 32), 0), width)
        self.write(inst.operands[0].at(32), resized(value, 32))

    def do_xchg(self, inst):
        first, second = inst.operands
        old = self.read(first)
        if inst.name == "xadd":
            self.run(inst._replace(name="add"))
        else:
            self.write(first, self.read(second))
        self.write(second, old)

    do_xadd = do_xchg

    def do_cbw(self, inst):
        width = {"cbw": 16, "cwde": 32, "cdqe": 64}[inst.name]
        self.write(RAX.at(width), z3.SignExt(width // 2, self.read(RAX.at(width // 2))))

    do_cwde = do_cdqe = do_cbw

    def do_cwd(self, inst):
        width = {"cwd": 16, "cdq": 32, "cqo": 64}[inst.name]
        self.write(RDX.at(width), lanes(z3.SignExt(width, self.read(RAX.at(width))), width)[1])

    do_cdq = do_cqo = do_cwd

    def do_bswap(self, inst):
        self.write(inst.operands[0], joined(lanes(self.read(inst.operands[-1]), 8)[::-1]))

    do_movbe = do_bswap

    def do_rcl(self, inst):
        value, turn = self.read(inst.operands[0]), z3.RotateLeft if inst.name == "rcl" else z3.RotateRight
        width = value.size()
        turned = turn(z3.Concat(z3.If(self.flag("C"), z3.BitVecVal(1, 1), 0), value), 1)
        result = resized(turned, width)
        self.write(inst.operands[0], result)
        self.set_flags(C=lambda: bit(turned, width), O=lambda: bit(result ^ value, width - 1))

    do_rcr = do_rcl

    def do_shld(self, inst):
        target, source, amount = inst.operands
        value, other, width = self.read(target), self.read(source), target.width
        count = resized(self.read(amount, 8), 2 * width) & (63 if width == 64 else 31)
        if inst.name == "shld":
            result, lost = lanes(z3.Concat(value, other) << count, width)[1], width - amount.number
        else:
            result, lost = lanes(z3.LShR(z3.Concat(other, value), count), width)[0], amount.number - 1
        self.write(target, result)
        self.set_flags(result, C=lambda: bit(value, lost), O=lambda: bit(result ^ value, width - 1))

    do_shrd = do_shld
