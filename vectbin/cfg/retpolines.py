"""Retpolines: a call whose target discards or replaces the return address, in place of a return or an indirect jump."""

import re

from vectbin.elf.image import Image

_CALL, _CALL_LENGTH = 0xE8, 5
_DISCARD = (bytes.fromhex("488d642408c3"), bytes.fromhex("4883c408c3"))
"""`lea rsp, [rsp+8]; ret`, and the same with `add`."""
_REPLACE = re.compile(rb"(?P<rex>[\x48\x4c])\x89(?P<modrm>[\x04\x0c\x14\x1c\x2c\x34\x3c\x24])\x24\xc3")
"""`mov [rsp], REGISTER; ret`."""
_IGNORED_PREFIX = b"\x2e"


def plain_form(image: Image, address: int, code: bytes) -> bytes | None:
    """If `code`, which is at `address`, starts a retpoline: the instruction that it stands for, as long as its call."""
    if len(code) < _CALL_LENGTH or code[0] != _CALL:
        return None
    target = address + _CALL_LENGTH + int.from_bytes(code[1:_CALL_LENGTH], "little", signed=True)
    landing = image.read(target, len(_DISCARD[0])) if image.segment_at(target) else b""
    if landing.startswith(_DISCARD):
        return b"\xc3".rjust(_CALL_LENGTH, _IGNORED_PREFIX)
    if moved := _REPLACE.match(landing):
        jump = bytes((0x40 | moved["rex"][0] >> 2 & 1, 0xFF, 0xE0 | moved["modrm"][0] >> 3))
        return jump.rjust(_CALL_LENGTH, _IGNORED_PREFIX)
    return None
