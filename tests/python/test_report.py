"""--report's page, the rooflines in it, and users' names in all that the command writes."""

import csv
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

from command_helpers import dense, number_after
from onnx_helpers import normal, parse

NAMES = ['</script>"*/', "=1+1", "<!--<script>", "<img src=x onerror=\"document.title='run'\">", "FIGURES &amp; 名前"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self._is_figures = [], [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._is_figures = ("id", "figures") in attributes

    def handle_data(self, data):
        self.texts.append(data)
        if self._is_figures:
            self.figures, self._is_figures = json.loads(data), False


def figures_of(command, model, *arguments):
    command.write("m.onnx", model)
    command.passes("--onnx=m.onnx", "--report=page.html", *arguments)
    return Page(command.read("page.html").decode()).figures


def oddly_named():
    """A step for each name, and a link that passes some of them."""
    chain = " ".join(f"v{i + 1} = MatMul (v{i}, w)" for i in range(len(NAMES) - 1))
    model = parse(
        f"(float[8, 8] v0) => (float[8, 8] y) {{ {chain} y = MatMul (v{len(NAMES) - 1}, v1) }}", w=normal(8, 8)
    )
    for node, name in zip(model.graph.node, NAMES, strict=True):
        node.name = name
    model.graph.input[0].name = model.graph.node[0].input[0] = NAMES[0]
    return model


def test_the_page_has_the_figures_of_the_summary(command, device):
    command.write("m.onnx", dense()[0])
    flags = ["--shapes=x:5x4", f"--device={device}", "--iterations=3000"]
    printed = command.passes("--onnx=m.onnx", "--report=page.html", *flags).stdout
    text = command.read("page.html").decode()
    figures = Page(text).figures
    assert len(text) < 200_000
    assert figures["inputs"] == [{"name": "x", "type": "float32", "shape": [5, 4]}]
    assert figures["queriesPerSecond"] == pytest.approx(number_after("Throughput:", printed), rel=1e-5)
    for series, title in zip(figures["series"], ["] Latency:", "] GPU Compute Time:"], strict=False):
        line = printed.partition(title)[2]
        assert series["median"] == pytest.approx(number_after("median =", line), rel=1e-5)
        assert series["p99"] == pytest.approx(number_after("percentile(99%) =", line), rel=1e-5)
        assert sum(series["histogram"]["counts"]) + series["histogram"]["beyond"] == figures["queries"] >= 3000
        assert max(period["max"] for period in series["periods"]) == series["max"]
    assert len(figures["timeline"]) == 400
    assert [0, 1] in figures["links"]
    assert figures["links"][-1] == [len(figures["steps"]), len(figures["steps"]) + 1]


def test_the_timeline_has_each_stream(command, device):
    figures = figures_of(command, dense(batch=2)[0], f"--device={device}", "--streams=3", "--iterations=5")
    assert {query["stream"] for query in figures["timeline"]} == {0, 1, 2}
    assert [query["number"] for query in figures["timeline"]] == list(range(figures["queries"]))
    assert all(start <= end for query in figures["timeline"] for start, end in query["phases"])


def test_work_is_counted_at_the_shapes_that_ran(command, device):
    model = parse(
        """(float[n, 16, 10, 10] x, float[n, 50] a, float[1000, 8] table, int64[3] rows)
            => (float[n, 32, 8, 8] y, float[n, 50] b, float[n] c, float[3, 8] d) {
            product = Conv (x, w) y = Relu (product)
            sine = Sin (a) b = Mul (sine, a)
            c = ReduceSum <keepdims = 0> (a, axis)
            d = Gather (table, rows)
        }""",
        w=normal(32, 16, 3, 3),
        axis=[1],
    )
    for node in model.graph.node:
        node.name = node.op_type
    shapes = ["--minShapes=x:1x16x10x10,a:1x50", "--maxShapes=x:8x16x10x10,a:8x50", "--shapes=x:3x16x10x10,a:3x50"]
    figures = figures_of(command, model, *shapes, f"--device={device}")

    def work(node):
        step = max((step for step in figures["steps"] if node in step["nodes"]), key=lambda step: step["operations"])
        assert step["computeMs"] == pytest.approx(
            1e3 * step["operations"] / figures["operationsPerSecond"][step["roof"]]
        )
        assert step["memoryMs"] == pytest.approx(1e3 * step["bytes"] / figures["bytesPerSecond"])
        return step["operations"], step["bytes"]

    results = 3 * 32 * 8 * 8
    assert work("Conv") == (results * (2 * 16 * 9 + 1), 4 * (3 * 1600 + 32 * 16 * 9 + results))
    assert work("Sin") == (2 * 150, 4 * 2 * 150)
    assert work("ReduceSum") == (150, 4 * 153)
    assert work("Gather")[1] < 1000, "only three rows of the table are read"
    assert 1e8 < figures["bytesPerSecond"] < 1e14
    assert 1e8 < figures["operationsPerSecond"]["float32"] < figures["operationsPerSecond"]["int8"] < 1e17


def test_work_adds_up_over_turns_and_leaves_out_the_other_branch(command):
    model = parse("""(float[64] x, int64 turns, bool flag) => (float[64] y) {
        looped = Loop (turns, "", x) <body = b (int64 i, bool go, float[64] v) => (bool more, float[64] sine) {
            more = Identity (go) sine = Sin (v) }>
        y = If (flag) <then_branch = t () => (float[64] cosine) { cosine = Cos (looped) },
                       else_branch = e () => (float[64] power) { power = Exp (looped) }>
    }""")
    command.write("turns.bin", np.int64(7).tobytes())
    command.write("flag.bin", b"\1")
    steps = figures_of(command, model, "--loadInputs=turns:turns.bin,flag:flag.bin")["steps"]
    work = {step["name"]: (step["turns"], step["operations"]) for step in steps}
    assert [work[f"node_of_{name}"] for name in ["sine", "cosine", "power"]] == [(7, 7 * 64), (1, 64), (0, 0)]


def test_an_h100s_peaks_follow_from_its_clocks(command, library, nvrtc, monkeypatch):
    monkeypatch.setenv("TRIVET_CUDA_DRIVER", str(library.path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    figures = figures_of(command, parse("(float[9] x) => (float[9] y) { y = Sin (x) }"), "--device=cuda")
    # The data sheet's, but that rates the tensor cores at 1.83 GHz, and the highest clock is 1.98.
    assert figures["bytesPerSecond"] == pytest.approx(3.35e12, rel=0.01)
    assert figures["operationsPerSecond"]["float32"] == pytest.approx(67e12, rel=0.01)
    assert figures["operationsPerSecond"]["float16"] == pytest.approx(989e12 * 1.98 / 1.83, rel=0.01)


def test_names_stay_text_in_the_page_the_json_and_the_csv(command):
    exports = ["--exportProfile=profile.json", "--exportLayerInfo=layers.json", "--exportTimes=times.json"]
    figures = figures_of(command, oddly_named(), *exports)
    assert {node for step in figures["steps"] for node in step["nodes"]} == set(NAMES)
    assert figures["inputs"][0]["name"] == NAMES[0]
    text = command.read("page.html").decode()
    assert text.count("<script") == text.count("</script") == 2
    assert "<!--" not in text
    assert not any({"src", "href"} & attributes.keys() for _, attributes in Page(text).tags)

    names = [step["name"] for step in figures["steps"]]
    assert [step["name"] for step in json.loads(command.read("profile.json"))[1:]] == names
    assert [
        each if isinstance(each, str) else each["Name"] for each in json.loads(command.read("layers.json"))["Layers"]
    ] == names
    rows = csv.reader(command.run("profile", "profile.json", "--no-header").stdout.splitlines())
    assert [row[0] for row in rows] == [name.replace("=1+1", "'=1+1") for name in names]
    rows = list(csv.reader(command.run("trace", "times.json", "--no-header").stdout.splitlines()))
    assert np.array(rows, float).shape == (figures["queries"], 11)


def test_names_stay_comments_in_generated_cuda(command, nvrtc):
    command.write("m.onnx", oddly_named())
    command.passes("--onnx=m.onnx", "--target=sm_80", "--dumpKernels=kernels")
    lines = [line for file in (command.folder / "kernels").glob("*.cu") for line in file.read_text().splitlines()]
    for name in NAMES:
        named = [line for line in lines if name in line]
        assert named
        assert all(re.match(r"// Step \d+: ", line) for line in named)


def test_a_calibration_cache_reads_alike_however_it_was_saved(command):
    model = oddly_named()
    del model.graph.node[1:]
    model.graph.node[0].output[0] = "y"
    command.write("m.onnx", model)
    np.save(command.folder / "samples.npy", normal(8, 8))
    flags = ["--onnx=m.onnx", "--int8", "--calib=cache"]
    expected = command.outputs(*flags, "--calibData=samples.npy")["y"]
    text = command.read("cache").decode()
    assert NAMES[0] in text
    for saved in [
        text.replace("\n", "\r\n"),
        text.replace("\n", "\r"),
        text.replace("\n", "\r\r") + "\n",
        text.replace("\n", "\r\r\n"),
        "\ufeff" + text,
        "\ufeff\r\n" + text.replace("\n", "\r\n\r\n"),
        text.strip(),
    ]:
        command.write("cache", saved.encode())
        np.testing.assert_array_equal(command.outputs(*flags)["y"], expected)


def test_a_browser_draws_everything(command):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    figures = figures_of(command, oddly_named(), "--iterations=50")
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={command.folder}/user"]
    address = (command.folder / "page.html").as_uri()
    text = subprocess.run(["chromium", *flags, "--dump-dom", address], capture_output=True, timeout=120).stdout.decode()
    page = Page(text)
    assert set(NAMES) <= set(page.texts)
    assert "img" not in {tag for tag, _ in page.tags}
    assert not [tag for tag in page.tags if re.search("NaN|undefined|Infinity", str(tag))]
    # A row, a column and a box for each step, and the slowest is chosen last of all.
    marks = [(tag, attributes["data-step"]) for tag, attributes in page.tags if "data-step" in attributes]
    assert all(
        (marks.count(("tr", str(i))), marks.count(("g", str(i)))) == (1, 2) for i in range(len(figures["steps"]))
    )
    assert any(each.startswith("Step ") and ": " in each for each in page.texts)
