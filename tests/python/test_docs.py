"""Runs the code in the docs on the CPU, with a small model in place of the reader's, and follows their links."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import trivet
from command_helpers import QUICK
from onnx_helpers import normal, parse

ROOT = Path(__file__).resolve().parents[2]
PAGES = {page.relative_to(ROOT).as_posix(): page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
NEEDS_MORE_THAN_A_CPU = re.compile(r"torch\.|ray\.|\"CUDA\"")
PIXELS = normal(1, 3, 224, 224)
STATE = {
    "conv1.weight": normal(4, 3, 1, 1),
    "bn1.weight": normal(4, seed=1),
    "bn1.bias": normal(4, seed=2),
    "bn1.running_mean": normal(4, seed=3),
    "bn1.running_var": normal(4, seed=4) ** 2 + 1,
    "head": normal(4, 10),
}
GRAPH = """(float[n, 3, 224, 224] image) => (float[n, 10] logits) {
    a = Conv <strides = [56, 56]> (image, "conv1.weight")
    b = BatchNormalization (a, "bn1.weight", "bn1.bias", "bn1.running_mean", "bn1.running_var")
    c = GlobalMaxPool (b)
    d = Flatten (c)
    ["/head/product"] logits = MatMul (d, head)
}"""
PROGRAM = """
#include <trivet/trivet.h>
{includes}
int main() {{
  const std::vector<float> pixels(3 * 224 * 224);
  const trivet::TensorView image{{"image", trivet::DType::Float32, {{1, 3, 224, 224}}, pixels.data()}};
  const std::vector inputs{{image}};
{statements}
  return outputs && answer.get() ? 0 : 1;
}}
"""


def blocks(language):
    """By page."""
    found = {name: re.findall(rf"^```{language}\n(.*?)^```", PAGES[name], re.MULTILINE | re.DOTALL) for name in PAGES}
    return {name: found[name] for name in sorted(found) if found[name]}


def commands_in(scripts):
    """The calls of the command, up to any pipe. `trivet shim` has tests of its own."""
    lines = "".join(scripts).replace("\\\n", "").splitlines()
    calls = (line.split(" | ")[0] for line in lines if re.match("trivet (?!shim)", line))
    return [shlex.split(call, comments=True)[1:] for call in calls]


COMMANDS = {page: commands_in(scripts) for page, scripts in blocks("sh").items() if commands_in(scripts)}


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRIVET_CUDA_DRIVER", "none")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def model():
    """Also writes the files that the pages speak of."""
    onnx.save(parse(GRAPH, **STATE), "model.onnx")
    model = trivet.compile("model.onnx", shapes={"image": PIXELS.shape})
    for name in ("model", "new", "resnet50"):
        model.save(f"{name}.engine")
    PIXELS.tofile("cat.bin")
    np.save("samples.npy", np.concatenate([PIXELS, -PIXELS]))
    np.savez("head.npz", head=-STATE["head"])
    safetensors.numpy.save_file(STATE, "tuned.safetensors")
    return model


@pytest.mark.parametrize("page", blocks("python"))
def test_python(page, model):
    for source in blocks("python")[page]:
        code = compile(source, page, "exec")
        if NEEDS_MORE_THAN_A_CPU.search(source):
            continue
        names = {"trivet": trivet, "model": model, "pixels": PIXELS, "samples": [PIXELS], "other": trivet.TimingCache()}
        names |= {
            "files": ["samples.npy"],
            "load": np.load,
            "state": STATE,
            "mean": normal(4),
            "variance": normal(4) ** 2,
        }
        exec(code, names)
        assert names.get("logits", np.empty((1, 10))).shape == (1, 10)


@pytest.mark.parametrize("page", COMMANDS)
def test_commands(page, model, trivet_command, request):
    def run(*arguments):
        result = subprocess.run([trivet_command, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, f"{arguments}: {result.stdout}{result.stderr}"

    if any("--reference=old.json" in arguments for arguments in COMMANDS[page]):
        run("--loadEngine=model.engine", "--exportProfile=old.json", *QUICK)
    for arguments in COMMANDS[page]:
        if any(each.startswith("--target=") for each in arguments):
            request.getfixturevalue("nvrtc")
        # No test may depend on the machine's speed.
        arguments = [re.sub("^--latency=.*", "--latency=10000ms", each) for each in arguments]
        run(*arguments, *(QUICK if arguments[0].startswith("--") or arguments[0] == "tune" else []))


def test_cpp(model):
    """The README's lines, and then those of the pool, which go on from them."""
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    sources = blocks("cpp")
    lines = "".join([*sources["README.md"], *sources["docs/serving.md"]]).splitlines()
    includes = "\n".join(line for line in lines if line.startswith("#"))
    statements = "\n".join(line for line in lines if not line.startswith("#"))
    Path("main.cpp").write_text(PROGRAM.format(includes=includes, statements=statements))
    home = Path(trivet.__file__).parent
    library = next(home.glob("lib/libtrivet.so*"))
    subprocess.run(["g++", "-std=c++20", f"-I{home}/include", "main.cpp", library], check=True)
    assert subprocess.run(["./a.out"], env=os.environ | {"LD_LIBRARY_PATH": str(library.parent)}).returncode == 0


def test_the_code_in_the_contributors_guide_is_the_projects_own():
    sources = "".join(file.read_text() for folder in ("onnx", "passes") for file in (ROOT / "src" / folder).iterdir())
    for block in blocks("cpp")["CONTRIBUTING.md"]:
        assert block in sources


def test_links_lead_somewhere():
    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
            target = (ROOT / page).parent / file if file else ROOT / page
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.is_file() else []
            anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append((page, file, anchor))
    assert broken == []
