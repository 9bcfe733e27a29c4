"""How the command measures, what it reads and exports, and the recipes that scripts for trtexec use."""

import io
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import trivet
from command_helpers import copies, dense, number_after
from onnx_helpers import normal, onnxruntime_outputs, parse, relative_error

ODD_NAMES = ['</script>"*/', "=1+1"]
STAGES = ["Enq", "H2d", "Compute", "D2h"]


def classifier(name="input", batch="n", side=244):
    return parse(
        f"""(float[{batch}, 3, {side}, {side}] {name}) => (float[{batch}, 10] logits) {{
            a = Conv <strides = [4, 4]> ({name}, w) b = Relu (a) c = GlobalAveragePool (b) d = Flatten (c)
            logits = MatMul (d, v) }}""",
        w=normal(16, 3, 4, 4),
        v=normal(16, 10),
    )


def two_products():
    model = parse(
        "(float[2, 8] x) => (float[2, 8] y) { a = MatMul (x, v) y = MatMul (a, w) }",
        v=normal(8, 8),
        w=normal(8, 8, seed=1),
    )
    for node, name in zip(model.graph.node, ODD_NAMES, strict=True):
        node.name = name
    return model


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.fixture
def command(command):
    command.write("m.onnx", dense()[0])
    return command


@pytest.fixture
def on_device(device):
    return f"--device={device}"


@pytest.fixture
def small(command, on_device):
    """The flags that run a classifier on an image, and its answer."""
    model, image = classifier("data", 1, 16), normal(1, 3, 16, 16)
    command.write("m.onnx", model)
    command.write("data.bin", image.data)
    flags = ["--onnx=m.onnx", '--loadInputs="data":data.bin', on_device]
    return flags, onnxruntime_outputs(model, {"data": image})["logits"]


@pytest.mark.parametrize(
    "recipe",
    [
        "",
        "--stronglyTyped",
        "--safe",
        "--useDLACore=1 --fp16 --allowGPUFallback",
        "--streams=3 --useCudaGraph --useSpinWait --warmUp=5",
        "--infStreams=2 --threads --noDataTransfers --iterations=5",
    ],
)
def test_recipes_give_the_models_answer(command, small, recipe):
    flags, logits = small
    assert relative_error(command.outputs(*flags, *recipe.split())["logits"], logits) < 5e-3


def test_recipes_for_dynamic_shapes(command, on_device):
    command.write("m.onnx", classifier())
    assert command.outputs("--onnx=m.onnx", on_device, "--shapes=input:32x3x244x244")["logits"].shape == (32, 10)
    profile = [f"--{end}Shapes=input:{batch}x3x244x244" for end, batch in [("min", 1), ("opt", 16), ("max", 32)]]
    image = normal(5, 3, 244, 244)
    command.write("image.bin", image.data)
    run = ["--shapes=input:5x3x244x244", "--loadInputs=input:image.bin"]
    logits = command.outputs("--onnx=m.onnx", on_device, *profile, *run)["logits"]
    assert relative_error(logits, onnxruntime_outputs(classifier(), {"input": image})["logits"]) < 5e-3


@pytest.mark.parametrize("precision", ["--int8", "--best"])
def test_a_saved_engine_on_several_streams(command, small, on_device, precision):
    built = command.passes("--onnx=m.onnx", on_device, "--saveEngine=g1.trt", precision, "--skipInference")
    assert "Throughput" not in built.stdout
    for streams in 2, 3, 4:
        ran = command.passes("--loadEngine=g1.trt", on_device, f"--streams={streams}", "--iterations=7")
        assert number_after("Timing trace has", ran.stdout) == 7 * streams


