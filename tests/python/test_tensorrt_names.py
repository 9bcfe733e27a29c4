"""Every name in the list of TensorRT's surface, compat.md, is in the C++ headers and in Python, and a test uses it.

The list lies beside the folder of test data. Its names are the words between backticks in sections 1 to 7.
"""

import inspect
import itertools
import os
import re
import subprocess
from pathlib import Path

import pytest

import trivet as trt

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ROOT / "include/trivet/tensorrt"

# Words that name no part of the interface: the list's notation, keywords, and other projects' names.
NOT_NAMES = """
    X V2 I k getX setX getNbX num_x get_ set_ add_ str char const extern C delete false nullptr int32_t uint32_t
    noexcept void class enum None False with len int bytes hasattr trt timing_cache calibration_profile
    tactic_sources op_type TRIVET_TENSORRT_VERSION
"""
# Python's names for the C++ ones that do not follow the rule.
IRREGULAR = {
    "allInputDimensionsSpecified": "all_binding_shapes_specified",
    "createInferBuilder": "Builder",
    "createInferRefitter": "Refitter",
    "createInferRuntime": "Runtime",
    "createNetworkV2": "create_network",
    "createParser": "OnnxParser",
    "createParserRefitter": "OnnxParserRefitter",
    "dynamicRangeIsSet": "dynamic_range",
    "enqueueV3": "execute_async_v3",
    "enqueueV2": "execute_async_v2",
    "getBindingDataType": "get_binding_dtype",
    "getBindingDimensions": "get_binding_shape",
    "getProfileDimensions": "get_profile_shape",
    "setBindingDimensions": "set_binding_shape",
    "setOptimizationProfile": "active_optimization_profile",
    "getIOTensorName": "get_tensor_name",
    "getInferLibVersion": "__version__",
    "getTensorDataType": "get_tensor_dtype",
    "getTensorIOMode": "get_tensor_mode",
    "isValid": "__bool__",
    "setDeviceMemoryV2": "set_device_memory",
    "size": "nbytes",
    "type": "dtype",
    **dict.fromkeys(["getDimensions", "setDimensions"], "shape"),
    **dict.fromkeys(["getShapeValues", "setShapeValues"], "set_shape_input"),
    **dict.fromkeys(["getType", "setType"], "dtype"),
    **dict.fromkeys(["setInputTensorAddress", "setOutputTensorAddress"], "set_tensor_address"),
}
# What Python has no need of, and the methods of the plugins that only C++ can implement.
ONLY_IN_CPP = """
    data cublasContext cudnnContext incRefCount decRefCount getNbTactics
    supportsFormat configureWithFormat detachFromContext canBroadcastInputAcrossBatch isOutputBroadcastAcrossBatch
"""


@pytest.fixture(scope="module")
def sections(shared_data):
    path = shared_data.parent / "compat.md"
    if not path.is_file():
        pytest.skip(f"there is no list of names at {path}")
    return {int(text[0]): text for text in path.read_text(encoding="utf-8").split("\n## ")[1:]}


@pytest.fixture(scope="module")
def cpp():
    """The public headers with their macros expanded, and then those macros."""
    includes = "".join(f'#include "{path}"\n' for path in HEADERS.glob("*.h"))
    command = [os.environ.get("CXX", "c++"), "-xc++", "-E", "-dD", "-DTRIVET_WITHOUT_CUDA_HEADERS", "-"]
    text = subprocess.check_output(command, input=includes, text=True)
    parts = re.split(r'^# \d+ "(.*)".*\n', text, flags=re.MULTILINE)
    return "".join(part for file, part in zip(parts[1::2], parts[2::2], strict=True) if file.startswith(str(HEADERS)))


def words_of(text):
    return set(re.findall(r"[A-Za-z_]\w*", text))


def cpp_members(cpp, name):
    """The words in a class and in its bases."""
    start = re.search(rf"\b(?:class|struct) {name}\b([^;{{]*)\{{", cpp)
    depths = itertools.accumulate({"{": 1, "}": -1}.get(each, 0) for each in cpp[start.end() :])
    body = cpp[start.end() :][: next(i for i, depth in enumerate(depths) if depth < 0)]
    return words_of(body).union(*(cpp_members(cpp, base) for base in re.findall(r"public (?:\w+::)*(\w+)", start[1])))


