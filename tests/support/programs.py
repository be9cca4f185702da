"""Finds and runs the outside programs that some suites need."""

import shutil
import subprocess
import unittest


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
