"""Tie a report to its files."""

import hashlib

from vectbin.elf.headers import PF_X, Headers
from vectbin.elf.notes import read_build_id
from vectbin.results.model import File


def describe_package(data: bytes) -> File:
    return File(hashlib.sha256(data).hexdigest(), None, len(data), 0)


def describe(data: bytes) -> File:
    headers = Headers(data)
    build_id = read_build_id(headers)
    code = sum(load.file_size for load in headers.loads if load.flags & PF_X)
    return File(hashlib.sha256(data).hexdigest(), build_id.hex() if build_id else None, len(data), code)
