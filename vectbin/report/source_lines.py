"""Source lines from DWARF, in the file itself or in a separate debug file."""

import io
import posixpath
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.results.model import Report, Site, SourceLine

SYSTEM_FOLDER = Path("/usr/lib/debug")
_MAX_SIZE = 2 << 30
"""Of a debug file, and of its sections once they are decompressed."""


def read_debug_file(images: Sequence[Image], path: Path) -> dict[Image, bytes]:
    """A debug file that the user named, by the file that it is for. Raises InputError if that is none of these."""
    try:
        data = _contents(path)
    except OSError as error:
        raise InputError(f"cannot read the debug file {path}: {error.strerror}") from None
    if data is None or not _has_lines(data):
        raise InputError(f"the debug file {path} is not an ELF file of at most 2 GiB with DWARF line tables")
    fitting = [x for x in images if _belongs(x, data) or not (x.build_id or _link(x) or images[1:])]
    if not fitting:
        raise InputError(f"the debug file {path} is of another build than {' and '.join(str(x.path) for x in images)}")
    return dict.fromkeys(fitting, data)


def with_source_lines(report: Report, image: Image, debug: bytes | None) -> Report:
    """Bad debug information costs only the lines, and brings a warning."""
    addresses = {site.address for site in report.sites} | {step.address for site in report.sites for step in site.path}
    if not addresses or not (debug := debug or (image.data if image.headers.section(".debug_line") else _find(image))):
        return report
    try:
        lines = dict(_lines(debug, sorted(addresses)))
    except Exception as error:  # pyelftools raises whatever bad bytes lead to
        warning = f"The debug information cannot be read, so the report has no source lines ({error!r})."
        return replace(report, warnings=(*report.warnings, warning))

    def located(site: Site) -> Site:
        path = tuple(replace(step, source=lines.get(step.address)) for step in site.path)
        return replace(site, path=path, source=lines.get(site.address))

    return replace(report, sites=tuple(map(located, report.sites)))


def _find(image: Image) -> bytes | None:
    """Where gdb looks: by build ID, then by the name in .gnu_debuglink."""
    places = []
    if name := (image.build_id or b"").hex():
        places.append(SYSTEM_FOLDER / ".build-id" / name[:2] / f"{name[2:]}.debug")
    if link := _link(image):
        folder = image.path.resolve().parent
        places += [where / link[0] for where in (folder, folder / ".debug", SYSTEM_FOLDER.joinpath(*folder.parts[1:]))]
    for place in places:
        try:
            data = _contents(place)
        except OSError:
            continue
        if data and _has_lines(data) and _belongs(image, data):
            return data
    return None


def _contents(path: Path) -> bytes | None:
    return path.read_bytes() if path.stat().st_size <= _MAX_SIZE and path.is_file() else None


def _link(image: Image) -> tuple[str, int] | None:
    """The debug file's name and CRC. The input chooses the name, so it may not choose a folder too."""
    section = image.headers.section(".gnu_debuglink")
    contents = image.headers.contents(section) if section else b""
    name = contents.partition(b"\0")[0].decode(errors="surrogateescape")
    return (name, int.from_bytes(contents[-4:], "little")) if name and "/" not in name else None


def _has_lines(data: bytes) -> bool:
    try:
        return ELFFile(io.BytesIO(data)).get_section_by_name(".debug_line") is not None
    except Exception:
        return False


def _belongs(image: Image, debug: bytes) -> bool:
    if (link := _link(image)) and link[1] == zlib.crc32(debug):
        return True
    try:
        notes = [note for part in ELFFile(io.BytesIO(debug)).iter_sections("SHT_NOTE") for note in part.iter_notes()]
    except Exception:
        return False
    found = {note["n_desc"] for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"}
    return image.build_id is not None and image.build_id.hex() in found


def _lines(debug: bytes, addresses: Sequence[int]) -> Iterator[tuple[int, SourceLine]]:
    file = ELFFile(io.BytesIO(debug))
    if sum(section.data_size for section in file.iter_sections() if section.name.startswith(".debug")) > _MAX_SIZE:
        raise ValueError("it is too large")
    dwarf = file.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
    for unit in _units(dwarf, addresses):
        program = dwarf.line_program_for_CU(unit)
        if program is None:
            continue
        names = _file_names(unit, program)
        rows = (entry.state for entry in program.get_entries() if entry.state)
        is_first, discarded = True, False
        for row, following in pairwise(rows):
            # The linker moves the rows of code that it has dropped to address 0.
            discarded, is_first = row.address == 0 if is_first else discarded, row.end_sequence
            if not (discarded or row.end_sequence) and row.line and row.file in names:
                covered = addresses[bisect_left(addresses, row.address) : bisect_left(addresses, following.address)]
                yield from ((address, SourceLine(names[row.file], row.line)) for address in covered)


def _units(dwarf: Any, addresses: Sequence[int]) -> Iterator[Any]:
    """Those that may cover an address. Running a unit's line program is the slow part."""
    table = dwarf.get_aranges()
    wanted: dict[int, bool] = {}
    for entry in table.entries if table else ():
        covers = bisect_left(addresses, entry.begin_addr) < bisect_left(addresses, entry.begin_addr + entry.length)
        wanted[entry.info_offset] = covers or wanted.get(entry.info_offset, False)
    return (unit for unit in dwarf.iter_CUs() if wanted.get(unit.cu_offset, True))


def _file_names(unit: Any, program: Any) -> dict[int, str]:
    """By number. Before DWARF 5, files count from 1, and folder 0 is not in the table."""
    folders = [_text(folder) for folder in program["include_directory"] or ()]
    is_old = program["version"] < 5
    if is_old:
        root = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
        folders.insert(0, _text(root.value) if root else "")
    names = {}
    for number, entry in enumerate(program["file_entry"] or (), start=is_old):
        folder = posixpath.join(folders[0], folders[entry.dir_index]) if entry.dir_index else folders[0]
        names[number] = posixpath.normpath(posixpath.join(folder, _text(entry.name)))
    return names


def _text(value: object) -> str:
    """A string that lies in a supplementary file comes as its offset, and is left out."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else ""
