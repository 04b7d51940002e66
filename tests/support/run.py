"""How a test runs a program: on this CPU, or through the `run_avx512` fixture."""

from tools.native import Runner, run_native

__all__ = ["Runner", "run_native"]
