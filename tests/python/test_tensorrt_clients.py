"""Two real clients of TensorRT, unmodified, through the shim. Each test skips unless its client is installed."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from onnx_helpers import normal, parse


@pytest.fixture
def client(shim, why_no_gpu, tmp_path):
    """Runs Python with `import tensorrt` giving Trivet. The clients may neither install nor download anything."""

    def run(package, *arguments):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
        if why_no_gpu:
            pytest.skip(f"{package} needs a GPU, but {why_no_gpu}")
        settings = tmp_path / "settings" / "Ultralytics"
        settings.mkdir(parents=True, exist_ok=True)
        (settings / "Arial.ttf").touch()  # It fetches a font that is missing, although nothing is drawn.
        paths = [shim, *(Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each)]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "TRIVET_DEVICE": "cuda",
            "POLYGRAPHY_AUTOINSTALL_DEPS": "0",
            "YOLO_AUTOINSTALL": "false",
            "YOLO_OFFLINE": "true",
            "YOLO_CONFIG_DIR": str(settings.parent),
        }
        result = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        text = result.stdout + result.stderr
        assert result.returncode == 0 and "[E]" not in text and "Traceback" not in text, text[-5000:]
        return text

    return run


# The least share of PyTorch's detections that must be found, and the largest error in the raw output.
@pytest.mark.parametrize(
    ("case", "found", "error"), [("fp16", 0.7, 0.1), ("int8", 0.3, 0.5), ("nms", 0.7, None), ("dynamic", 0.7, 0.1)]
)
def test_ultralytics_exports_an_engine_that_predicts_as_pytorch_does(client, tmp_path, case, found, error):
    text = client("ultralytics", Path(__file__).with_name("ultralytics_client.py"), case)
    assert f"building {case.upper() if case in ('fp16', 'int8') else 'FP32'} engine" in text
    assert case != "int8" or "head layers out of INT8" in text
    report = json.loads((tmp_path / "report.json").read_text())
    print(case, report)
    assert report["detections"] >= 20 and report["found"] >= found, report
    assert error is None or max(report["boxes"], report["scores"]) < error, report


def test_polygraphy_compares_with_onnxruntime_and_inspects_the_engine(client, tmp_path):
    model = parse(
        """(float[n, 3, 16, 16] image) => (float[n, 10] odds) {
            [stem] a = Conv (image, kernel)
            b = Relu (a)
            c = GlobalAveragePool (b)
            d = Flatten (c)
            e = Gemm (d, matrix)
            odds = Softmax (e)
        }""",
        kernel=normal(8, 3, 3, 3),
        matrix=normal(8, 10) / 4,
    )
    onnx.save(model, tmp_path / "model.onnx")

    def polygraphy(words):
        program = "import sys; from polygraphy.tools import main; sys.exit(main())"
        return client("polygraphy", "-c", program, *words.split())

    shapes = "--trt-min-shapes image:[1,3,16,16] --trt-opt-shapes image:[2,3,16,16] --trt-max-shapes image:[4,3,16,16]"
    text = polygraphy(f"run model.onnx --trt --onnxrt {shapes} --input-shapes image:[3,3,16,16] --save-engine m.engine")
    assert "PASSED | Output: 'odds'" in text

    text = polygraphy("inspect model m.engine --show layers")
    assert "image [dtype=float32, shape=(-1, 3, 16, 16)]" in text
    assert "max=(4, 3, 16, 16)" in text and "stem" in text
    assert "LayerType.CONVOLUTION" in polygraphy("inspect model model.onnx --display-as trt --show layers attrs")
