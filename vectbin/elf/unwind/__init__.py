"""Read `.eh_frame` and exception tables, and write them for copied code.

`reader.FrameTable` gives an `UnwindFrame` for each FDE that the run-time unwinder can find. Its rows are
`UnwindState`s: complete values, not differences, so a copy may reorder its instructions and give each the state of its
origin. `writer.encode_tables` turns such rows back into records, under one index that also leads to the old ones. The
old tables are never edited. Every read is bounded, and a malformed table raises InputError.
"""
