"""ONNX's node tests. To run some of them: python -m conformance.node_suite [REGEX] [--device cuda] [--processes N]"""

import os
import sys
from pathlib import Path

import onnx
import pytest

from conformance import node_suite
from conformance.isolation import run_isolated

# Every case that does not pass: its verdict, and a part of the reason.
EXCEPTIONS = {
    **dict.fromkeys(
        ["adagrad", "adagrad_multiple", "adam", "adam_multiple", "momentum", "momentum_multiple", "nesterov_momentum"],
        ("refused", "ai.onnx.preview.training"),
    ),
    **dict.fromkeys(
        [f"ai_onnx_ml_{name}" for name in ["array_feature_extractor", "binarizer"]]
        + [f"ai_onnx_ml_tree_ensemble_{name}" for name in ["set_membership", "single_tree"]],
        ("refused", "ai.onnx.ml"),
    ),
    **dict.fromkeys(["loop13_seq", "loop16_seq_none"], ("refused", "elements of 0 and of 1 axes")),
    **dict.fromkeys(
        [f"bernoulli{kind}{form}" for kind in ["", "_double", "_seed"] for form in ["", "_expanded"]]
        + [f"training_dropout{ratio}{mask}" for ratio in ["", "_default"] for mask in ["", "_mask"]],
        ("random", ""),
    ),
    **dict.fromkeys(["dft_inverse", "dft_inverse_opset19", "maxunpool_export_with_output_shape"], ("flawed", "")),
    **dict.fromkeys([f"resize_downsample_scales_{mode}_align_corners" for mode in ["linear", "cubic"]], ("flawed", "")),
    **dict.fromkeys(
        [f"qlinearmatmul_{rank}_int8_{scales}" for rank in ["2D", "3D"] for scales in ["float16", "float32"]],
        ("flawed", "is -128"),
    ),
}
# Each model costs a compilation on a GPU, so it gets a sample. An odd stride takes both forms in turn.
GPU_STRIDE = 13


@pytest.fixture(scope="module")
def source():
    if archive := os.environ.get("TRIVET_NODE_TESTS"):
        return Path(archive).resolve()
    if not onnx.__version__.startswith("1.21."):
        pytest.skip("the cases are those of onnx 1.21: name their folder or archive in TRIVET_NODE_TESTS")
    return node_suite.INSTALLED_CASES


def test_all_pass_but_the_listed_ones(device, source, full):
    cases = node_suite.find_cases(source)
    assert sum(case.group == "tensors" for case in cases) == 2 * 1607
    if device == "cuda" and not full:
        cases = cases[::GPU_STRIDE]
    surprises = {}
    for case, outcome in node_suite.run_cases(node_suite.Settings(source, device), cases, min(os.cpu_count(), 8)):
        verdict, reason = EXCEPTIONS.get(case.name.removeprefix("test_"), ("passed", ""))
        if outcome.verdict != verdict or reason not in outcome.reason:
            surprises[str(case)] = outcome
    assert surprises == {}


def test_the_command_fails_if_every_case_is_refused(source, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["suite", "^test_abs$", f"--cases={source}", "--device=cuda:99"])
    assert node_suite.main() == 1


@pytest.mark.parametrize(
    ("argument", "message"),
    [("--processes=0", "from 1 up"), ("(", "not a regular expression"), ("--cases=absent", "absent is neither")],
)
def test_the_command_refuses_bad_arguments(monkeypatch, capsys, argument, message):
    monkeypatch.setattr(sys, "argv", ["suite", argument])
    with pytest.raises(SystemExit):
        node_suite.main()
    assert message in capsys.readouterr().err


def test_a_process_that_cannot_start_is_reported():
    ((_, result),) = run_isolated(lambda job: job, ["a lambda cannot be pickled"], processes=1, timeout=60)
    assert "could not start" in str(result)


def test_a_crash_costs_only_its_own_job():
    jobs = ["1", "__import__('os')._exit(1)", "2", "1 / 0", "3"]
    results = {job: str(result) for job, result in run_isolated(eval, jobs, processes=2, timeout=60)}
    assert [results[job] for job in jobs] == ["1", "its process died", "2", "ZeroDivisionError: division by zero", "3"]
