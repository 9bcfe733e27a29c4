"""The trivet command's flags for precisions, types and calibration."""

import numpy as np
import pytest

import trivet
from command_helpers import copies, dense
from onnx_helpers import normal, parse

SAMPLES = normal(300, 4)
BUILD = ["--onnx=m.onnx", "--shapes=x:2x4", "--skipInference"]


@pytest.fixture
def command(command):
    model = dense()[0]
    model.graph.node[0].name = "dense:0"
    command.write("m.onnx", model)
    np.save(command.folder / "x.npy", SAMPLES)
    return command


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--bf16", {"precision": "bf16"}),
        ("--bf16 --fp16", {"precision": "fp16"}),
        ("--int8", {"precision": "int8"}),
        ("--fp8 --noTF32 --calibData=x.npy", {"precision": ["fp8", "fp32"], "calibration": SAMPLES}),
        ("--best --tensorRanges=x:1.5", {"precision": ["int8", "fp16"], "tensor_ranges": {"x": 1.5}}),
        (
            "--int8 --calibData=x.npy --calibPercentile=90",
            {
                "precision": "int8",
                "calibration": SAMPLES,
                "calibration_percentile": 90,
            },
        ),
        ("--stronglyTyped --noTF32", {"precision": "fp32", "strongly_typed": True}),
        (
            "--int8 --layerPrecisions=dense:0:fp32 --layerOutputTypes=*:fp16 --precisionConstraints=obey",
            {
                "precision": "int8",
                "layer_precisions": {"dense:0": "fp32"},
                "layer_output_types": {"*": np.float16},
                "precision_constraints": "obey",
            },
        ),
        (
            "--inputIOFormats=fp16:chw --outputIOFormats=fp16:hwc8+chw",
            {"input_formats": {"x": "fp16:chw"}, "output_formats": {"y": "float16"}},
        ),
    ],
)
def test_flags_mean_what_the_apis_arguments_do(command, device, flags, options):
    # A portable engine holds its options too, even those that this device has no use for.
    command.passes(*BUILD, f"--device={device}", "--portable", "--timingCacheFile=t", "--saveEngine=a", *flags.split())
    shared = {"device": device, "shapes": {"x": (2, 4)}, "portable": True, "timing_cache": command.folder / "t"}
    trivet.compile(command.read("m.onnx"), **shared, **options).save(command.folder / "b")
    assert command.read("a") == command.read("b")


def test_a_cache_is_written_and_then_read(command):
    flags = [*BUILD, "--int8", "--calib=m.cache"]
    first = command.passes(*flags, "--calibData=x.npy", "--calibMethod=minmax", "--saveEngine=a")
    second = command.passes(*flags, "--saveEngine=b")
    assert "Calibrated on 150 batches, by min-max" in first.stdout
    assert "Read the ranges from m.cache" in second.stdout
    assert first.stderr == second.stderr == ""
    assert command.read("m.cache").startswith(b"TRT-101600-MinMaxCalibration\nx: ")
    assert command.read("a") == command.read("b")
    assert "Scales: calibrated" in command.run("inspect", "a").stdout
    assert "keeps the calibrated scales" in command.passes("refit", "a", "--onnx=m.onnx", "--saveEngine=c").stderr


def test_int8_without_data_can_be_timed_and_is_marked(command, device):
    built = command.passes("--onnx=m.onnx", "--shapes=x:2x4", f"--device={device}", "--int8", "--saveEngine=a")
    assert "Throughput" in built.stdout
    for text in (
        built.stderr,
        command.passes("--loadEngine=a", f"--device={device}").stderr,
        command.run("inspect", "a").stdout,
    ):
        assert "results mean nothing" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--int8 --fp8", "--fp8 cannot be used with --int8"),
        ("--best --fp8", "--best"),
        *((f"--stronglyTyped --{flag}", "--stronglyTyped") for flag in ("fp16", "bf16", "int8", "fp8", "best")),
        ("--stronglyTyped --layerPrecisions=*:fp16", "strongly typed"),
        ("--layerPrecisions=dense", "--layerPrecisions: expected name:value"),
        ("--layerPrecisions=*:fp64", 'but got "fp64"'),
        ("--layerOutputTypes=*:fp16+", "--layerOutputTypes: expected one of"),
        ("--precisionConstraints=must", "none, prefer, obey"),
        ("--inputIOFormats=fp16", "expected type:format"),
        ("--inputIOFormats=fp16:dla_linear", "there is no DLA"),
        ("--outputIOFormats=fp16:chw,fp16:chw", 'has 2 entries, but the model\'s outputs are "y"'),
        ("--maxError=small", "--maxError: expected a number"),
        ("--int8 --calibMethod=mse", "entropy, minmax, percentile"),
        ("--int8 --calibData=x.npy --calibPercentile=0", "percentile is 0"),
        ("--int8 --tensorRanges=z:1", "no such tensor"),
        ("--int8 --calibData=m.onnx --calib=new.cache --saveEngine=a", "not an array"),
        ("--int8 --calibData=x.npy --calib=m.onnx", "not a calibration cache"),
        ("--int8 --calibData=x.npy --calib=a --saveEngine=a", "would destroy the calibration"),
        ("--int8 --calib=absent", "absent: the calibration cache is missing"),
    ],
)
def test_errors(command, flags, message):
    assert message in command.fails(*BUILD, *flags.split())


