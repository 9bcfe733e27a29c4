"""`trivet doctor`, on machines that the fake driver and the environment make up."""

import os
import subprocess

import pytest


@pytest.fixture
def doctor(trivet_command, library, tmp_path):
    def run(status=0, **variables):
        machine = {"TRIVET_CUDA_DRIVER": library.path, "CUDA_VISIBLE_DEVICES": "0", "TRIVET_CACHE_DIR": tmp_path}
        environment = os.environ | {name: str(value) for name, value in (machine | variables).items()}
        result = subprocess.run([trivet_command, "doctor"], env=environment, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        lines = (line.split(maxsplit=2) for line in result.stdout.splitlines()[1:])
        return {subject: f"{state} {text}" for subject, state, text in lines}

    return run


def test_a_healthy_machine(doctor, nvrtc, tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/one").write_bytes(bytes(200_000))
    found = doctor(TRIVET_CPU_ISA="baseline")
    assert list(found) == ["CPU", "Driver", "GPU", "NVRTC", "Cache"]
    assert all(text.startswith("ok ") for text in found.values())
    assert "avx" not in found["CPU"].lower()
    assert found["Driver"] == "ok for CUDA 13.0, with 1 GPU"
    assert "(sm_90), 132 multiprocessors" in found["GPU"]
    assert os.path.isfile(found["NVRTC"].split(" in ", 1)[1])
    assert found["Cache"] == f"ok {tmp_path} (kernels: 1, rebuilt engines: 0, 0.2 MB)"
    assert os.listdir(tmp_path / "kernels") == ["one"]


def test_without_a_gpu_nothing_is_broken(doctor, tmp_path):
    (tmp_path / "file").touch()
    found = doctor(
        TRIVET_CUDA_DRIVER=tmp_path / "none", TRIVET_NVRTC=tmp_path / "none", TRIVET_CACHE_DIR=tmp_path / "file"
    )
    assert "GPU" not in found
    assert found["Driver"].startswith("absent") and "run on the CPU" in found["Driver"]
    assert found["NVRTC"].startswith("absent")
    assert found["Cache"].startswith("absent") and "Set TRIVET_CACHE_DIR" in found["Cache"]


@pytest.mark.parametrize(
    ("variable", "value", "subject", "advice"),
    [
        ("TRIVET_NVRTC", "none.so", "NVRTC", "Set it to a libnvrtc.so"),
        ("TRIVET_CUDA_DRIVER", "libm.so.6", "Driver", "Reinstall the driver"),
        ("TRIVET_CPU_ISA", "z80", "CPU", "or unset it"),
    ],
)
def test_what_is_broken_comes_with_its_fix(doctor, variable, value, subject, advice):
    found = doctor(status=1, **{variable: value})
    assert found[subject].startswith("BROKEN") and advice in found[subject]
    assert found["Cache"].startswith("ok")
