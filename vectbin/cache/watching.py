"""Show what a computation has used of what it was handed."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class WatchedTable(Mapping[Key, Item]):
    def __init__(self, table: Mapping[Key, Item]) -> None:
        self.table = table
        self.asked: set[Key] = set()
        """The keys that were looked up, whether or not it has them."""
        self.is_listed = False
        """Whether something may depend on all of it."""

    def __getitem__(self, key: Key) -> Item:
        self.asked.add(key)
        return self.table[key]

    def get(self, key: Key, default: Any = None) -> Any:
        self.asked.add(key)
        return self.table.get(key, default)

    def __iter__(self) -> Iterator[Key]:
        self.is_listed = True
        return iter(self.table)

    def __len__(self) -> int:
        self.is_listed = True
        return len(self.table)


class WatchedObject:
    """It has the attributes of another."""

    def __init__(self, watched: object) -> None:
        self._watched, self.is_used = watched, False

    def __getattr__(self, name: str) -> Any:
        self.is_used = True
        return getattr(self._watched, name)
