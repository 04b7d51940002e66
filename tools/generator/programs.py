"""The program for a seed.

A statement is one line or a block whose braces end and start lines, and a loop advances only in its header. So any
statement can be deleted without making the program undefined or endless.
"""

from dataclasses import dataclass, replace
from random import Random

from . import features, policies
from .arrays import Arrays
from .expressions import Array, Expressions, Scope
from .hazards import Hazards

_TYPES = ("uint32_t", "uint32_t", "uint32_t", "uint8_t", "uint16_t", "uint64_t", "int32_t")
_MAX_DEPTH = 4
_MAX_REPEATS = 16
"""How often a statement may run in one call of its function, which keeps traces short."""
_FOR_THE_DRIVER = {
    *("board", "busy", "thread", "signal", "tally", "option", "read-only", "short", "late", "input", "handle"),
    *("exceptions", "traps", "unaligned", "overlap", "vector", "heap", "vla"),
}


@dataclass(frozen=True)
class _Place:
    scope: Scope
    depth: int = 0
    repeats: int = 1
    in_loop: bool = False


@dataclass(frozen=True)
class Program:
    source: str
    features: frozenset[str]

    @property
    def is_cpp(self) -> bool:
        return "exceptions" in self.features

    @property
    def policy(self) -> str | None:
        return policies.policy(self.features)

    @property
    def circumstances(self) -> list[str]:
        """What the driver is to do, and what is secret."""
        items = [f"item={size}"] if (size := features.item_bytes(self.features)) else []
        items += ["across-pages"] * ("across pages" in self.features)
        return [*sorted(self.features & _FOR_THE_DRIVER), *items, *policies.secrets(self.features)]


def generate(seed: int, plain: bool = False) -> Program:
    random = Random(seed)
    chosen = features.choose(random, plain)
    return Program(_Writer(random, chosen, plain).program(), chosen)


