"""Run each variant of a file that was hardened once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tests.support.run import Runner
from vectbin.emit import descriptor


@contextmanager
def limited(files: Sequence[Path], target: str) -> Iterator[None]:
    """Meanwhile, the files choose no better variant."""
    contents = {file: file.read_bytes() for file in files}
    try:
        for file, data in contents.items():
            file.write_bytes(descriptor.limited(data, target))
        yield
    finally:
        for file, data in contents.items():
            file.write_bytes(data)


def on_each_variant(runners: Mapping[str, Runner]) -> Runner:
    """One that takes each target in turn, in the program and its `files`, and asserts that the results agree."""

    def run(argv, env=None, files=(), **options):
        hardened = [path for path in dict.fromkeys(map(Path, (argv[0], *files))) if _has_variants(path)]
        results = {}
        for target, runner in runners.items():
            with limited(hardened, target):
                results[target] = runner(argv, env=env, files=files, **options)
        outcomes = {target: (result.returncode, result.stdout, result.stderr) for target, result in results.items()}
        assert len(set(outcomes.values())) == 1, outcomes
        return next(iter(results.values()))

    return run


def _has_variants(path: Path) -> bool:
    data = path.read_bytes() if path.is_file() else b""
    return data.startswith(b"\x7fELF") and bool(descriptor.targets_of(data))
