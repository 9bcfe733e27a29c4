"""Engines on devices that they were not built for: portable ones, other ones, and other tools' files."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import trivet
from command_helpers import Command
from onnx_helpers import normal, parse
from test_engines import INPUTS, SHAPES, assert_computes, network, saved
from test_fake_driver import error_of


def for_gpu(model, path, **options):
    try:
        trivet.compile(model, target="sm_90", **{"precision": "fp32", "shapes": SHAPES} | options).save(path)
    except trivet.Error as error:
        if "needs NVRTC" in str(error):
            pytest.skip("NVRTC is not installed")
        raise
    return path


def for_cpu(model, path, **options):
    trivet.compile(model, device="cpu", **{"precision": "fp32", "shapes": SHAPES} | options).save(path)
    return path


def load_and_log(caplog, *arguments, **options):
    caplog.clear()
    with caplog.at_level(logging.INFO, logger="trivet"):
        return trivet.load(*arguments, **options), caplog.text


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("portable")
    model = network().SerializeToString()
    for name, build in ("cpu", for_cpu), ("cuda", for_gpu):
        build(model, folder / name)
        build(model, folder / f"{name} portable", portable=True)
        build(model, folder / f"{name} stripped", portable=True, strip_weights=True)
    return folder


@pytest.fixture(autouse=True)
def cache(files, monkeypatch, tmp_path):
    """No engine is cached yet, but tests share their kernels."""
    (files / "kernels").mkdir(exist_ok=True)
    (tmp_path / "кэш 1").mkdir()
    (tmp_path / "кэш 1" / "kernels").symlink_to(files / "kernels")
    monkeypatch.setenv("TRIVET_CACHE_DIR", str(tmp_path / "кэш 1"))
    return tmp_path / "кэш 1" / "engines"


def other(device):
    return "cpu" if device == "cuda" else "cuda"


def test_a_portable_engine_is_built_once_for_another_device(device, files, cache, caplog):
    for message in "Building it again", "The cache has one":
        engine, log = load_and_log(caplog, files / f"{other(device)} portable", device)
        assert message in log
        assert engine.device == device
        assert engine.profiles == [SHAPES]
        assert_computes(engine, network())
    assert len(list(cache.glob("*.engine"))) == 1


def test_a_portable_engine_is_not_built_again_where_it_runs(files, cache):
    assert_computes(trivet.load(files / "cpu portable"), network())
    assert not cache.exists()


@pytest.mark.parametrize("kind", ["portable", "stripped"])
def test_a_rebuilt_engine_is_what_a_build_there_gives(files, tmp_path, kind):
    for _ in "built", "cached":
        trivet.load(files / f"cuda {kind}", "cpu").save(tmp_path / "cpu")
        assert (tmp_path / "cpu").read_bytes() == (files / f"cpu {kind}").read_bytes()
        trivet.load(tmp_path / "cpu", target="sm_90").save(tmp_path / "cuda")
        assert (tmp_path / "cuda").read_bytes() == (files / f"cuda {kind}").read_bytes()


def test_build_options_outlive_a_device_that_ignores_them(tmp_path):
    for_cpu(network().SerializeToString(), tmp_path / "engine", portable=True, precision="fp16", optimization_level=0)
    steps = trivet.inspect(trivet.load(tmp_path / "engine", target="sm_90"))["steps"]
    assert "float16" in {step["precision"] for step in steps}
    assert {step["tactic"] for step in steps} == {"loop"}


def test_subgraphs_sequences_and_constants_of_every_use_are_stored(tmp_path):
    model = parse(
        """(seq(float[2]) items, bool flag) => (float[2, 2] y, float[3] z) {
            half = Constant <value = float {0.5}> ()
            stack = ConcatFromSequence <axis = 0> (items)
            square = Reshape (stack, shape)
            y = If (flag) <
                then_branch = a () => (float[2, 2] t) { t = MatMul (square, w) },
                else_branch = b () => (float[2, 2] e) { e = Mul (square, half) }>
            size = Shape (only_its_shape)
            z = ConstantOfShape <value = float[1] {7}> (size)
            words = Constant <value = string[1] {"unread"}> ()
            dead = Identity (words)
            unknown = StringNormalizer (dead)
        }""",
        w=normal(2, 2),
        shape=np.array([2, 2]),
        only_its_shape=normal(3),
    )
    direct = for_cpu(model.SerializeToString(), tmp_path / "direct", portable=True, shapes=None)
    engine = trivet.load(for_gpu(model.SerializeToString(), tmp_path / "gpu", portable=True, shapes=None), "cpu")
    items = normal(2, 2)
    for flag, want in (True, items @ normal(2, 2)), (False, items / 2):
        outputs = engine.run({"items": items, "items.shapes": np.array([[2], [2]]), "flag": np.array(flag)})
        np.testing.assert_allclose(outputs["y"], want, rtol=1e-5)
        assert outputs["z"].tolist() == [7, 7, 7]
    engine.save(tmp_path / "rebuilt")
    assert (tmp_path / "rebuilt").read_bytes() == direct.read_bytes()


def test_a_portable_engine_needs_none_of_its_models_files(tmp_path):
    model = saved(network(), tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    engine = trivet.compile(model, target="sm_90", precision="fp32", shapes=SHAPES, portable=True)
    (tmp_path / "data").write_bytes(b"")
    model.write_bytes(b"")
    engine.save(tmp_path / "engine")
    assert str(tmp_path).encode() not in (tmp_path / "engine").read_bytes()
    assert_computes(trivet.load(tmp_path / "engine", "cpu"), network())


@pytest.mark.parametrize("kind", ["portable", "stripped"])
def test_a_refitted_engine_is_rebuilt_with_its_new_weights(device, files, cache, tmp_path, kind):
    trivet.load(files / f"{other(device)} {kind}", device)
    engine = trivet.load(files / f"{other(device)} {kind}", target="sm_90" if device == "cpu" else "cpu")
    dense = normal(5, 64, seed=7)
    for weights, model in [
        (saved(network(1), tmp_path / "model.onnx"), network(1)),
        ({"dense": dense}, network(1, dense=dense)),
    ]:
        engine.refit(weights)
        (tmp_path / "model.onnx").write_bytes(b"")
        with pytest.raises(trivet.Error, match="lacks"):
            engine.refit({"mean": normal(64, seed=9)})
        engine.save(tmp_path / "refitted")
        assert_computes(trivet.load(tmp_path / "refitted", device), model)
    assert len(list(cache.glob("*.engine"))) == 1


def test_a_refitted_constant_node_is_not_taken_from_the_cache(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { k = Constant <value = float {2}> () y = Mul (x, k) }")
    for_gpu(model.SerializeToString(), tmp_path / "engine", portable=True, shapes=None)
    for factor in 2, 3, 2:
        engine = trivet.load(tmp_path / "engine", target="sm_90")
        engine.refit({"k": np.float32(factor)})
        engine.save(tmp_path / "engine")
        assert trivet.load(tmp_path / "engine", "cpu").run({"x": np.float32([1, 5])})["y"].tolist() == [
            factor,
            5 * factor,
        ]


def test_a_stripped_portable_engine_has_no_weights_and_takes_them_on_any_device(device, files, tmp_path):
    for_cpu(network(1).SerializeToString(), tmp_path / "other weights", portable=True, strip_weights=True)
    trivet.load(files / "cpu portable").save(tmp_path / "stripped later", strip_weights=True)
    for name in "other weights", "stripped later":
        assert (tmp_path / name).read_bytes() == (files / "cpu stripped").read_bytes()

    engine = trivet.load(files / f"{other(device)} stripped", device)
    with pytest.raises(trivet.Error, match="stripped"):
        engine.run(INPUTS)
    with pytest.raises(trivet.Error, match='"axes" has changed'):
        engine.refit(network(axes=np.array([1, 2])).SerializeToString())
    engine.refit(network(2).SerializeToString())
    assert_computes(engine, network(2))


def test_a_damaged_cache_entry_is_replaced(files, cache, caplog):
    trivet.load(files / "cuda portable", "cpu")
    (entry,) = cache.glob("*.engine")
    whole = entry.read_bytes()
    for damaged in b"", whole[:-1], whole[:99] + bytes([whole[99] ^ 1]) + whole[100:]:
        entry.write_bytes(damaged)
        engine, log = load_and_log(caplog, files / "cuda portable", "cpu")
        assert "Building it again" in log
        assert_computes(engine, network())
        assert entry.read_bytes() == whole


@pytest.mark.parametrize("folder", [None, "/dev/null/cache"])
def test_with_no_cache_folder_each_load_builds(files, monkeypatch, caplog, folder):
    for variable in "TRIVET_CACHE_DIR", "XDG_CACHE_HOME", "HOME":
        monkeypatch.delenv(variable, raising=False)
    if folder:
        monkeypatch.setenv("TRIVET_CACHE_DIR", folder)
    engine, log = load_and_log(caplog, files / "cuda portable", "cpu")
    assert "each load will build it again" in log
    assert_computes(engine, network())


def test_loads_at_the_same_time_share_one_build(files, trivet_command, tmp_path, caplog):
    command = Command(trivet_command, tmp_path)
    with ThreadPoolExecutor(6) as pool, caplog.at_level(logging.INFO, logger="trivet"):
        processes = [pool.submit(command.passes, f"--loadEngine={files / 'cuda portable'}") for _ in range(3)]
        threads = [pool.submit(trivet.load, files / "cuda portable", "cpu") for _ in range(3)]
        for thread in threads:
            assert_computes(thread.result(), network())
        log = "".join(process.result().stdout for process in processes) + caplog.text
    assert (log.count("Building it again"), log.count("The cache has one")) == (1, 5)


def test_the_command_builds_a_portable_engine(trivet_command, tmp_path):
    command = Command(trivet_command, tmp_path)
    onnx.save(network(), tmp_path / "model.onnx")
    command.passes("--onnx=model.onnx", "--portable", "--saveEngine=engine")
    assert trivet.inspect(tmp_path / "engine")["portable"]


@pytest.mark.parametrize(
    ("settings", "problem", "remedy"),
    [
        ({"architecture": 80}, "sm_90), and cannot run on a GPU (Fake H100, sm_80)", "Build it again on this GPU"),
        ({"init_result": 100}, "sm_90), but no GPU can be used", "with --portable"),
    ],
)
def test_on_another_machine_only_a_portable_engine_loads(files, driver, settings, problem, remedy):
    driver.set(**settings)
    message = error_of(lambda: trivet.load(files / "cuda"))
    assert message.startswith(f"{files / 'cuda'}: the engine was built for a GPU")
    assert problem in message
    assert remedy in message
    target = trivet.inspect(trivet.load(files / "cuda portable"))["target"]
    assert target.get("architecture", "cpu") == ("sm_80" if "architecture" in settings else "cpu")


def test_a_driver_must_be_of_the_kernels_major_version(files, driver):
    version = trivet.inspect(files / "cuda")["target"]["cuda_version"]
    major = int(version.split(".")[0])
    driver.set(version=1000 * major)
    assert error_of(lambda: trivet.load(files / "cuda")) == ""
    driver.set(version=1000 * (major - 1) + 80)
    message = error_of(lambda: trivet.load(files / "cuda"))
    assert "the engine was built for a GPU" in message
    assert f"is for CUDA {major - 1}.8" in message
    assert "Update the driver" in message


def test_a_rebuild_that_fails_says_why_it_was_tried(files, monkeypatch):
    monkeypatch.setenv("TRIVET_NVRTC", "/no/such/library")
    with pytest.raises(trivet.Error, match=r"built for the CPU, but .* portable, but could not be built.*TRIVET_NVRTC"):
        trivet.load(files / "cpu portable", target="sm_90")


def with_prefix(engine, padding=0):
    metadata = json.dumps({"names": {"0": "猫" + "x" * padding}, "imgsz": [640, 640]}).encode()
    return len(metadata).to_bytes(4, "little", signed=True) + metadata + engine


def test_a_json_prefix_is_skipped_at_any_alignment(device, tmp_path):
    trivet.compile(network().SerializeToString(), device=device, shapes=SHAPES).save(tmp_path / "plain")
    want = trivet.load(tmp_path / "plain").run(INPUTS)["y"]
    for padding in range(64 if device == "cpu" else 4):
        file = tmp_path / str(padding)
        file.write_bytes(with_prefix((tmp_path / "plain").read_bytes(), padding))
        engine = trivet.load(file)
        np.testing.assert_array_equal(engine.run(INPUTS)["y"], want)
    engine.refit({"dense": normal(5, 64)})
    assert_computes(engine, network(dense=normal(5, 64)), precision="tf32")
    assert trivet.inspect(file) == trivet.inspect(tmp_path / "plain")


def test_a_prefixed_portable_engine_is_rebuilt(files, tmp_path):
    (tmp_path / "engine").write_bytes(with_prefix((files / "cuda portable").read_bytes(), padding=1))
    assert_computes(trivet.load(tmp_path / "engine", "cpu"), network())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ftrt" + bytes(100), "TensorRT engine.*neither run nor convert.*`trivet --onnx=MODEL --saveEngine=ENGINE`"),
        (b"ptrt" + bytes(100), "TensorRT engine"),
        (with_prefix(b"ftrt" + bytes(100)), "TensorRT engine"),
        (with_prefix(b"TRIVETEN\x02\0\0\0" + bytes(100)), "from a newer Trivet: it has format version 2"),
        (with_prefix(b"TRIVETEN\x01"), "truncated"),
        (with_prefix(b"")[:-1], "not a Trivet engine"),
        (b"\xff\xff\xff\xff{}", "not a Trivet engine"),
    ],
    ids=range(7),
)
def test_other_files_are_recognised(tmp_path, content, message):
    (tmp_path / "yolo.engine").write_bytes(content)
    for read in trivet.load, trivet.inspect:
        with pytest.raises(trivet.Error, match=f"yolo.engine: .*{message}"):
            read(tmp_path / "yolo.engine")


def test_a_rebuild_does_not_judge_the_stand_ins_for_its_weights(tmp_path):
    graph = "(float[8] x) => (y) { base = Constant <value_int = 100> () i = Sub (s, base) y = Gather (x, i) }"
    model = parse(graph, s=np.full(4000, 101)).SerializeToString()
    engine = trivet.load(for_gpu(model, tmp_path / "e", shapes=None, portable=True, strip_weights=True), "cpu")
    engine.refit(model)
    assert set(engine.run({"x": np.arange(8, dtype=np.float32)})["y"]) == {1}
