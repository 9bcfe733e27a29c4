"""The timing cache, as an object and as a shared file. Without one, the fake driver's random timings decide."""

import contextlib
import fcntl
import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

import trivet
from command_helpers import Command
from fake_driver import installed
from onnx_helpers import normal, parse

pytestmark = pytest.mark.usefixtures("nvrtc")

STORED = Path(__file__).resolve().parents[1] / "stored"
FAKE = "Fake H100 (sm_90)"


def product(rows=8):
    """One problem, whose kernels are the same for any number of rows."""
    graph = f"(float[{rows}, 64] x) => (float[{rows}, 32] y) {{ y = MatMul (x, w) }}"
    return parse(graph, w=normal(64, 32)).SerializeToString()


def build(rows=8, **options):
    return trivet.compile(product(rows), device="cuda", **options)


def bytes_of(engine, folder):
    engine.save(folder / "engine")
    return (folder / "engine").read_bytes()


def timings(driver):
    return driver.calls("cuEventElapsedTime")


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


@pytest.fixture(scope="module")
def caches(library):
    """Serialised caches of one problem each, by its rows."""
    with installed(library):
        made = {rows: trivet.TimingCache() for rows in range(1, 25)}
        for rows, cache in made.items():
            build(rows, timing_cache=cache)
    return {rows: cache.serialize() for rows, cache in made.items()}


def test_a_full_cache_times_nothing_and_gives_the_same_bytes(driver, tmp_path):
    cache = trivet.TimingCache()
    assert (len(cache), cache.gpus) == (0, [])
    first = bytes_of(build(timing_cache=cache), tmp_path)
    assert (len(cache), cache.gpus) == (1, [FAKE])
    cache.save(tmp_path / "cache")
    assert (tmp_path / "cache").read_bytes() == cache.serialize()

    timed = timings(driver)
    for same in [cache, trivet.TimingCache(cache.serialize()), trivet.TimingCache.load(tmp_path / "cache")]:
        assert bytes_of(build(timing_cache=same, error_on_timing_cache_miss=True), tmp_path) == first
    assert bytes_of(build(timing_cache=tmp_path / "cache"), tmp_path) == first
    assert timings(driver) == timed > 0

    cache.clear()
    with pytest.raises(trivet.Error, match="the timing cache lacks 1 of 1 problems"):
        build(timing_cache=cache, error_on_timing_cache_miss=True)


def test_merging_adds_what_is_missing_and_changes_nothing(driver, caches):
    cache = trivet.TimingCache(caches[1])
    for other in [trivet.TimingCache(caches[2]), trivet.TimingCache(), cache]:
        cache.merge(other)
    assert len(cache) == 2
    for rows in (1, 2):
        build(rows, timing_cache=cache, error_on_timing_cache_miss=True)

    before, rivals = cache.serialize(), [trivet.TimingCache() for _ in range(8)]
    for rival in rivals:
        build(1, timing_cache=rival)
        cache.merge(rival)
    assert len({rival.serialize() for rival in rivals}) > 1
    assert cache.serialize() == before


@pytest.mark.parametrize("change", [{"rows": 9}, {"precision": "fp16"}])
def test_another_problem_is_timed(driver, caches, change):
    cache = trivet.TimingCache(caches[8])
    build(timing_cache=cache, **change)
    assert (len(cache), timings(driver) > 0) == (2, True)


def test_another_gpus_timings_are_reported_and_kept_but_not_used(driver, caches, caplog):
    cache = trivet.TimingCache(caches[8])
    driver.set(multiprocessors=114)
    with pytest.raises(trivet.Error, match="the timing cache is for Fake H100"):
        build(timing_cache=cache, strict_timing_cache=True)
    build(timing_cache=cache)
    build(timing_cache=cache)
    assert ["has no timings of" in warning for warning in warnings_in(caplog)] == [True]
    assert (len(cache.gpus), timings(driver) > 0) == (2, True)


def test_a_target_builds_the_engine_that_the_caches_gpu_did(driver, tmp_path):
    driver.set(multiprocessors=114)
    timed = bytes_of(build(30_000, timing_cache=tmp_path / "cache"), tmp_path)
    driver.set(init_result=999)
    assert bytes_of(build(30_000, timing_cache=tmp_path / "cache", target="sm_90"), tmp_path) == timed
    assert bytes_of(build(30_000, target="sm_90"), tmp_path) != timed


def test_estimates_stay_out_of_the_cache(caches):
    cache = trivet.TimingCache(caches[1])
    build(2, timing_cache=cache, target="sm_90")
    assert cache.serialize() == caches[1]


def test_processes_that_save_at_once_lose_nothing(caches, tmp_path):
    script = """if True:
        import sys, trivet
        caches = [trivet.TimingCache.load(file, strict=True) for file in sys.argv[2:]]
        print(flush=True)
        input()
        for cache in caches:
            cache.save(sys.argv[1])
    """
    files = [tmp_path / str(rows) for rows in caches]
    for file, content in zip(files, caches.values(), strict=True):
        file.write_bytes(content)
    (tmp_path / "shared").mkdir()
    shared = tmp_path / "shared" / "时间 cache"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    savers = [subprocess.Popen([sys.executable, "-c", script, shared, *files[i::4]], **pipes) for i in range(4)]
    for saver in savers:
        saver.stdout.readline()
    with ThreadPoolExecutor(len(savers)) as threads:
        list(threads.map(lambda saver: saver.communicate(b"\n", timeout=120), savers))
    assert [saver.returncode for saver in savers] == [0] * len(savers)
    assert len(trivet.TimingCache.load(shared, strict=True)) == len(caches)
    assert list(shared.parent.iterdir()) == [shared]