def python_members(*owners):
    """Attributes, and the parameters of methods."""
    names = set()
    for owner in owners:
        for name, member in inspect.getmembers(owner):
            names |= {name, *(inspect.signature(member).parameters if inspect.isfunction(member) else ())}
        names.update(*(vars(base).get("__annotations__", ()) for base in getattr(owner, "__mro__", ())))
    return names


def readings(entry):
    """What an entry may stand for. In `getNbInputs/Outputs` the parts share a start, and may share an end."""
    if optional := re.fullmatch(r"(.*)\[(\w+)\](.*)", entry):
        short, long = (readings(optional.expand(form)) for form in (r"\1\3", r"\1\2\3"))
        return [a + b for a in short for b in long]
    if entry.startswith("+"):
        return [[verb + name for name in names for verb in ("set", "get")] for names in readings(entry[1:])]
    first, *rest = entry.split("/")
    if not rest:
        return [[first]]
    starts = [first[: cut.start()] for cut in re.finditer(r"^|(?=[A-Z])|(?<=_)", first)]
    ends = [rest[-1][cut.start() :] for cut in re.finditer(r"(?<=.)(?=[A-Z])|$", rest[-1])]
    return [
        [first + end, *(start + part + end for part in rest[:-1]), start + rest[-1]] for start in starts for end in ends
    ]


def names_in(text, known):
    """Each entry's names, by the reading that `known` has most of. Arguments and C++ declarations are left out."""
    names = []
    for span in re.findall(r"`(.*?)`", text):
        if re.search(r"TRT-|\[TRT\]|: |\.h\b|^lib|^nvinfer(?!1)", span):  # Sample text, or the names of files
            continue
        span = re.sub(r"\{[^}]*\}|\([^)]*\)|<[^>]*>|\w+ const\*|\b(?:int|bool|float) ", " ", span)
        for entry in re.findall(r"\+?[A-Za-z_][\w/]*(?:\[\w+\]\w*)?", span):
            names += min(readings(entry), key=lambda reading: len(set(reading) - known))
    return set(names) - set(NOT_NAMES.split())


def plain(names):
    return {name.replace("_", "").lower() for name in names}


def is_in_python(name, members):
    """By the rule: snake case, properties for getters and setters, `num_` for Nb, and no `k` before a value."""
    own = IRREGULAR.get(name, name)
    forms = {name, re.sub(r"^(get|set|is|k)(?=[A-Z])", "", name), own, "get_" + own}
    return bool(plain(form.replace("Nb", "num") for form in forms) & plain(members)) or name in ONLY_IN_CPP.split()


def rows_of(section):
    return [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]


def python_class(name):
    return getattr(trt, {"IParser": "OnnxParser"}.get(name, name), None) or getattr(trt, name[1:])


@pytest.fixture(scope="module")
def python():
    """All that Python offers: the module's names and its classes', and the built-in plugins' with their fields."""
    classes = [each for _, each in inspect.getmembers(trt.tensorrt, inspect.isclass)]
    names = python_members(trt.tensorrt, *classes) | {"__members__", "__class__"}
    names.update(*(getattr(each, "__members__", ()) for each in classes), dir(trt.float32))
    # The methods that a plugin must define are declared only for type checkers.
    names.update(re.findall(r"def (\w+)", inspect.getsource(inspect.getmodule(trt.IPluginV3))))
    for creator in trt.get_plugin_registry().plugin_creator_list:
        names |= {creator.name, *python_members(type(creator)), *(field.name for field in creator.field_names)}
    return names


def test_headers_and_libraries(sections, shim):
    headers = re.findall(r"Nv\w+\.h", sections[1])
    line = re.search(r"Link names: .*", sections[1])[0]
    start, ends = re.search(r"(\w+)\{(.*)\}", line).groups()
    libraries = [*re.search(r"`(.*?)`", line)[1].split(", "), *(start + end for end in ends.split(","))]
    files = [f"include/{name}" for name in headers] + [f"lib/lib{name}.so" for name in libraries]
    files += [f"lib/{name}" for name in re.findall(r"lib\w+\.so[.\d]*", line)]
    assert len(files) > 12 and [file for file in files if not (shim / file).is_file()] == []


