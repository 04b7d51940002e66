"""The code for ctype.h's functions. Their answers depend on the thread's locale, so only the C library has them.

A stand-in therefore calls the import, with arguments that are public. These are leaf functions that cannot fail, need
no alignment and change no memory, so a decoy may call them too. The call goes through a slot that is bound at load,
since the lazy resolver would take kilobytes of stack and spill secrets there.
"""

from vectbin.analysis.domain import intervals, values
from vectbin.analysis.domain.roots import CHARACTERS
from vectbin.analysis.models.by_value import CharacterFunction
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import RAX, RDI, STUB_BYTES, Operand, variable
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.regalloc import wipe
from vectbin.elf import bindings
from vectbin.ir import registers
from vectbin.passes.block_context import BlockContext

CHANGED_BY_CALLEE = registers.bits(part for number in range(16) for part in registers.vector_parts(number))
"""Besides the general registers."""
_WANTED, _TRIED, _RESULT = ((STUB_BYTES + offset).at(32) for offset in (0, 8, 16))


def write_table_address(code: Builder, context: BlockContext, name: str) -> None:
    """For `__ctype_b_loc` and its kin, which only need a stand-in under a secret branch. Raises Refusal."""
    code.stack = 8  # so that the call is made below the red zone
    code.put("call", _bound(context, name))


def write_character_function(code: Builder, context: BlockContext, name: str, model: CharacterFunction) -> None:
    """Ask about every character that the argument may be, and keep the answer for that one. Raises Refusal."""
    callee, character, result = _bound(context, name), RDI.at(32), RAX.at(32)
    known = intervals.signed(values.truncate(context.terms.registers[-1][registers.RDI].value, 32).number, 32)
    first, last = max(known.low, CHARACTERS.start), min(known.high, CHARACTERS.stop - 1)
    code.stack = 24
    code.put("mov", _WANTED, character)
    code.put("mov", _RESULT, character if model.converts else 0)
    code.put("mov", character, min(first, CHARACTERS.stop - 1))
    top = code.place()
    code.put("mov", _TRIED, character)
    code.put("call", callee)
    code.put("mov", character, _TRIED)
    code.put("cmp", character, _WANTED)
    code.put("cmovne", result, _RESULT)
    code.put("mov", _RESULT, result)
    code.put("add", character, 1)
    code.put("cmp", character, last)
    code.put("jle", top)
    code.add(*wipe(STUB_BYTES, code.stack))


def _bound(context: BlockContext, name: str) -> Operand:
    binding = bindings.slot_of_import(context.extents.image, name)
    if binding is None:
        raise Refusal(Reason.NO_BINDING)
    label = f".Limport_{context.rewritten.key:x}_{binding.slot:x}"
    context.rewritten.imports[label] = binding
    return variable(label)
