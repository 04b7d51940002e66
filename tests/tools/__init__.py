"""Tests of the developer tools. `tests` is a package, so this is `tests.tools` and does not hide `tools`."""
