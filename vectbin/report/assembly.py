"""The added code as assembly text, with comments that lead back to the input."""

from collections.abc import Iterator, Sequence

from vectbin.elf.image import Image
from vectbin.emit.link import Output
from vectbin.emit.marks import Mark
from vectbin.ir import clone_ids
from vectbin.ir.instruction import MAX_LENGTH, Operation
from vectbin.results.model import Report
from vectbin.support.text import printable


def to_assembly(image: Image, report: Report, outputs: Sequence[Output]) -> str:
    lines = [
        _comment(f"The code that vectbin {report.tool_version} added to {report.input}, for LLVM's assembler."),
        _comment(f"Input SHA-256:  {report.input_file and report.input_file.sha256}"),
        _comment(f"Output SHA-256: {report.output_file and report.output_file.sha256}"),
    ]
    if not outputs:
        return "\n".join([*lines, _comment("Nothing was added."), ""])
    lines += [_comment("`file` is address 0 of the input. Instructions that did not change stand as their bytes.")]
    parts, by_target = outputs[0].assembly, {str(output.target): output for output in outputs}
    if len(parts) > 1:
        lines += [_comment(f"It has {len(parts)} parts with the same labels. Choose one with --defsym part_NAME=1.")]
    lines += [".intel_syntax noprefix", ".text"]
    for name, text in parts.items():
        body = _annotated(image, report, text, by_target[name].marks if name in by_target else ())
        lines += [f".ifdef part_{name}", *body, ".endif"] if len(parts) > 1 else body
    return "\n".join([*lines, ""])


def joined_assembly(texts: Sequence[str]) -> str:
    """For the files of one run."""
    if len(texts) == 1:
        return texts[0]
    head = _comment(f"The code for {len(texts)} files, with the same labels. Choose one with --defsym file_NUMBER=1.")
    return "".join([f"{head}\n", *(f".ifdef file_{n}\n{text}.endif\n" for n, text in enumerate(texts, 1))])


def _annotated(image: Image, report: Report, text: str, marks: Sequence[tuple[int, int, int, Mark]]) -> Iterator[str]:
    names = {symbol.address: symbol.name for symbol in image.symbols if symbol.is_function}
    names |= {function.address: function.name for function in report.functions}
    sites = {site.address: f"  ({site.status} {site.kind})" for site in report.sites}
    places = {f"{mark.label}:": (function, mark.origin) for _, _, function, mark in marks}
    last: tuple[int | None, int | None] = (None, None)
    for line in text.split("\n"):
        if (place := places.get(line)) and place != last:
            function, origin = map(clone_ids.address_of, place)
            if place[0] != last[0]:
                yield _comment(f"Copy of {names.get(function) or hex(function)}")
            original = Operation(origin, image.read(origin, MAX_LENGTH))
            yield _comment(f"{origin:#x}: {original.text}{sites.get(origin, '')}")
            last = place
        yield line


def _comment(text: str) -> str:
    """A line break in a name would end the comment."""
    return f"# {printable(text)}"
