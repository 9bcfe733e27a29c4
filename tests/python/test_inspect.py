"""trivet inspect, and trivet.inspect."""

import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, parse
from test_engines import SHAPES, network

STORED = Path(__file__).parents[1] / "stored/engines/1"
NAMES = [
    'a + b, "c"',
    r"\N \l back\\",
    '"]; x -> y; //',
    "<b>&amp;</b> {|}",
    "名前 é",
    "new\nline\x1b[31m",
    "long" * 9000,
]


def named_network():
    model = network()
    for node in model.graph.node:
        node.name = node.output[0]
    return model.SerializeToString()


def edges(info):
    def name(end):
        ((kind, index),) = end.items()
        return info[f"{kind}s"][index]["name"]

    return {(name(link["from"]), name(link["to"])) for link in info["links"]}


@pytest.fixture(scope="module")
def oddly_named():
    chain = " ".join(f"v{i + 1} = Sin (v{i})" for i in range(len(NAMES)))
    model = parse(f"(float[2] v0) => (float[2] v{len(NAMES)}) {{ {chain} }}")
    for node, name in zip(model.graph.node, NAMES, strict=True):
        node.name = name
    model.graph.input[0].name = model.graph.node[0].input[0] = NAMES[2]
    return trivet.compile(model.SerializeToString(), device="cpu")


def test_it_describes_an_engine(device, tmp_path):
    profiles = [SHAPES, {"x": (9, 8, 10, 10)}]
    engine = trivet.compile(named_network(), device=device, precision="fp32", profiles=profiles)
    engine.save(tmp_path / "engine")
    info = trivet.inspect(tmp_path / "engine")
    assert info == trivet.inspect(engine)
    assert (info["target"]["device"], info["portable"], info["has_weights"]) == (device, False, True)
    assert info["inputs"] == [{"name": "x", "type": "float32", "shape": [-1, 8, 10, 10], "is_shape_tensor": False}]
    assert info["outputs"] == [{"name": "y", "type": "float32", "shape": [-1, 5], "depends_on_data": False}]
    assert [profile["shapes"][0]["max"][0] for profile in info["profiles"]] == [6, 9]
    assert {"name": "dense", "type": "float32", "shape": [5, 64]} in info["weights"]
    assert [weight["name"] for weight in info["weights"]] == [weight.name for weight in engine.weights]
    assert info["memory"]["activations"] == [engine.activation_bytes(), engine.activation_bytes(profiles[1])]
    assert 4 * 64 * 64 < info["memory"]["weights"] < (tmp_path / "engine").stat().st_size
    assert (info["memory"]["kernels"] > 0) == (device == "cuda")
    assert [(step["name"], step["tactic"], step["precision"]) for step in info["steps"]] == engine.steps
    assert {node for step in info["steps"] for node in step["nodes"]} == set("abcdefy")
    assert {step["precision"] for step in info["steps"]} == {"float32"}


def test_links_follow_the_data():
    model = parse("""(float[4] x, float[4] z) => (float[4] y) {
        a = Sin (x) b = Cos (a) c = Add (a, z) y = Mul (b, c)
    }""")
    for node in model.graph.node:
        node.name = node.op_type
    info = trivet.inspect(trivet.compile(model.SerializeToString(), device="cpu", optimization_level=0))
    chain = "x Sin, Sin Cos, Sin Add, z Add, Cos Mul, Add Mul, Mul y"
    assert edges(info) == {tuple(pair.split()) for pair in chain.split(", ")}


def test_links_lead_out_of_both_branches():
    model = parse("""(float[4] x, bool flag) => (float[4] y) {
        r = If (flag) <
            then_branch = a () => (float[4] t) { t = Sin (x) }, else_branch = b () => (float[4] e) { e = Cos (x) }>
        y = Exp (r)
    }""")
    info = trivet.inspect(trivet.compile(model.SerializeToString(), device="cpu"))
    assert {("node_of_t", "node_of_y"), ("node_of_e", "node_of_y")} <= edges(info)
    assert info["memory"]["activations"] == [None]


