"""Makes a build choose the tactics that a test wants, whichever are fastest."""

import json
import re

import xxhash

import trivet


def with_tactics(cache, replace):
    """A copy of the timing cache, in which each winner has become `replace(winner)`."""
    content = json.loads(cache.serialize())
    (gpu,) = content["gpus"]
    gpu["tactics"] = {key: replace(tactic) for key, tactic in sorted(gpu["tactics"].items())}
    values = [gpu["architecture"], gpu["name"], gpu["multiprocessors"]]
    values += [text for entry in gpu["tactics"].items() for text in entry]
    content["sum"] = xxhash.xxh3_128_hexdigest("".join(f"{value}\n" for value in values).encode())
    return trivet.TimingCache(json.dumps(content).encode())


def with_winner(cache, tactic, in_place_of):
    """The tactic wins where the winner's name starts with that pattern. A problem that lacks it is timed again."""
    return with_tactics(cache, lambda old: tactic if re.match(in_place_of, old) else old)


def offered(caplog, kind=""):
    """The tactics of this kind that the log shows to have been timed against a pair of steps."""
    lines = "\n".join(re.findall(r"with the next step: apart \S+ us, (.*)", caplog.text))
    return sorted(set(re.findall(rf"({kind}\w+) [\d.]+ us", lines)))
