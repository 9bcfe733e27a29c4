"""How samples are read from files and iterables, and cut into batches."""

import io
import subprocess
import sys

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, parse, relative_error

ROWS = normal(11, 2, 4)


def model(batch="n"):
    return parse(f"(float[{batch}, 2, 4] x) => (float[{batch}, 2, 3] y) {{ y = MatMul (x, w) }}", w=normal(4, 3))


def two_inputs(batch="n"):
    graph = f"""(float[{batch}, 2, 4] x, float gain) => (float[{batch}, 2, 3] y)
        {{ a = Mul (x, gain) y = MatMul (a, w) }}"""
    return parse(graph, w=normal(4, 3))


@pytest.fixture
def cache_of(tmp_path):
    """By default of the median, which a sample that is lost or repeated would move."""

    def calibrate(network, samples, percentile=50, **options):
        cache = tmp_path / "cache"
        cache.unlink(missing_ok=True)
        trivet.compile(
            network.SerializeToString(),
            device="cpu",
            precision="int8",
            calibration=samples,
            calibration_method="percentile",
            calibration_percentile=percentile,
            calibration_cache=cache,
            **options,
        )
        return cache.read_text()

    return calibrate


def saved(write, *arrays, **named):
    file = io.BytesIO()
    write(file, *arrays, **named)
    return file.getvalue()


FILES = {
    "npy": saved(np.save, ROWS),
    "a stack of batches": saved(np.save, ROWS[:, None]),
    "Fortran order": saved(np.save, np.asfortranarray(ROWS)),
    "big-endian": saved(np.save, ROWS.astype(">f4")),
    "npz with labels": saved(np.savez, labels=np.array(["cat"] * 11), x=ROWS),
    "npz with no name": saved(np.savez, ROWS),
    "compressed": saved(np.savez_compressed, x=ROWS),
}


@pytest.mark.parametrize("batch", ["n", 1])
@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_the_same_samples(cache_of, tmp_path, kind, batch):
    (tmp_path / "данные 数据").write_bytes(FILES[kind])
    assert cache_of(model(batch), tmp_path / "данные 数据") == cache_of(model(), list(ROWS))


def test_a_folder_is_read_in_order_and_short_batches_are_joined(cache_of, tmp_path):
    folder = tmp_path / "samples"
    folder.mkdir()
    np.savez(folder / "b.npz", x=ROWS[1:3])
    np.save(folder / "c.npy", ROWS[3:])
    np.save(folder / "a.npy", ROWS[0])
    for stray in "notes.txt", "._a.npy":
        (folder / stray).write_text("not samples")
    seen = []
    found = cache_of(model(4), folder, progress=lambda *step: seen.append(step))
    assert found == cache_of(model(), np.concatenate([ROWS, ROWS[8:9]]))
    assert [step for step in seen if step[0] == "Calibrating"] == [("Calibrating", i, 3) for i in (1, 2, 3)]


@pytest.mark.parametrize("sizes", [(1, 1, 1), (2, 3, 5), (16, 16, 32)])
def test_batches_fit_the_profile_and_leave_no_sample_out(cache_of, sizes):
    rows = ROWS.copy()
    rows[-1] *= 10
    shapes = {"x": [(size, 2, 4) for size in sizes]}
    assert cache_of(model(), rows, 100, shapes=shapes) == cache_of(model(), list(rows), 100)


@pytest.mark.parametrize("batch", ["n", 1])
@pytest.mark.parametrize("gain", [np.float32(3), np.linspace(1, 2, 11, dtype=np.float32)])
def test_an_input_without_a_batch_is_repeated_or_stacked(cache_of, batch, gain):
    singly = [[x[None], each] for x, each in zip(ROWS, np.broadcast_to(gain, 11), strict=True)]
    assert cache_of(two_inputs(batch), {"x": ROWS, "gain": gain}) == cache_of(two_inputs(), singly)


def test_a_leading_sequence_axis_is_not_cut(cache_of):
    graph = "(float[sequence, batch, 4] x) => (float[sequence, batch, 3] y) { a = CumSum (x, z) y = MatMul (a, w) }"
    network, ones = parse(graph, z=0, w=normal(4, 3)), np.ones((127, 1, 4), np.float32)
    assert "\na: 3f800000\n" in cache_of(network, ones, 100)


def spoiled(value):
    rows = ROWS.copy()
    rows[9, 1, 2] = value
    return rows


