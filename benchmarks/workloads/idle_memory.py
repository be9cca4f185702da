"""What a broker costs when it is left running."""

import time
from contextlib import contextmanager

from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.usage import Stopwatch, resident_bytes
from benchmarks.workloads.launch import write_first_record


@contextmanager
def session(contender, seconds):
    def measure():
        with contender.running() as server:
            write_first_record(server)
            time.sleep(2 * seconds)
            with Stopwatch(server) as watch:
                time.sleep(3 * seconds)
            return Sample(resident_bytes(server) / 1e6, watch.cpu / watch.seconds * 1e3)

    yield measure


RESIDENT = Workload(
    [Figure("Idle memory", "MB", "ms/s", target=6, less_is_better=True, is_headline=True)],
    "The resident set of a new broker that took one record and was then left alone for the length of five "
    "rounds. Its CPU is that of the last three.",
    session,
    warms_up=False,
    most_rounds=3,
    skips_first_round=False,
)
