from dataclasses import dataclass
from pathlib import Path

import pytest

import vectbin
from tests.support.build import program, shared_library

SECRET = "set_key:arg1[:]"


@dataclass
class Sample:
    library: Path
    driver: Path

    def command(self, how="once", cipher="box_encrypt", *more):
        return [str(self.driver), how, cipher, *map(str, more)]

    def learned(self, command, **options):
        """The lines under that key of the policy."""
        text = vectbin.infer_policy(self.library, secrets=[SECRET], commands=[command], **options)
        return [line.strip(' ",') for line in text.partition("learned = [\n")[2].partition("\n]\n")[0].splitlines()]

    def harden(self, output, command, **options):
        output.parent.mkdir(exist_ok=True)
        return vectbin.harden(self.library, output, secrets=[SECRET], commands=[command], targets=["sse2"], **options)


def build_library(folder, *flags):
    source = Path(__file__).with_name("library.c").read_text()
    return shared_library(folder / "libsample.so", source, flags=["-O2", *flags])


@pytest.fixture(scope="package")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learning")
    source = Path(__file__).with_name("driver.c").read_text()
    return Sample(build_library(folder), program(folder / "driver", source, flags=["-O2", "-std=gnu17", "-pthread"]))
