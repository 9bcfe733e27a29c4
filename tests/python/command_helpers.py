"""Runs the trivet command as a script would, and reads what it writes."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from onnx_helpers import normal, parse

QUICK = ["--iterations=1", "--duration=0", "--warmUp=0"]
BANNER = "&&&& {} TensorRT.trtexec [TensorRT v101600] [b72] # "


def dense(batch="n", seed=0, width=3):
    """A model of y = x @ w, and its w."""
    w = normal(4, width, seed=seed)
    return parse(f"(float[{batch}, 4] x) => (float[{batch}, {width}] y) {{ y = MatMul(x, w) }}", w=w), w


def copies(inputs):
    """A model that copies each input, given as name: (dtype, shape), to an output named "<name> out"."""

    def describe(suffix):
        return [
            onnx.helper.make_tensor_value_info(
                name + suffix, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
            )
            for name, (dtype, shape) in inputs.items()
        ]

    nodes = [onnx.helper.make_node("Identity", [name], [f"{name} out"]) for name in inputs]
    graph = onnx.helper.make_graph(nodes, "copies", describe(""), describe(" out"))
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])


def number_after(label, text):
    return float(re.search(re.escape(label) + r" ?([-+.\de]+)", text)[1])


@dataclass
class Command:
    """The command, run in a folder of its own."""

    program: Path
    folder: Path

    def write(self, name, content):
        is_model = isinstance(content, onnx.ModelProto)
        (self.folder / name).write_bytes(content.SerializeToString() if is_model else bytes(content))

    def read(self, name):
        return (self.folder / name).read_bytes()

    def run(self, *arguments):
        return subprocess.run(
            [self.program, *arguments], cwd=self.folder, capture_output=True, errors="replace", timeout=120
        )

    def passes(self, *arguments):
        """Runs on the CPU, and as briefly as can be, unless the arguments say otherwise."""
        result = self.run(*self._with_defaults(arguments))
        assert result.returncode == 0, result.stderr
        assert result.stdout.splitlines()[-1].startswith(BANNER.format("PASSED"))
        return result

    def fails(self, *arguments):
        """The one error message. A failure must leave the folder as it was."""
        before = self._files()
        result = self.run(*self._with_defaults(arguments))
        assert result.returncode == 1, result.stdout + result.stderr
        assert result.stdout.splitlines()[-1].startswith(BANNER.format("FAILED"))
        assert self._files() == before
        _, message = result.stderr.split("] [E] ")
        return message

    def outputs(self, *arguments):
        self.passes(*arguments, "--exportOutput=outputs.json")
        return {
            tensor["name"]: np.reshape(
                tensor["values"], [int(size) for size in tensor["dimensions"].split("x") if size]
            )
            for tensor in json.loads(self.read("outputs.json"))
        }

    def _with_defaults(self, arguments):
        first = 1 if arguments[:1] in [("refit",), ("strip",), ("tune",), ("check",)] else 0
        return [*arguments[:first], "--device=cpu", *QUICK, *arguments[first:]]

    def _files(self):
        return {file: file.read_bytes() for file in self.folder.rglob("*") if file.is_file()}


def reported_steps(command, engine):
    """The figures that the report gives for each step of a GPU's engine."""
    command.passes(f"--loadEngine={engine}", "--device=cuda", "--report=page.html")
    return json.loads(re.search('id="figures"[^>]*>(.*?)</script>', command.read("page.html").decode())[1])["steps"]
