import os
import shutil
import subprocess
from pathlib import Path

import onnx.parser
import pytest

import trivet
from fake_driver import FakeDriver, installed

# ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

pytest.register_assert_rewrite("command_helpers", "node_cases", "onnx_helpers", "serve_helpers", "trt_helpers")

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = Path(trivet.__file__).resolve().parent


def pytest_addoption(parser):
    parser.addoption(
        "--full", action="store_true", help="also run the tests that download, or take minutes or gigabytes"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        for item in items:
            if item.get_closest_marker("full"):
                item.add_marker(pytest.mark.skip("runs with --full"))


@pytest.fixture(scope="session")
def full(pytestconfig):
    return pytestconfig.getoption("--full")


@pytest.fixture(scope="session")
def why_no_gpu():
    """None where there is a GPU."""
    try:
        return None if trivet.default_device() == "cuda" else "this machine has no NVIDIA GPU"
    except trivet.Error as error:
        return f"the GPU cannot be used: {error}"


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request, why_no_gpu):
    if request.param == "cuda" and why_no_gpu:
        if os.environ.get("TRIVET_REQUIRE_GPU") == "1":
            pytest.fail(f"TRIVET_REQUIRE_GPU is set, but {why_no_gpu}")
        pytest.skip(why_no_gpu)
    return request.param


@pytest.fixture(scope="session")
def gpu(device):
    """For a test that only a GPU can run."""
    if device != "cuda":
        pytest.skip("it needs a GPU")


@pytest.fixture
def trt_device(device, monkeypatch):
    """`device`, chosen as TensorRT's interface takes it."""
    if device == "cuda":
        pytest.importorskip("cuda.bindings")
    monkeypatch.setenv("TRIVET_DEVICE", device)
    return device


@pytest.fixture
def on_fake_gpu(driver, nvrtc, monkeypatch):
    """`driver`, chosen in the same way."""
    monkeypatch.delenv("TRIVET_DEVICE", raising=False)
    return driver


@pytest.fixture
def cpu_unless_chosen(request, monkeypatch):
    if not {"trt_device", "on_fake_gpu"} & set(request.fixturenames):
        monkeypatch.setenv("TRIVET_DEVICE", "cpu")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of third-party models and inputs, which are not part of the repository."""
    folder = Path(os.environ.get("TRIVET_TEST_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip(f"no third-party test data in {folder}; set TRIVET_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def trivet_command():
    command = os.environ.get("TRIVET_COMMAND") or shutil.which(ROOT / "build/bin/trivet")
    command = command or shutil.which(PACKAGE / "bin/trivet")
    if not command:
        pytest.fail("found no trivet command: run ./dev setup, or set TRIVET_COMMAND")
    return Path(command).absolute()


@pytest.fixture
def command(trivet_command, tmp_path):
    from command_helpers import Command  # Only now, so that its assertions are rewritten.

    return Command(trivet_command, tmp_path)


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    """What `trivet shim` writes, for the very library that this process has loaded."""
    folder = tmp_path_factory.mktemp("shim")
    subprocess.run([PACKAGE / "bin/trivet", "shim", folder], check=True, stdout=subprocess.DEVNULL)
    return folder


@pytest.fixture(scope="session")
def nvrtc():
    """Skips a test that builds for a GPU where the compiler is missing."""
    model = '<ir_version: 9, opset_import: ["" : 18]> m (float[1] x) => (float[1] y) { y = Relu (x) }'
    try:
        trivet.compile(onnx.parser.parse_model(model).SerializeToString(), target="sm_90")
    except trivet.Error as error:
        if "needs NVRTC" not in str(error):
            raise
        pytest.skip("NVRTC is not installed")


@pytest.fixture(scope="module")
def library():
    path = Path(os.environ.get("TRIVET_FAKE_DRIVER") or ROOT / "build/tests/libfake_cuda_driver.so")
    if not path.is_file():
        pytest.skip(f"{path} has not been built; build the target fake_cuda_driver, or set TRIVET_FAKE_DRIVER")
    return FakeDriver(path)


@pytest.fixture
def driver(library):
    """The fake, in use. A test that leaves a fault or a leak fails."""
    with installed(library):
        yield library


@pytest.fixture
def python_creator():
    from python_plugins import PlanesCreator, WrapCreator

    registry, creators = trivet.get_plugin_registry(), [WrapCreator(), PlanesCreator()]
    assert all(registry.register_creator(each, "") for each in creators)
    assert registry.get_creator("Wrap", "1") is creators[0]
    yield creators[0]
    assert all(registry.deregister_creator(each) for each in creators)
