"""Makes a build choose the tactics that a test wants, whichever are fastest."""

import json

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
