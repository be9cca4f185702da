"""Runs one target's cases, in a process of its own so that the kernel can end it. See `harness`."""

import faulthandler
import logging
import os
import pkgutil
import resource
import signal
import sys
import time
from random import Random

# Room for a batch that expands to the 100 MiB that are allowed, with the codec's own buffers and a copy.
MEMORY_BYTES = 768 << 20


def main(target, first_seed, cases, seconds, case_seconds, progress_path):
    run_case = pkgutil.resolve_name(target)
    logging.disable()
    faulthandler.enable()
    # The signal ends the process even inside compiled code. It counts CPU time, so load cannot set it off.
    faulthandler.register(signal.SIGPROF, chain=True)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    progress = os.open(progress_path, os.O_WRONLY)
    deadline, taken = time.monotonic() + float(seconds), 0
    for seed in range(int(first_seed), int(first_seed) + int(cases)):
        os.pwrite(progress, b"%20d" % seed, 0)
        signal.setitimer(signal.ITIMER_PROF, float(case_seconds))
        taken += run_case(Random(seed))
        if time.monotonic() > deadline:
            break
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(taken)


if __name__ == "__main__":
    main(*sys.argv[1:])
