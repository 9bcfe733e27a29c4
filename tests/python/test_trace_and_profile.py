"""trivet trace and trivet profile, on files laid out as trtexec's are."""

import csv
import json
import random
import subprocess
import sys

import pytest

HEADER = (
    "startInMs, endInMs, startComputeMs, endComputeMs, startOutMs, endOutMs, inMs, computeMs, outMs, latencyMs, "
    "endToEndMs"
)


def as_trtexec_writes(records):
    lines = (", ".join(f'"{key}" : {json.dumps(value)}' for key, value in record.items()) for record in records)
    return ("[\n  " + ", ".join(f"{{ {line} }}\n" for line in lines) + "]\n").encode()


def query(start, compute, into="H2d", out_of="D2h"):
    """Copies in for 0.25, computes, waits for 1, and copies out for 0.5."""
    end = start + 0.25 + compute
    moments = {"Enq": (start, start + 0.125), into: (start, start + 0.25), "Compute": (start + 0.25, end)}
    record = {}
    for phase, interval in (moments | {out_of: (end + 1, end + 1.5)}).items():
        record[f"start{phase}Ms"], record[f"end{phase}Ms"] = interval
    durations = {f"{into.lower()}Ms": 0.25, "computeMs": compute, f"{out_of.lower()}Ms": 0.5}
    return record | durations | {"latencyMs": compute + 0.75}


def profile(count, *steps):
    total = sum(time for _, time in steps)
    records = [
        {"name": name, "timeMs": time * count, "averageMs": time, "medianMs": time, "percentage": 100 * time / total}
        for name, time in steps
    ]
    return as_trtexec_writes([{"count": count}, *records])


TIMES = [(0, 2), (10, 4), (20, 3), (30, 5), (40, 1)]


@pytest.fixture
def command(command):
    command.write("trace.json", as_trtexec_writes([query(*each) for each in TIMES]))
    command.write("old.json", profile(10, ("conv", 2), ("gone", 1), ("relu", 0.5), ("relu", 0.5)))
    command.write("new.json", profile(20, ("relu", 0.5), ("conv", 3), ("relu", 0.25), ("added", 1.25)))
    return command


def lines(command, *arguments):
    result = command.run(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def perfetto_tracks(command, *arguments):
    assert lines(command, *arguments, "--perfetto=out.json") == []
    events = json.loads(command.read("out.json"))["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    slices = [event for event in events if event["ph"] == "X"]
    return {name: [(s["name"], s["ts"], s["dur"]) for s in slices if s["tid"] == tid] for tid, name in names.items()}


def test_a_trace_fills_every_column_from_either_generation_of_keys(command):
    printed = lines(command, "trace", "trace.json")
    assert printed[:2] == [HEADER, "0.0, 0.25, 0.25, 2.25, 3.25, 3.75, 0.25, 2.0, 0.5, 2.75, 3.75"]
    assert len(printed) == 6
    command.write("trt7.json", as_trtexec_writes([query(*each, "In", "Out") for each in TIMES]))
    assert lines(command, "trace", "trt7.json") == printed


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--metrics computeMs,startInMs --avg 2", ["startInMs, computeMs", "0.0, 3.0", "20.0, 4.0"]),
        ("--metrics=computeMs --start=30.25 --no-header", ["5.0", "1.0"]),
        ("--met computeMs --start 31 --gp", ["#count, computeMs", "0, 1.0"]),
        ("--metrics endEnqMs,h2dMs --start 31 --gp", ["#endEnqMs, h2dMs", "40.125, 0.25"]),
        ("--avg 1e30", [HEADER]),
    ],
)
def test_trace_options(command, options, expected):
    assert lines(command, "trace", *options.split(), "trace.json") == expected


def test_numbers_print_as_pythons_do(command):
    rng = random.Random(1)
    values = [0, 1e-5, 99999.94, 99999.95, 99999.96, 100000, 123456, 999999.5, 1e22]
    values += [round(rng.uniform(-10, 10), rng.randrange(9)) * 10.0 ** rng.randrange(-8, 9) for _ in range(2000)]
    command.write("many.json", as_trtexec_writes([{"startComputeMs": value} for value in values]))
    printed = lines(command, "trace", "many.json", "--metrics=startComputeMs", "--no-header")
    assert printed == [f"{value + 0.0:.6}" for value in values]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ["name, timeMs, averageMs, percentage", "relu, 10.0, 0.5, 10.0", "conv, 60.0, 3.0, 60.0"]),
        ("--features medianMs --gp", ["#count, medianMs", "0, 0.5", "1, 3.0"]),
        ("--features averageMs,name --no-header", ["relu, 0.5", "conv, 3.0", "relu, 0.25"]),
    ],
)
def test_profile_options(command, options, expected):
    assert lines(command, "profile", "new.json", *options.split())[:3] == expected


def test_two_profiles_are_compared_by_name(command):
    arguments = ["profile", "new.json", "--reference", "old.json", "--features=name,averageMs"]
    printed = lines(command, *arguments, "--total")
    assert printed == [
        "reference count: 10 - profile count: 20",
        "name, refAverageMs, averageMs, % difference",
        "conv, 2.0, 3.0, 50.0",
        "gone, 1.0, , ",
        "relu, 0.5, 0.5, 0.0",
        "relu, 0.5, 0.25, -50.0",
        "added, , 1.25, ",
        "total, 4.0, 5.0, 25.0",
    ]
    assert lines(command, *arguments, "--threshold=50") == printed[:4] + printed[5:7]


