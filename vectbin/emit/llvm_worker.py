"""Turns assembly text on standard input into an object file on standard output.

This is a process of its own because LLVM exits on a syntax error.
"""

import re
import sys

from llvmlite import binding

TRIPLE = "x86_64-unknown-linux-gnu"


def main() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    # An IR string gives meaning only to quotes and backslashes, and spells any byte as \XX.
    text = re.sub(rb"[^ !#-\[\]-~]", lambda match: b"\\%02X" % match[0][0], sys.stdin.buffer.read())
    module = binding.parse_assembly(f'target triple = "{TRIPLE}"\nmodule asm "{text.decode()}"\n')
    machine = binding.Target.from_triple(TRIPLE).create_target_machine(cpu="x86-64-v4", reloc="pic", codemodel="small")
    sys.stdout.buffer.write(machine.emit_object(module))


if __name__ == "__main__":
    main()
