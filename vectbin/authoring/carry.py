"""Rewrite a policy for another build: first its functions, then its variables, then its sites."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

from vectbin.analysis.domain import places
from vectbin.analysis.domain.labels import either
from vectbin.analysis.domain.roots import FAR
from vectbin.analysis.taint.assertions import apply_assertions
from vectbin.analysis.taint.findings import Analysis
from vectbin.authoring import counterparts
from vectbin.authoring.builds import Build
from vectbin.authoring.carry_facts import FactCarrier
from vectbin.authoring.edits import Edits
from vectbin.authoring.model import CarriedPolicy
from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.policy import grammar, homes, pins
from vectbin.policy.facts import Fact, Learned
from vectbin.policy.model import About, Argument, Filled, Global, OwnedArray, Policy, ValueRange
from vectbin.policy.request import ParsedPolicy, parse_entry
from vectbin.policy.resolve import resolve, resolved_fact
from vectbin.policy.source import Route, TomlTable
from vectbin.policy.write import spell
from vectbin.support.arguments import Progress

MISSING = "MISSING"
"""Stands for a secret's function or variable that was not found, so that the policy is refused until it is."""
_CALLED = re.compile(r"\s*(?:arg\d+\s*=\s*)?(.+?)\s*\(")
_ADDRESS = re.compile(r"(?:[^\s!:=(,]+!)?\b0[xX][0-9a-fA-F]+\b")


def carry(table: TomlTable, request: ParsedPolicy, old: Image, new: Image, progress: Progress) -> CarriedPolicy:
    return _Carrier(table, request, Build(old, progress), Build(new, progress)).run()


class _Carrier:
    def __init__(self, table: TomlTable, request: ParsedPolicy, old: Build, new: Build) -> None:
        self.request, self.old, self.new, self.edits = request, old, new, Edits(table)
        self.policy = resolve(request, old.image)
        self.function = cache(partial(counterparts.find_function, old, new))
        self.items: dict[Route, Any] = {}
        for key in ("functions", "secret", "public", "declassify", "owned", "ranges"):
            listed = request.secrets if key == "secret" else getattr(request, key)
            found = ((n, old.place(entry, may_be_import=key == "secret")) for n, entry in enumerate(listed))
            self.items |= {(key, n): item for n, item in found if not isinstance(item, Filled)}
        self.items |= {("main",): self.policy.main} if request.main else {}
        self.moved: dict[Route, Any] = {}
        self.facts: list[Fact[About]] = []

    def run(self) -> CarriedPolicy:
        before = self.old.analyse(self.policy)
        apply_assertions(replace(before, assumptions=set()), self.policy)  # the old policy must fit the old build
        self._move_pins()
        for route, item in self.items.items():
            if not isinstance(item, Global):
                self._move_function(route, item)
        self._move_facts()
        after = self.new.analyse(self._so_far())
        variables = {route: item for route, item in self.items.items() if isinstance(item, Global)}
        for route, item in variables.items():
            self._move_variable(route, item, before, after)
        after = self.new.analyse(self._so_far()) if variables else after
        for route, item in self.moved.items():
            if isinstance(item, Argument) and item.pointee:
                self.edits.doubt(route, _change_of_use(_use(before, self.items[route]), _use(after, item)))
            is_assertion = route[0] in ("declassify", "owned", "ranges") and not isinstance(item, Global)
            if is_assertion and item.function not in after.functions:
                self.edits.put(route, [], "no entry point leads to that function now; it may have been inlined")
        self._move_sites(counterparts.SiteFinder(self.old, self.new, before, after))
        if self.request.verify:
            self._move_verify(self.request.verify.value, ("verify",))
        return self.edits.finish()

    def _move_pins(self) -> None:
        """The first takes all the new ones, since the files may now be others."""
        new, count = pins.pins_of([self.new.image]), len(self.request.build_ids)
        if count and not self.edits.is_list(("build_id",)):
            self.edits.put(("build_id",), new[:1])
        for n in range(count * self.edits.is_list(("build_id",))):
            self.edits.put(("build_id", n), [] if n else new)

    def _so_far(self) -> Policy:
        def listed(key: str, kind: type) -> tuple[Any, ...]:
            return tuple(item for route, item in self.moved.items() if route[0] == key and isinstance(item, kind))

        bare = resolve(ParsedPolicy(), self.new.image)
        return replace(
            bare,
            everything=self.policy.everything,
            inferred=listed("functions", int),
            secrets=listed("secret", Argument),
            public=listed("public", Argument),
            declassified=listed("declassify", Argument),
            globals=listed("secret", Global),
            public_globals=listed("public", Global),
            imports=self.policy.imports,
            learned=Learned(tuple(self.facts)),
            inputs=self.policy.inputs,
            main=self.moved.get(("main",), bare.main if self.policy.whole_file else None),
        )

    def _move_function(self, route: Route, item: int | Argument | OwnedArray | ValueRange) -> None:
        function = item if isinstance(item, int) else item.function
        found, text = self.function(function), self.edits.old(route)
        named = text if isinstance(item, int) else re.split(r":(?=arg\d+\s*(?:\[.*|:u\d.*)?$|return\s*$)", text)[0]
        if not found.addresses:
            lost = [MISSING + text[len(named) :]] if route[0] in ("functions", "secret", "main") else []
            self.edits.put(route, lost, found.doubt)
            return
        (to,) = found.addresses
        self.moved[route] = to if isinstance(item, int) else _with_function(item, to)
        name = named if not _ADDRESS.fullmatch(named.strip()) and self.new.find(named) == to else self.new.name(to)
        self.edits.put(route, [name + text[len(named) :]], found.doubt)

    def _move_facts(self) -> None:
        carrier = FactCarrier(self.old, self.new, self.function)
        placed = homes.placed(ParsedPolicy(learned=self.request.learned), self.old.image.members).learned
        for n, fact in enumerate(resolved_fact(entry, self.old.image) for entry in placed):
            moved, doubt = carrier.carry(fact)
            self.facts += [moved] if moved else []
            lost = [spell(fact, lambda _: MISSING, lambda _: MISSING)] * (fact.kind == "secret")
            self.edits.put(
                ("learned", n), [spell(moved, self.new.name, self.new.image.spelled)] if moved else lost, doubt
            )

    def _move_variable(self, route: Route, item: Global, before: Analysis, after: Analysis) -> None:
        try:
            named = parse_entry(grammar.parse_place, self.edits.old(route), "")
            assert isinstance(named.value, grammar.NamedGlobal)
            same = self.new.place(named) if isinstance(named.value.symbol, str) else None
        except InputError:
            same = None
        if same:
            self.moved[route] = same
            self.edits.doubt(route, "the variable's size has changed" if same.stop != item.stop else None)
            return
        size = (item.path[0] or 0) + 8 if item.path else item.stop or 0
        found = counterparts.find_variable(self.old, self.new, before, after, item.address, item.address + size)
        if found.addresses:
            self.moved[route] = replace(item, address=found.addresses[0])
            self.edits.put(route, [spell(self.moved[route], hex, self.new.image.spelled)], found.doubt)
        else:
            lost = spell(item, hex, lambda _: MISSING)
            self.edits.put(route, [lost] if route[0] == "secret" else [], found.doubt)

    def _move_sites(self, sites: counterparts.SiteFinder) -> None:
        taken, spelled = set[int](), self.new.image.spelled
        for key in ("tables", "loops", "waive"):
            for n, entry in enumerate(getattr(self.request, key)):
                found, text = sites.find(self.old.place(entry)[0]), self.edits.old((key, n))
                heirs, doubt = [address for address in found.addresses if address not in taken], found.doubt
                if key == "waive" and heirs and not found.is_safe:  # a wrong waiver would hide a leak
                    heirs, doubt = [], f"{doubt}, at {', '.join(map(spelled, heirs))}; if that may stay, waive it again"
                taken.update(heirs)
                self.edits.put((key, n), [spelled(at) + _ADDRESS.split(text, 1)[1] for at in heirs], doubt)

    def _move_verify(self, value: Any, route: Route) -> None:
        for inner, text in _strings(value, route):
            address = _ADDRESS.search(text)
            if "command" in inner:
                continue
            if address is None:
                self._check_name(inner, text)
                continue
            is_call = "setup" in inner and text[address.end() :].lstrip().startswith("(")
            if "&0x" in text.lower():
                self.edits.doubt(inner, "the address of a variable is left as it was")
            if is_call or inner[-1] == "function" or "skip" in inner:
                was = self.old.find(address[0])
                found = (
                    self.function(was) if was else counterparts.Counterpart((), "the old build has no function there")
                )
                name = self.new.name(found.addresses[0]) if found.addresses else MISSING
                self.edits.put(inner, [text[: address.start()] + name + text[address.end() :]], found.doubt)

    def _check_name(self, route: Route, text: str) -> None:
        call = _CALLED.match(text) if "setup" in route else None
        name = call[1] if call else text if route[-1] == "function" or "skip" in route else None
        if name and self.new.find(name.strip()) is None:
            self.edits.doubt(route, f"the new build has no function named {name}")


