"""Starts the server, and talks to it without a client library."""

import contextlib
import http.client
import json
import re
import subprocess
import sys
import time

import numpy as np

from onnx_helpers import normal, parse

W = normal(4, 3)
LINEAR = parse(
    "(float[n, 4] x) => (float[n, 3] y, int64[n, 1] top) { y = MatMul (x, w)  top = ArgMax <axis = 1> (y) }", w=W
)


class Endpoint:
    def __init__(self, port, process=None):
        self.port, self.process = port, process

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def ask(self, path, body=None, headers=None):
        """The status, and the body's JSON or else its bytes."""
        with self.connect() as connection:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            return read(connection)

    def infer(self, x, model="linear"):
        """The status, after checking the answer if there is one."""
        status, answer = self.ask(f"/v2/models/{model}/infer", request_for(x))
        if status == 200:
            np.testing.assert_allclose(answer["outputs"][0]["data"], (x @ W).ravel(), rtol=1e-2, atol=1e-2)
        return status

    def metric(self, name):
        return float(re.search(rf"^{re.escape(name)} (\S+)$", self.ask("/metrics")[1].decode(), re.MULTILINE)[1])


def read(connection):
    response = connection.getresponse()
    body = response.read()
    return response.status, json.loads(body) if response.getheader("Content-Type") == "application/json" else body


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def request_for(x, **changes):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist(), **changes}]}


@contextlib.contextmanager
def serving(*arguments):
    command = [sys.executable, "-m", "trivet.serve", *arguments, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stdout if line.startswith("Serving"))
            yield Endpoint(int(re.fullmatch(r"Serving .* on http://127\.0\.0\.1:(\d+)\n", line)[1]), process)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
