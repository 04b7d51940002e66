"""Runs Linux x86-64 programs on an emulated CPU that has AVX-512. See docs/internals/testing.md."""

from .errors import EmulatorError
from .host import missing_packages
from .runner import run, run_bytes, start, stop

__all__ = ["EmulatorError", "missing_packages", "run", "run_bytes", "start", "stop"]