def test_refusals_name_the_flag_to_blame(command, on_device):
    assert "--stronglyTyped" in command.fails("--onnx=m.onnx", on_device, "--stronglyTyped", "--int8")
    for dla in "--useDLACore=1", "--layerDeviceTypes=*:DLA":
        assert "--allowGPUFallback" in command.fails("--onnx=m.onnx", on_device, dla, "--saveEngine=e")
        assert command.passes("--onnx=m.onnx", dla, "--allowGPUFallback").stderr.count("DLA") == 1
    assert "DLA" not in command.passes("--onnx=m.onnx", "--useDLACore=-1", "--layerDeviceTypes=*:GPU").stderr


@pytest.mark.parametrize("flag", ["--includeDataTransfers", "--exposeDMA", "--noDataTransfers", "--idleTime=2"])
def test_exported_times_are_in_order_and_are_the_summarys(command, small, flag):
    summary = command.passes(
        *small[0], flag, "--iterations=20", "--exportTimes=trace.json", "--percentile=50,100"
    ).stdout
    trace = json.loads(command.read("trace.json"))
    ends = [f"{end}{stage}Ms" for stage in STAGES for end in ("start", "end")]
    assert [list(query) for query in trace] == [[*ends, "h2dMs", "computeMs", "d2hMs", "latencyMs"]] * 20
    times = {key: np.array([query[key] for query in trace]) for key in trace[0]}
    slack = 2e-3  # CUDA's events resolve about a microsecond.
    assert (np.diff([times[end] for end in ends[2:]], axis=0) > -slack).all()
    assert (times["startComputeMs"][1:] - times["endComputeMs"][:-1] > -slack).all()
    np.testing.assert_allclose(times["latencyMs"], times["h2dMs"] + times["computeMs"] + times["d2hMs"], rtol=1e-4)
    if flag == "--exposeDMA":
        assert (times["startH2dMs"][1:] - times["endD2hMs"][:-1] > -slack).all()
    if flag == "--idleTime=2":
        assert (np.diff(times["startEnqMs"]) >= 2).all()
    assert times["h2dMs"].any() == times["d2hMs"].any() == (flag != "--noDataTransfers")

    line = re.search("GPU Compute Time: min.*", summary)[0]
    assert re.findall(r"percentile\((\d+)%\)", line) == ["50", "100"]
    assert number_after("percentile(50%) =", line) == pytest.approx(sorted(times["computeMs"])[9], rel=1e-4)
    first = number_after("Average on 10 runs - GPU latency:", summary)
    assert first == pytest.approx(times["computeMs"][:10].mean(), rel=1e-4)


def test_trace_reads_the_exported_times(command, small):
    command.passes(*small[0], "--iterations=5", "--exportTimes=trace.json")
    printed = command.run("trace", "trace.json", "--metrics=computeMs", "--no-header").stdout
    exported = [query["computeMs"] for query in json.loads(command.read("trace.json"))]
    assert [float(line) for line in printed.splitlines()] == pytest.approx(exported, rel=1e-5)


def test_a_run_that_waits_is_not_captured(command, device):
    command.write("m.onnx", parse("(float[4] x) => (int64[1, n] y) { y = NonZero (x) }"))
    command.write("x.npy", npy(np.float32([0, 1, 0, 2])))
    flags = ["--onnx=m.onnx", f"--device={device}", "--loadInputs=x:x.npy", "--useCudaGraph", "--streams=2"]
    result = command.passes(*flags, "--dumpOutput", "--iterations=3")
    assert re.search(r"\] y: \(1x2\)\n.*\] 1 3\n", result.stdout)
    assert result.stderr.count("--useCudaGraph has no effect") == (device == "cuda")


@pytest.mark.parametrize(
    "flags", ["--streams=4 --warmUp=1", "--streams=2 --threads --useCudaGraph", "--noDataTransfers --exposeDMA"]
)
def test_the_driver_accepts_every_way_to_measure(command, library, nvrtc, monkeypatch, flags):
    monkeypatch.setenv("TRIVET_CUDA_DRIVER", str(library.path))
    command.write("m.onnx", parse("(float[4] x) => (float[4] y) { y = Relu (x) }"))
    profile = ["--exportProfile=p.json", "--separateProfileRun"]
    result = command.passes("--onnx=m.onnx", "--device=cuda", "--iterations=5", *profile, *flags.split())
    assert "Fake H100" in result.stdout and result.stderr == ""


