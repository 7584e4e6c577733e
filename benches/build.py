#!/usr/bin/env python3
"""Measures the CPU time of the README's commands, each from nothing but downloaded crates.

Usage:
  build.py COMMIT...   such as HEAD, and a release to compare it with
"""

import os
import subprocess
import sys
import tempfile

COMMANDS = [
    "cargo install --locked --path . --root installed",
    "cargo run --example demo",
    # As in the README, it has what the demo has built.
    "cargo test",
]


def cpu_seconds(command: str, folder: str) -> float:
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command.split(), cwd=folder, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`{command}` has failed")
    return usage.ru_utime + usage.ru_stime


if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
    sys.exit(__doc__)
for commit in sys.argv[1:]:
    with tempfile.TemporaryDirectory() as folder:
        files = subprocess.check_output(["git", "archive", commit])
        subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
        subprocess.run(["cargo", "fetch", "--locked", "--quiet"], cwd=folder, check=True)
        for command in COMMANDS:
            print(f"{commit}: {cpu_seconds(command, folder):.0f} s for {command}", flush=True)
