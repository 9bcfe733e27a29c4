"""Installing Trivet, and offering it under TensorRT's names."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

import trivet

PACKAGE = Path(trivet.__file__).resolve().parent
BUILD = Path(os.environ.get("TRIVET_BUILD") or Path(__file__).resolve().parents[2] / "build")
PROGRAM = """
#include <NvInferRuntime.h>
#include <NvOnnxParser.h>
#include <dlfcn.h>
#include <cstdio>
int main() {
  void* plugins = dlopen("libnvinfer_plugin.so.10", RTLD_NOW);
  const bool is_same = plugins && dlsym(plugins, "getInferLibVersion") == dlsym(RTLD_DEFAULT, "getInferLibVersion");
  std::printf("%d %d %d", getInferLibVersion(), getNvOnnxParserVersion() > 0, is_same);
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(user CXX)
find_package(Trivet 0.1 REQUIRED)
add_executable(user user.cpp)
target_link_libraries(user Trivet::nvinfer ${CMAKE_DL_LIBS})
add_executable(lean lean.cpp)
target_link_libraries(lean Trivet::runtime)
"""
LEAN = '#include <trivet/device.h>\nint main() { return !trivet::Device::open({.name = "cpu"}); }'


def run(*command, cwd=None, status=0, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, errors="surrogateescape")
    assert result.returncode == status, result.stdout + result.stderr
    return result.stderr if status else result.stdout


def contents(folder):
    def content(path):
        return path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()

    return {path: content(path) for path in folder.rglob("*")}


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return program


@pytest.fixture
def environment(tmp_path):
    """The programs and the packages of a Python environment that has only Trivet, copied there, and what that needs."""
    venv.create(tmp_path / "env", symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"}, scheme="posix_prefix"))
    shutil.copytree(PACKAGE, site / "trivet", symlinks=True)
    for folder in (Path(np.__file__).parent, Path(sys.modules["ml_dtypes"].__file__).parent):
        for each in folder.parent.glob(f"{folder.name}*"):
            (site / each.name).symlink_to(each)
    return tmp_path / "env/bin", site


def test_a_copy_of_the_package_uses_only_itself(environment):
    programs, site = environment
    maps = run(programs / "python", "-c", "import trivet; print(open('/proc/self/maps').read())")
    (library,) = {line.split(maxsplit=5)[5] for line in maps.splitlines() if "libtrivet" in line}
    assert Path(library).parent == site / "trivet/lib"
    assert run(programs / "python", "-m", "trivet", "--version") == f"Trivet {trivet.trivet_version}\n"
    assert str(site) in run("ldd", site / "trivet/bin/trivet")


def test_an_installation_can_be_moved(tmp_path):
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip("there is no build tree; set TRIVET_BUILD")
    run(needs("cmake"), "--install", BUILD, "--prefix", "/trivet", DESTDIR=tmp_path)
    prefix = (tmp_path / "trivet").rename(tmp_path / "moved here")
    assert "Trivet" in run(prefix / "bin/trivet", "--version")
    assert len({path.resolve() for path in prefix.rglob("libtrivet.so*")}) == 1

    run(prefix / "bin/trivet", "shim", prefix)
    assert "Trivet" in run(prefix / "bin/trtexec", "--version")
    for name, text in {"CMakeLists.txt": PROJECT, "user.cpp": PROGRAM, "lean.cpp": LEAN}.items():
        (tmp_path / name).write_text(text)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", CMAKE_PREFIX_PATH=prefix)
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/user", LD_LIBRARY_PATH=prefix / "lib") == "101600 1 1"
    run(tmp_path / "build/lean")


def test_a_program_links_with_tensorrts_names(shim, tmp_path):
    (tmp_path / "user.cpp").write_text(PROGRAM)
    names = ["nvinfer", "nvonnxparser", "nvinfer_plugin", "nvinfer_vc_plugin", "nvinfer_lean", "nvinfer_dispatch"]
    flags = [f"-I{shim}/include", f"-L{shim}/lib", *(f"-l{name}" for name in names), "-ldl"]
    run(needs("g++"), "user.cpp", *flags, cwd=tmp_path)
    assert run(tmp_path / "a.out", LD_LIBRARY_PATH=shim / "lib") == "101600 1 1"


@pytest.mark.parametrize(
    ("name", "header"),
    [("trivet", "trivet/trivet.h"), ("trivet-runtime", "trivet/engine.h"), ("trivet-nvinfer", "NvInfer.h")],
)
def test_pkg_config_knows_the_files(shim, name, header):
    flags = run(needs("pkg-config"), "--cflags", "--libs", name, PKG_CONFIG_PATH=shim / "lib/pkgconfig")
    headers, libraries, library = (flag[2:] for flag in flags.split())
    assert Path(headers, header).is_file()
    assert Path(libraries, f"lib{library}.so").is_file()


@pytest.mark.parametrize("name", ["two words", "it's $HOME `x` \\", "модель", os.fsdecode(b"\xff"), "-dash"])
def test_a_shell_can_take_what_it_prints(trivet_command, tmp_path, name):
    exports = run(trivet_command, "shim", "--", name, cwd=tmp_path)
    found = run("sh", "-c", exports + "command -v trtexec; trtexec --version")
    assert found == f"{tmp_path / name}/bin/trtexec\nTrivet {trivet.trivet_version}\n"


def test_python_finds_tensorrt_and_its_metadata(shim):
    program = """
import importlib.metadata, tensorrt, tensorrt_lean, trivet
from tensorrt.tensorrt import Dims
assert tensorrt.Logger is tensorrt_lean.Logger is trivet.Logger and Dims is trivet.Dims
assert dir(tensorrt) == dir(trivet.tensorrt) and not hasattr(tensorrt, "compile")
print(tensorrt.__version__, *map(importlib.metadata.version, ["tensorrt", "tensorrt-cu12", "tensorrt-cu13"]))
"""
    versions = run(sys.executable, "-c", program, PYTHONPATH=f"{shim}:{PACKAGE.parent}").split()
    assert versions == [trivet.__version__] * 4


def test_it_can_be_repeated_and_follows_another_installation(trivet_command, environment, tmp_path):
    folder = tmp_path / "shim"
    run(environment[1] / "trivet/bin/trivet", "shim", folder)
    (folder / "lib/mine.txt").write_text("mine")
    shutil.rmtree(environment[1])
    run(trivet_command, "shim", folder)
    assert (folder / "lib/libnvinfer.so").exists()
    assert (folder / "lib/mine.txt").read_text() == "mine"
    before = contents(folder)
    run(trivet_command, "shim", folder)
    assert contents(folder) == before


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("name", ["lib/libnvinfer.so", "tensorrt/__init__.py", "include/NvInfer.h", "bin"])
def test_it_overwrites_nothing_of_anothers(trivet_command, tmp_path, name, again):
    place = tmp_path / name
    if again:
        run(trivet_command, "shim", tmp_path)
        shutil.rmtree(place) if place.is_dir() else place.unlink()
    place.parent.mkdir(exist_ok=True)
    place.write_text("the real one")
    before = contents(tmp_path)
    assert str(place) in run(trivet_command, "shim", tmp_path, status=1)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("arguments", [[], [""], ["a", "b"], ["--instal"], ["a", "--install"]])
def test_it_says_what_it_takes(trivet_command, tmp_path, arguments):
    assert "takes one of" in run(trivet_command, "shim", *arguments, cwd=tmp_path, status=1)
    assert not contents(tmp_path)


def test_installing_it_is_undone_exactly(environment):
    programs, site = environment
    command = site / "trivet/bin/trivet"
    assert "is not installed" in run(command, "shim", "--uninstall")
    run(programs / "python", "-c", "import trivet.tensorrt")
    before = set(programs.parent.rglob("*"))
    run(command, "shim", "--install")
    run(programs / "python", "-m", "trivet", "shim", "--install")
    program = "import importlib.metadata as m, tensorrt; print(m.version('tensorrt') == tensorrt.__version__)"
    assert run(programs / "python", "-c", program) == "True\n"
    assert "Trivet" in run(programs / "trtexec", "--version")
    run(command, "shim", "--uninstall")
    assert set(programs.parent.rglob("*")) == before


def test_installing_it_on_a_full_disk_changes_nothing(environment):
    programs, site = environment
    install = [programs / "python", "-B", "-m", "trivet", "shim", "--install"]

    def shim():
        return set(site.iterdir()), [contents(each) for each in [programs, *sorted(site.glob("tensorrt*"))]]

    def assert_fails_cleanly():
        before = shim()
        error = run("sh", "-c", 'ulimit -f 0 && exec "$@"', "sh", *install, status=1)
        assert error.startswith(f"trivet: {site}/tensorrt") and error.endswith(": File too large\n")
        assert shim() == before

    older = shutil.copytree(next(PACKAGE.glob("share/trivet/shim/tensorrt-*")), site / "tensorrt-9.0.dist-info")
    assert_fails_cleanly()
    run(*install)
    assert len(list(site.glob("tensorrt-*"))) == 1 and not older.exists()
    assert_fails_cleanly()


@pytest.mark.parametrize("file", ["tensorrt/__init__.py", "tensorrt_cu12_libs-10.0.1.dist-info/METADATA"])
def test_installing_it_leaves_a_real_tensorrt_alone(environment, file):
    programs, site = environment
    (site / file).parent.mkdir()
    (site / file).write_text("Name: tensorrt_cu12_libs\nVersion: 10.0.1\n")
    assert "has another TensorRT" in run(programs / "python", "-m", "trivet", "shim", "--install", status=1)
    run(programs / "python", "-m", "trivet", "shim", "--uninstall")
    assert list(site.glob("tensorrt*/*")) == [site / file]
