"""Make the secret-dependent accesses, branches and divisions in x86-64 ELF files constant-time."""

# Nothing is imported here, not even `typing`: the command line cannot yet handle an interrupt.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from vectbin.api import harden, scan
    from vectbin.authoring.api import carry_policy, infer_policy
    from vectbin.authoring.model import CarriedPolicy
    from vectbin.errors import InputError, InternalError, VectbinError
    from vectbin.probe.api import probe_cpu
    from vectbin.probe.model import ProbeReport
    from vectbin.regression.api import regress
    from vectbin.regression.model import RegressReport
    from vectbin.results.model import Report
    from vectbin.verification.api import verify
    from vectbin.verification.model import VerifyReport

__all__ = [
    "CarriedPolicy",
    "InputError",
    "InternalError",
    "ProbeReport",
    "RegressReport",
    "Report",
    "VectbinError",
    "VerifyReport",
    "carry_policy",
    "harden",
    "infer_policy",
    "probe_cpu",
    "regress",
    "scan",
    "verify",
]

_HOMES = {
    **dict.fromkeys(("InputError", "InternalError", "VectbinError"), "vectbin.errors"),
    "CarriedPolicy": "vectbin.authoring.model",
    "carry_policy": "vectbin.authoring.api",
    "infer_policy": "vectbin.authoring.api",
    "ProbeReport": "vectbin.probe.model",
    "probe_cpu": "vectbin.probe.api",
    "Report": "vectbin.results.model",
    "harden": "vectbin.api",
    "scan": "vectbin.api",
    "RegressReport": "vectbin.regression.model",
    "regress": "vectbin.regression.api",
    "VerifyReport": "vectbin.verification.model",
    "verify": "vectbin.verification.api",
}

# Hidden from type checkers, which would otherwise accept any attribute of the package.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