def _with_function(item: Argument | OwnedArray | ValueRange, function: int) -> Argument | OwnedArray | ValueRange:
    return item._replace(function=function) if isinstance(item, ValueRange) else replace(item, function=function)


def _strings(value: Any, route: Route) -> Iterator[tuple[Route, str]]:
    if isinstance(value, str):
        yield route, value
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for step, member in members:
        yield from _strings(member, (*route, step))


def _use(analysis: Analysis, argument: Argument) -> tuple[int, bool, bool] | None:
    """How far a function reaches into an object, whether it uses the named bytes, and whether they steer it."""
    summary = next((s for s in analysis.secrets.labels if s.function.address == argument.function), None)
    if summary is None or (argument.start == 0 and argument.stop is None and not argument.path):
        return None
    root, start, stop = places.locate(argument)
    read = [(source, 1 << 2 * n) for n, source in enumerate(summary.labels.sources) if source.root == root]
    spans = [source[2:] for source, _ in read] + [store[1:3] for store in summary.stores() if store[0] == root]
    steers = any(bit & either(summary.uses.control) for source, bit in read if places.touches(source, argument))
    end = max((high for _, high in spans), default=0)
    return min(end, FAR) if end < 1 << 20 else FAR, any(low < stop and start < high for low, high in spans), steers


def _change_of_use(old: tuple[int, bool, bool] | None, new: tuple[int, bool, bool] | None) -> str | None:
    if old is None or new is None or old == new:
        return None
    if old[0] != new[0] and FAR not in (old[0], new[0]):
        return f"the layout may have changed: the function reached {old[0]} bytes into the object, and now {new[0]}"
    return None if old[1:] == new[1:] else "the layout may have changed: the function uses these bytes differently"