def test_a_save_waits_for_the_lock_and_keeps_what_its_holder_wrote(caches, tmp_path):
    with ThreadPoolExecutor(1) as thread, open(tmp_path / "cache", "wb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        saving = thread.submit(trivet.TimingCache(caches[1]).save, tmp_path / "cache")
        (tmp_path / "next").write_bytes(caches[2])
        assert not wait([saving], timeout=0.2).done
        (tmp_path / "next").replace(tmp_path / "cache")
    saving.result()
    assert len(trivet.TimingCache.load(tmp_path / "cache")) == 2


@pytest.mark.parametrize("in_a_file", [True, False])
def test_builds_that_run_at_once_agree(driver, tmp_path, in_a_file):
    cache = tmp_path / "cache" if in_a_file else trivet.TimingCache()
    with ThreadPoolExecutor(6) as threads:
        steps = list(threads.map(lambda _: build(timing_cache=cache).steps, range(6)))
    assert steps == [build(timing_cache=cache, error_on_timing_cache_miss=True).steps] * 6


@pytest.mark.parametrize(
    ("spoil", "message", "is_replaced"),
    [
        (lambda good: b"\x08\x09 a model given by mistake", "not a Trivet timing cache", False),
        (lambda good: b'{"other": "json"}', "not a Trivet timing cache", False),
        (lambda good: good.replace(b'"version": 1', b'"version": 2'), "newer Trivet: it has version 2", False),
        (lambda good: good[:-30], "damaged", True),
        (lambda good: good.replace(b'"version": 1', b'"version": 1.5'), "damaged", True),
        (lambda good: good.replace(b'"architecture": 90', b'"architecture": 4294967386'), "damaged", True),
        (lambda good: good.replace(b"wgmma", b"wgmmb"), "damaged", True),
        (lambda good: good[:40] + b'"gpus": ' + b"[" * 200_000 + b"]" * 200_000 + b', "version": 1}', "damaged", True),
    ],
)
def test_a_bad_cache_is_reported_and_only_its_own_is_replaced(
    driver, caches, tmp_path, caplog, spoil, message, is_replaced
):
    bad, file = spoil(caches[8]), tmp_path / "cache"
    file.write_bytes(bad)
    with pytest.raises(trivet.Error, match=message):
        trivet.TimingCache(bad, strict=True)
    with pytest.raises(trivet.Error, match=f"{file}: .*{message}"):
        trivet.TimingCache.load(file, strict=True)
    with pytest.raises(trivet.Error, match=f"{file}: .*{message}"):
        build(timing_cache=file, strict_timing_cache=True)
    assert file.read_bytes() == bad

    assert len(trivet.TimingCache(bad)) == len(trivet.TimingCache.load(file)) == 0
    build(timing_cache=file)
    assert [message in warning for warning in warnings_in(caplog)] == [True] * 3
    if is_replaced:
        assert len(trivet.TimingCache.load(file, strict=True)) == 1
    else:
        with pytest.raises(trivet.Error, match="left as it is"):
            trivet.TimingCache(caches[8]).save(file)
        assert file.read_bytes() == bad


def test_no_changed_byte_changes_what_a_cache_says(caches):
    good = caches[8]
    for at in range(len(good)):
        with contextlib.suppress(trivet.Error):
            changed = good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]
            assert trivet.TimingCache(changed, strict=True).serialize() == good
    assert trivet.TimingCache(good.replace(b"\n", b"\r\n"), strict=True).serialize() == good


def test_a_full_cache_is_not_written_again(driver, caches, tmp_path):
    (tmp_path / "cache").write_bytes(caches[8])
    os.link(tmp_path / "cache", tmp_path / "link")
    build(timing_cache=tmp_path / "cache")
    assert (tmp_path / "cache").samefile(tmp_path / "link")


def test_a_cache_that_cannot_be_saved_costs_no_build(driver, tmp_path, caplog):
    (tmp_path / "cache").symlink_to(tmp_path / "nowhere" / "cache")
    assert build(timing_cache=tmp_path / "cache").steps
    assert ["timings are not saved" in warning for warning in warnings_in(caplog)] == [True]
    with pytest.raises(trivet.Error, match="cannot write"):
        build(timing_cache=tmp_path / "cache", strict_timing_cache=True)
    with pytest.raises(trivet.Error, match="folder does not exist"):
        build(timing_cache=tmp_path / "nowhere" / "cache")


def test_the_command_fills_a_cache_and_can_insist_on_it(driver, trivet_command, tmp_path):
    command = Command(trivet_command, tmp_path)
    command.write("m.onnx", product())
    flags = ["--onnx=m.onnx", "--device=cuda", "--skipInference", "--timingCacheFile=cache"]
    assert "lacks 1 of 1" in command.fails(*flags, "--errorOnTimingCacheMiss")
    assert "would destroy the timing cache" in command.fails(*flags, "--saveEngine=cache")
    command.passes(*flags, "--saveEngine=first")
    command.passes(*flags, "--saveEngine=second", "--errorOnTimingCacheMiss", "--strictTimingCache")
    assert command.read("first") == command.read("second")

    command.write("cache", command.read("cache")[:-9])
    assert "cache: the timing cache is damaged" in command.fails(*flags, "--strictTimingCache")
    assert "[W] cache: the timing cache is damaged" in command.passes(*flags).stderr


def test_a_stored_cache_of_version_1_loads():
    file = STORED / "v1.timings"
    cache = trivet.TimingCache.load(file, strict=True)
    assert (len(cache), cache.gpus) == (3, [FAKE, FAKE])
    assert json.loads(cache.serialize())["gpus"] == json.loads(file.read_bytes())["gpus"]
