"""The command line. This module imports nothing until it can handle an interrupt."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_INTERRUPTED = 130


def main(argv: "Sequence[str] | None" = None) -> int:
    try:
        from vectbin.cli.interrupts import clean_interrupts

        with clean_interrupts(is_last=argv is None):
            from vectbin.cli.commands import run

            return run(argv)
    except KeyboardInterrupt:
        import os
        from contextlib import suppress

        with suppress(OSError):
            os.write(2, b"vectbin: interrupted\n")
        return _INTERRUPTED
