"""Reads a pickled file and its patches from standard input, and has LIEF write the result to standard output.

This is a process of its own because LIEF's builder crashes on some damaged files.
"""

import io
import pickle
import sys

import lief

# Left on, these make LIEF lay tables out afresh, which can move the rest of the file. `static_symtab` stays
# on because LIEF reorders .strtab regardless.
_REBUILDS = (
    "android_rela", "coredump_notes", "dt_hash", "dyn_str", "dynamic_section", "fini_array", "init_array",
    "interpreter", "jmprel", "notes", "preinit_array", "rela", "relr", "sym_verdef", "sym_verneed", "sym_versym",
    "symtab",
)  # fmt: skip


def patch(data: bytes, patches: list[tuple[int, bytes]]) -> bytes:
    lief.logging.disable()
    binary = lief.ELF.parse(io.BytesIO(data))
    if binary is None:
        sys.exit(1)
    for address, contents in patches:
        binary.patch_address(address, list(contents), lief.Binary.VA_TYPES.VA)
    config = lief.ELF.Builder.config_t()
    config.skip_dynamic = True
    for table in _REBUILDS:
        setattr(config, table, False)
    return bytes(binary.write_to_bytes(config))


if __name__ == "__main__":
    sys.stdout.buffer.write(patch(*pickle.load(sys.stdin.buffer)))
