"""`python -m trivet.serve`, through NVIDIA's client and through plain HTTP."""

import gzip
import json
import resource
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import trivet
from onnx_helpers import compile_exact, normal, parse
from serve_helpers import LINEAR, W, read, request_for, serving, wait_until

for package in "starlette", "uvicorn", "prometheus_client":
    pytest.importorskip(package)

INFER = "/v2/models/linear/infer"
JSON_LENGTH = "Inference-Header-Content-Length"
X = normal(2, 4)
# ONNX's name and the protocol's for each type
TYPES = {"bool": "BOOL", "float16": "FP16", "float": "FP32", "double": "FP64"} | {
    f"{kind}{bits}": f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
ODD_NAME = 'моя "модель" {1.5}\\n'


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    onnx.save(LINEAR, folder / "linear.onnx")
    ports = [", ".join(f"{name}[n] {side}_{name}" for name in TYPES) for side in ("x", "y")]
    nodes = "  ".join(f"y_{name} = Identity (x_{name})" for name in TYPES)
    onnx.save(parse(f"({ports[0]}) => ({ports[1]}) {{ {nodes} }}"), folder / "types.onnx")
    onnx.save(parse("(bfloat16 x) => (bfloat16 y) { y = Neg (x) }"), folder / "scalar.onnx")
    onnx.save(
        parse("(int8[n] i) => (float[n, 3] y) { j = Cast <to = 7> (i) y = Gather (w, j) }", w=W), folder / "table.onnx"
    )
    onnx.save(parse("(int64[2] x) => (float[a, b] y) { y = ConstantOfShape (x) }"), folder / "fill.onnx")
    return folder


@pytest.fixture(scope="module")
def server(files, device):
    engine = files / f"{ODD_NAME}.engine"
    compile_exact(LINEAR, device, shapes={"x": ((1, 4), (2, 4), (4, 4))}).save(engine)
    with serving(*files.glob("*.onnx"), engine, f"--device={device}", "--precision=fp32", "--max-body=1") as endpoint:
        yield endpoint


@pytest.fixture
def triton():
    return pytest.importorskip("tritonclient.http")


@pytest.fixture
def client(triton, server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=8) as connected:
        yield connected


def triton_input(triton, name, datatype, array, binary=True):
    return triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary)


def test_health_and_metadata(client, device):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready(ODD_NAME) and client.is_model_ready("linear", "1")
    assert not client.is_model_ready("other") and not client.is_model_ready("linear", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert {each["name"] for each in client.get_model_repository_index()} == {
        "linear",
        "types",
        "scalar",
        "table",
        "fill",
        ODD_NAME,
    }
    metadata = client.get_model_metadata(ODD_NAME)
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
    assert metadata["device"].startswith("CPU" if device == "cpu" else "GPU 0")
    assert metadata["max_batch"] == 4
    assert client.get_model_config("linear")["output"][1] == {"name": "top", "data_type": "TYPE_INT64", "dims": [-1, 1]}


@pytest.mark.parametrize("binary_in", [False, True])
@pytest.mark.parametrize("binary_out", [False, True])
@pytest.mark.parametrize("count", [0, 4])
def test_every_type_comes_back_exactly(triton, client, binary_in, binary_out, count):
    def extremes(dtype):
        if dtype.kind == "f":
            return [np.finfo(dtype).max, np.finfo(dtype).smallest_normal, -np.inf, np.nan]
        return [True, False] * 2 if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]

    dtypes = {name: np.dtype("float32" if name == "float" else name) for name in TYPES}
    arrays = {name: np.array(extremes(dtype), dtype)[:count] for name, dtype in dtypes.items()}
    inputs = [triton_input(triton, f"x_{name}", TYPES[name], arrays[name], binary_in) for name in reversed(TYPES)]
    outputs = [triton.InferRequestedOutput(f"y_{name}", binary_out) for name in TYPES]
    result = client.infer("types", inputs, outputs=outputs)
    for name, array in arrays.items():
        assert result.get_output(f"y_{name}")["datatype"] == TYPES[name]
        assert ("data" in result.get_output(f"y_{name}")) != binary_out
        np.testing.assert_array_equal(result.as_numpy(f"y_{name}"), array)


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_requests_at_once_get_their_own_answers(triton, client, compression):
    arrays = [normal(1 + seed % 3, 4, seed=seed) for seed in range(8)]
    options = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    pending = [
        client.async_infer(ODD_NAME, [triton_input(triton, "x", "FP32", x)], request_id=f"é{index}", **options)
        for index, x in enumerate(arrays)
    ]
    for index, x in enumerate(arrays):
        result = pending[index].get_result()
        assert result.get_response()["id"] == f"é{index}"
        np.testing.assert_allclose(result.as_numpy("y"), x @ W, rtol=1e-5, atol=1e-6)
        np.testing.assert_array_equal(result.as_numpy("top").ravel(), (x @ W).argmax(1))


