"""The libraries export what the public headers declare, and nothing else."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import trivet

PACKAGE = Path(trivet.__file__).resolve().parent
HEADERS = "".join(header.read_text() for header in (PACKAGE / "include/trivet").glob("*.h"))
CLASSES = set(re.findall(r"^(?:class|struct) (\w+) \{", HEADERS, re.MULTILINE))
FUNCTIONS = set(re.findall(r"^(?!using|inline)\w[^=(\n]* (\w+)\(.*;$", HEADERS, re.MULTILINE))
TENSORRT = re.compile(r"(?:[\w ]+ for )?(?:nvinfer1|nvonnxparser)::|get[A-Z]\w+$|initLibNvInferPlugins$")


def symbols(file, *options):
    """Their kinds and names."""
    if not shutil.which("nm"):
        pytest.skip("nm is not installed")
    listing = subprocess.run(["nm", "-C", "--defined-only", *options, file], capture_output=True, text=True, check=True)
    return [line.replace("[abi:cxx11]", "").split(maxsplit=2)[1:] for line in listing.stdout.splitlines()]


def is_public(name):
    scope = re.match(r"trivet::(\w+)(::|\()", name)
    return bool(scope) and scope[1] in (CLASSES if scope[2] == "::" else FUNCTIONS)


@pytest.mark.parametrize("library", ["libtrivet", "libtrivet_runtime"])
def test_nothing_else_is_exported(library):
    exported = [name for _, name in symbols(next(PACKAGE.glob(f"lib/{library}.so*")), "-D")]
    assert any(name.startswith("trivet::Engine::load(") for name in exported)
    assert [name for name in exported if not is_public(name) and not TENSORRT.match(name)] == []


def test_the_python_module_exports_only_its_entry():
    assert symbols(next(PACKAGE.glob("_native.*.so")), "-D") == [["T", "PyInit__native"]]


def test_all_that_is_declared_is_exported():
    exported = {name.split("(")[0] for _, name in symbols(next(PACKAGE.glob("lib/libtrivet.so*")), "-D")}
    assert {f"trivet::{name}" for name in FUNCTIONS} - exported == set()
    for name, body in re.findall(
        r"^(?:class|struct) (\w+) \{(.*?)^(?: private:|\};)", HEADERS, re.MULTILINE | re.DOTALL
    ):
        methods = re.findall(r"^  \w[^=(/\n]* (\w+)\([^;{]*(?:\{\})?\)(?: const)?;", body, re.MULTILINE)
        assert {f"trivet::{name}::{method}" for method in methods} - exported == set()


def test_the_command_has_no_second_copy_of_the_librarys_state():
    """It links the helpers that it needs from an archive. With a registry of plugins of its own, it would lose some."""
    own = re.compile(r"trivet::(?:tensorrt::|cuda::|runtime::Engine::|ThreadPool::|InterruptCheck::)")
    assert [name for _, name in symbols(PACKAGE / "bin/trivet") if own.match(name)] == []
