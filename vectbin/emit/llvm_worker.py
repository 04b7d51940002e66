"""Turns assembly texts on standard input into object files on standard output.

This is a process of its own because LLVM exits on a syntax error. Each text follows a line with its length. So does
each file, and a NUL starts that line to tell it from LLVM's messages.
"""

import re
import sys

from llvmlite import binding

TRIPLE = "x86_64-unknown-linux-gnu"


def main() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    machine = binding.Target.from_triple(TRIPLE).create_target_machine(cpu="x86-64-v4", reloc="pic", codemodel="small")
    while length := sys.stdin.buffer.readline():
        # An IR string gives meaning only to quotes and backslashes, and spells any byte as \XX.
        text = re.sub(rb"[^ !#-\[\]-~]", lambda match: b"\\%02X" % match[0][0], sys.stdin.buffer.read(int(length)))
        file = machine.emit_object(
            binding.parse_assembly(f'target triple = "{TRIPLE}"\nmodule asm "{text.decode()}"\n')
        )
        sys.stdout.buffer.writelines([b"\n\0%d\n" % len(file), file])
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
