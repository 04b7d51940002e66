"""Developer tools that are not part of the installed package.

They, the tests and all that these start leave the user's cache alone, and so time and check whole runs.
"""

import os

os.environ["VECTBIN_NO_CACHE"] = "1"
