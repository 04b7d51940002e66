"""`-v` and `--dump-after`, which show the package's loggers on standard error."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from vectbin.errors import InputError
from vectbin.support.statistics import LOGGER


@contextmanager
def shown(verbose: bool, dumps: Sequence[str]) -> Iterator[None]:
    """`dumps` are names of passes."""
    levels = dict.fromkeys([LOGGER] * verbose, logging.INFO) | dict.fromkeys(map(_dump_logger, dumps), logging.DEBUG)
    handler = logging.StreamHandler()
    for logger, level in levels.items():
        logger.setLevel(level)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in levels:
            logger.setLevel(logging.NOTSET)
            logger.removeHandler(handler)


def _dump_logger(name: str) -> logging.Logger:
    from vectbin.passes import manager

    if name not in manager.NAMES:
        raise InputError(f"unknown pass '{name}'; choose from {', '.join(manager.NAMES)}")
    return manager.dump_logger(name)
