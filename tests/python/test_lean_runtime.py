"""libtrivet_runtime as a shared library, and a program that links nothing else."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import trivet
from onnx_helpers import onnxruntime_outputs, parse, relative_error
from test_engines import SHAPES, network, saved

SYSTEM_LIBRARIES = re.compile(r"(libc|libm|libdl|libpthread|libgcc_s|libstdc\+\+|libc\+\+(abi)?|ld-linux.*)\.so\.\d+")


@pytest.fixture(scope="module")
def program(trivet_command):
    path = trivet_command.with_name("lean")
    if not path.exists():
        pytest.skip("the target lean has not been built")
    return path


@pytest.fixture(scope="module")
def library(program):
    return Path(
        re.search(r"libtrivet_runtime\.so\S* => (.*) \(0x", subprocess.check_output(["ldd", program], text=True))[1]
    )


def needed_by(binary):
    names = re.findall(r"\(NEEDED\).*\[(.*)\]", subprocess.check_output(["readelf", "--dynamic", binary], text=True))
    assert names
    return [name for name in names if not SYSTEM_LIBRARIES.fullmatch(name)]


def test_it_links_only_the_c_and_cpp_runtimes(program, library):
    assert needed_by(program) == [library.name]
    assert needed_by(library) == []


def test_it_is_small_and_has_no_compiler(library, tmp_path):
    subprocess.run(["strip", "-o", tmp_path / "stripped", library], check=True)
    assert (tmp_path / "stripped").stat().st_size <= 5_000_000
    assert b"nvrtc" not in (tmp_path / "stripped").read_bytes()


def test_it_loads_refits_and_runs(program, device, tmp_path):
    options = {"device": device, "precision": "fp32", "shapes": SHAPES, "strip_weights": True, "portable": True}
    trivet.compile(network().SerializeToString(), **options).save(tmp_path / "engine")
    weights = saved(network(1), tmp_path / "weights.onnx")
    name, *values = subprocess.check_output([program, tmp_path / "engine", "auto", weights], text=True).split()
    want = onnxruntime_outputs(network(1), {"x": np.ones(SHAPES["x"][1], np.float32)})["y"]
    assert name == "y:"
    assert relative_error(np.float32(values), want.ravel()) < 1e-4


def test_it_says_that_it_cannot_rebuild_a_portable_engine(program):
    engine = Path(__file__).parents[1] / "stored/engines/1/control.cuda.engine"
    result = subprocess.run([program, engine, "cpu"], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search("built for a GPU .* is portable, but only libtrivet can build it again", result.stderr)


def test_it_says_that_it_has_no_plugins(program, python_creator, tmp_path):
    model = parse("(float[n,2,2,2] x) => (float[n,2,2,2] y) { y = Planes (x) }")
    trivet.compile(model.SerializeToString(), device="cpu").save(tmp_path / "engine")
    result = subprocess.run([program, tmp_path / "engine", "cpu"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "(plugin Planes): only libtrivet has plugins" in result.stderr
