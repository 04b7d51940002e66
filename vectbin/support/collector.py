"""Keep Python's collector of cycles from revisiting the millions of objects that imports and the analysis make."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLDS = (300_000, 30, 10)


@contextmanager
def seldom_collecting(is_last: bool = False) -> Iterator[None]:
    """With `is_last` the process ends afterwards, which frees what is left far sooner than a collection would."""
    before = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        if is_last:
            gc.freeze()
        gc.set_threshold(*before)