def test_profiles_and_layers(command, on_device):
    command.write("m.onnx", two_products())
    exports = ["--exportProfile=p.json", "--exportLayerInfo=l.json", "--exportTimes=t.json"]
    result = command.passes("--onnx=m.onnx", on_device, "--iterations=4", "--dumpProfile", "--dumpLayerInfo", *exports)
    assert "Throughput" not in result.stdout and "--separateProfileRun" in result.stderr
    assert not (command.folder / "t.json").exists()
    count, *steps = json.loads(command.read("p.json"))
    names = [step["name"] for step in steps]
    assert count == {"count": 4} and set(ODD_NAMES) <= set(names) and len(set(names)) == len(names)
    assert sum(step["percentage"] for step in steps) == pytest.approx(100, rel=1e-4)
    for step in steps:
        assert list(step) == ["name", "timeMs", "averageMs", "medianMs", "percentage"]
        assert step["timeMs"] == pytest.approx(4 * step["averageMs"], rel=1e-4)
        printed = re.search(rf"(\S+) +\S+ +\S+   {re.escape(step['name'])}\n", result.stdout)[1]
        assert float(printed) == pytest.approx(step["averageMs"], abs=1e-4, rel=1e-4)
    assert json.loads(command.read("l.json")) == {"Layers": names, "Bindings": ["x", "y"]}

    command.passes("--onnx=m.onnx", on_device, "--profilingVerbosity=detailed", "--saveEngine=e", "--buildOnly")
    assert "Throughput" in command.passes("--loadEngine=e", on_device, "--separateProfileRun", *exports).stdout
    assert len(json.loads(command.read("t.json"))) == 1
    layers = json.loads(command.read("l.json"))["Layers"]
    assert [layer["Name"] for layer in layers] == names
    assert {"LayerType", "Inputs", "Outputs", "TacticName", "Metadata"} < set(layers[0])
    assert [layers[0]["Inputs"][0][key] for key in ("Name", "Dimensions")] == ["x", [2, 8]]


NVTX_LISTENER = r"""
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
static int push(const char* name) { return printf("<%s", name); }
static int pop(void) { return puts(">"); }
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t exports) {
  NvtxFunctionTable table;
  unsigned size;
  const NvtxExportTableCallbacks* callbacks = exports(NVTX_ETID_CALLBACKS);
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
  return 1;
}
"""


def test_nvtx_ranges_name_each_step(command, on_device, monkeypatch):
    headers, listener = Path("/usr/local/cuda/include"), command.folder / "listener.so"
    if not (headers / "nvtx3").is_dir():
        pytest.skip("NVTX's headers are not installed")
    compiler = ["gcc", "-shared", "-fPIC", f"-I{headers}", "-xc", "-", "-o", listener]
    subprocess.run(compiler, input=NVTX_LISTENER, text=True, check=True)
    command.write("m.onnx", two_products())
    command.passes("--onnx=m.onnx", on_device, "--saveEngine=e", "--exportLayerInfo=l.json")
    names = [step["name"] for step in trivet.inspect(command.folder / "e")["steps"]]
    monkeypatch.setenv("NVTX_INJECTION64_PATH", str(listener))
    ranges = re.findall("^<(.*)>$", command.passes("--loadEngine=e", on_device, "--iterations=3").stdout, re.MULTILINE)
    assert ranges[-3 * len(names) :] == 3 * names


@pytest.mark.parametrize("layout", [np.float32, np.float64, ">f4", "fortran"])
def test_a_numpy_file_gives_the_values_and_the_shape(command, layout):
    x = normal(8, 4)  # As long as the header, so the file is twice the tensor's size.
    command.write("x.npy", npy(np.asfortranarray(x) if layout == "fortran" else x.astype(layout)))
    np.testing.assert_allclose(command.outputs("--onnx=m.onnx", "--loadInputs=x:x.npy")["y"], x @ dense()[1], atol=1e-5)


