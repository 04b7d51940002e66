"""What wheels and jars need beyond being zip archives."""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from zipfile import is_zipfile

from installer.records import Hash, InvalidRecordEntry, RecordEntry, parse_record_file
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from vectbin.elf.headers import MAGIC
from vectbin.errors import InputError
from vectbin.packages.archive import Package
from vectbin.support.text import quote

_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_JAR_SIGNATURE = re.compile(r"META-INF/[^/]+\.SF", re.IGNORECASE)


def open_package(path: Path, data: bytes) -> Package | None:
    if data.startswith(MAGIC) or not (data.startswith(b"PK\3\4") or is_zipfile(io.BytesIO(data))):
        return None
    kind = {".whl": Wheel, ".jar": Jar}.get(path.suffix.lower())
    if kind is None:
        raise InputError(f"{path}: not an ELF file but a zip archive; only a .whl or a .jar is opened")
    package = kind(path, data)
    if not package.native:
        raise InputError(f"{path}: it holds no x86-64 ELF library or program")
    return package


class Wheel(Package):
    def __init__(self, path: Path, data: bytes) -> None:
        super().__init__(path, data)
        records = list(filter(_RECORD.fullmatch, self.names))
        if len(records) != 1:
            raise InputError(f"{path}: a wheel has one .dist-info/RECORD, and this has {len(records)}")
        self._record = records[0]
        try:
            self._rows = list(parse_record_file(filter(None, self.read(self._record).decode().splitlines())))
        except (InvalidRecordEntry, UnicodeDecodeError, csv.Error) as error:
            raise InputError(f"{path}: its RECORD is malformed: {error}") from None

    @property
    def default_output(self) -> Path:
        """A build tag is the one part of the name that may change, and it makes an installer prefer the file."""
        try:
            _, _, build, _ = parse_wheel_filename(self.path.name)
        except InvalidWheelFilename as error:
            raise InputError(f"{self.path}: pip would refuse that name, so choose one with -o: {error}") from None
        parts = self.path.name.split("-")
        return self.path.with_name("-".join([*parts[:2], f"{parts[2] if build else 1}hardened", *parts[-3:]]))

    def broken_signatures(self, output: str) -> Iterator[str]:
        for name in (name for name in (f"{self._record}.jws", f"{self._record}.p7s") if name in self.names):
            yield f"{name} signs the old RECORD; remove it from {output}, or sign that anew."

    def _renewed(self, changed: Mapping[str, bytes]) -> dict[str, bytes]:
        rows = {row[0]: row for row in self._rows}
        for name, data in changed.items():
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            rows[name] = RecordEntry(name, Hash("sha256", digest), len(data)).to_row()
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows.values())
        return {self._record: text.getvalue().encode()}


class Jar(Package):
    def broken_signatures(self, output: str) -> Iterator[str]:
        if any(map(_JAR_SIGNATURE.fullmatch, self.names)):
            yield (
                "The jar is signed, and Java will refuse the hardened files until you sign it again: "
                f"zip -d {quote(output)} 'META-INF/*.SF' 'META-INF/*.RSA' 'META-INF/*.DSA' 'META-INF/*.EC' && "
                f"jarsigner -keystore KEYSTORE {quote(output)} ALIAS"
            )
