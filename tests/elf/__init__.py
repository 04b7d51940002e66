"""Tests of reading and writing ELF files, and of the assembler."""
