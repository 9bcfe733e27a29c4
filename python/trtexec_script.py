#!/usr/bin/env python3
"""Installed as trtexec's tracer.py and profiler.py, which people run both directly and through Python."""

import os
import sys
from pathlib import Path

script = Path(__file__).resolve()
command = script.parents[3] / "bin" / "trivet"
subcommand = {"tracer.py": "trace", "profiler.py": "profile"}[script.name]
os.execv(command, [str(command), subcommand, *sys.argv[1:]])
