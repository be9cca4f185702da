"""`make fuzz`: runs every target on new seeds, and prints the command that repeats each failure."""

import argparse
import secrets
import sys

from klamm.protocol.codec import COMPILED
from tests.fuzz.harness import fuzz
from tests.fuzz.targets import TARGETS


def main():
    parser = argparse.ArgumentParser(prog="make fuzz", description=__doc__)
    parser.add_argument("--target", action="append", choices=TARGETS, help="by default, all")
    parser.add_argument("--minutes", type=float, default=10, help="for all targets together")
    parser.add_argument("--seed", type=int, help="run only this case")
    options = parser.parse_args()
    names, has_failed = options.target or list(TARGETS), False
    for name in names:
        if options.seed is None:
            result = fuzz(TARGETS[name], secrets.randbits(48), seconds=options.minutes * 60 / len(names))
        else:
            result = fuzz(TARGETS[name], options.seed, cases=1)
        title = f"{name}, {'compiled' if COMPILED else 'uncompiled'}"
        if result.failure:
            has_failed = True
            print(f"{title}: case {result.cases:,} FAILED. {result.failure}")
            print(f'To repeat it: make fuzz ARGS="--target {name} --seed {result.failed_seed}"', flush=True)
        else:
            print(f"{title}: {result.cases:,} cases, of which {result.taken:,} were taken", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
