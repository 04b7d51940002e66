"""A wheel or a jar goes in and comes out, and other packages have recipes."""

import json
import re
import shutil
import stat
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import pytest
from installer.sources import WheelFile
from packaging.utils import parse_wheel_filename

import vectbin
from tests.cli.test_manual import GUIDE, blocks, run
from tests.several.subjects import TARGETS, library
from vectbin.packages import archive
from vectbin.packages.kinds import Wheel

WHEEL = "demo-1.0-py3-none-linux_x86_64.whl"
RECORD = "demo-1.0.dist-info/RECORD"
MODULE = """import ctypes, os, sys
print(ctypes.CDLL(os.path.join(os.path.dirname(__file__), "front.so")).front(bytes.fromhex(sys.argv[1])))
"""
COMMAND = [sys.executable, "-S", "{file}/demo/run.py", "{secret_hex}"]
OPTIONS = {"secrets": ["front:arg0[:]"], "targets": TARGETS}


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file, warnings.catch_warnings(action="ignore"):
        for name, data in members.items() if isinstance(members, dict) else members:
            file.writestr(name, data)
    return path


def members_of(path):
    with zipfile.ZipFile(path) as file:
        return {x.filename: (file.read(x), x.date_time, x.external_attr, x.compress_type) for x in file.infolist()}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """As auditwheel lays them out."""
    folder = tmp_path_factory.mktemp("members")
    core = library(folder, "libcore-1a2b.so", "int foo_encrypt(const u8 *k) { return box[*k]; }")
    source = "int foo_encrypt(const u8 *); int front(const u8 *k) { return foo_encrypt(k) + 1; }"
    front = library(folder, "front.so", source, [core], ["-Wl,--disable-new-dtags,-rpath,$ORIGIN/../demo.libs"])
    return {"demo/run.py": MODULE, "demo/front.so": front.read_bytes(), "demo.libs/libcore-1a2b.so": core.read_bytes()}


@pytest.fixture(scope="module")
def wheel(files, tmp_path_factory):
    members = files | {"demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\n", RECORD: f"{RECORD},,\n"}
    path = zipped(tmp_path_factory.mktemp("wheel") / WHEEL, members)
    listed = {name: data for name, (data, *_) in members_of(path).items() if name != RECORD}
    path.write_bytes(Wheel(path, path.read_bytes()).with_members(listed))
    return path


@pytest.fixture(scope="module")
def hardened(wheel):
    return vectbin.harden(wheel, **OPTIONS)


def test_only_the_hardened_file_and_the_record_change(wheel, hardened):
    before, after = members_of(wheel), members_of(hardened.output)
    assert list(before) == list(after)
    assert [name for name in before if before[name] != after[name]] == ["demo.libs/libcore-1a2b.so", RECORD]
    assert [member[1:] for member in before.values()] == [member[1:] for member in after.values()]
    assert [(site.file, site.status) for site in hardened.sites] == [("libcore-1a2b.so", "hardened")]
    assert hardened.output_file.size == Path(hardened.output).stat().st_size


def test_an_installer_takes_the_name_and_the_record(wheel, hardened, tmp_path):
    name, version, build, tags = parse_wheel_filename(Path(hardened.output).name)
    assert (name, version, (), tags) == parse_wheel_filename(WHEEL)
    assert build
    with WheelFile.open(hardened.output) as opened:
        opened.validate_record()
    stale = {name: data for name, (data, *_) in members_of(hardened.output).items()}
    stale[RECORD] = members_of(wheel)[RECORD][0]
    with WheelFile.open(zipped(tmp_path / WHEEL, stale)) as opened, pytest.raises(opened.validation_error):
        opened.validate_record()


def test_the_other_commands_take_it(wheel, hardened, tmp_path):
    assert vectbin.scan(hardened.output).rescan.confirmed == 1
    assert '"front.so!' in vectbin.infer_policy(wheel, secrets=OPTIONS["secrets"])
    called = vectbin.verify(wheel, hardened.output)
    assert (called.exit_status, called.sites, called.unreached) == (0, 1, ())
    assert vectbin.verify(wheel, wheel, secrets=OPTIONS["secrets"]).exit_status == 1


def test_regress_runs_it_unpacked(wheel, tmp_path):
    entry = {"path": str(wheel), "command": COMMAND, "must_run": True, **OPTIONS}
    lines = ["version = 1", "[[file]]", *(f"{key} = {json.dumps(value)}" for key, value in entry.items())]
    (manifest := tmp_path / "m.toml").write_text("\n".join(lines))
    result = vectbin.regress(manifest, update=True, keep=tmp_path)
    assert result.exit_status == 0, result.files[0].items
    assert zipfile.is_zipfile(tmp_path / WHEEL / "hardened" / WHEEL)


