"""Where vectbin's own files are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds the stubs inside the package, and a checkout beside it.
STUBS = (PACKAGE if (PACKAGE / "stubs").is_dir() else PACKAGE.parent) / "stubs"
