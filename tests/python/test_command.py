"""What each flag of the trivet command does."""

import contextlib
import json
import os
import pty
import re
import subprocess

import numpy as np
import pytest

import trivet
from command_helpers import BANNER, QUICK, copies, dense, number_after
from onnx_helpers import normal, parse

PROFILE = ["--minShapes=x:2x4", "--optShapes=x:3x4", "--maxShapes=x:5x4"]


@pytest.fixture
def command(command):
    command.write("m.onnx", dense()[0])
    return command


@pytest.mark.parametrize("arguments", [[], ["--help"], ["-h"], ["refit", "--help"]])
def test_help_lists_the_flags_that_the_docs_describe(command, pytestconfig, arguments):
    result = command.run(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    documented = (pytestconfig.rootpath / "docs/cli.md").read_text().partition("## Flags")[2]
    assert set(re.findall(r"--\w+", result.stdout)) == set(re.findall(r"--\w+", documented))


def test_version(command):
    assert command.run("--version").stdout == f"Trivet {trivet.trivet_version}\n"


def test_output_reads_as_trtexecs(command, device):
    result = command.passes("--onnx=m.onnx", "--shapes=x:2x4", f"--device={device}", "--iterations=20")
    first, *lines, last = result.stdout.splitlines()
    assert first == BANNER.format("RUNNING") + " ".join(map(str, result.args))
    assert last == first.replace("RUNNING", "PASSED")
    assert result.stderr == ""
    assert all(re.match(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] ", line) for line in lines)

    statistics = "min = X ms, max = X ms, mean = X ms, median = X ms, "
    statistics += "percentile(90%) = X ms, percentile(95%) = X ms, percentile(99%) = X ms"
    timed = ["Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"]
    summary = [
        "=== Performance summary ===",
        "Throughput: X qps",
        *(f"{title}: {statistics}" for title in timed),
        "Total Host Walltime: X s",
        "Total GPU Compute Time: X s",
        f"End-to-End Time: {statistics}",
    ]
    shown = [re.sub(r"(?<= )\d[-+.\de]*(?= )", "X", line.partition("[I] ")[2]) for line in lines]
    assert shown[-len(summary) :] == summary
    assert {"Engine built in X sec.", "Created engine with size: X MiB", "Activation memory: X MiB"} <= set(shown)

    rows = np.array([re.findall(r"= (\S+) ms", line) for line in lines if "median" in line], float)
    assert (np.diff(rows[:, [0, 3, 4, 5, 6, 1]]) >= 0).all()
    latency, _, copy_in, compute, copy_out, _ = rows[:, 2]
    assert latency == pytest.approx(copy_in + compute + copy_out, rel=1e-4)
    assert number_after("Total GPU Compute Time:", result.stdout) == pytest.approx(20 * compute / 1000, rel=1e-4)
    wall = number_after("Total Host Walltime:", result.stdout)
    assert number_after("Throughput:", result.stdout) == pytest.approx(20 / wall, rel=1e-4)


def test_iterations_duration_and_warm_up_are_lower_bounds(command):
    counted = command.passes("--onnx=m.onnx", "--iterations=37").stdout
    assert (number_after("Timing trace has", counted), number_after("Warmup completed", counted)) == (37, 0)
    timed = command.passes("--onnx=m.onnx", "--duration=0.1", "--warmUp=50").stdout
    assert number_after("Total Host Walltime:", timed) >= 0.1
    assert number_after("Warmup completed", timed) >= 1
    defaults = command.run("--onnx=m.onnx", "--device=cpu", "--duration=0").stdout
    assert number_after("Timing trace has", defaults) == 10


def test_the_default_device_is_named(command, why_no_gpu):
    result = command.run("--onnx=m.onnx", "--skipInference")
    assert ("Device: CPU" if why_no_gpu else "Device: GPU 0") in result.stdout
    assert result.stdout.count("CPU: " if why_no_gpu else "GPU 0") == 1


def test_cpu_threads(command):
    assert "3 threads" in command.passes("--onnx=m.onnx", "--cpuThreads=3").stdout


def test_a_saved_engine_gives_the_models_answer(command, device):
    x, name = normal(3, 4), "двигатель 引擎.engine"
    command.write("x.bin", x.data)
    built = command.passes("--onnx=m.onnx", *PROFILE, "--noTF32", f"--device={device}", f"--saveEngine={name}").stdout
    assert number_after("Created engine with size:", built) * 2**20 == pytest.approx(len(command.read(name)), rel=1e-4)

    y = command.outputs(f"--loadEngine={name}", f"--device={device}", "--loadInputs=x:x.bin")["y"]
    np.testing.assert_allclose(y, x @ dense()[1], atol=1e-5)

    loaded = command.run(f"--loadEngine={name}", *QUICK, "--fp16")
    assert loaded.returncode == 0
    assert "Loaded engine with size:" in loaded.stdout
    assert ("Device: CPU" if device == "cpu" else "Device: GPU") in loaded.stdout
    assert "[W] --fp16 has no effect" in loaded.stderr


def test_skip_inference_ignores_its_value(command):
    assert "Performance summary" not in command.passes("--onnx=m.onnx", "--skipInference=false").stdout


@pytest.mark.parametrize(("flags", "precision"), [([], "tf32"), (["--noTF32"], "fp32"), (["--fp16"], "fp16")])
def test_precision_flags_mean_what_the_apis_precisions_do(command, device, flags, precision):
    x = normal(64, 64)
    command.write("x.bin", x.data)
    command.write(
        "m.onnx", parse("(float[64, 64] x) => (float[64, 64] y) { y = MatMul(x, w) }", w=normal(64, 64, seed=1))
    )
    y = command.outputs("--onnx=m.onnx", f"--device={device}", "--loadInputs=x:x.bin", "--timingCacheFile=t", *flags)[
        "y"
    ]
    model = trivet.compile(
        command.read("m.onnx"), device=device, precision=precision, timing_cache=command.folder / "t"
    )
    np.testing.assert_array_equal(y.astype(np.float32), model.run({"x": x})["y"])


@pytest.mark.parametrize(
    ("flags", "least", "optimum", "most"),
    [
        (PROFILE, 2, 3, 5),
        (["--shapes=x:3x4"], 3, 3, 3),
        (["--optShapes=x:3x4"], 3, 3, 3),
        (["--minShapes=x:2x4", "--maxShapes=x:5x4"], 2, 5, 5),
        (["--minShapes=x:2x4", "--optShapes=x:3x4"], 2, 3, 3),
        (["--optShapes=x:3x4", "--maxShapes=x:5x4", "--shapes=x:4x4"], 3, 3, 5),
        ([], 1, 1, 1),
    ],
)
def test_missing_shapes_are_filled_in(command, flags, least, optimum, most):
    built = command.passes("--onnx=m.onnx", "--saveEngine=e", *flags)
    assert ('[W] Input "x" has dynamic dimensions' in built.stderr) == (not flags)
    assert command.outputs("--loadEngine=e")["y"].shape == (optimum, 3)
    for batch in least, most:
        assert command.outputs("--loadEngine=e", f"--shapes=x:{batch}x4")["y"].shape == (batch, 3)
    for batch in least - 1, most + 1:
        assert re.match(r'e: .*"x"', command.fails("--loadEngine=e", f"--shapes=x:{batch}x4"))


def test_names_may_be_quoted_or_patterns(command):
    dynamic = {name: ("float32", [f"size of {name}"]) for name in ("in/a:0", "in/b:0", "in/c", "x,y", "other")}
    command.write("m.onnx", copies({**dynamic, "fixed": ("float32", [7]), "one": ("float32", [])}))
    command.write("at 12:30.bin", np.float32([1, 2, 3, 4]).data)
    outputs = command.outputs(
        "--onnx=m.onnx",
        "--shapes=in/a:0:1,'in/*:0':2,*:3,'x,y':4",
        "--shapes=one:scalar,other:5",
        "--loadInputs='x,y':at 12:30.bin",
    )
    assert [tensor.shape for tensor in outputs.values()] == [(1,), (2,), (3,), (4,), (5,), (7,), ()]
    assert outputs["x,y out"].tolist() == [1, 2, 3, 4]


def test_random_inputs_fill_their_range_and_repeat(command):
    ranges = {"float32": (-1, 1), "float16": (-1, 1), "bool": (0, 1), "uint8": (0, 255)}
    ranges |= dict.fromkeys(["int8", "int32", "int64"], (-128, 127))
    command.write("m.onnx", copies({dtype: (dtype, [5000]) for dtype in ranges}))
    first, second = command.outputs("--onnx=m.onnx"), command.outputs("--onnx=m.onnx")
    for dtype, (least, most) in ranges.items():
        values = first[f"{dtype} out"]
        assert least <= values.min() < least + 0.01 and most - 0.01 < values.max() <= most, dtype
        np.testing.assert_array_equal(values, second[f"{dtype} out"])


def test_random_tokens_that_miss_their_table_become_zeros_and_ones(command):
    table = normal(2, 3)
    command.write("m.onnx", parse("(int64[50] ids) => (float[50,3] y) { y = Gather(table, ids) }", table=table))
    rows = command.outputs("--onnx=m.onnx", "--device=cpu")["y"]
    np.testing.assert_allclose(np.unique(rows, axis=0), np.unique(table, axis=0))
    command.write("m.onnx", parse("(int64[50] ids) => (float[50,3] y) { y = Gather(table, ids) }", table=table[:1]))
    np.testing.assert_allclose(command.outputs("--onnx=m.onnx")["y"], table[[0] * 50])
    command.passes("check", "m.onnx")


def test_an_engine_and_an_input_may_come_from_pipes(command):
    x = normal(1, 4)
    command.write("x.bin", x.data)
    command.passes("--onnx=m.onnx", "--saveEngine=m.engine", "--skipInference")
    for source in ["--onnx=<(cat m.onnx)", "--loadEngine=<(cat m.engine)"]:
        line = f'"$0" "$@" {source} --loadInputs=x:<(cat x.bin) --device=cpu --exportOutput=y.json'
        subprocess.run(["bash", "-c", line, command.program, *QUICK], cwd=command.folder, check=True, timeout=60)
        np.testing.assert_allclose([json.loads(command.read("y.json"))[0]["values"]], x @ dense()[1], atol=1e-5)


def test_an_input_file_of_twice_the_size_draws_a_warning(command):
    command.write("x.bin", normal(2, 4).data)
    assert re.search(r"\[W\] x.bin .*first half", command.passes("--onnx=m.onnx", "--loadInputs=x:x.bin").stderr)


def test_exported_json_is_valid_whatever_it_holds(command):
    name = 'a"\\\n</script>猫ÿ'
    model = copies({name: ("float32", [2, 2]), "big": ("int64", [1])}).SerializeToString()
    command.write("m.onnx", model.replace("ÿ".encode(), b"\xff\xff"))
    command.write("x.bin", np.float32([np.nan, np.inf, 0.1, -1e-40]).data)
    command.write("big.bin", np.int64([2**62 + 1]).data)
    command.passes("--onnx=m.onnx", "--loadInputs=a*:x.bin,big:big.bin", "--exportOutput=o.json")
    assert json.loads(command.read("o.json"), parse_constant=pytest.fail) == [
        {"name": name.replace("ÿ", "\ufffd" * 2) + " out", "dimensions": "2x2", "values": [None, None, 0.1, -1e-40]},
        {"name": "big out", "dimensions": "1", "values": [2**62 + 1]},
    ]


def test_strip_and_refit(command, device):
    for name, seed in ("m.onnx", 0), ("other.onnx", 1):
        command.write(name, dense(batch=2, seed=seed, width=20_000)[0])
    on_device = f"--device={device}"
    build = [on_device, "--fp16", "--timingCacheFile=timings"]
    normal_y = command.outputs("--onnx=m.onnx", *build, "--saveEngine=normal")["y"]
    other_y = command.outputs("--onnx=other.onnx", *build)["y"]
    assert (command.folder / "timings").is_file()

    # Without --skipInference it runs, refitted in memory, and the saved engine stays stripped.
    stripped_y = command.outputs("--onnx=m.onnx", *build, "--stripWeights", "--saveEngine=stripped")["y"]
    np.testing.assert_array_equal(stripped_y, normal_y)
    assert len(command.read("normal")) - len(command.read("stripped")) > 100_000
    assert re.match("stripped: .*refit", command.fails("--loadEngine=stripped", on_device))
    np.testing.assert_array_equal(command.outputs("--loadEngine=stripped", "--onnx=m.onnx", on_device)["y"], normal_y)

    command.passes("refit", "stripped", "--onnx=m.onnx", "--saveEngine=refitted", on_device)
    np.testing.assert_array_equal(command.outputs("--loadEngine=refitted", on_device)["y"], normal_y)
    command.passes("refit", "refitted", "--onnx=other.onnx", "--saveEngine=refitted", on_device)
    np.testing.assert_array_equal(command.outputs("--loadEngine=refitted", on_device)["y"], other_y)


def test_verbose_lists_the_steps(command):
    model = dense()[0]
    model.graph.node[0].name = "the product"
    command.write("m.onnx", model)
    assert re.search(r"\[V\] Step 0: .*the product", command.passes("--onnx=m.onnx", "--verbose").stdout)
    assert "[V]" not in command.passes("--onnx=m.onnx").stdout


def test_a_progress_bar_shows_on_a_terminal_alone(command):
    assert "\x1b" not in command.passes("--onnx=m.onnx").stderr
    screen, terminal = pty.openpty()
    arguments = [command.program, "--onnx=m.onnx", "--device=cpu", "--skipInference"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(arguments, cwd=command.folder, env=environment, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # This is how a terminal ends.
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    assert re.search(rb"\[#{30}\] (\d+)/\1 ", shown)
    remaining = [line.rpartition(b"\r\x1b[K")[2] for line in shown.split(b"\r\n")]
    assert not any(b"##" in line for line in remaining)
