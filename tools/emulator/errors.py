"""The error that this package raises for its own failures."""


class EmulatorError(RuntimeError):
    """The guest could not be built, booted or reached; the program under test is not at fault."""