def test_a_jar_keeps_its_name_in_a_folder_and_its_builds_are_told_apart(files, tmp_path):
    core = files["demo.libs/libcore-1a2b.so"]
    members = {"glibc/libcore.so": core, "musl/libcore.so": core, "arm/libcore.so": core[:18] + b"\xb7" + core[19:]}
    jar = zipped(tmp_path / "demo.jar", members | {"META-INF/VENDOR.SF": ""})
    jar.write_bytes(b"#!/bin/sh\n" + jar.read_bytes())
    report = vectbin.harden(jar, f"{tmp_path}/out/", functions=["foo_encrypt"], targets=TARGETS)
    assert [site.file for site in report.hardened] == ["glibc/libcore.so", "musl/libcore.so"]
    signature, foreign = report.warnings
    assert f"jarsigner -keystore KEYSTORE {tmp_path}/out/demo.jar" in signature
    assert "arm/libcore.so" in foreign
    assert Path(report.output).read_bytes().startswith(b"#!/bin/sh\nPK")
    assert vectbin.scan(report.output).rescan.confirmed == 2


def link():
    member = zipfile.ZipInfo("link")
    member.external_attr = stat.S_IFLNK << 16
    return member


REFUSED = {
    "parent": ([("a/../../evil", "")], "outside the archive's folder"),
    "absolute": ([("/etc/evil", "")], "outside the archive's folder"),
    "backslash": ([("..\\evil", "")], "outside the archive's folder"),
    "link": ([(link(), "/etc")], "symbolic link"),
    "twice": ([("a", ""), ("./a", "")], "twice"),
    "large": ([("zeros", bytes(2 << 20))], "more than the limit"),
    "no code": ([("a.class", "")], "holds no x86-64 ELF"),
    "corrupt member": ([("a.so", b"\x7fELF\2\1\1" + bytes(9) + b"\3\0\x3e\0")], r"bad\.jar/a\.so: truncated"),
}


@pytest.mark.parametrize(("members", "message"), REFUSED.values(), ids=REFUSED)
def test_a_bad_archive_is_refused(tmp_path, monkeypatch, members, message):
    monkeypatch.setattr(archive, "MAX_UNPACKED", 1 << 20)
    jar = zipped(tmp_path / "bad.jar", members)
    with pytest.raises(vectbin.InputError, match=message):
        vectbin.harden(jar, tmp_path / "out" / "")
    assert list(tmp_path.iterdir()) == [jar]


def test_a_damaged_archive_is_refused(wheel, tmp_path):
    data = wheel.read_bytes()
    for damaged in (data[: len(data) // 2], data[:900] + bytes(64) + data[964:]):
        (tmp_path / WHEEL).write_bytes(damaged)
        with pytest.raises(vectbin.InputError, match="cannot be unpacked"):
            vectbin.scan(tmp_path / WHEEL)


_CONTROL = "Package: foo\nVersion: 1\nArchitecture: amd64\nMaintainer: x <x@example.org>\nDescription: x\n"
_SPEC = """Name: foo\nVersion: 1\nRelease: 1\nSummary: x\nLicense: MIT\n%description\nx
%install\ncp -a %{tree}/usr %{buildroot}\n%files\n/usr/lib/libfoo.so.1\n"""
_RPM = 'rpmbuild -bb old.spec -D "tree $PWD/old" -D "_topdir $PWD/made" -D \'__os_install_post %nil\''
RECIPES = {
    "a deb": ("dpkg-deb", "dpkg-deb -b old foo.deb", "dpkg-deb -x foo.hardened.deb new"),
    "an npm": ("tar", "tar -C old -czf foo.tgz package", "tar -C new -xzf foo.hardened.tgz"),
    "an rpm": ("rpmbuild", f"{_RPM}; mv made/RPMS/*/*.rpm foo.rpm", "rpm2cpio rpm/RPMS/*/*.rpm | cpio -id -D new"),
}


@pytest.mark.parametrize("kind", RECIPES)
def test_another_kind_is_named_and_its_recipe_works(files, tmp_path, kind):
    tool, make, unpack = RECIPES[kind]
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    recipe = [text for language, text in blocks(GUIDE / "packages.md") if language == "sh"][-len(RECIPES) :][
        [*RECIPES].index(kind)
    ]
    inner = re.search(r"harden (?:tree/)?(\S+)", recipe)[1]
    for name, data in {inner: files["demo.libs/libcore-1a2b.so"], "DEBIAN/control": _CONTROL.encode()}.items():
        (tmp_path / "old" / name).parent.mkdir(parents=True)
        (tmp_path / "old" / name).write_bytes(data)
    (tmp_path / "old.spec").write_text(_SPEC)
    subprocess.run(make, shell=True, cwd=tmp_path, check=True, capture_output=True)
    with pytest.raises(vectbin.InputError, match=f"not an ELF file but .*{kind}"):
        vectbin.scan(next(tmp_path.glob("foo.*")))
    run("sh", f"{recipe}\nmkdir new; {unpack}", tmp_path)
    assert vectbin.scan(tmp_path / "new" / inner).rescan.confirmed == 1
