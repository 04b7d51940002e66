"""`vectbin scan` on an output believes its code, not its record."""

import json
import random
import shutil
import subprocess
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

import vectbin
from tests.support.build import shared_library
from vectbin.cli import main
from vectbin.elf.read import load
from vectbin.record.read import read_record

SOURCE = """
static const unsigned char table[256] = {7, 1, 9, 4};
struct state { unsigned rounds; unsigned char key[4]; };
int look_up(const unsigned char *key) { return table[key[0]]; }
int rounds(const struct state *s) {
    int x = 0;
    for (unsigned n = 0; n < s->rounds; n++) x = table[(x ^ s->key[n & 3]) & 255];
    return x;
}
void set_rounds(struct state *s) { s->rounds = 10; }
int divide(const unsigned *key) { return key[0] ? 1000 / key[0] : 7; }
void store_at(const unsigned char *key, unsigned char *out) { out[*(const unsigned short *)key] = 1; }
void save(const char *key, char *out) { *out = *key; }
"""
CLEAN = ["look_up", "rounds", "divide"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    original = shared_library(tmp_path_factory.mktemp("rescan") / "a.so", SOURCE)
    return original, vectbin.harden(original, functions=CLEAN)


@pytest.fixture
def output(built, tmp_path):
    return Path(shutil.copy(built[1].output, tmp_path))


def overwrite(file, address, code):
    data, at = bytearray(file.read_bytes()), load(file).headers.offset_of(address)
    data[at : at + len(code)] = code
    file.write_bytes(data)


def entry(file, name):
    return next(symbol.address for symbol in load(file).symbols if symbol.name == name)


def test_a_stripped_output_is_confirmed_from_itself(built, output, capsys):
    subprocess.run(["strip", output], check=True)
    report, first = vectbin.scan(output), built[1]
    assert (first.exit_status, report.exit_status, report.sites) == (0, 0, ())
    assert (report.rescan.confirmed, report.rescan.original_sha256) == (len(first.sites), first.input_file.sha256)
    assert (report.entry_points, report.policy.text) == (first.entry_points, first.policy.text)
    assert set(first.assumptions) < set(report.assumptions)
    assert main(["scan", str(output), "--secret", "look_up:arg0[:]"]) == 0
    assert "1 hardened site confirmed, 0 remaining" in capsys.readouterr().out


def test_other_secrets_can_be_asked_about(output):
    assert [site.kind for site in vectbin.scan(output, functions=["store_at"]).remaining] == ["store"]


def test_the_channels_are_the_records_unless_others_are_asked_for(built, output, tmp_path):
    vectbin.harden(built[0], tmp_path / "closed", functions=["save"], silent_stores=True)
    report = vectbin.scan(tmp_path / "closed")
    assert (report.options.channels.silent_stores, report.rescan.confirmed, report.sites) == (True, 1, ())
    report = vectbin.scan(output, functions=["save"], silent_stores=True)
    assert [site.kind for site in report.sites] == ["silent-store"]


def test_what_remained_still_does(built, tmp_path):
    first = vectbin.harden(built[0], tmp_path / "out")
    report = vectbin.scan(tmp_path / "out")
    assert [(s.address, s.reason) for s in report.sites] == [(s.address, s.reason) for s in first.remaining] != []
    assert report.rescan.unexpected == 0


def test_a_site_that_was_put_back_is_found(built, output):
    at = entry(built[0], "look_up")
    overwrite(output, at, load(built[0]).read(at, 16))
    report = vectbin.scan(output)
    (site,) = report.remaining
    assert (site.function, site.kind, report.rescan.unexpected) == ("look_up", "load", 1)
    assert "can still run" in site.reason and site.path
    assert report.rescan.confirmed == len(built[1].sites) - 1


def test_a_broken_stub_is_found_in_any_target(built, tmp_path):
    output, targets = tmp_path / "out", ["avx512", "sse2"]
    vectbin.harden(built[0], output, functions=["look_up"], targets=targets)
    assert vectbin.scan(output).exit_status == 0
    (site,) = read_record(load(output)).hardened_sites(targets[-1])
    start, end = site.ranges[0]
    lookup = bytes.fromhex("0fb607 0fb60407")  # movzx eax, byte ptr [rdi]; movzx eax, byte ptr [rdi+rax]
    overwrite(output, start, lookup.ljust(end - start, b"\x90"))
    assert f"the {targets[-1]} code that was added for {site.address:#x} leaks" in [
        found.reason for found in vectbin.scan(output).remaining
    ]


def test_each_hardened_site_has_its_code(built):
    sites = read_record(load(built[1].output)).hardened_sites("avx512")
    assert [site.address for site in sites] == [site.address for site in built[1].sites]
    assert all(site.ranges for site in sites)
    assert read_record(load(built[0])) is None


def read_altered(image, document):
    return read_record(replace(image, record=zlib.compress(json.dumps(document).encode())))


def test_a_damaged_record_is_refused(output, capsys):
    image = load(output)
    document = json.loads(zlib.decompress(image.record))
    with pytest.raises(vectbin.InputError, match="its version is 2"):
        read_altered(image, document | {"version": 2})
    with pytest.raises(vectbin.InputError, match="not in one segment"):
        variant = document["variants"][0]
        read_altered(image, document | {"variants": [variant | {"size": [1 << 40] * len(variant["size"])}]})
    for blob in (b"", image.record[:-9], zlib.compress(b"[" * 100_000), zlib.compress(bytes(129 << 20), 1)):
        with pytest.raises(vectbin.InputError, match="cannot be used"):
            read_record(replace(image, record=blob))
    output.write_bytes(image.data.replace(image.record, image.record[::-1]))
    assert main(["scan", str(output)]) == 2
    assert "it is damaged" in capsys.readouterr().err


def test_an_output_without_its_record_is_refused(output, capsys):
    output.write_bytes(output.read_bytes().replace(b"\2\0\0\0vectbin\0", b"\2\0\0\0another\0"))
    assert main(["scan", str(output)]) == 2
    assert "its record is gone" in capsys.readouterr().err


def test_any_value_in_a_record_is_read_or_refused(output):
    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    image, chance, refused = load(output), random.Random(1), 0
    for _ in range(400):
        document = json.loads(zlib.decompress(image.record))
        holder, key = chance.choice(list(places(document)))
        holder[key] = chance.choice([None, True, -1, 1 << 80, 1.5, "", "x\ud800", [], [[]], [{}], {}])
        try:
            read_altered(image, document)
        except vectbin.InputError:
            refused += 1
    assert refused > 250


def test_a_whole_file_policy_reaches_what_was_not_hardened(output, tmp_path):
    (tmp_path / "all.toml").write_text("version = 1\n")
    report = vectbin.scan(output, policy=tmp_path / "all.toml")
    assert (report.exit_status, {site.function for site in report.sites}) == (1, {"store_at"})
