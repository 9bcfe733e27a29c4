"""Runs clang-tidy on every source of a build, several at a time.

Nearly all of its time goes on the standard headers, which the sources of a batch share. A batch that fails, perhaps
only because its sources cannot be one file, is halved until the fault is in one source.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_SOURCES = 12
PRECOMPILED = re.compile(r'-Winvalid-pch -include (".*?"|\S+)')
PRIVATE_PART = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
DECLARED_NAME = re.compile(r"^(?:(?:class|struct|enum class) (\w+)|\w[^=(\n]*?(\w+)(?:\(| =|\[|\{))", re.MULTILINE)


@dataclass
class Batch:
    flags: list[str]
    folder: Path
    sources: list[Path] = field(default_factory=list)
    private_names: set[str] = field(default_factory=set)


def private_names(source: Path) -> set[str]:
    parts = PRIVATE_PART.findall(source.read_text(encoding="utf-8"))
    return {kind or other for part in parts for kind, other in DECLARED_NAME.findall(part)}


def make_batches(build: Path) -> list[Batch]:
    batches: list[Batch] = []
    commands = {
        Path(entry["file"]): entry["command"] for entry in json.loads((build / "compile_commands.json").read_text())
    }
    for source, command in sorted(commands.items()):
        if not source.is_relative_to(ROOT) or source.is_relative_to(build) or source.is_relative_to(ROOT / ".venv"):
            continue
        words = shlex.split(PRECOMPILED.sub("", command))
        flags, names = words[1 : words.index("-o")], private_names(source)
        for batch in batches:
            is_alike = (batch.flags, batch.folder) == (flags, source.parent)
            if is_alike and len(batch.sources) < MOST_SOURCES and not names & batch.private_names:
                break
        else:
            batches.append(batch := Batch(flags, source.parent))
        batch.sources.append(source)
        batch.private_names |= names
    return batches


def faults(tool: str, build: Path, flags: list[str], sources: list[Path]) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", encoding="utf-8") as together:
        together.writelines(f'#include "{source}"\n' for source in sources)
        together.flush()
        command = [tool, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", together.name, "--", *flags]
        command += ["-Wno-unknown-warning-option", "-fno-caret-diagnostics"]
        run = subprocess.run(command, cwd=build, capture_output=True, text=True)
    if run.returncode == 0:
        return ""
    if len(sources) == 1:
        return f"{sources[0]}:\n{run.stdout}{run.stderr}"
    middle = len(sources) // 2
    return faults(tool, build, flags, sources[:middle]) + faults(tool, build, flags, sources[middle:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", help="the clang-tidy to run")
    parser.add_argument("build", type=Path, help="the folder of compile_commands.json")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    batches = sorted(make_batches(build), key=lambda batch: -len(batch.sources))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        report = "".join(pool.map(lambda batch: faults(arguments.tool, build, batch.flags, batch.sources), batches))
    print(report, end="")
    return int(bool(report) or not batches)


if __name__ == "__main__":
    sys.exit(main())
