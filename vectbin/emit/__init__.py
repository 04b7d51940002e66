"""From rewritten functions to bytes: scratch registers, assembly text, trampolines."""
