"""Make the secret-dependent accesses, branches and divisions in x86-64 ELF files constant-time."""

# Nothing is imported here, not even `typing`: the command line cannot yet handle an interrupt.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from vectbin.api import harden as harden
    from vectbin.api import scan as scan
    from vectbin.authoring.api import carry_policy as carry_policy
    from vectbin.authoring.api import infer_policy as infer_policy
    from vectbin.authoring.model import CarriedPolicy as CarriedPolicy
    from vectbin.errors import InputError as InputError
    from vectbin.errors import InternalError as InternalError
    from vectbin.errors import VectbinError as VectbinError
    from vectbin.probe.api import probe_cpu as probe_cpu
    from vectbin.probe.model import ProbeReport as ProbeReport
    from vectbin.regression.api import regress as regress
    from vectbin.regression.model import RegressReport as RegressReport
    from vectbin.results.evidence import VerifyReport as VerifyReport
    from vectbin.results.model import Report as Report
    from vectbin.verification.api import verify as verify
else:
    # Hidden from type checkers, which would otherwise accept any attribute of the package.
    _EXPORTS = {
        "api": ("harden", "scan"),
        "authoring.api": ("carry_policy", "infer_policy"),
        "authoring.model": ("CarriedPolicy",),
        "errors": ("InputError", "InternalError", "VectbinError"),
        "probe.api": ("probe_cpu",),
        "probe.model": ("ProbeReport",),
        "regression.api": ("regress",),
        "regression.model": ("RegressReport",),
        "results.model": ("Report",),
        "verification.api": ("verify",),
        "results.evidence": ("VerifyReport",),
    }
    _HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"vectbin.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
