"""`verify`: check the request, run both files, write the report."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from vectbin.errors import InputError
from vectbin.options import Channels
from vectbin.policy.file import read_policy
from vectbin.policy.request import from_options
from vectbin.report.delivery import Delivery
from vectbin.results.evidence import VerifyReport
from vectbin.support import output_files
from vectbin.support.arguments import Progress, StrPath, paths, quiet

TIMEOUT = 60.0


def verify(
    original: StrPath | Iterable[StrPath],
    hardened: StrPath | Iterable[StrPath],
    *,
    functions: Iterable[str] = (),
    secrets: Iterable[str] = (),
    owned: Iterable[str] = (),
    policy: StrPath | None = None,
    command: str | Sequence[str] | None = None,
    secret_bytes: int | None = None,
    timing: bool = False,
    timeout: float = TIMEOUT,
    doit: bool = False,
    doit_revision: int | None = None,
    silent_stores: bool = False,
    comp_simp: bool = False,
    report: StrPath | Iterable[StrPath] | None = None,
    progress: Progress | None = None,
) -> VerifyReport:
    """Run the code of both files, and check that their results are equal and that the second one's trace is constant.

    For several originals, `hardened` is the folder of their outputs, or a list of those. Each keyword is the command
    line's option of that name. A difference, a leak or a crash raises nothing: see the
    report's `exit_status`. Raises InputError or InternalError, and then writes nothing.
    """
    channels = Channels.of(doit, doit_revision, silent_stores, comp_simp)
    for role, path in {"original": original, "hardened file": hardened, "policy": policy}.items():
        if isinstance(path, str) and not path:
            raise InputError(f"the path of the {role} is empty")
    originals = paths("original", original)
    outputs = _outputs(originals, paths("hardened file", hardened))
    if not 0 < timeout < 1e6:
        raise InputError("the timeout is a number of seconds, above 0 and below a million")
    request = from_options(functions, secrets, owned)
    if policy is not None:
        request += read_policy(Path(policy))
    others = output_files.by_role("original", originals) | output_files.by_role("hardened file", outputs)
    delivery = Delivery((), {**others, "policy": policy or None})
    delivery.claim_reports(report, (".json", ".html"))

    from vectbin.verification.run import Verifier

    commands = [] if command is None else [command]
    result = Verifier(request, channels, progress or quiet, commands, timing, timeout, secret_bytes).files(
        originals, outputs
    )
    output_files.write_all(delivery.evidence(result))
    return result


def _outputs(originals: Sequence[str], hardened: Sequence[str]) -> list[str]:
    is_package = originals[0].lower().endswith((".whl", ".jar"))
    if len(originals) == len(hardened) and not (is_package and Path(hardened[0]).is_dir()):
        return list(hardened)
    folder = Path(hardened[0])
    if hardened[1:] or not folder.is_dir():
        raise InputError(f"with several originals, the last argument is the folder of their outputs, not {folder}")
    # Beside its original, an output has the default name.
    is_beside = (Path(name).parent.resolve() == folder.resolve() for name in originals)
    named = (output_files.default_output(Path(x)) if y else Path(x) for x, y in zip(originals, is_beside, strict=True))
    return [str(folder / path.name) for path in named]
