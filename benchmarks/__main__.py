"""Measures Klamm beside its peers, and rewrites the figures in docs/performance.md."""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

from benchmarks import report
from benchmarks.contenders import Field
from benchmarks.publish import publish
from benchmarks.rounds import Plan, compare
from benchmarks.workloads import TABLES, WORKLOADS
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
    add("--table", nargs="+", choices=TABLES, help="measure and rewrite only these tables")
    add("--only", nargs="+", choices=WORKLOADS, help="run these workloads, and only print")
    add("--control", action="store_true", help="put a second peer in Klamm's place, and only print")
    add("--rounds", type=positive(int), default=usual.rounds, help="measurements of each broker")
    add("--seconds", type=positive(float), default=usual.seconds, help="length of one measurement")
    add("--warm-up", type=float, default=usual.warm_up, help="least seconds to warm a JVM; 0 for none")
    # Not the system's temporary directory, which may be in memory.
    add("--directory", type=Path, default=REPOSITORY / ".cache", help="where the brokers keep their data")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    plan = Plan(arguments.rounds, arguments.seconds, arguments.warm_up)
    arguments.directory.mkdir(parents=True, exist_ok=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for title in arguments.table or TABLES:
        workloads = [each for name, each in TABLES[title].items() if name in (arguments.only or WORKLOADS)]
        if workloads:
            comparisons = measure(workloads, plan, arguments)
            text = report.render(title, comparisons, plan, with_targets=not arguments.control)
            print(text, flush=True)
            if not (arguments.only or arguments.control):
                publish(title, text, REPOSITORY)


def measure(workloads, plan, arguments):
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.directory.resolve()) as directory,
        Field(directory) as field,
        Field(directory) as second_field,
    ):
        comparisons = []
        for workload in workloads:
            ours, *others = workload.contenders(field)
            if arguments.control:
                ours = workload.contenders(second_field)[1]
            comparisons += compare(workload, (ours, *others), plan)
        return comparisons


try:
    main()
except MissingProgram as error:
    sys.exit(str(error))
