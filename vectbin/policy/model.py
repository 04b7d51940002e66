"""What is secret, with every name resolved to an address of the input file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Argument:
    """An argument's value, or with `pointee`, the bytes `[start:stop]` that it points to."""

    function: int
    index: int
    """From 0, in System V order: six registers, then the stack."""
    pointee: bool = False
    start: int = 0
    stop: int | None = None
    """None for an unknown length."""


@dataclass(frozen=True)
class Policy:
    inferred: tuple[int, ...] = ()
    """Entry points whose secrets are inferred."""
    secrets: tuple[Argument, ...] = ()
    """Declared secrets. Their functions are entry points too."""
    public: tuple[Argument, ...] = ()
    """Bytes declared public, which overrides both inference and a wider secret."""
    tables: tuple[tuple[int, int], ...] = ()
    """The address of a load, and the size in bytes of the table that it reads."""
    loops: tuple[tuple[int, int | None], ...] = ()
    """The address of a branch that ends a loop or of a recursive call, and its bound, or None to learn one."""

    @property
    def whole_file(self) -> bool:
        """No function is named, so every entry point of the file is inferred."""
        return not self.inferred and not self.secrets
