"""Fixtures for the tests of the interfaces: one small library with symbols."""

import shutil
import subprocess
from pathlib import Path

import pytest

_FIRST = """
#include <stdio.h>
const unsigned char exported_table[256] = {1, 2, 3};
static const unsigned char table[256] = {7, 1, 9, 4};
__attribute__((used, noinline)) static int twin(int x) { return x + 1; }
__attribute__((used, noinline)) static int shared_name(int x) { return x + 2; }
__attribute__((used, noinline)) static int only_local(int x) { return x + 3; }
int look_up(const unsigned char *key) { return table[key[0]] + table[key[1]]; }
int add_one(int x) { return x + 1; }
void store_at(const unsigned char *key, unsigned char *out) { out[*(const unsigned short *)key] = 1; }
void greet(void) { puts("hello"); }
static void *choose(void) { return twin; }
int chosen(int) __attribute__((ifunc("choose")));
"""
_SECOND = """
__attribute__((used, noinline)) static int twin(int x) { return x * 3; }
int shared_name(int x) { return x * 5; }
"""


@pytest.fixture(scope="session")
def built_library(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "first.c").write_text(_FIRST)
    (folder / "second.c").write_text(_SECOND)
    command = ["gcc", "-O2", "-shared", "-fPIC", "first.c", "second.c", "-o", "libtiny.so.1"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "libtiny.so.1"


@pytest.fixture
def library(built_library: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A private copy, alone in the working directory."""
    shutil.copy(built_library, tmp_path)
    monkeypatch.chdir(tmp_path)
    return Path(built_library.name)
