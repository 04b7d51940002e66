"""Harden seeded mutations of the corpus files under caps on time and memory. Each must end with status 0, 1 or 2."""

import argparse
import importlib
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tools.corpus import manifest
from tools.corpus.model import Case
from tools.corpus.workspace import Workspace
from vectbin import cli
from vectbin.elf.headers import SHT_NOBITS
from vectbin.elf.image import Image
from vectbin.elf.read import load

TARGETS = ("lookups-gcc-O2", "stores-gcc-O2", "branches-gcc-O2")
CPU_SECONDS, WALL_SECONDS, MEMORY = 60, 600, 4 << 30
_EDGES = (0, 1, 0x7F, 0x80, 0xFF, 0xFFFF, 1 << 31, (1 << 32) - 1, 1 << 40, (1 << 63) - 1, (1 << 64) - 1)


def mutate(image: Image, functions: Sequence[str], generator: random.Random) -> bytes:
    """Damage one header table, one section, or the code that is to be hardened."""
    headers, data = image.headers, bytearray(image.data)
    file = headers.file
    tables = [(0, file.size), (file.program_offset, file.program_count * file.program_size)]
    tables.append((file.section_offset, file.section_count * file.section_size))
    sections = [(s.offset, s.size) for s in headers.sections if s.size and s.type != SHT_NOBITS]
    code = [(headers.offset_of(s.address) or 0, s.size) for s in image.symbols if s.name in functions]
    start, size = generator.choice(generator.choice([tables, sections, sections, code or sections]))
    if generator.random() < 0.03:
        return bytes(data[: start + generator.randrange(size)])
    for _ in range(generator.choice((1, 2, 8))):
        width = generator.choice((1, 1, 4, 8))
        at = start + generator.randrange(size) // width * width
        old = int.from_bytes(data[at : at + width], "little")
        new = generator.choice(
            [generator.choice(_EDGES), generator.getrandbits(64), old ^ 1 << generator.randrange(16)]
        )
        data[at : at + width] = (new % (1 << 8 * width)).to_bytes(width, "little")
    return bytes(data)


def judge(data: bytes, options: Sequence[str], run: Callable[[list[str]], int] = cli.main) -> tuple[str, str | None]:
    """How `harden` ends on such a file, and what is wrong with that, if anything."""
    with tempfile.TemporaryDirectory() as name, tempfile.NamedTemporaryFile("r", errors="replace") as errors:
        folder = Path(name)
        (folder / "input").write_bytes(data)
        words = ["harden", str(folder / "input"), "-o", str(folder / "output"), *options]
        child = multiprocessing.get_context("fork").Process(target=_capped, args=(run, words, errors.name))
        child.start()
        child.join()
        status, message, files = child.exitcode or 0, errors.read(), sorted(path.name for path in folder.iterdir())
    ending = f"status {status}" if status >= 0 else signal.Signals(-status).name
    if status not in (0, 1, 2) or "Traceback" in message:
        return ending, message[-1500:] or "it printed nothing"
    if files != (["input"] if status == 2 else ["input", "output"]):
        return ending, f"it left {files}"
    return ending, None if status != 2 or "vectbin: error: " in message else "it gave no cause"


def trials(folder: Path, seeds: Sequence[int]) -> Iterator[tuple[int, bytes, list[str]]]:
    """For each seed, the damaged file and the options for it."""
    importlib.import_module("vectbin.driver.pipeline")  # once, rather than in each child
    targets = [manifest.load()[name] for name in TARGETS]
    images = [load(Workspace(folder).original(target)) for target in targets]
    for seed in seeds:
        generator = random.Random(seed)
        target, image = generator.choice(list(zip(targets, images, strict=True)))
        case = generator.choice(target.cases)
        names = [*case.functions, *(secret.partition(":")[0] for secret in case.secrets)]
        yield seed, mutate(image, names, generator), _options(case)


def _options(case: Case) -> list[str]:
    return [*(f"--function={name}" for name in case.functions), *(f"--secret={text}" for text in case.secrets)]


def _capped(run: Callable[[list[str]], int], words: list[str], errors: str) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(WALL_SECONDS)
    os.environ["VECTBIN_TRACEBACK"] = "1"
    with Path(os.devnull).open("w") as sys.stdout, Path(errors).open("w") as sys.stderr:
        os.dup2(sys.stderr.fileno(), 2)
        status = run(words)
    os._exit(status)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.mutations", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--keep", type=Path, default=Path("build/mutations"), help="where failing inputs go")
    options = parser.parse_args()
    endings: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed, data, words in trials(Path(folder), range(options.first, options.first + options.count)):
            ending, fault = judge(data, words)
            endings["faults" if fault else ending] += 1
            if fault:
                options.keep.mkdir(parents=True, exist_ok=True)
                (options.keep / str(seed)).write_bytes(data)
                print(f"{options.keep / str(seed)} {' '.join(words)}: {ending}: {fault}", flush=True)
    print(", ".join(f"{ending}: {count}" for ending, count in sorted(endings.items())))
    return 1 if endings["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
