"""Follow a secret that travels by value: a key that is returned in registers, or a structure that is passed whole.

No address ties such a copy to its source, so only an export's name and the shape of its arguments can. Each argument
that is no pointer, length or mode may then be a part of the key.
"""

from collections.abc import Iterator

from vectbin.analysis.domain.labels import Source, direct, either, union
from vectbin.analysis.domain.memory import FIRST_STACK_ARGUMENT
from vectbin.analysis.domain.place_names import argument_root, by_value, vector_index
from vectbin.analysis.domain.roots import FRAME, Kind
from vectbin.analysis.interproc.summary import Passed, Summary
from vectbin.analysis.taint.arity import doubtful
from vectbin.analysis.taint.classes import ObjectClasses
from vectbin.analysis.taint.evidence import claims_of
from vectbin.analysis.taint.layouts import ObjectLayout
from vectbin.analysis.taint.propagate import left_by
from vectbin.analysis.taint.resemblance import other_data
from vectbin.ir.registers import RDX, VECTOR_ARGUMENTS

_IN_REGISTERS = 16
"""The bytes of the largest structure that is passed or returned there."""
_WHOLE_WORD, _SMALLEST_KEY, _BYTE = 1 << 62, 1 << 31, 255
"""How far apart the values of a result must lie. Those of a verdict are closer."""

Reads = Iterator[tuple[Summary, dict[int, Passed]]]
"""Functions, each with the labels that may get the secret."""


def returns_key(writer: Summary, secret: int, is_shown: bool) -> bool:
    """Whether its result is made from the secret and no other data. Beside secret bytes, a value is only a salt.

    A function that `is_shown`, by sites of its own, may be the one that uses the key. It must then mix the secret into
    a wide result, and not carry a state forward. So must one that is given no bytes. A single word is wide only if it
    is a full one that secret bytes alone make: else it is a checksum, a block or plain arithmetic.
    """
    labels, uses = _returned(writer, _SMALLEST_KEY if is_shown else _BYTE), writer.uses
    loaded = labels & other_data(writer)
    data = loaded or labels & _in_registers(writer) & ~claims_of(writer).public
    state = (writer.labels.existing(Source("field", *store[:3])) for store in writer.stores())
    is_word = loaded & _returned(writer, _WHOLE_WORD) and not labels & _in_registers(writer) & uses.mixed
    is_wide = is_word or RDX in uses.result_registers
    is_derived = is_wide and data & (uses.mixed | uses.table_index) and not data & union(state)
    if (is_shown or not loaded) and not is_derived:
        return False
    return bool(data) and not data & ~secret and (uses.returns_a_value or not _stored(writer) & secret)


def of_result(classes: ObjectClasses, writer: Summary, secret: int, is_shown: bool) -> Reads:
    """Any export fits a key. Another wide result may be one to the writer's own family."""
    is_key = returns_key(writer, secret, is_shown)
    if not (labels := _returned(writer, _BYTE if is_key else _SMALLEST_KEY) & secret):
        return
    if _stored(writer) & secret and not is_key:
        return
    by = left_by(writer, labels)
    for reader in _candidates(classes, writer, any_name=is_key):
        if is_shown and reader.open_calls:
            continue  # whatever it is given may go to its callback, so every result would fit
        views = classes.relatives.layouts(reader).values()
        small = {view.root for view in views if all(not path and x.stop <= _IN_REGISTERS for path, x in view.reads)}
        behind = sum(bit for bit, source in reader.labels.items() if argument_root(source.root) in small)
        yield reader, _data(reader, _in_registers(reader) | behind, by)


def of_object(classes: ObjectClasses, writer: ObjectLayout, by: Passed, any_name: bool) -> Reads:
    """Few functions have arguments on the stack, so one that has fits a large structure whatever its name."""
    is_small, stop = writer.size <= _IN_REGISTERS, FIRST_STACK_ARGUMENT + writer.size

    def is_within(source: Source) -> bool:
        is_passed = source.root == FRAME and source.kind in ("field", "span")
        return is_passed and source.stop > FIRST_STACK_ARGUMENT and source.start < stop

    if writer.root.kind is Kind.INPUT and writer.size:
        for reader in _candidates(classes, writer.summary, any_name or not is_small):
            yield reader, _data(reader, _in_registers(reader) if is_small else reader.labels.where(is_within), by)


def _returned(summary: Summary, span: int) -> int:
    """The labels of what it leaves in the registers that hold results, if that is wide enough for a key.

    What only branches decide is a verdict or a count.
    """
    places = {*summary.uses.result_registers, *VECTOR_ARGUMENTS[: not summary.uses.returns_a_value]}
    results = (value for at in places if (value := summary.exit.registers.get(at)))
    numbers = (x for x in results if all(root.kind is Kind.INPUT for root, _ in x.pointers))
    labels = union(x.labels for x in numbers if (x.low or x).number.span >= span)
    return direct(labels) | either(labels) & summary.uses.table_index


def _stored(summary: Summary) -> int:
    return either(union(value.labels for root, _, _, value in summary.stores() if root != FRAME))


def _candidates(classes: ObjectClasses, writer: Summary, any_name: bool) -> Iterator[Summary]:
    address, is_open = writer.function.address, any_name and classes.compares_all
    others = (x for x in classes.candidates(address) if is_open or classes.relatives.are_one_family(address, x))
    return filter(None, map(classes.summary, (x for x in others if x not in classes.summarizer.policy.named)))


def _in_registers(summary: Summary) -> int:
    return summary.labels.where(lambda x: x.kind == "register" and (by_value(x), vector_index(x)) != (None, None))


def _data(reader: Summary, labels: int, by: Passed) -> dict[int, Passed]:
    return {bit: by for bit, _ in reader.labels.among(labels & ~claims_of(reader).public & ~doubtful(reader))}
