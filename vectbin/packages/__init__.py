"""Wheels and jars, which stand for the x86-64 ELF files in them.

`kinds.open_package` takes any file, and gives a `Package`, None if it is no archive, or an InputError. The whole
directory is checked before any member is unpacked. A package that is written back has the same members in the same
order, with the same contents but for the hardened files and a wheel's `RECORD`.
"""
