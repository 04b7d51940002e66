"""The command line: from arguments to one call of the API, and from its report to text and an exit status.

Each option is the API's keyword of that name, so no command can do what the API cannot. An error is one line on
standard error, and a closed or full terminal loses no work. `--help` loads no heavy package, and this module imports
nothing until it can handle an interrupt.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_INTERRUPTED = 130


def main(argv: "Sequence[str] | None" = None) -> int:
    try:
        from vectbin.cli.interrupts import clean_interrupts

        with clean_interrupts(is_last=argv is None):
            from vectbin.support.collector import seldom_collecting

            with seldom_collecting(is_last=argv is None):
                from vectbin.cli.commands import run

                return run(argv)
    except KeyboardInterrupt:
        import os
        from contextlib import suppress

        with suppress(OSError):
            os.write(2, b"vectbin: interrupted\n")
        return _INTERRUPTED
