"""The instruction-level channels."""