def test_a_step_that_took_no_time_divides_nothing(command):
    command.write("old.json", profile(1, ("conv", 0), ("relu", 1)))
    printed = lines(command, "profile", "new.json", "--reference=old.json", "--features=name,averageMs")
    assert printed[2] == "conv, 0.0, 3.0, "


def test_perfetto_gets_a_track_for_each_phase(command):
    tracks = perfetto_tracks(command, "trace", "trace.json", "--start=40")
    assert tracks == {
        "enqueue": [("query 4", 40000, 125)],
        "copy in": [("query 4", 40000, 250)],
        "compute": [("query 4", 40250, 1000)],
        "copy out": [("query 4", 42250, 500)],
    }


def test_queries_that_overlap_get_tracks_of_their_own(command):
    command.write("two.json", as_trtexec_writes([query(0, 2), query(1, 4), query(2, 1)]))
    tracks = perfetto_tracks(command, "trace", "two.json")
    assert tracks["compute"] == [("query 0", 250, 2000), ("query 2", 2250, 1000)]
    assert tracks["compute (2)"] == [("query 1", 1250, 4000)]


def test_perfetto_gets_a_profile_beside_its_reference(command):
    tracks = perfetto_tracks(command, "profile", "new.json", "--reference=old.json")
    assert tracks["profile"][:2] == [("relu", 0, 500), ("conv", 500, 3000)]
    assert tracks["reference"][1] == ("gone", 2000, 1000)


def test_names_stay_text(command):
    plain = ['</script>"*/', "a, b", "a;=1", "two\nlines", "#1", "名前 é", "a-b=c", "back\\"]
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", '=HYPERLINK("x","y")']
    command.write("odd.json", profile(1, *((name, 1) for name in plain + formulas)))
    printed = command.run("profile", "odd.json", "--no-header", "--features=name,averageMs").stdout
    expected = [[name, " 1.0"] for name in plain + [f"'{name}" for name in formulas]]
    assert list(csv.reader(printed.splitlines(keepends=True))) == expected
    assert [name for name, _, _ in perfetto_tracks(command, "profile", "odd.json")["profile"]] == plain + formulas


@pytest.mark.parametrize(("subcommand", "file"), [("trace", "trace.json"), ("profile", "new.json")])
def test_files_read_alike_however_they_were_saved(command, subcommand, file):
    text = command.read(file).decode()
    for saved in [
        text.replace("\n", "\r\n"),
        "\ufeff" + text,
        "\ufeff\r\n" + text.replace("\n", " \r\n\r\n"),
        json.dumps(json.loads(text), indent="\t", sort_keys=True),
    ]:
        command.write("снова saved.json", saved.encode())
        assert lines(command, subcommand, "снова saved.json") == lines(command, subcommand, file)


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        ("trace missing.json", b"", "missing.json"),
        ("trace bad", b"", "bad: the file is empty"),
        (
            "trace bad",
            b'[\n{"startComputeMs": 1},\n{"sta',
            "bad: this is not whole JSON in UTF-8: parse error at line 3",
        ),
        ("trace bad", "[]".encode("utf-16"), "not whole JSON in UTF-8"),
        ("trace bad", b'{"Layers": []}', "not a list of records"),
        ("trace bad", b"[" * 10000, "not a list of records"),
        ("trace bad", b'[{"startComputeMs": "1"}]', "bad: record 1: its startComputeMs is not a number"),
        ("trace new.json", b"", "use trivet profile"),
        ("profile trace.json", b"", "use trivet trace"),
        ("profile new.json --reference=bad", b'[{"count": 1}, {"name": "a"}]', "bad: record 2 needs a name and an"),
        ("trace trace.json --avg=0", b"", "--avg needs a whole number"),
        ("trace trace.json --start=soon", b"", '--start needs a number, not "soon"'),
        ("trace trace.json --metrics=speed", b"", '"speed" is not one of'),
        ("trace trace.json --metrics", b"", "--metrics needs a value"),
        ("profile new.json --t", b"", "Unknown option: --t"),
        ("profile new.json old.json", b"", "needs one file, not 2"),
        ("profile new.json --threshold=5", b"", "--threshold needs --reference"),
        ("trace trace.json --perfetto=./trace.json", b"", "would destroy"),
        ("profile new.json --reference=old.json --perfetto=old.json", b"", "would destroy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(command, arguments, content, message):
    command.write("bad", content)
    result = command.run(*arguments.split())
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize("subcommand", ["trace", "profile"])
def test_the_docs_describe_each_option(command, pytestconfig, subcommand):
    options = [line.split()[0] for line in lines(command, subcommand, "--help") if line.startswith("  --")]
    docs = (pytestconfig.rootpath / "docs/profiling.md").read_text()
    assert len(options) > 5
    assert [option for option in options if f"`{option}`" not in docs] == []


@pytest.mark.parametrize("runner", [[], [sys.executable]], ids=["directly", "through Python"])
def test_the_shim_offers_trtexecs_scripts(command, shim, runner):
    for script, subcommand, file in [("tracer.py", "trace", "trace.json"), ("profiler.py", "profile", "new.json")]:
        printed = subprocess.check_output([*runner, shim / "bin" / script, file, "--gp"], cwd=command.folder, text=True)
        assert printed.splitlines() == lines(command, subcommand, file, "--gp")
