"""Plumbing that knows nothing of ELF or of secrets: workers, output files, the CPU, and text for a terminal.

Three guarantees rest on it. A run writes all of its files or none, and never replaces an input (`output_files`).
Results do not depend on the number of cores, and a failure ends every worker (`workers`). A name from an input file
cannot act on a terminal or a shell (`text`).
"""
