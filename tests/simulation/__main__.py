"""Runs seeds for a time, and reports what they met. `--seed S` alone repeats one, with its trace."""

import argparse
import itertools
import os
import random
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait

from tests.simulation.faults import FAULTS
from tests.simulation.run import simulate
from tests.simulation.workloads.administrator import CHORES

# A long run that never meets one of these has not tested it, and fails.
EXPECTED = {
    "Faults": [*FAULTS, "store reply lost", "append that landed late"],
    "Administration": [*CHORES, "reassignment finished", "reassignment cancelled"],
    "Elections": [
        "election from the ISR",
        "election of an eligible replica",
        "election by log end",
        "election that may be unclean",
        "election of the preferred replica",
        "election of a controller",
    ],
    "Recovery": ["truncation", "follower starting over", "catch-up by snapshot"],
    "Work": [
        "records acknowledged",
        "offsets committed",
        "commit of a KIP-848 member",
        "records consumed in a group",
    ],
    "Transactions": ["transaction committed", "transaction aborted", "producer fenced"],
    "Our producer": ["delivery by our producer", "delivery that failed", "commit by our producer"],
    "Compaction": ["cleaning", "rebuild"],
}
TRACE_LINES = 40


def describe(outcome):
    return "\n".join(
        [
            *outcome.trace[-TRACE_LINES:],
            "".join(traceback.format_exception(outcome.violation.__cause__ or outcome.violation, limit=-8)),
            f"Seed {outcome.seed} failed: {outcome.violation}",
            f'Repeat it, with its whole trace: make simulate ARGS="--seed {outcome.seed}"',
        ]
    )


def report(counts):
    """The table, and the events that never happened."""
    lines = []
    for heading, events in EXPECTED.items():
        lines += [heading, *(f"{counts[event]:12,}  {event}" for event in events)]
    return "\n".join(lines), [event for events in EXPECTED.values() for event in events if not counts[event]]


def _try_seed(seed):
    try:
        outcome = simulate(seed)
    except Exception as error:
        error.add_note(f"The simulator itself failed, on seed {seed}.")
        raise
    return outcome.counts, outcome.violation and describe(outcome)


def _search(first_seed, minutes, jobs, max_failures):
    print(f"Running seeds from {first_seed} on, for {minutes:g} minutes, in {jobs} processes.", flush=True)
    deadline, seeds = time.monotonic() + 60 * minutes, itertools.count(first_seed)
    counts, finished, failures = Counter(), 0, 0
    with ProcessPoolExecutor(jobs) as pool:
        running = {pool.submit(_try_seed, next(seeds)) for _ in range(jobs)}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                seen, failure = future.result()
                counts += seen
                finished += 1
                if failure:
                    failures += 1
                    print(failure, flush=True)
                if time.monotonic() < deadline and failures < max_failures:
                    running.add(pool.submit(_try_seed, next(seeds)))
    table, missing = report(counts)
    print(f"{table}\nRan {finished:,} seeds, {first_seed} to {first_seed + finished - 1}: {failures} failed.")
    if missing:
        print(f"Never happened, so not tested: {', '.join(missing)}.")
    return not (failures or missing)


def _repeat(seed):
    outcome = simulate(seed)
    if outcome.violation:
        print(*outcome.trace[:-TRACE_LINES], describe(outcome), sep="\n")
    else:
        print(*outcome.trace, f"Seed {seed} passed.", sep="\n")
    print(f"Digest {outcome.digest}")
    return outcome.violation is None


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--minutes", type=float, help="how long to go on (default: 30)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (default: one a core)")
    parser.add_argument("--seed", type=int, help="the one seed to run or, with --minutes, the first")
    parser.add_argument("--max-failures", type=int, default=1, help="stop after so many (default: 1)")
    options = parser.parse_args(arguments)
    if options.seed is not None and options.minutes is None:
        return _repeat(options.seed)
    first_seed = random.randrange(10**9) if options.seed is None else options.seed
    minutes = 30 if options.minutes is None else options.minutes
    return _search(first_seed, minutes, options.jobs, options.max_failures)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
