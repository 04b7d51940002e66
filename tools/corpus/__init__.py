"""Builds and drives the programs and libraries of corpus/manifest.toml. See docs/internals/testing.md."""
