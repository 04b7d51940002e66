"""What a policy's other keys say about the inputs of a generated call."""

from collections.abc import Iterator
from copy import deepcopy

from vectbin.elf.image import Image
from vectbin.policy.model import Argument, Global, Policy
from vectbin.verification.agent import MOST_ARGUMENTS
from vectbin.verification.inputs import LARGEST_SIZE, InFile, Pointer, Setup, Span
from vectbin.verification.settings import CallSettings


def span_of(argument: Argument) -> Span:
    if not argument.pointee:
        return Span.argument(argument.index)
    buffer = (8 * argument.index, *(offset or 0 for offset in argument.path))
    return Span(buffer, argument.start, min(argument.stop or LARGEST_SIZE, LARGEST_SIZE))


def pointers_to(argument: Argument) -> Iterator[Span]:
    buffer = span_of(argument).buffer
    return (Span(buffer[:depth], offset, offset + 8) for depth, offset in enumerate(buffer))


def can_vary(secret: Global, image: Image) -> bool:
    if secret.path or secret.stop is None or secret.stop - secret.start > LARGEST_SIZE:
        return False
    start, stop = secret.address + secret.start, secret.address + secret.stop
    segment = image.segment_at(start)
    return segment is not None and stop <= segment.end and not image.is_read_only(start, start + 1)


def completed(given: CallSettings, policy: Policy, function: int, image: Image) -> CallSettings:
    """With the declared ranges of secret arguments, and a first set-up step that fills each secret global."""
    call = deepcopy(given)
    for declared in policy.ranges:
        if declared.function == function and Argument(function, declared.argument) in policy.secrets:
            call.ranges.setdefault(Span.argument(declared.argument), (declared.low, declared.high))
    cell = max([MOST_ARGUMENTS, *(span.stop // 8 for span in call.values if not span.buffer)])
    for start, stop in _secret_bytes(policy, image):
        destination, source, size = map(Span.argument, range(cell, cell + 3))
        call.values |= {destination: InFile(start), source: Pointer(), size: stop - start}
        call.sizes[source.pointee] = stop - start
        call.secret.append(Span(source.pointee, 0, stop - start))
        call.setups.insert(0, Setup("a secret global", None, (cell, cell + 1, cell + 2), None))
        cell += 3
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
