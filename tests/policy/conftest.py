import itertools
import json

import pytest

from tests.support import build

TABLE = "static const unsigned char table[256] = {1, 2, 3, [200] = 4};\n#define KEEP __attribute__((noinline))\n"


@pytest.fixture
def policy(tmp_path):
    """Writes a policy with one line for each keyword, from line 2 on."""
    numbers = itertools.count()

    def write(*lines, **keys):
        path = tmp_path / f"p{next(numbers) or ''}.toml"
        path.write_text("\n".join(["version = 1", *(f"{key} = {json.dumps(x)}" for key, x in keys.items()), *lines]))
        return path

    return write


@pytest.fixture
def make_library(tmp_path):
    def make(source, name="liba.so", **options):
        return build.shared_library(tmp_path / name, TABLE + source, **options)

    return make