class _Writer:
    def __init__(self, random: Random, chosen: frozenset[str], plain: bool) -> None:
        self.random, self.features, self.plain = random, chosen, plain
        self.expressions = Expressions(random, self.features)
        self.hazards = Hazards(self.expressions)
        self.arrays = Arrays(self.expressions)
        # Inference may take a number that bounds a walk through memory for a length, which is public.
        self.secret_lengths = not features.is_inferred(chosen)
        self.callees: list[str] = []
        self.has_table = False
        self.budget = self.counters = 0

    def program(self) -> str:
        lines = ['#include "interface.h"', "#include <stdlib.h>", "#include <string.h>", *self.hazards.definitions()]
        lines += self.arrays.definitions()
        arrays = []
        if "global" in self.features:
            length = self.random.choice((8, 20, 64))
            lines.append(f"static const uint8_t table[{length}] = {self._numbers(length, 8)};")
            lines.append(f"uint32_t shared[8] = {self._numbers(8, 32)};")
            arrays += [Array("table", length, False), Array("shared", 8, False)]
        if "global store" in self.features:
            lines += ["static uint32_t work[4];", f"{self.hazards.export}uint32_t *globals(void) {{ return work; }}"]
            arrays.append(Array("work", 4, True))
        wanted = 2 if "function pointer" in self.features else self.random.randint(1, 2) * ("call" in self.features)
        for number in range(wanted):
            lines += self._callee(f"callee{number}", arrays)
        if "function pointer" in self.features:
            lines.append("static uint32_t (*const callees[2])(uint32_t, uint32_t, word *) = {callee0, callee1};")
            self.has_table = True
        return "\n".join([*lines, *self._entry(arrays), ""])

    def _numbers(self, count: int, bits: int) -> str:
        return "{" + ", ".join(f"{self.random.getrandbits(bits)}u" for _ in range(count)) + "}"

    def _callee(self, name: str, arrays: list[Array]) -> list[str]:
        arrays = arrays + [Array("words", 8, True)] * (self.random.random() < 0.4)
        inlining = "__attribute__((noinline)) " * (self.random.random() < 0.75)
        scope = Scope(("r",), ("a",), ("b",), tuple(arrays))
        body = ["uint32_t r = a ^ b;", *self._body(_Place(scope, 1, 4), self.random.randint(1, 4)), "return r;"]
        self.callees.append(name)
        return _block(f"static {inlining}uint32_t {name}(uint32_t a, uint32_t b, word *words)", body)

    def _entry(self, arrays: list[Array]) -> list[str]:
        starts = {"x": "s * 3", "y": "p + 1", "z": "s >> 8 ^ p"}
        body = [f"{self.random.choice(_TYPES)} {name} = {start};" for name, start in starts.items()]
        result = "(uint32_t)x + 3 * (uint32_t)y + 5 * (uint32_t)z"
        if "global store" in self.features:
            body.append("work[0] = work[1] = p, work[2] = work[3] = s;")
        arrays = [*arrays, *self.hazards.arrays(), *self.arrays.in_scope()]
        arrays += [Array("key", 32, False)] * (not self.plain)
        if self.features & {"arguments", "block function", "overlap", "unaligned"}:
            arrays = [*arrays, Array("bytes", 16, True), Array("words", 8, True)]
        if "stack" in self.features:
            body.append("uint32_t local[8] = {p, s, 2, 3};")
            arrays = [*arrays, Array("local", 8, True)]
            result += " + (local[0] ^ local[1] ^ local[2] ^ local[3]) + (local[4] ^ local[5] ^ local[6] ^ local[7])"
        place = _Place(Scope(tuple(starts), ("s",), ("p",), tuple(arrays)))
        most = 4 if self.plain else 2
        body += [*self.arrays.opening(), *self.hazards.opening()]
        body += self._body(place, self.random.randint(0, most))
        body += [self.hazards.statement(place.scope, kind) for kind in self.hazards.kinds]
        body += [self.arrays.statement(place.scope, array) for array in self.arrays.all]
        self.budget = self.random.randint(most // 2, most + 1)
        test = f"{self.expressions.bits(place.scope, 1)} != (s >> {self.random.randrange(6, 32)} & 1)"
        body += self._branch(place, test)  # so that no program is without a secret condition
        body += [*self._body(place, self.random.randint(0, most)), *self.hazards.closing()]
        body += [*["done:;"] * ("heap" in self.features), *self.arrays.closing(), f"return {result};"]
        pointers = f"uint8_t *bytes, word *words, const uint8_t *key, {self.arrays.extra or self.hazards.extra}"
        head = f"uint32_t subject(uint32_t s, uint32_t p, {pointers}, double d, struct wide wide)"
        return _block(self.hazards.export + head, body)

    def _body(self, place: _Place, budget: int) -> list[str]:
        self.budget, lines = budget, []
        while self.budget > 0:
            lines += self._statement(place)
        return lines

    def _nested(self, place: _Place) -> list[str]:
        place = replace(place, depth=place.depth + 1)
        return [line for _ in range(self.random.randint(1, 2)) for line in self._statement(place)]

    def _statement(self, place: _Place) -> list[str]:
        self.budget -= 1
        scope, has, pick = place.scope, self.features.__contains__, self.random.choice
        writable = [array for array in scope.arrays if array.writable]
        kinds = ["assign"] * 3 + ["store"] * 3 * bool(writable) + ["call"] * 2 * bool(self.callees)
        kinds += ["leave"] * (has("return") + 2 * place.in_loop)
        kinds += ["block function"] * 2 * (has("block function") and "s" in scope.secrets)
        kinds += ["hazard"] * 2 * (bool(self.hazards.kinds) and "s" in scope.secrets)
        kinds += ["array"] * 2 * (bool(self.arrays.all) and "s" in scope.secrets and place.repeats == 1)
        if self.budget > 0 and place.depth < _MAX_DEPTH:
            kinds += ["branch"] * 6 + ["switch"] * 2 * has("switch")
            kinds += [kind for kind in ("loop", "secret loop") if has(kind) and 2 * place.repeats <= _MAX_REPEATS] * 3
        value, change = self.expressions.value(scope), pick(("=", "+=", "^=", "-="))
        match pick(kinds):
            case "assign":
                return [f"{pick(scope.variables)} {change} {value};"]
            case "store":
                array = pick(writable)
                return [f"{array.name}[{self.expressions.index(scope, array.length)}] {change} {value};"]
            case "call":
                return [f"{pick(scope.variables)} {change} {self._call(scope, value)};"]
            case "leave":
                must_free = has("heap") and "s" in scope.secrets
                way_out = f"{{ x = {value}; goto done; }}" if must_free else f"return {value};"
                ways = [way_out] * has("return") + ["break;", "continue;"] * place.in_loop
                return [f"if ({self.expressions.condition(scope, 1)}) {pick(ways)}"]
            case "block function":
                return [self._block_function(scope)]
            case "hazard":
                return [self.hazards.statement(scope, pick(self.hazards.kinds))]
            case "array":
                return [self.arrays.statement(scope, pick(self.arrays.all))]
            case "branch":
                return self._branch(place, self.expressions.condition(scope))
            case "switch":
                return self._switch(place)
            case kind:
                return self._loop(place, secret=kind == "secret loop")

    def _call(self, scope: Scope, first: str) -> str:
        through_table = [f"callees[{self.expressions.bits(scope, 1)}]"] * 2 * self.has_table
        array = self.random.choice(["words", *(array.name for array in scope.arrays if array.name == "local")])
        second = self.random.choice((scope.publics[0], self.expressions.value(scope, 0)))
        return f"{self.random.choice(self.callees + through_table)}({first}, {second}, {array})"

    def _block_function(self, scope: Scope) -> str:
        offset, length = (self.random.choice(("5", self.expressions.bits(scope, 7))) for _ in range(2))
        length = length if self.secret_lengths else "5"
        copy = "memmove" if "overlap" in self.features else "memcpy"
        return self.random.choice(
            (
                f"{copy}(bytes + {offset}, words, {length});",
                f"memmove(bytes, bytes + {offset}, {length});",
                f"memset(bytes + {offset}, (uint8_t){self.expressions.leaf(scope)}, {length});",
                f"{self.random.choice(scope.variables)} += (uint32_t)(memcmp(bytes + {offset}, words, {length}) > 0);",
            )
        )

    def _branch(self, place: _Place, condition: str) -> list[str]:
        lines = _block(f"if ({condition})", self._nested(place))
        return lines + (_block("else", self._nested(place)) if self.random.random() < 0.5 else [])

    def _switch(self, place: _Place) -> list[str]:
        labels = [f"case {number}" for number in sorted(self.random.sample(range(8), self.random.randint(2, 7)))]
        body, inside = [], replace(place, depth=place.depth + 1)
        for label in labels + ["default"] * self.random.getrandbits(1):
            body += [f"{label}:;", *self._statement(inside), *["break;"] * (self.random.random() < 0.8)]
        return _block(f"switch ({self.expressions.bits(place.scope, 7)})", body)

    def _loop(self, place: _Place, secret: bool) -> list[str]:
        name, self.counters = f"i{self.counters}", self.counters + 1
        most = self.random.choice([count for count in (2, 4, 8) if count * place.repeats <= _MAX_REPEATS])
        limit, bits = most, self.expressions.bits
        if not secret:
            bound = self.random.choice((str(most), f"{place.scope.publics[0]} % {most} + 1"))
            header = f"{name} = 0; {name} < {bound}; {name}++"
        elif (form := self.random.randrange(4)) == 0:
            header = f"{name} = 0, n{name} = {bits(place.scope, most - 1)}; {name} < n{name}; {name}++"
        elif form == 1:
            header = f"{name} = {bits(place.scope, most - 1)}; {name} > 0; {name}--"
        elif form == 2:
            header = f"{name} = 0; {name} < {most} && {self.expressions.condition(place.scope, 0)}; {name}++"
        else:
            limit = 1 << most
            header = f"{name} = {bits(place.scope, limit - 1)}; {name}; {name} >>= 1"
        scope = place.scope.counting(name, limit) if self.secret_lengths or not secret else place.scope
        inside = _Place(scope, place.depth, place.repeats * most, in_loop=True)
        return _block(f"for (uint32_t {header})", self._nested(inside))


def _block(head: str, body: list[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in body), "}"]
