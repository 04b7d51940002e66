"""The two ways in which a run fails. Neither leaves an output behind."""


class VectbinError(Exception):
    """Base of vectbin's errors. The message is one line that names the cause."""

    exit_status = 3


class InputError(VectbinError):
    """The file, the policy or the options cannot be used."""

    exit_status = 2


class InternalError(VectbinError):
    """vectbin's own failure."""
