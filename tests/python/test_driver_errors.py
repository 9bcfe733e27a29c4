"""What the caller's own use of CUDA, a fault on the GPU, or an old library does to Trivet. No GPU is needed."""

import asyncio
import gc
import json
import re
import shutil

import pytest
import xxhash

import trivet
from fake_driver import FakeDriver, installed
from onnx_helpers import normal, parse
from serve_helpers import request_for
from test_fake_driver import build, error_of

X = {"x": normal(2, 4)}
ILLEGAL_ADDRESS, ILLEGAL_INSTRUCTION, LAUNCH_FAILED = 700, 715, 719


@pytest.fixture(scope="module")
def file(library, tmp_path_factory):
    file = tmp_path_factory.mktemp("errors") / "engine"
    with installed(library):
        build(parse("(float[2, 4] x) => (float[2, 4] y) { y = Mul (x, w) }", w=normal(4))).save(file)
    return file


def addresses_on(driver):
    return {name: driver.allocate(64) for name in "xy"}


def test_releasing_an_engine_waits_for_its_kernels_and_spoils_no_capture(file, driver):
    with driver.context():
        engine, addresses = trivet.load(file), addresses_on(driver)
        for _ in range(2):
            engine.enqueue(addresses)
        with driver.capture():
            assert driver.is_busy()
            del engine
            assert (driver.faults(), driver.is_busy()) == ("", False)
            assert driver.live_objects() == 4  # The caller's context, stream and two tensors


def test_a_first_run_in_a_capture_is_refused_before_it_allocates(file, driver):
    with driver.context():
        engine, addresses = trivet.load(file), addresses_on(driver)
        with driver.capture() as stream:
            assert "Run once at these shapes first" in error_of(lambda: engine.enqueue(addresses, stream=stream))
        engine.enqueue(addresses)
        engine = None


@pytest.mark.parametrize("code", [ILLEGAL_ADDRESS, ILLEGAL_INSTRUCTION, LAUNCH_FAILED])
def test_a_kernels_fault_is_named_by_every_later_error(file, driver, code):
    engine = trivet.load(file)
    engine.run(X)
    driver.set(fatal_error=code)
    first = error_of(lambda: engine.run(X))
    assert first.startswith("the GPU is lost to this process") and f"failed with {code}" in first
    assert first in error_of(lambda: trivet.load(file))
    driver.set(fatal_error=0)
    assert error_of(lambda: engine.run(X)) == first


def ask(app, path, body=None):
    """The status of a request that goes straight to the application."""
    sent = []

    async def receive():
        return {"type": "http.request", "body": json.dumps(body).encode()}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "http_version": "1.1", "method": "POST" if body else "GET", "path": path, "headers": []}
    asyncio.run(app(scope | {"query_string": b""}, receive, send))
    return sent[0]["status"]


@pytest.mark.parametrize(("code", "health"), [(ILLEGAL_ADDRESS, 503), (999, 200)])
def test_the_server_is_unhealthy_only_after_a_fatal_error(file, driver, code, health):
    create_app = pytest.importorskip("trivet.serve").create_app
    with trivet.Pool(trivet.load(file), contexts=1) as pool:
        app = create_app({"m": pool})
        paths = "/v2/health/live", "/v2/health/ready", "/v2/models/m/ready"
        assert ask(app, "/v2/models/m/infer", request_for(X["x"])) == 200
        assert [ask(app, path) for path in paths] == [200] * 3
        driver.set(fatal_error=code)
        assert ask(app, "/v2/models/m/infer", request_for(X["x"])) == 500
        assert [ask(app, path) for path in paths] == [health] * 3
    del app, pool
    gc.collect()


def test_the_server_is_unhealthy_once_its_context_has_ended(file, driver):
    create_app = pytest.importorskip("trivet.serve").create_app
    with trivet.Pool(trivet.load(file), contexts=1) as pool:
        app = create_app({"m": pool})
        assert ask(app, "/v2/models/m/infer", request_for(X["x"])) == 200
        driver.set(context_has_ended=1)
        assert ask(app, "/v2/models/m/infer", request_for(X["x"])) == 500
        assert ask(app, "/v2/health/live") == 503
    del app, pool
    gc.collect()
    assert not driver.faults()
    driver.reset()  # What the context held has gone with it.


def test_a_device_opens_again_after_the_caller_ends_the_context(file, driver):
    with driver.context():
        old = trivet.load(file)
        left = driver.live_objects()
        driver.set(context_has_ended=1)
        assert "the CUDA context has ended" in error_of(lambda: old.run(X))
        assert trivet.load(file).run(X)["y"].shape == (2, 4)
        assert "the CUDA context has ended" in error_of(lambda: old.run(X))
        old = None
        assert driver.live_objects() == left
    assert not driver.faults()
    driver.reset()  # What the old context held has gone with it.


@pytest.mark.parametrize(
    ("code", "version", "message"),
    [
        (222, 12040, "load a kernel of CUDA 12.8 with a driver for CUDA 12.4; update the driver"),
        (222, 12080, "CUDA failed to load a kernel ("),
        (999, 12040, "CUDA failed to load a kernel ("),
        (2, 12040, "out of GPU memory"),
    ],
)
def test_only_an_older_driver_that_refuses_the_code_is_blamed(file, driver, tmp_path, code, version, message):
    # The engine is made to say that it is of CUDA 12.8, which follows the GPU's name and three other numbers.
    data = bytearray(file.read_bytes())
    at = re.search(rb"Fake H100(?:[\x80-\xff]*[\x00-\x7f]){3}", data).end()
    data[at : at + 3] = 2 * 12080 & 127 | 128, 2 * 12080 >> 7 & 127 | 128, 2 * 12080 >> 14
    end = 40 + int.from_bytes(data[24:32], "little")
    data[16:24] = xxhash.xxh3_64_intdigest(data[24:end]).to_bytes(8, "little")
    (tmp_path / "engine").write_bytes(data)
    driver.set(version=version, module_load_result=code)
    assert message in error_of(lambda: trivet.load(tmp_path / "engine"))


def test_a_lack_of_a_few_bytes_is_given_in_bytes(file, driver):
    driver.set(memory=100)
    assert "out of GPU memory: 512 B more are needed" in error_of(lambda: trivet.load(file))


def posing_nvrtc(library, folder, version):
    file = folder / "lib64/libnvrtc.so.12"
    file.parent.mkdir(parents=True)
    FakeDriver(shutil.copy(library.path, file)).set(nvrtc_version=version)
    return file


def test_an_nvrtc_before_12_4_is_refused_by_name_and_passed_over_in_a_search(driver, tmp_path, monkeypatch):
    def error():
        model = parse("(float[2] x) => (float[2] y) { y = Neg (x) }").SerializeToString()
        return error_of(lambda: trivet.compile(model, target="sm_90"))

    driver.set(version=12080)
    monkeypatch.setenv("TRIVET_NVRTC", str(posing_nvrtc(driver, tmp_path / "old", 12030)))
    assert "which is NVRTC 12.3. Set it to one of 12.4 or later" in error()

    monkeypatch.delenv("TRIVET_NVRTC")
    posing_nvrtc(driver, tmp_path / "new", 12040)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "old"))
    monkeypatch.setenv("CUDA_PATH", str(tmp_path / "new"))
    new = FakeDriver(tmp_path / "new/lib64/libnvrtc.so.12")
    if not error():
        pytest.skip("a real NVRTC 12 is on the loader's path")
    assert "lacks nvrtcGetNumSupportedArchs" in error()
    assert new.calls("nvrtcVersion") > 0