def test_activations_are_known_if_the_profile_has_a_shape_tensors_values():
    graph = "(float[1] x, int64[2] size) => (float[?, ?] y) { a = Expand (x, size) b = Sin (a) y = MatMul (b, w) }"
    model = parse(graph, w=normal(8, 3)).SerializeToString()
    engine = trivet.compile(model, device="cpu", shapes={"size": trivet.Values((1, 8), (500, 8), (900, 8))})
    info = trivet.inspect(engine)
    assert info["profiles"][0]["values"] == [{"name": "size", "min": [1, 8], "opt": [500, 8], "max": [900, 8]}]
    assert info["memory"]["activations"] == [engine.activation_bytes()] != [0]
    assert trivet.inspect(trivet.compile(model, device="cpu"))["memory"]["activations"] == [None]


@pytest.mark.parametrize(("precision", "reported"), [("tf32", "tf32"), ("fp16", "float16")])
def test_a_tuned_step_has_its_precision(precision, reported):
    try:
        engine = trivet.compile(named_network(), target="sm_90", precision=precision, shapes={"x": (2, 8, 10, 10)})
    except trivet.Error as error:
        if "needs NVRTC" not in str(error):
            raise
        pytest.skip("NVRTC is not installed")
    tuned = [step for step in trivet.inspect(engine)["steps"] if step["tactic"].startswith(("wgmma", "few_rows"))]
    assert [(set(step["nodes"]), step["precision"]) for step in tuned] == [
        (set(nodes), reported) for nodes in ("abc", "de", "y")
    ]


def test_the_command_prints_only_the_description_and_needs_no_gpu(command, monkeypatch):
    monkeypatch.setenv("TRIVET_CUDA_DRIVER", "/no/such/driver")
    engine = STORED / "products.cuda.engine"
    for flags, format in ([], "text"), (["--json"], "json"), (["--dot"], "dot"):
        result = command.run("inspect", *flags, engine)
        assert (result.returncode, result.stderr, result.stdout) == (0, "", trivet.inspect(engine, format))
    assert trivet.inspect(engine)["target"]["architecture"] == "sm_90"
    text = trivet.inspect(engine, "text")
    for part in "sm_90", "Stripped: yes", "Inputs (1)", "Profile 1", "Packed weights", "wgmma":
        assert part in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs one engine"),
        (["a", "b"], "needs one engine"),
        (["a", "--json", "--dot"], "one format"),
        (["a", "--fp16"], "Unknown option: --fp16"),
        (["no such", "--json"], "no such: cannot open"),
    ],
)
def test_the_command_refuses(command, arguments, message):
    result = command.run("inspect", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_names_stay_text_in_json_and_in_text(oddly_named):
    info = json.loads(trivet.inspect(oddly_named, "json"))
    assert sorted(node for step in info["steps"] for node in step["nodes"]) == sorted(NAMES)
    assert info["inputs"][0]["name"] == NAMES[2]
    text = trivet.inspect(oddly_named, "text")
    assert "\x1b" not in text
    assert all(json.dumps(name, ensure_ascii=False) in text for name in NAMES)


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_names_as_they_are(oddly_named):
    drawn = subprocess.run(["dot", "-Tsvg"], input=trivet.inspect(oddly_named, "dot").encode(), capture_output=True)
    assert (drawn.returncode, drawn.stderr) == (0, b"")
    svg = ElementTree.fromstring(drawn.stdout)
    lines = {text.text for text in svg.iterfind(".//{*}text")}
    assert {*NAMES[:5], r"new\nline\u001b[31m", "long" * 25 + "..."} <= lines
    assert len(svg.findall(".//{*}g[@class='node']")) == 3


def test_a_name_that_is_not_utf8_is_still_described():
    model = parse("(float[2] XXXX) => (float[2] y) { y = Add (XXXX, w) }", w=np.float32([1, 2])).SerializeToString()
    engine = trivet.compile(model.replace(b"XXXX", b"a\xff\xfeb"), device="cpu")
    for format in "text", "json", "dot":
        assert "a\ufffd\ufffdb" in trivet.inspect(engine, format)
