"""Results by their premises."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from vectbin.cache import codec
from vectbin.cache.folder import Folder, users_folder
from vectbin.support import workers
from vectbin.support.installation import PACKAGE, STUBS
from vectbin.support.statistics import LOGGER

Item = TypeVar("Item")
Result = TypeVar("Result")

NO_CACHE = "VECTBIN_NO_CACHE"


@dataclass(frozen=True)
class Cache:
    """With no folder it is off, and finds nothing."""

    folder: Folder | None = None
    key: bytes = b""

    def __bool__(self) -> bool:
        return self.folder is not None

    def under(self, *premises: object) -> "Cache":
        """It is off if a premise is not plain data."""
        with suppress(codec.Unsupported):
            return Cache(self.folder, codec.digest((self.key, premises))) if self else self
        return OFF

    def get(self) -> Any:
        """The result under just these premises, or None."""
        if self.folder and (data := self.folder.read(self.key)):
            with suppress(Exception):
                return codec.decode(data)
        return None

    def put(self, result: Result) -> Result:
        """Keep it if it is plain data, and give it back."""
        if self.folder:
            with suppress(codec.Unsupported):
                self.folder.write(self.key, codec.encode(result))
        return result

    def run_all(
        self, task: Callable[[Item], Result], items: Sequence[Item], finished: Callable[[Item], None]
    ) -> list[Result]:
        """As `workers.run_all`, for a task whose result follows from these premises and its item."""
        places = [self.under(item) for item in items]
        results: list[Any] = [place.get() for place in places]
        missing = [number for number, result in enumerate(results) if result is None]
        for item in (item for item, result in zip(items, results, strict=True) if result is not None):
            finished(item)
        made = workers.run_all(lambda n: places[n].put(task(items[n])), missing, lambda n: finished(items[n]))
        for number, result in zip(missing, made, strict=True):
            results[number] = result
        return results


OFF = Cache()


@contextmanager
def users_cache(is_wanted: bool) -> Iterator[Cache]:
    if not is_wanted or os.environ.get(NO_CACHE, "0") not in ("", "0"):
        yield OFF
        return
    with users_folder() as folder:
        if folder is None:
            LOGGER.info("the cache is off: its folder cannot be made, or is not yours alone")
        yield Cache(folder, key) if folder and (key := _installation()) else OFF


@cache
def _installation() -> bytes | None:
    """Python's version, those of all the packages that it finds, and vectbin's files, which may have been edited."""
    records = (x for folder in sys.path for kind in ("*.dist-info", "*.egg-info") for x in Path(folder).glob(kind))
    files = (Path(at, name) for top in (PACKAGE, STUBS) for at, _, names in os.walk(top) for name in names)
    with suppress(OSError):
        contents = [(x.name, x.read_bytes()) for x in sorted(files) if x.parent.name != "__pycache__"]
        return codec.digest((sys.version, sorted({record.name for record in records}), contents))
    return None