def test_io_formats_go_by_position(command):
    command.write("m.onnx", copies({"b": ("float32", [2]), "a": ("float32", [2])}))
    formats = ["--inputIOFormats=fp16:chw,fp32:chw", "--outputIOFormats=fp16:chw"]
    command.passes("--onnx=m.onnx", *formats, "--saveEngine=e")
    engine = trivet.load(command.folder / "e")
    assert [port.dtype for port in engine.inputs + engine.outputs] == ["float16", "float32", "float16", "float16"]


@pytest.mark.parametrize(("layout", "lanes"), [("hwc", 5), ("hwc8", 8), ("chw2", 2), ("chw4", 4)])
def test_shapes_and_results_are_the_models_in_any_layout(command, layout, lanes):
    x = normal(2, 5, 3, 4)
    padded = np.pad(x, [(0, 0), (0, -5 % lanes), (0, 0), (0, 0)])
    command.write("x.bin", padded.reshape(2, -1, lanes, 3, 4).transpose(0, 1, 3, 4, 2).tobytes())
    command.write("m.onnx", copies({"x": ("float32", ["n", 5, "h", 4])}))
    build = ["--onnx=m.onnx", f"--inputIOFormats=fp32:{layout}", f"--outputIOFormats=fp32:{layout}", "--saveEngine=e"]
    run = ["--shapes=x:2x5x3x4", "--loadInputs=x:x.bin"]
    np.testing.assert_array_equal(command.outputs(*build, *run)["x out"].astype(x.dtype), x)
    command.passes(*build, "--minShapes=x:1x5x1x4", "--maxShapes=x:3x5x6x4")
    np.testing.assert_array_equal(command.outputs("--loadEngine=e", *run)["x out"].astype(x.dtype), x)
    text = command.passes("--loadEngine=e", *run, "--dumpOptimizationProfile").stdout
    assert "min=1x5x1x4, opt=3x5x6x4" in text and text.count("with dimensions 2x5x3x4") == 2
    assert 'input "x"' in command.fails("--loadEngine=e", "--shapes=x:2x6x3x4")


def test_a_numpy_file_gives_the_shape_beside_another_type(command):
    np.save(command.folder / "x.npy", np.float16(SAMPLES[:3]))
    assert command.outputs("--onnx=m.onnx", "--inputIOFormats=fp16:chw", "--loadInputs=x:x.npy")["y"].shape[0] == 3


def test_an_input_that_is_an_output_too_has_one_format(command):
    command.write("model.onnx", parse("(float[2, 1, 3] x) => (float[2, 1, 3] x, float[2, 1, 3] y) { y = Neg(x) }"))
    both = ["--inputIOFormats=fp16:hwc", "--outputIOFormats=fp16:hwc"]
    for flags in both[:1], both[1:], ["--outputIOFormats=fp16:chw"], ["--inputIOFormats=fp32:hwc"]:
        assert '"x" is both an input and an output' in command.fails("--onnx=model.onnx", *flags)
    x = np.arange(6, dtype=np.float16).reshape(2, 1, 3)
    command.write("x.bin", x.transpose(1, 2, 0).tobytes())
    outputs = command.outputs("--onnx=model.onnx", "--loadInputs=x:x.bin", *both)
    assert (outputs["x"].tolist(), outputs["y"].tolist()) == (x.tolist(), (-x).tolist())
