"""The installed version, looked up only when asked for, which keeps every other start fast."""


def tool_version() -> str:
    from importlib.metadata import version

    return version("vectbin")
