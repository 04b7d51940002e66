"""`python -m vectbin`."""

import sys

from vectbin.cli import main

if __name__ == "__main__":
    sys.exit(main())
