"""What a policy's other keys say about the inputs of a generated call."""

from collections.abc import Container, Iterable, Iterator
from copy import deepcopy

from vectbin.elf.image import Image
from vectbin.policy.model import Argument, Global, Policy
from vectbin.verification.inputs.buffers import LARGEST_SIZE, ArgPath, ArgSpan, InFile, Inputs, NewBuffer, Public, Setup
from vectbin.verification.tracer.agent import FLOATS, XMM0

_LOW_DWORDS, _HIGH_DWORDS = (0x3F80_0000, 0x437F_FFFF), (0x3FF0_0000, 0x406F_FFFF)
"""Of a lane that lies between 1 and 256, both as a float and as a double."""


def span_of(argument: Argument) -> ArgSpan:
    if not argument.pointee:
        return ArgSpan.argument(argument.index)
    buffer = (8 * argument.index, *(offset or 0 for offset in argument.path))
    return ArgSpan(buffer, argument.start, min(argument.stop or LARGEST_SIZE, LARGEST_SIZE))


def pointers_to(argument: Argument) -> Iterator[ArgSpan]:
    buffer = span_of(argument).buffer
    return (ArgSpan(buffer[:depth], offset, offset + 8) for depth, offset in enumerate(buffer))


def can_vary(secret: Global, image: Image) -> bool:
    if secret.path or secret.stop is None or secret.stop - secret.start > LARGEST_SIZE:
        return False
    start, stop = secret.address + secret.start, secret.address + secret.stop
    segment = image.own.segment_at(start)
    return segment is not None and stop <= segment.end and not image.is_read_only(start, start + 1)


def completed(
    given: Inputs,
    policy: Policy,
    function: int,
    image: Image,
    by_value: Container[ArgSpan],
    floats: Iterable[int],
) -> Inputs:
    """With the declared ranges of secret arguments, and first set-up steps that fill secret globals and floats.

    `by_value` and `floats` are the secret arguments in general and in vector registers.
    """
    call = deepcopy(given)
    for declared in policy.ranges:
        if declared.function == function and ArgSpan.argument(declared.argument) in by_value:
            call.ranges.setdefault(ArgSpan.argument(declared.argument), (declared.low, declared.high))

    def fill(name: str, place: Public, size: int) -> ArgPath:
        """From a new buffer."""
        cell = call.cells
        destination, source, length = map(ArgSpan.argument, range(cell, cell + 3))
        call.values |= {destination: place, source: NewBuffer(), length: size}
        call.sizes[source.pointee] = size
        call.setups.insert(0, Setup(name, None, (cell, cell + 1, cell + 2), None))
        return source.pointee

    for start, stop in _secret_bytes(policy, image):
        call.secret.append(ArgSpan(fill("a secret global", InFile(start), stop - start), 0, stop - start))
    for number in floats:
        buffer = fill("a secret vector register", FLOATS + XMM0 + 16 * number, 16)
        call.ranges |= {ArgSpan(buffer, at, at + 4): _HIGH_DWORDS if at % 8 else _LOW_DWORDS for at in range(0, 16, 4)}
    return call


def _secret_bytes(policy: Policy, image: Image) -> Iterator[tuple[int, int]]:
    direct = (item for item in policy.public_globals if not item.path)
    holes = sorted((item.address + item.start, item.address + (item.stop or LARGEST_SIZE)) for item in direct)
    for secret in (secret for secret in policy.globals if can_vary(secret, image)):
        start, stop = secret.address + secret.start, secret.address + (secret.stop or 0)
        for low, high in (*holes, (stop, stop)):
            if start < min(low, stop):
                yield start, min(low, stop)
            start = max(start, high)