def test_an_archive_gives_each_input_its_array(command):
    arrays = {"a/b:0": np.int64([2**62 + 1, -1]), "mask": np.int64([1, 0, 1])}
    command.write("m.onnx", copies({"a/b:0": ("int64", [2]), "mask": ("bool", [1, 3])}))
    np.savez_compressed(command.folder / "in.npz", **arrays)
    outputs = command.outputs("--onnx=m.onnx", "--loadInputs=*:in.npz", "--dumpRawBindingsToFile")
    assert [each.tolist() for each in outputs.values()] == [[2**62 + 1, -1], [[1, 0, 1]]]
    assert command.read("a_b_0.input.2.int64.raw") == command.read("a_b_0_out.output.2.int64.raw")
    assert command.read("a_b_0.input.2.int64.raw") == arrays["a/b:0"].tobytes()
    np.savez(command.folder / "in.npz", mask=arrays["mask"])
    assert 'no array for input "a/b:0", but only: "mask"' in command.fails("--onnx=m.onnx", "--loadInputs=*:in.npz")


@pytest.mark.parametrize(
    ("dtype", "content", "says"),
    [
        ("float32", npy(normal(3, 2)), 'shape 3x2, but input "x" is 2x3'),
        ("float32", npy(normal(2, 3))[:-1], "damaged"),
        ("float32", npy(np.full((2, 3), "a")), "not numbers"),
        ("float16", npy(np.full((2, 3), 1e6)), "cannot be converted"),
        ("int32", npy(np.full((2, 3), 0.5)), "cannot be converted"),
        ("uint8", npy(np.full((2, 3), 256)), "cannot be converted"),
    ],
    ids=range(6),
)
def test_a_numpy_file_that_does_not_fit(command, dtype, content, says):
    command.write("m.onnx", copies({"x": (dtype, [2, 3])}))
    command.write("x.npy", content)
    message = command.fails("--onnx=m.onnx", "--loadInputs=x:x.npy")
    assert "x.npy" in message and says in message


def test_indices_out_of_range_are_found_on_each_device(command, on_device):
    command.write("m.onnx", parse("(int64[50] ids) => (float[50,3] y) { y = Gather(table, ids) }", table=normal(2, 3)))
    assert "zeros and ones" in command.passes("--onnx=m.onnx", on_device, "--streams=2").stderr
    command.write("ids.npy", npy(np.arange(50)))
    assert "cannot run on these inputs" in command.fails("--onnx=m.onnx", on_device, "--loadInputs=ids:ids.npy")


def test_a_failure_on_one_thread_ends_an_endless_run(command):
    model = parse("(float[4] x) => (float[4] y) { i = Cast <to = 7> (x) y = Gather (x, i) }")
    command.write("m.onnx", model)
    command.write("x.npy", npy(np.float32([9] * 4)))
    message = command.fails("--onnx=m.onnx", "--loadInputs=x:x.npy", "--streams=3", "--threads", "--duration=-1")
    assert "cannot run on these inputs" in message


def tuning_table(text):
    rows = re.findall(r"\] (\w+) +(\d+) +(\d+) +([.\d]+) +([.\d]+) *(.*)", text)
    return {(name, int(batch), int(streams)): (float(rate), note) for name, batch, streams, _, rate, note in rows}


