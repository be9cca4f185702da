"""Runs the `klamm` command as a user would."""

import json
import os
import shlex
import subprocess
import sys

PROGRAM = (sys.executable, "-m", "klamm")


def run_klamm(*args, servers=None, stdin=b"", status=0):
    """Returns the finished process, with its output as bytes. `status=None` takes any exit status."""
    environment = os.environ | ({} if servers is None else {"KLAMM_BOOTSTRAP_SERVERS": servers})
    done = subprocess.run(
        [*PROGRAM, *map(str, args)], input=stdin, capture_output=True, env=environment, timeout=120
    )
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    assert status in (None, done.returncode), f"{done.returncode}: {done.stderr.decode()}"
    return done


def shell_environment(directory, servers=None):
    """For a shell in which `klamm` is the code under test."""
    program = directory / "klamm"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(PROGRAM)} "$@"\n')
    program.chmod(0o755)
    environment = os.environ | {"PATH": f"{directory}{os.pathsep}{os.environ['PATH']}"}
    return environment | ({} if servers is None else {"KLAMM_BOOTSTRAP_SERVERS": servers})


def klamm_json(*args, **options):
    return json.loads(run_klamm(*args, "--json", **options).stdout)
