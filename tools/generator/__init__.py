"""Random C programs with secret control flow, hardened and judged. See docs/internals/testing.md."""