def test_tune_saves_the_fastest_that_is_calibrated(command, device):
    lists = ["--batches=8,1", "--streamCounts=1,2"]
    result = command.passes("tune", "m.onnx", f"--device={device}", "--latency=10s", *lists, "--saveEngine=e")
    table = tuning_table(result.stdout)
    precisions = ["fp32", "int8"] if device == "cpu" else ["tf32", "fp16", "int8"]
    assert list(table) == [(name, batch, streams) for name in precisions for batch in (1, 8) for streams in (1, 2)]
    calibrated = {key: rate for key, (rate, note) in table.items() if note != "not calibrated"}
    (best,) = [key for key, (_, note) in table.items() if note == "best"]
    assert calibrated[best] == max(calibrated.values())
    assert trivet.load(command.folder / "e").inputs[0].shape == (best[1], 4)
    flags = re.search("Best: .* from (.*)", result.stdout)[1].split()
    assert command.outputs("--onnx=m.onnx", *flags)["y"].shape == (best[1], 3)


def test_tune_keeps_to_the_batch_of_an_input_file(command):
    command.write("x.npy", npy(normal(3, 4)))
    result = command.passes("tune", "m.onnx", "--precisions=fp32", "--streamCounts=1", "--loadInputs=x:x.npy")
    assert list(tuning_table(result.stdout)) == [("fp32", 3, 1)]


def test_tune_refuses_new_weights(command):
    assert "--refitFromOnnx" in command.fails("tune", "m.onnx", "--refitFromOnnx=m.onnx")


def test_tune_stops_at_the_limit(command):
    message = command.fails("tune", "m.onnx", "--latency=0.001us", "--saveEngine=e")
    assert re.match(r"Nothing meets the limit of 1e-06 ms.* --shapes=x:1x4 --streams=1", message)
    command.write("m.onnx", dense(batch=5)[0])
    result = command.passes("tune", "m.onnx", "--precisions=fp32", "--streamCounts=1")
    assert list(tuning_table(result.stdout)) == [("fp32", 5, 1)] and "Only one batch size" in result.stderr


def test_rare_flags(command):
    stripped = ["--weightless", "--hardwareCompatibilityLevel=ampere+", "--saveEngine=e", "--buildOnly"]
    cacheless = ["--timingCacheFile=t", "--noBuilderCache"]
    built = command.passes("--onnx=m.onnx", "--maxBatch=6", "--dumpOptimizationProfile", *stripped, *cacheless)
    assert "Model input x (profile 0): min=1x4, opt=6x4, max=6x4" in built.stdout
    assert trivet.inspect(command.folder / "e")["portable"] and not (command.folder / "t").exists()
    assert "stripped" in command.fails("--loadEngine=e")
    assert command.outputs("--loadEngine=e", "--refitFromOnnx=m.onnx", "--batch=2")["y"].shape == (2, 3)
    assert "engine format" in command.passes("--loadEngine=e", "--getPlanVersionOnly").stdout
    assert "ONNX" in command.fails("--loadEngine=m.onnx", "--getPlanVersionOnly")
    timed = command.passes("--onnx=m.onnx", "--timeRefit", "--timeDeserialize").stdout
    assert "Engine refitted" in timed and "in 20 iterations" in timed
    command.write("m.onnx", parse("(float[4] x) => (int64[1, n] y) { y = NonZero (x) }"))
    assert "NonZero" in command.fails("--onnx=m.onnx", "--restricted")


def test_ignored_flags_change_nothing_and_refused_ones_say_why(command):
    ignored, refused = command.run("--help").stdout.partition("Accepted and ignored")[2].split("Refused")
    values = {"memPoolSize": "workspace:2G,dlaSRAM:1MiB", "allocationStrategy": "runtime", "sparsity": "enable"}
    values |= {"useRuntime": "lean", "runtimePlatform": "SameAsBuild"}
    hints = [f"--{name}={values.get(name, 1)}" for name in re.findall(r"--(\w+)", ignored)]
    command.passes("--onnx=m.onnx", "--saveEngine=plain")
    assert (
        command.passes("--onnx=m.onnx", "--saveEngine=hinted", *hints).stdout.count(" is ignored: ") == len(hints) > 0
    )
    assert command.read("hinted") == command.read("plain")
    for flag in re.findall(r"--\w+", refused):
        assert re.match(rf"{flag} is not supported: \w+", command.fails("--onnx=m.onnx", flag))
