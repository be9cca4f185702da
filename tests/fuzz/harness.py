"""Runs a target, and says which seed failed even if its process died without a word."""

import math
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Result(NamedTuple):
    cases: int
    # How many inputs the parser took. If that is all or none, the cases are of little use.
    taken: int = 0
    failed_seed: int | None = None
    failure: str = ""


def fuzz(target, first_seed, *, cases=sys.maxsize, seconds=math.inf, case_seconds=10):
    """Run consecutive seeds until a limit or the first failure. A case may take `case_seconds` of CPU."""
    with tempfile.NamedTemporaryFile() as progress:
        arguments = (target, first_seed, cases, seconds, case_seconds, progress.name)
        done = subprocess.run(
            [sys.executable, "-m", "tests.fuzz.worker", *map(str, arguments)],
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        seed = int(progress.read() or first_seed)
    count = seed - first_seed + 1
    if done.returncode == 0:
        return Result(count, int(done.stdout))
    if done.returncode == -signal.SIGPROF:
        verdict = f"It hung: over {case_seconds} s of CPU."
    elif "MemoryError" in done.stderr or "memory allocation" in done.stderr:
        verdict = "It ran out of memory."
    elif done.returncode < 0:
        verdict = f"It crashed with {signal.Signals(-done.returncode).name}."
    else:
        verdict = "It raised an exception."
    return Result(count, failed_seed=seed, failure=f"{verdict}\n{done.stderr[-4000:]}")
