"""Measures Klamm beside its peers, and rewrites the figures in docs/performance.md."""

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
GROUPS = list(dict.fromkeys(workload.group for workload in WORKLOADS.values()))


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
    add("--table", nargs="+", choices=GROUPS, help="measure and rewrite only these tables")
    add("--only", nargs="+", choices=WORKLOADS, help="run these workloads, and only print")
    add("--control", action="store_true", help="put a second peer in Klamm's place, and only print")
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
    for group in arguments.table or GROUPS:
        workloads = [
            workload
            for name, workload in WORKLOADS.items()
            if workload.group == group and name in (arguments.only or WORKLOADS)
        ]
        if workloads:
            comparisons = [measure(workload, plan, arguments) for workload in workloads]
            text = report.render(group, comparisons, plan, with_targets=not arguments.control)
            print(text, flush=True)
            if not (arguments.only or arguments.control):
                report.publish({group: text}, GROUPS, REPOSITORY / "docs" / "performance.md")


def measure(workload, plan, arguments):
    with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.directory.resolve()) as directory:

        def contenders():
            return (
                workload.contenders(directory)
                if workload.contenders
                else (Klamm(directory), Kafka(directory))
            )

        ours, theirs = contenders()
        return compare(workload, (contenders()[1] if arguments.control else ours, theirs), plan)


try:
    main()
except MissingProgram as error:
    sys.exit(str(error))
