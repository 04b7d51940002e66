"""The kinds of bound that are checked at run time."""

from enum import Enum, auto


class Guard(Enum):
    """What an extent rests on if it is not proven, and so why it is checked at run time."""

    CALLS = auto()
    """The analysed calls."""
    SYMBOL = auto()
    """The size of the table's symbol."""
    NEXT_NAME = auto()
    """The next address that the code names, where a table has no symbol."""
    FRAME = auto()
    """The variables in the frame."""
    THREAD = auto()
    """The file's thread-local data."""
    ALLOCATION = auto()
    """The size of the allocation, or of the table, that the file's code points it to."""
    WRITERS = auto()
    """How much of the array the file's other functions fill, or what they store in the fields that index it."""
    FILLED = auto()
    """The start of the buffer that the function has filled."""
    DECLARED = auto()
    """The user's word."""
    OBJECT = auto()
    """The declared bytes in which the table starts."""
    LEARNED = auto()
    """The object or the offsets that a command's run showed."""
    LOCALE = auto()
    """The size of ctype.h's tables."""
    LENGTH = auto()
    """A length that the function computes or is given."""
    GROWTH = auto()
    """How far a loop can have taken the index by each iteration. The rest of the extent is proven."""