def test_the_client_hears_why_it_is_refused(triton, client):
    with pytest.raises(
        triton.InferenceServerException, match=r"\[400\] input \"x\" has shape \[5, 4\], which is outside"
    ):
        client.infer(ODD_NAME, [triton_input(triton, "x", "FP32", normal(5, 4))])
    with pytest.raises(triton.InferenceServerException, match=r"\[413\]"):
        client.infer("linear", [triton_input(triton, "x", "FP32", normal(1 << 19, 4))])
    with pytest.raises(triton.InferenceServerException, match="only the models that were named"):
        client.load_model("other")
    assert client.infer("linear", [triton_input(triton, "x", "FP32", normal(1 << 15, 4))]).as_numpy("y").shape == (
        1 << 15,
        3,
    )


def test_nested_data_chosen_outputs_and_a_scalar(server):
    status, answer = server.ask(INFER, request_for(X, data=X.tolist()) | {"outputs": [{"name": "top"}]})
    assert status == 200
    assert answer["outputs"] == [
        {"name": "top", "datatype": "INT64", "shape": [2, 1], "data": (X @ W).argmax(1).tolist()}
    ]
    scalar = request_for(np.array(1.5), datatype="BF16")
    assert server.ask("/v2/models/scalar/versions/1/infer", scalar)[1]["outputs"][0]["data"] == [-1.5]
    body = server.ask("/v2/models/scalar/infer", scalar | {"parameters": {"binary_data_output": True}})[1]
    assert body.endswith(np.array(-1.5, ml_dtypes.bfloat16).tobytes())


def binary(size, payload):
    text = json.dumps(request_for(X, data=None, parameters={"binary_data_size": size})).encode()
    return text + bytes(payload), {JSON_LENGTH: len(text)}


def indices(*data):
    return {"inputs": [{"name": "i", "datatype": "INT8", "shape": [len(data)], "data": data}]}


def fill(*shape):
    return request_for(np.array(shape), datatype="INT64") | {"parameters": {"binary_data_output": True}}