BAD_ARRAYS = {
    "NaN": (spoiled(np.nan), "holds NaN"),
    "infinity": (spoiled(-np.inf), "holds infinity"),
    "empty": (ROWS[:0], "is empty"),
    "type": (ROWS.astype(np.float64), "is float64, but the model takes float32"),
    "shape": (ROWS.transpose(0, 2, 1), r"has the shape \[11, 4, 2\], but the model takes \[\?, 2, 4\]"),
    "flat": (ROWS.ravel(), r"has the shape \[88\]"),
}


@pytest.mark.parametrize("fault", BAD_ARRAYS)
def test_a_bad_array_names_its_source_and_tensor(cache_of, tmp_path, fault):
    array, message = BAD_ARRAYS[fault]
    np.save(tmp_path / "a.npy", ROWS)
    np.save(tmp_path / "b.npy", array)
    with pytest.raises(trivet.Error, match=rf'b\.npy: input "x" {message}'):
        cache_of(model(), tmp_path)
    with pytest.raises(trivet.Error, match=f'calibration batch 1: input "x" {message}'):
        cache_of(model(), [ROWS, {"x": array}])
    assert not (tmp_path / "cache").exists()


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


BAD_FILES = {
    "empty": (b"", "the file is empty"),
    "raw": (ROWS.tobytes(), "not an array as NumPy saves it"),
    "truncated": (FILES["npy"][:-4], "damaged"),
    "truncated archive": (FILES["compressed"][:-40], "truncated or damaged"),
    "a flipped bit": (flipped(FILES["npz with no name"], 301), "checksum is wrong"),
    "objects": (saved(np.save, np.array([{}])), 'input "x" is |O'),
    "no arrays": (saved(np.savez), 'input "x" is missing: it is empty'),
    "other names": (saved(np.savez, image=ROWS), 'input "x" is missing: it has only "image"'),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_named(cache_of, tmp_path, fault):
    content, message = BAD_FILES[fault]
    (tmp_path / "bad.npy").write_bytes(content)
    with pytest.raises(trivet.Error) as raised:
        cache_of(model(), tmp_path / "bad.npy")
    assert message in str(raised.value).partition("bad.npy: ")[2]


def test_no_samples_at_all(cache_of, tmp_path):
    for samples, message in [([], "is empty"), (tmp_path, "has no .npy"), (tmp_path / "nothing", "nothing: ")]:
        with pytest.raises(trivet.Error, match=message):
            cache_of(model(), samples)


def test_several_inputs_need_names_and_equal_counts(cache_of, tmp_path):
    np.save(tmp_path / "x.npy", ROWS)
    with pytest.raises(trivet.Error, match='one array, but the model takes "x", "gain"'):
        cache_of(two_inputs(), tmp_path / "x.npy")
    with pytest.raises(trivet.Error, match='"gain" has 5 samples, but "x" has 11'):
        cache_of(two_inputs(), {"x": ROWS[:, None], "gain": np.ones(5, np.float32)})


def test_a_sample_outside_the_profile(cache_of):
    network = parse("(float[n, m, 4] x) => (float[n, m, 3] y) { y = MatMul (x, w) }", w=normal(4, 3))
    with pytest.raises(trivet.Error, match=r"takes \[1, 3, 4\] to \[2, 9, 4\]"):
        cache_of(network, ROWS, shapes={"x": [(1, 3, 4), (1, 3, 4), (2, 9, 4)]})


PEAK_MEMORY = """
import re, sys, trivet
trivet.compile(sys.argv[1], device="cpu", precision="int8", calibration=sys.argv[2])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
def test_memory_does_not_grow_with_the_data(write, tmp_path):
    network = parse("(float[n, 16384] x) => (float[n, 1] y) { y = MatMul (x, w) }", w=normal(16384, 1))
    (tmp_path / "model").write_bytes(network.SerializeToString())
    kibibytes = []
    for rows in 16, 1024:
        with (tmp_path / "samples").open("wb") as file:
            write(file, np.ones((rows, 16384), np.float32))
        command = [sys.executable, "-c", PEAK_MEMORY, tmp_path / "model", tmp_path / "samples"]
        kibibytes.append(int(subprocess.check_output(command)))
    assert kibibytes[1] - kibibytes[0] < 16 * 1024


@pytest.mark.parametrize("rows", [12, 100])
def test_a_first_axis_that_is_a_products_depth_is_not_cut(rows):
    model = parse("(float[m, k] x, float[k, 16] z) => (y) { p = MatMul (x, z) y = MatMul (p, w) }", w=normal(16, 16))
    inputs = {"x": normal(rows, 100), "z": normal(100, 16)}
    engine = trivet.compile(
        model.SerializeToString(), device="cpu", precision="int8", calibration=[inputs], calibration_method="minmax"
    )
    assert relative_error(engine.run(inputs)["y"], inputs["x"] @ inputs["z"] @ normal(16, 16)) < 0.05
