"""The stored engines must load and compute for ever. tests/unit/stored_engines_test.cpp checks what they use."""

from pathlib import Path

import numpy as np
import pytest

import trivet
from onnx_helpers import assert_same

MODELS = sorted((Path(__file__).parents[1] / "stored/engines").glob("*/*.onnx"))
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: f"{model.parent.name}/{model.stem}")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TRIVET_CACHE_DIR", str(tmp_path))


def engine_of(model, device):
    return model.with_suffix(f".{device}.engine")


def assert_computes(engine, model):
    runs = sorted(model.parent.glob(f"{model.stem}.*.npz"))
    assert runs
    is_exact = all(step["precision"] != "tf32" for step in trivet.inspect(engine)["steps"])
    for run in runs:
        with np.load(run) as arrays:
            outputs = engine.run({info.name: arrays[info.name] for info in engine.inputs})
            for name, got in outputs.items():
                scale = np.abs(arrays[name]).max()
                assert_same({name: got}, {name: arrays[name]}, atol=scale * (1e-5 if is_exact else 5e-3))


def test_there_are_plain_stripped_and_portable_engines():
    for device in "cpu", "cuda":
        infos = [trivet.inspect(engine_of(model, device)) for model in MODELS]
        kinds = {(info["has_weights"], info["portable"]) for info in infos}
        assert kinds >= {(True, False), (False, False), (True, True)}


@each_model
def test_it_computes_what_it_did(device, model):
    try:
        engine = trivet.load(engine_of(model, device))
    except trivet.Error as error:
        if "the engine was built for a GPU" in str(error):
            pytest.skip(str(error))
        raise
    if engine.has_weights:
        assert_computes(engine, model)
    engine.refit(model)
    assert_computes(engine, model)


@pytest.mark.parametrize("model", [model for model in MODELS if model.stem == "control"], ids=lambda m: m.parent.name)
def test_a_portable_one_is_rebuilt(device, model):
    assert_computes(trivet.load(engine_of(model, "cpu" if device == "cuda" else "cuda"), device), model)


@each_model
def test_a_driver_loads_the_gpus(driver, model):
    trivet.load(engine_of(model, "cuda"), "cuda").refit(model)
    assert driver.calls("cuModuleLoadData") > 0