REFUSED = [
    (INFER, request_for(X, name="z"), None, 400, "has no input 'z'; it has ['x']"),
    (INFER, request_for(X, datatype="FP16"), None, 400, "input 'x' has the datatype FP16, but the model takes FP32"),
    (INFER, request_for(X, shape=[4, 2]), None, 400, "input 'x' has the shape [4, 2], but the model takes [-1, 4]"),
    (INFER, request_for(X, shape=[-2, 4]), None, 400, "which no tensor can have"),
    (INFER, request_for(X, shape=[10**30, 4]), None, 400, "which no tensor can have"),
    (INFER, request_for(X, shape=[10**12, 4]), None, 400, "has 8 elements"),
    (INFER, request_for(X, data=X.T.tolist()), None, 400, "nested, but not in the shape [2, 4]"),
    (INFER, request_for(X, data=["1"] * 8), None, 400, "input 'x' holds '1'"),
    (INFER, request_for(X, data=[None] * 8), None, 400, "input 'x' holds None"),
    (INFER, request_for(X, data=[1e39] * 8), None, 400, "outside the range of the datatype FP32"),
    (INFER, request_for(X, data=[10**400] * 8), None, 400, "outside the range of the datatype FP32"),
    (INFER, request_for(X, data=None), None, 400, "input 'x' needs \"data\""),
    (INFER, request_for(X, parameters={"shared_memory_region": "r"}), None, 400, "does not support"),
    (INFER, {"inputs": request_for(X)["inputs"] * 2}, None, 400, "input 'x' is listed twice"),
    (INFER, {"inputs": []}, None, 400, "input 'x' is missing"),
    (INFER, {"inputs": [3]}, None, 400, "each input must be an object"),
    (INFER, request_for(X) | {"outputs": [{"name": "q"}]}, None, 400, "has no output 'q'"),
    (INFER, request_for(X) | {"id": 7}, None, 400, '"id" of the request must be a string'),
    (INFER, b"", None, 400, "not JSON"),
    (INFER, b"\xff\xfe\xfd", None, 400, "not JSON"),
    (INFER, b"[" * 100_000, None, 400, "not JSON"),
    (INFER, *binary(16, 16), 400, "binary_data_size of 16, but FP32 of shape [2, 4] takes 32"),
    (INFER, *binary(32, 31), 400, "only 31 left"),
    (INFER, *binary(32, 33), 400, "1 bytes more"),
    (INFER, b"{}", {JSON_LENGTH: "3"}, 400, "the body has 2 bytes"),
    (INFER, b"{}", {JSON_LENGTH: "-1"}, 400, "must be a number of bytes"),
    (INFER, b"{}", {"Content-Encoding": "gzip"}, 400, "not gzip data"),
    (INFER, gzip.compress(b"{}")[:-3], {"Content-Encoding": "gzip"}, 400, "not one whole gzip stream"),
    (INFER, b"{}", {"Content-Encoding": "br"}, 415, "must be gzip, deflate or none"),
    (INFER, gzip.compress(bytes(2 << 20)), {"Content-Encoding": "gzip"}, 413, "limit of 1048576 bytes"),
    (INFER, [bytes(1 << 19)] * 3, None, 413, "limit of 1048576 bytes"),
    (INFER, bytes(16 << 20), {"Connection": "close"}, 413, "limit of 1048576 bytes"),
    ("/v2/models/table/infer", indices(1.5), None, 400, "holds 1.5, which is not of the datatype INT8"),
    ("/v2/models/table/infer", indices(128), None, 400, "outside the range of the datatype INT8"),
    ("/v2/models/table/infer", indices(1, 4), None, 400, "the model cannot run on these inputs"),
    (
        "/v2/models/scalar/infer",
        request_for(np.array(3.4e38), datatype="BF16"),
        None,
        400,
        "range of the datatype BF16",
    ),
    ("/v2/models/fill/infer", fill(2**30, 2**30), None, 413, "too large for any memory"),
    ("/v2/models/other/infer", b"{}", None, 404, "there is no model 'other'"),
    ("/v2/nothing", None, None, 404, "GET /v2/nothing"),
    (INFER, None, None, 405, "GET"),
]


@pytest.mark.parametrize(("path", "body", "headers", "status", "message"), REFUSED, ids=[case[-1] for case in REFUSED])
def test_a_bad_request_is_told_what_is_wrong(server, path, body, headers, status, message):
    got, answer = server.ask(path, body, headers)
    assert message in answer["error"]
    assert got == status
    assert server.infer(X) == 200


def test_metrics(server):
    names = [f'trivet_requests_total{{code="{code}",model="linear"}}' for code in (200, 400)]
    names += ['trivet_runs_total{model="linear"}', 'trivet_request_seconds_count{model="linear"}']
    assert server.infer(X.T) == 400 and server.infer(X) == 200
    before = list(map(server.metric, names))
    assert server.infer(X.T) == 400 and server.infer(X) == 200
    assert list(map(server.metric, names)) == [count + 1 for count in before]
    assert server.metric("trivet_buffered_bytes") == 0


