"""What each folder may include. docs/architecture.md says why."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# A folder may include the public headers, these folders, and whatever they may.
BELOW = {
    "base": [],
    "shape": ["base"],
    "loop": ["shape"],
    "plan": ["loop"],
    "formats": ["shape"],
    "runtime": ["plan", "formats"],
    "cpu/runtime": ["runtime"],
    "cuda/runtime": ["runtime"],
    "api/runtime": ["cpu/runtime", "cuda/runtime"],
    "api/lean": ["api/runtime"],
    "graph": ["plan"],
    "ops": ["graph"],
    "network": ["ops"],
    "onnx": ["network", "formats"],
    "layers": ["onnx"],
    "passes": ["ops"],
    "lower": ["ops"],
    "cpu/tactics": ["lower", "passes", "cpu/runtime"],
    "cuda/kernels": [],
    "cuda/jit": ["lower", "cuda/kernels", "cuda/runtime"],
    "cuda/tactics": ["passes", "cuda/jit"],
    "builder": ["layers", "cpu/tactics", "cuda/tactics"],
    "api": ["builder", "api/runtime"],
    "tensorrt": ["api"],
}
# These two are halves of another: each includes the other's headers.
PART_OF = {"cpu/kernels": "cpu/runtime", "plugins": "onnx"}
# From a file, to a header that its folder may not include.
EXCEPTIONS = {
    ("api/layers.cpp", "tensorrt/running/loaded_engine.h"),
    ("layers/arguments.cpp", "tensorrt/conversions.h"),
    ("layers/basic.cpp", "tensorrt/conversions.h"),
    ("runtime/arena.cpp", "cpu/runtime/product_call.h"),
}
# The faces use the public API. The command has these helpers too.
FACES = {
    "include": (),
    "python": (),
    "cli": (
        "base/",
        "builder/arrangement.h",
        "formats/arrays.h",
        "plan/foreign.h",
        "plan/header.h",
        "runtime/spelling.h",
        "shape/shape.h",
        "tensorrt/annotations.h",
    ),
}


def folder_of(name):
    folder = max((each for each in [*BELOW, *PART_OF] if name.startswith(f"{each}/")), key=len, default=None)
    assert folder, f"add the folder of src/{name} to BELOW"
    return PART_OF.get(folder, folder)


def includes(top):
    """Each source below `top`, and each header of src/ that it includes."""
    for file in sorted(top.rglob("*")):
        if file.suffix not in {".h", ".cpp", ".cuh"}:
            continue
        for header in re.findall(r'^#include ["<](.+?)[">]', file.read_text(), re.MULTILINE):
            places = [(folder / header).resolve() for folder in (file.parent, ROOT / "src")]
            found = next((place for place in places if place.is_file()), None)
            if found and found.is_relative_to(ROOT / "src"):
                yield file.relative_to(top).as_posix(), found.relative_to(ROOT / "src").as_posix()


def test_each_folder_includes_only_those_below_it():
    allowed = {}
    for folder in TopologicalSorter(BELOW).static_order():  # It refuses a cycle.
        allowed[folder] = {folder}.union(*(allowed[each] for each in BELOW[folder]))
    upward = {
        (file, header) for file, header in includes(ROOT / "src") if folder_of(header) not in allowed[folder_of(file)]
    }
    assert upward == EXCEPTIONS


@pytest.mark.parametrize(("face", "helpers"), FACES.items(), ids=list(FACES))
def test_a_face_includes_only_the_public_api_and_its_helpers(face, helpers):
    assert [pair for pair in includes(ROOT / face) if not pair[1].startswith(helpers)] == []
