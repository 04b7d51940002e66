"""C expressions of type `uint32_t` that have no side effect and no undefined behaviour."""

from dataclasses import dataclass, replace
from random import Random

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_CONSTANT_DIVISORS = (3, 7, 10, 255, 3329)


@dataclass(frozen=True)
class Array:
    name: str
    length: int | str
    """A number, or a public expression."""
    writable: bool


@dataclass(frozen=True)
class Scope:
    """What code at one place may use."""

    variables: tuple[str, ...]
    """These can be assigned."""
    secrets: tuple[str, ...]
    publics: tuple[str, ...]
    arrays: tuple[Array, ...]
    counters: tuple[tuple[str, int], ...] = ()
    """Each loop's counter, and a number that it stays below."""

    def counting(self, counter: str, limit: int) -> "Scope":
        return replace(self, counters=(*self.counters, (counter, limit)))


class Expressions:
    def __init__(self, random: Random, features: frozenset[str]) -> None:
        self.random, self.features = random, features

    def leaf(self, scope: Scope) -> str:
        counters = (name for name, _ in scope.counters)
        return self.random.choice([*scope.variables, *scope.secrets, *scope.secrets, *scope.publics, *counters])

    def value(self, scope: Scope, depth: int = 2) -> str:
        pick = self.random.choice
        kinds = ["leaf", "leaf", "constant"]
        if depth:
            kinds += ["arithmetic"] * 4 + ["shift", "choice"] + ["element"] * 3 * bool(scope.arrays)
            kinds += ["division"] * 2 * ("division" in self.features)
        match pick(kinds):
            case "leaf":
                return f"(uint32_t){self.leaf(scope)}"
            case "constant":
                return f"{self.random.getrandbits(pick((3, 8, 32)))}u"
            case "arithmetic":
                return f"({self.operand(scope, depth - 1)} {pick('+-*^&|')} {self.value(scope, depth - 1)})"
            case "shift":
                count = pick((str(self.random.randrange(1, 32)), f"({self.leaf(scope)} & 31)"))
                return f"({self.operand(scope, depth - 1)} {pick(('<<', '>>'))} {count})"
            case "choice":
                return f"({self.condition(scope, 0)} ? {self.value(scope, depth - 1)} : {self.value(scope, depth - 1)})"
            case "element":
                return self._element(scope)
        return self._division(self.operand(scope, depth - 1), self.operand(scope, 0))

    def operand(self, scope: Scope, depth: int) -> str:
        """A value that is not a plain number."""
        value = self.value(scope, depth)
        return f"(uint32_t){self.leaf(scope)}" if value[0].isdigit() else value

    def bits(self, scope: Scope, mask: int) -> str:
        """A few bits, so that every outcome of a test of them is likely."""
        word = self.random.choice((self.random.choice(scope.secrets), self.operand(scope, 1)))
        return f"({word} >> {self.random.randrange(6)} & {mask})"

    def condition(self, scope: Scope, depth: int = 2) -> str:
        pick = self.random.choice
        match pick(["bit", "bit", "small", "unsigned", "signed", "public"] + ["both"] * depth):
            case "bit":
                return pick(("", "!")) + self.bits(scope, pick((1, 1, 3)))
            case "small":
                return f"({self.bits(scope, 7)} {pick(_COMPARISONS)} {self.random.randrange(1, 7)})"
            case "unsigned":
                return f"({self.operand(scope, 1)} {pick(_COMPARISONS)} {self.value(scope, 0)})"
            case "signed":
                return f"((int32_t){self.operand(scope, 1)} {pick(_COMPARISONS[:4])} (int32_t){self.value(scope, 0)})"
            case "public":
                return f"({pick(scope.publics)} >> {self.random.randrange(4)} & 1)"
        return f"({self.condition(scope, depth - 1)} {pick(('&&', '||'))} {self.condition(scope, depth - 1)})"

    def within(self, word: str, length: int | str) -> str:
        """An index made of a `uint32_t`, into an array that is not empty."""
        n, few = f"(uint32_t){length}", f"({word} & {self.random.choice((15, 63, 2047))})"
        forms = [f"{word} % {n}", f"{word} & ({n} - 1)", f"{few} < {n} ? {few} : {n} - 1"] * 2
        return f"({self.random.choice([*forms, f'{n} - 1 - {word} % {n}', f'(uint64_t){word} * {n} >> 32'])})"

    def index(self, scope: Scope, length: int | str) -> str:
        if isinstance(length, str):
            secret = [self.within(f"(uint32_t){self.leaf(scope)}", length)] * 2 * ("secret index" in self.features)
            return self.random.choice(["0", f"{length} - 1", *secret])
        choices = [str(self.random.randrange(length)), f"{self.random.choice(scope.publics)} % {length}"]
        choices += [name for name, limit in scope.counters if limit <= length] * 2
        if "secret index" in self.features:
            choices += [f"(uint32_t){self.leaf(scope)} % {length}"] * 2
        return self.random.choice(choices)

    def _element(self, scope: Scope) -> str:
        array = self.random.choice(scope.arrays)
        if "secret index" in self.features and self.random.random() < 0.2:
            mask = (2 << array.length.bit_length()) - 1 if isinstance(array.length, int) else 63
            index = f"((uint32_t){self.leaf(scope)} & {mask})"
            return f"({index} < (uint32_t){array.length} ? (uint32_t){array.name}[{index}] : 0u)"
        return f"(uint32_t){array.name}[{self.index(scope, array.length)}]"

    def _division(self, dividend: str, divisor: str) -> str:
        sign, constant = self.random.choice("/%"), self.random.choice(_CONSTANT_DIVISORS)
        return self.random.choice(
            (
                f"({dividend} {sign} {constant}u)",
                f"({dividend} {sign} ({divisor} | 1))",
                f"(({divisor} & 3) ? {dividend} {sign} ({divisor} & 3) : 0u)",
                f"(uint32_t)((int32_t){dividend} {sign} ((int32_t)({divisor} & 255) - 300))",
                f"(uint32_t)((uint64_t){dividend} * 0x9e3779b9u {sign} ((uint64_t){divisor} + 1))",
            )
        )
