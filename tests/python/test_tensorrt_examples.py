"""The Python programs in examples/tensorrt, each in a process of its own."""

import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

from onnx_helpers import normal, onnxruntime_outputs, parse


@pytest.fixture
def classify(trt_device, pytestconfig, tmp_path):
    """Runs an example on a small classifier. Gives its text, the classes on each line, and the right ones."""

    def run(example, batch, *arguments):
        model = parse(
            f"""(float[{batch}, 3, 8, 8] image) => (float[{batch}, 10] logits) {{
                a = Conv <pads = [1, 1, 1, 1]> (image, kernel, bias)
                b = Relu (a)
                c = Reshape (b, flat)
                logits = Gemm (c, matrix)
            }}""",
            kernel=normal(16, 3, 3, 3) / 5,
            bias=normal(16) / 5,
            flat=[batch if isinstance(batch, int) else -1, 1024],
            matrix=normal(1024, 10) / 32,
        )
        # The images whose class is clearest, so that no precision changes it.
        images = normal(16, 32, 3, 8, 8)
        logits = np.concatenate([onnxruntime_outputs(model, {"image": each})["logits"] for each in images])
        clearest = np.argsort(-np.diff(np.sort(logits))[:, -1])[:20]
        classes = logits[clearest].argmax(1).tolist()
        assert len(set(classes)) > 2

        files = tmp_path / "model.onnx", tmp_path / "images.npy"
        onnx.save(model, files[0])
        np.save(files[1], images.reshape(-1, 3, 8, 8)[clearest])
        command = [sys.executable, "-m", f"examples.tensorrt.{example}", *files, *arguments]
        result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
        assert "[E]" not in result.stdout
        return result.stdout, [json.loads(each) for each in re.findall(r"classes (.*)", result.stdout)], classes

    return run


def test_a_stripped_engine_is_smaller_and_is_refitted_from_its_model(classify):
    text, answers, classes = classify("strip_weights", "n")
    assert answers == [classes, classes]
    whole, stripped = map(int, re.findall(r"(\d+) bytes", text))
    assert whole - stripped > 0.9 * 1024 * 10 * 4


def test_version_5_calibrates_and_runs_at_other_batches_than_the_model_has(classify, tmp_path):
    _, answers, classes = classify("version5", 32, tmp_path / "cache")
    assert answers == [classes] * 3
    assert re.match(r"TRT-\w+-EntropyCalibration.*\nimage: [0-9a-f]{8}\n", (tmp_path / "cache").read_text(), re.DOTALL)


def test_version_7_has_a_dynamic_batch(classify):
    _, answers, classes = classify("version7", "n")
    assert answers == [classes[:1], classes]
