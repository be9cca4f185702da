"""Measures Klamm beside Apache Kafka. A run of all workloads rewrites the figures in docs/performance.md."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import report
from benchmarks.contenders import Kafka, Klamm
from benchmarks.rounds import Plan, compare
from benchmarks.workloads import WORKLOADS
from tests.support.programs import MissingProgram

REPOSITORY = Path(__file__).parent.parent


def positive(kind):
    def parse(text):
        if (number := kind(text)) <= 0:
            raise argparse.ArgumentTypeError("must be more than 0")
        return number

    parse.__name__ = kind.__name__
    return parse


def parse_arguments():
    usual = Plan()
    parser = argparse.ArgumentParser(
        "make bench ARGS=", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=WORKLOADS, help="run these workloads, and only print")
    add("--control", action="store_true", help="put a second Kafka in Klamm's place, and only print")
    add("--rounds", type=positive(int), default=usual.rounds, help="measurements of each broker")
    add("--seconds", type=positive(float), default=usual.seconds, help="length of one measurement")
    add(
        "--warm-up", type=float, default=usual.warm_up, help="least seconds of load to warm a JVM; 0 for none"
    )
    # Not the system's temporary directory, which may be in memory.
    add("--directory", type=Path, default=REPOSITORY / ".cache", help="where the brokers keep their data")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    plan = Plan(arguments.rounds, arguments.seconds, arguments.warm_up)
    arguments.directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.directory.resolve()) as directory:
        ours = Kafka(directory, "Kafka again") if arguments.control else Klamm(directory)
        contenders = ours, Kafka(directory)
        comparisons = [compare(WORKLOADS[name], contenders, plan) for name in arguments.only or WORKLOADS]
    text = report.render(comparisons, contenders, plan, with_targets=not arguments.control)
    print(text)
    if not (arguments.only or arguments.control):
        report.publish(text, REPOSITORY / "docs" / "performance.md")


try:
    main()
except MissingProgram as error:
    sys.exit(str(error))
