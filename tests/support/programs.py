"""Finds, builds and runs the outside programs that some suites need."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import unittest
from pathlib import Path


class MissingProgram(unittest.SkipTest):
    """pytest reports this as a skip, from a test or a fixture. The benchmarks report it as an error."""


def require_program(name):
    """Return the program's path, or skip the test with the reason."""
    path = shutil.which(name)
    if path is None:
        raise MissingProgram(f"{name} is not on the PATH; docs/development.md says what to install")
    return path


def run(*command, input=None, check=True, timeout=120, **options):
    """Run a command to its end and return its CompletedProcess, with text output.

    With `check`, a non-zero exit status fails the test and shows what the command printed.
    """
    command = [str(part) for part in command]
    result = subprocess.run(
        command, input=input or "", capture_output=True, encoding="utf-8", timeout=timeout, **options
    )
    if check and result.returncode != 0:
        raise AssertionError(f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


def built_once(name, recipe, build):
    """Return a directory in the user's cache that `build(directory)` has filled, once for each `recipe`."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = cache / "klamm" / f"{name}-{hashlib.sha256(recipe).hexdigest()[:8]}"
    home.mkdir(parents=True, exist_ok=True)
    complete, partial = home / "complete", home / "partial"
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            # Under another name until it is complete, so that an interrupted download is not used.
            partial.mkdir(exist_ok=True)
            build(partial)
            partial.rename(complete)
    return complete
