"""Choose the stand-in for a string function.

A search, or a comparison of strings at public addresses, is one `Scan`. A copy, or a comparison at a secret address,
scans one string for its length and then does what `memcpy` or `memcmp` would with that secret length.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vectbin.analysis.bounds.extents import MAX_BYTES
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.models.libc import StringFunction
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import general
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir.registers import RDI, RSI
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memfuncs.builder import BlockBuilder, BlockOperation
from vectbin.passes.memfuncs.replacement import StandIn
from vectbin.passes.memfuncs.string_scan import STRETCH, Count, Scan
from vectbin.passes.memfuncs.string_windows import End, StringWindow, StringWindows
from vectbin.passes.memfuncs.windows import Length, Windows
from vectbin.results import assumptions


class StringCall:
    """The last instruction of a block."""

    def __init__(self, context: BlockContext, name: str, model: StringFunction, parking: Mapping[int, int]) -> None:
        self._context, self._name, self._model, self._parking = context, name, model, parking
        self._position = len(context.operations) - 1
        self._finder = StringWindows(self._blocks(MAX_BYTES))

    def write(self) -> StandIn:
        """Raises Refusal."""
        model = self._model
        pointers = {"compare": (RDI, RSI), "copy": (RSI,)}.get(model.action, (RDI,))
        count, is_terminated = self._count(pointers), model.count is None and model.action != "copy"
        strings = [
            self._finder.find(pointer, count.most, is_text=model.is_text, is_terminated=is_terminated)
            for pointer in pointers
        ]
        sliding = [string for string in strings if string.is_sliding]
        if model.count is not None and (sliding or self._context.is_predicated):
            count = replace(count, register=general(model.count), is_secret=True)
        if model.action == "copy":
            return self._copy(strings[0], count)
        if model.action == "compare" and sliding:
            return self._compare_as_blocks(sliding[0], count)
        return self._scan(strings, count)

    def _count(self, pointers: Sequence[int]) -> Count:
        model = self._model
        limits = [longest for pointer in pointers if model.is_text and (longest := self._finder.longest(pointer))]
        if model.count is None:
            return Count(min(limits, default=None))
        known, is_secret, _ = Length.of(self._context, self._position, model.count)
        is_modest = known.high <= MAX_BYTES
        register = None if known.exact and is_modest else general(model.count)
        return Count(min([*limits, *[known.high] * is_modest], default=None), register, is_secret)

    def _scan(self, strings: Sequence[StringWindow], count: Count) -> StandIn:
        code, model = Builder(), self._model
        endless = next((string for string in strings if string.end is End.UNKNOWN), None)
        if endless and not self._context.extents.limits.scans_unbounded_strings:
            raise Refusal(Reason.STRING_UNREADABLE, bytes=endless.wanted)
        scan = Scan(code, strings, count)
        if model.action == "compare":
            result = scan.compare(is_terminated=model.count is None).at(32)
        elif model.action == "measure":
            result, _ = scan.search(None, is_text=True)
        else:
            result, found = scan.search(general(RSI), model.is_text)
            code.put("add", result, general(RDI))
            code.put("test", found, found)
            code.put("cmovz", result, found)
        is_strcmp = model.action == "compare" and model.count is None
        reason = Reason.STRING_LENGTH_SHOWS if is_strcmp or model.action == "measure" else Reason.STRING_SEARCH_SHOWS
        residue = Refusal(reason, name=self._name, size=STRETCH, bytes=endless.wanted) if endless else None
        may_go_on = any(string.end is not End.SURE for string in strings)
        assumed = ((assumptions.TERMINATED_STRING, ""),) if is_strcmp and may_go_on else ()
        return StandIn(code, result, [string.window for string in strings], assumed, residue)

    def _compare_as_blocks(self, measured: StringWindow, count: Count) -> StandIn:
        """Two strings differ by the end of either, if at all."""
        pointer = measured.window.pointer
        if measured.end not in (End.SURE, End.DECLARED):
            raise Refusal(Reason.STRING_UNREADABLE, bytes=measured.wanted)
        blocks = self._blocks(min(measured.window.size, MAX_BYTES if count.most is None else count.most), least=0)
        windows = blocks.find((RDI, False), (RSI, False))
        if any(window.guarded and window.pointer != pointer for window in windows):
            raise Refusal(Reason.STRING_SHORTER)
        code = BlockBuilder(BlockOperation("compare", None), windows, blocks.length)
        self._measure(code, measured, count)
        if count.most is not None:  # the other may be a shorter constant
            code.put("mov", code.word, count.most)
            code.put("cmp", code.word, code.length)
            code.put("cmovb", code.length, code.word)
        code.write()
        return StandIn(code, code.left.at(32), [*windows, _asserted(measured).window])

    def _copy(self, source: StringWindow, count: Count) -> StandIn:
        model, longest = self._model, count.most or source.window.size
        if source.end in (End.SYMBOL, End.UNKNOWN):
            raise Refusal(Reason.STRING_UNREADABLE, bytes=source.wanted)
        limit = MAX_BYTES if model.limit is None else Length.of(self._context, self._position, model.limit).known.high
        blocks = self._blocks(max(min(longest, limit), 1))
        windows = blocks.find((RDI, True), (RSI, False))
        # The rest of a frame or a segment is no measure of the destination, which would be rewritten that far.
        if source.end is End.OBJECT and limit >= longest and not windows[0].guarded:
            raise Refusal(Reason.STRING_UNBOUNDED)
        code = BlockBuilder(BlockOperation("move", None, limit=model.limit), windows, blocks.length)
        self._measure(code, source, count)
        code.write()
        if model.returns_end:
            code.put("lea", code.length, general(RDI) + code.length + -1)
        return StandIn(code, code.length if model.returns_end else general(RDI), [*windows, _asserted(source).window])

    def _blocks(self, longest: int, least: int = 1) -> Windows:
        length = Length(Range(min(least, longest), longest, 1), is_secret=True)
        return Windows(self._context, self._position, length, self._parking)

    @staticmethod
    def _measure(code: BlockBuilder, string: StringWindow, count: Count) -> None:
        """With its terminator, if that is within the count."""
        passed, found = Scan(code, [string], count, goes_on=False).search(None, is_text=True)
        code.put("sub", passed, found)
        code.put("mov", code.length, passed)


def _asserted(string: StringWindow) -> StringWindow:
    """The same for a scan that does not go on past the window."""
    assumed = [
        (assumptions.DECLARED_STRING, detail) if rule == assumptions.STRING_RANGE else (rule, detail)
        for rule, detail in string.window.assumed
        if rule != assumptions.STRING_RANGE or string.end is End.DECLARED
    ]
    return replace(string, window=replace(string.window, assumed=tuple(assumed)))
