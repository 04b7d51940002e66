"""Arrays whose length is known only at run time, and those on the heap."""

from dataclasses import dataclass

from .expressions import Array, Expressions, Scope
from .features import is_inferred, item_bytes


@dataclass(frozen=True)
class _Own:
    """An array that the call makes."""

    array: Array
    element: str
    on_heap: bool


class Arrays:
    """Statements for the entry point, each of one line. The caller's array has `p` elements."""

    def __init__(self, expressions: Expressions) -> None:
        self.expressions, self.random = expressions, expressions.random
        self.has, pick = expressions.features.__contains__, expressions.random.choice
        self._item = f"uint{8 * item_bytes(expressions.features)}_t"
        self._count = pick(("uint32_t", "size_t", "int"))
        self._given = []
        if self.has("items") or self.has("vector"):
            names = ("items", "n") if self.has("items") or pick((0, 1)) else ("vector->items", "vector->length")
            self._given.append(Array(*names, self.has("written")))
        self._own = []
        for name in filter(self.has, ("heap", "vla")):
            length = pick((8, 24, 100, "m", "m", "m")) if name == "heap" else "m"
            self._own.append(_Own(Array(name, length, True), f"uint{pick((8, 16, 32, 32, 64))}_t", name == "heap"))
        self.all = [*self._given, *(own.array for own in self._own)]
        self.extra = f"{self._item} *items" if self.has("items") else "struct vector *vector" * self.has("vector")

    def definitions(self) -> list[str]:
        return [f"struct vector {{ {self._item} *items; size_t length, rows, width; }};"] * self.has("vector")

    def in_scope(self) -> list[Array]:
        """Those that any statement may use, since they are never empty."""
        return [array for array in self.all if not (array in self._given and self.has("empty"))]

    def opening(self) -> list[str]:
        lines, pick = [], self.random.choice
        for array in self._given:
            if self.has("items"):
                lines.append(f"{self._count} n = p;")
            elif array.name == "items":
                lines.append(f"{self._item} *items = vector->items; {self._count} n = vector->length;")
            lines += [f"if (!{array.length}) return 0;"] * (not self.has("empty"))
            lines += [self._fill(array)] * self.has("filled")
        if any(own.array.length == "m" for own in self._own):
            lines.append(f"{self._count} m = {pick(('p % 40 + 1', '(p & 15) + 1', '1 << p % 6', 'p % 1200 + 1'))};")
        for own in self._own:
            name, length, element = own.array.name, own.array.length, own.element
            if not own.on_heap:
                lines.append(f"{element} {name}[{length}]; {self._fill(own.array)}")
                continue
            cleared = self.random.random() < 0.4
            made = f"calloc({length}, sizeof *heap)" if cleared else f"malloc({length} * sizeof *heap)"
            check = pick(("", " if (!heap) return 0;", " if (!heap) abort();"))
            lines.append(f"{element} *heap = ({element} *){made};{check} {self._fill(own.array) * (not cleared)}")
        return [line.strip() for line in lines]

    def closing(self) -> list[str]:
        lines = []
        for own in self._own:
            lines.append(f"{self._each(own.array)} z = 3 * (uint32_t)z + (uint32_t){own.array.name}[j];")
            lines += ["free(heap);"] * own.on_heap
        return lines

    def statement(self, scope: Scope, array: Array) -> str:
        pick, expressions = self.random.choice, self.expressions
        name, n, variable = array.name, array.length, pick(scope.variables)
        secret, value = f"(uint32_t){pick(('s', 's', 'key[5]', variable))}", expressions.value(scope, 1)
        kinds = ["load", "load", "test", "search", "heap walk", *["store", "store"] * array.writable]
        kinds += ["prefix"] * (not is_inferred(expressions.features))  # which may take its end for a public length
        kinds += ["row"] * 2 * (self.has("vector") and array in self._given)
        element, change = f"{name}[{expressions.within(secret, n)}]", pick(("=", "+=", "^="))
        count = self._count
        match pick(kinds):
            case "load":
                text = f"{variable} ^= (uint32_t){element};"
            case "store":
                text = f"{element} {change} {value};"
            case "test":
                uses = [f"{variable} ^= (uint32_t){name}[j];", *[f"{name}[j] {change} {value};"] * array.writable]
                return f"{{ size_t j = {secret} & {pick((15, 63, 2047))}; if (j < (size_t){n}) {pick(uses)} }}"
            case "search":
                middle = pick(("(low + high) / 2", "low + (high - low) / 2"))
                step = f"{count} j = {middle}; if ({name}[j] < {secret} % 256) low = j + 1; else high = j;"
                return f"{{ {count} low = 0, high = {n}; while (low < high) {{ {step} }} {variable} ^= low; }}"
            case "heap walk":
                child = f"j = 2 * j + 1 + (({name}[j] ^ {secret}) & 1)"
                return f"for ({count} j = 0; j < ({count}){n}; {child}) {variable} ^= (uint32_t){name}[j] + j;"
            case "prefix":
                uses = [f"{variable} ^= (uint32_t){name}[j] + j;", *[f"{name}[j] {change} j;"] * array.writable]
                end = expressions.within(secret, n)
                text = f"for ({count} j = 0, end = {end}; j < end; j++) {pick(uses)}"
            case _:
                start = f"row = {expressions.within(secret, 'vector->rows')}, width = vector->width"
                text = f"for (size_t j = 0, {start}; j < width; j++) {variable} ^= (uint32_t){name}[row * width + j];"
        return text if array in self.in_scope() else f"if ({n}) {text}"

    def _each(self, array: Array) -> str:
        return f"for ({self._count} j = 0; j < ({self._count}){array.length}; j++)"

    def _fill(self, array: Array) -> str:
        by_call = f"memset({array.name}, {self.random.choice((0, 1))}, {array.length} * sizeof *{array.name});"
        by_loop = f"{self._each(array)} {array.name}[j] = {self.random.choice(('j', 'j * s', 'key[j & 31]'))};"
        return self.random.choice((by_call, by_loop))