def test_a_models_name_stays_text_in_the_metrics(server):
    from prometheus_client.parser import text_string_to_metric_families

    families = text_string_to_metric_families(server.ask("/metrics")[1].decode())
    assert ODD_NAME in {sample.labels.get("model") for family in families for sample in family.samples}


def start_request(connection, length):
    connection.putrequest("POST", INFER)
    connection.putheader("Content-Length", length)
    connection.endheaders()


def test_limits_shed_requests_and_sigterm_finishes_the_rest(files):
    def under_way(count):
        wait_until(lambda: server.metric('trivet_requests_under_way{model="linear"}') == count)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) == 0

    body = json.dumps(request_for(X)).encode()
    flags = "--device=cpu,cpu", "--max-queue=2", "--max-buffered=1", "--timeout=1"
    with serving(files / "linear.onnx", *flags) as server, server.connect() as first, server.connect() as second:
        start_request(first, 1 << 20)
        under_way(1)
        assert "bytes for requests are in use" in server.ask(INFER, body)[1]["error"]
        assert read(first)[0] == 408
        assert server.infer(X) == 200

        for connection in first, second:
            start_request(connection, len(body))
        under_way(2)
        assert server.infer(X) == 503
        assert server.ask("/v2/health/ready")[0] == 200
        second.close()
        under_way(1)
        assert server.infer(X) == 200

        server.process.terminate()
        wait_until(lambda: not is_listening())
        first.send(body)
        assert read(first)[0] == 200
        assert server.process.wait(30) == 0


def test_the_server_outlives_a_lack_of_memory_and_drops_a_client_that_does_not_read(files):
    path, flags = "/v2/models/fill/infer", ("--device=cpu", "--timeout=0.5", "--max-body=1e30")
    with serving(files / "fill.onnx", *flags) as server, server.connect() as idle:
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (2**40, 2**40))  # In case the system overcommits
        body = gzip.compress(json.dumps(fill(2**20, 2**20)).encode())
        status, answer = server.ask(path, body, {"Content-Encoding": "gzip"})
        assert (status, answer["error"][:13]) == (503, "out of memory")

        idle.request("POST", path, json.dumps(fill(4096, 2048)))
        unread = idle.getresponse()
        assert unread.status == 200
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_requests_from_many_connections_share_a_run(files):
    flags = "--device=cpu", "--max-batch=16", "--max-delay=600"
    with serving(files / "linear.onnx", *flags) as server, ThreadPoolExecutor(8) as threads:
        assert set(threads.map(server.infer, [normal(2, 4, seed=seed) for seed in range(8)])) == {200}
        assert server.metric('trivet_runs_total{model="linear"}') == 1


def test_what_cannot_be_served_is_one_line(files, server):
    def complaint(*arguments):
        result = subprocess.run(
            [sys.executable, "-m", "trivet.serve", *arguments], capture_output=True, text=True, timeout=60
        )
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        return result.stderr

    assert "would both be named 'linear'" in complaint(files / "linear.onnx", "linear.engine")
    assert "missing.engine" in complaint("missing.engine", "--port=0")
    assert f"cannot listen on 127.0.0.1, port {server.port}" in complaint(
        files / "linear.onnx", f"--port={server.port}"
    )


def test_a_type_that_the_protocol_lacks_is_refused_at_the_start():
    from trivet.serve import create_app

    model = compile_exact(parse("(float[2] x) => (float8e4m3fn[2] y) { y = Cast <to = 17> (x) }", opset=19), "cpu")
    with pytest.raises(trivet.Error, match="'y' is float8_e4m3fn, for which the protocol has no type"):
        create_app({"narrow": trivet.Pool(model)})