def test_enums(sections, cpp):
    text = re.sub(r" ?\(.*?\)", "", sections[2])
    text = re.sub(r"(\w+)\{(.*?)\}", lambda group: " ".join(group[1] + end for end in group[2].split(",")), text)
    enums = re.findall(r"(\w+::)?(\w+): ([A-Z][A-Z0-9_ ]+)(?=;|$)", text, re.MULTILINE)
    assert len(enums) == text.count(": ") - 1 > 40
    for scope, name, members in enums:
        members = members.split()
        bodies = re.findall(rf"enum class {name} : int32_t \{{(.*?)\}}", cpp, re.DOTALL)
        assert members in [re.findall(r"\bk(\w+)", body)[: len(members)] for body in bodies], name
        kind = trt.ErrorCodeTRT if name == "ErrorCode" and not scope else getattr(trt, name)
        assert [int(kind[member]) for member in members] == list(range(len(members))), name


def test_methods_are_in_their_classes(sections, cpp):
    missing = []
    for owner, text in rows_of(sections[1]):
        in_cpp, in_python = cpp_members(cpp, owner), python_members(python_class(owner))
        if owner == "IParser":
            in_cpp, in_python = in_cpp | cpp_members(cpp, "IParserError"), in_python | python_members(trt.ParserError)
        for name in names_in(text, in_cpp):
            missing += [f"{owner}::{name}"] * (name not in in_cpp)
            missing += [f"{owner}.{name}"] * (not is_in_python(name, in_python) and not hasattr(trt, name))
    for owner, text in rows_of(sections[3]):
        members = python_members(getattr(trt, owner), *[trt.ITensor] * ("ITensor" in text))
        missing += [f"{owner}.{name}" for name in names_in(text, members) if not is_in_python(name, members)]
    assert missing == []


def layer_rows(section):
    """The names of the calls that add some layers, and the text about their settings."""
    also = section[section.index("\nAlso: ") :]
    rows = rows_of(section) + re.findall(r"(`[^`]*`)(?: \[\w+\])?((?: \([^)]*\))?)", also)
    return [(names_in(calls, set()), text) for calls, text in rows]


def test_layers_and_their_settings(sections, cpp):
    missing, network = [], plain(cpp_members(cpp, "INetworkDefinition"))
    rows = layer_rows(sections[4])
    assert sum(len(calls) for calls, _ in rows) > 40
    for calls, text in rows:
        missing += plain(f"add{call}" for call in calls) - network
        adders = [getattr(trt.INetworkDefinition, f"add_{call}") for call in calls]
        classes = [inspect.signature(adder).return_annotation for adder in adders]
        in_python = python_members(*classes)
        in_cpp = set().union(*(cpp_members(cpp, each.__name__) for each in classes))
        for name in names_in(text, in_python):
            irregular = re.search(rf"\b{name}`\S* \[`?(?:set)?(\w+)", text)
            own = irregular[1] if irregular else name
            missing += [f"{calls}.{name}"] * (name not in in_python | in_cpp)
            missing += [f"{calls}::{own}"] * (not plain([own, "set" + own]) & plain(in_cpp))
    assert missing == []


@pytest.mark.parametrize("number", [1, 3, 5, 6, 7])
def test_all_other_names(sections, cpp, python, number):
    text = re.sub(r"^\|.*", "", sections[number], flags=re.MULTILINE)
    in_cpp = words_of(cpp)
    names = names_in(text, in_cpp | python)
    assert len(names) > 20 and sorted(names - in_cpp - python) == []
    spelt_for_cpp = {name for name in names if re.fullmatch(r"[a-z]+[A-Z]\w+|I[A-Z]\w+", name)}
    assert sorted(name for name in spelt_for_cpp if name not in in_cpp or not is_in_python(name, python)) == []


def test_each_name_of_the_first_tier_is_used_by_a_test(sections, cpp, python):
    """Or by an example that a test runs. What such a test asserts is for its reader to judge."""
    patterns = (
        "tests/python/*tensorrt_*.py tests/python/*plugins.py tests/tensorrt/* tests/plugins/* examples/tensorrt/**/*.*"
    )
    paths = {path for pattern in patterns.split() for path in ROOT.glob(pattern) if path.suffix != ".pyc"}
    used = words_of("".join(path.read_text(encoding="utf-8") for path in paths - {Path(__file__).resolve()}))
    known, unused = words_of(cpp) | python, []
    for number in 1, 3, 4, 5, 6, 7:
        for name in names_in(re.sub(r"\bT2 .*", "", sections[number]), known):
            if name not in used and f"add_{name}" not in used and not is_in_python(name, used):
                unused.append(name)
    assert sorted(unused) == []
