"""Which of several files the loader binds each symbol to."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import networkx

from vectbin.elf import linking
from vectbin.elf.headers import DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME
from vectbin.elf.image import Image
from vectbin.elf.linking import Definition, Reference

C_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)|ld-linux-x86-64)\.so|libc\.musl-")


class Bound(NamedTuple):
    """What a slot gets from another file."""

    file: int
    definition: Definition
    addend: int


class Interface(NamedTuple):
    definitions: dict[str, list[Definition]]
    references: dict[int, Reference]
    """By their slots."""
    versions: dict[str, set[str]]
    """Those that it asks of each library."""

    def definition(self, wanted: Reference) -> Definition | None:
        """A reference without a version gets the default one, and a definition without one serves any reference."""
        found = self.definitions.get(wanted.name, ())
        exact = (x for x in found if x.version == wanted.version)
        loose = (x for x in found if not x.is_hidden and None in (x.version, wanted.version))
        return next(exact, None) or next(loose, None)


@lru_cache(maxsize=256)
def interface(image: Image) -> Interface:
    binary = linking.parse(image.data)
    with linking.quietly():
        return Interface(
            linking.read_definitions(binary), linking.read_references(binary), linking.read_versions(binary)
        )


def needed(image: Image) -> list[str]:
    return image.headers.dynamic_strings(DT_NEEDED)


def run_path(image: Image, only_relative: bool = False) -> list[str]:
    """The folders in which the file asks the loader to look, or only those that go by its own."""
    lists = (text for tag in (DT_RPATH, DT_RUNPATH) for text in image.headers.dynamic_strings(tag))
    folders = ":".join(lists).replace("${ORIGIN}", "$ORIGIN").split(":")
    home = str((image.path.resolve() if image.is_program else image.path.absolute()).parent)
    return [x.replace("$ORIGIN", home) for x in folders if "$ORIGIN" in x or (x and not only_relative)]


@lru_cache(maxsize=256)
def names_of(image: Image) -> frozenset[str]:
    """Those by which another file may need it."""
    return frozenset((image.path.name, *image.headers.dynamic_strings(DT_SONAME)))


def lacking(image: Image, images: Sequence[Image]) -> list[str]:
    """The libraries that a file needs, other than these and the C library."""
    present = set[str]().union(*map(names_of, images))
    return [name for name in needed(image) if _last(name) not in present and not C_LIBRARY.match(_last(name))]


def bindings(images: Sequence[Image], is_known: Callable[[str], bool]) -> list[dict[int, Bound]]:
    """For each file, the slots that lead into another. Imports for which `is_known` holds are left as they are."""
    graph = networkx.DiGraph()
    graph.add_nodes_from(range(len(images)))
    for number, image in enumerate(images):
        for name in needed(image):
            fitting = [other for other, library in enumerate(images) if _last(name) in names_of(library)]
            fitting.sort(key=lambda other: _distance(image, images[other], _last(name)))
            graph.add_edges_from((number, other) for other in fitting[:1] if other != number)
    orders = [[number, *(other for _, other in networkx.bfs_edges(graph, number))] for number in graph]
    return [_Scope(images, orders, number).bindings(is_known) for number in graph]


class _Scope:
    """The lookups of one file. `orders` has each file with those that it brings in, in the loader's order."""

    def __init__(self, images: Sequence[Image], orders: Sequence[list[int]], file: int) -> None:
        self._images, self._file, self._own = images, file, orders[file]
        users = [order for order in orders if file in order]
        self._hosts = [order for order in users if not any(set(order) < set(other) for other in users)]
        """The orders of the outermost files that load it."""
        self._is_open = bool(lacking(images[file], images))

    def bindings(self, is_known: Callable[[str], bool]) -> dict[int, Bound]:
        references = interface(self._images[self._file]).references
        found = {slot: self._lookup(wanted) for slot, wanted in references.items() if not is_known(wanted.name)}
        return {slot: bound for slot, bound in found.items() if bound and bound.file != self._file}

    def _lookup(self, wanted: Reference) -> Bound | None:
        answers = {next(iter(self._definitions(wanted, order)), None) for order in self._hosts}
        if len(answers) == 1 and (agreed := answers.pop()):
            return agreed
        if own := self._definitions(wanted, self._own):
            return own[0]
        if wanted.version or self._is_open:
            return None  # a library that was not named may define it
        # A plug-in does not list the program that it calls, and a library need not list all that it uses.
        anywhere = self._definitions(wanted, range(len(self._images)))
        return anywhere[0] if len(anywhere) == 1 else None

    def _definitions(self, wanted: Reference, files: Sequence[int]) -> list[Bound]:
        found = ((file, interface(self._images[file]).definition(wanted)) for file in files)
        return [Bound(file, x, wanted.addend) for file, x in found if x and not self._is_constant_copy(file, x)]

    def _is_constant_copy(self, file: int, definition: Definition) -> bool:
        """A program's copy of a library's constant has the same contents, which only the library shows."""
        image, address = self._images[file], definition.address
        slot = image.relocations.get(address)
        return slot is not None and slot.kind == "other" and image.is_read_only(address, address + 1)


def _distance(user: Image, library: Image, name: str) -> tuple[bool, bool]:
    """Among the builds of one library in a package, the loader is likely to find the one beside its user."""
    return library.path.parent != user.path.parent, library.path.name != name


def _last(name: str) -> str:
    return name.rpartition("/")[2]
