"""`klamm produce` and `klamm consume` beside kcat, each a whole process on one Kafka broker."""

import functools
import random
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.rounds import Figure, Sample, Workload
from benchmarks.scratch import MIB, scratch_topic, touch_pages
from benchmarks.wire import WrongAnswer
from benchmarks.workloads.producer import PARTITIONS, Library, libraries
from klamm.protocol.codec import COMPILED
from tests.support.cli import PROGRAM
from tests.support.programs import require_program, run
from tests.support.topics import offset_ranges

LINES = 1_000_000
VALUE_BYTES = 100
# A child's peak memory starts at its parent's, so a small process must stand between us and the command.
MEASURER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class KlammCommand(Library):
    name = "Klamm"
    has_jit = True

    def describe(self):
        return "Klamm, compiled" if COMPILED else "Klamm, NOT compiled"

    def produce(self, servers, topic):
        return [*PROGRAM, "produce", topic, "-b", servers]

    def consume(self, servers, topic):
        return [*PROGRAM, "consume", topic, "-b", servers, "--until-end"]


class Kcat(Library):
    name = "kcat"

    def describe(self):
        (line,) = (
            line for line in run(require_program("kcat"), "-V").stdout.splitlines() if "Version" in line
        )
        return f"kcat {line.split()[1]}"

    def produce(self, servers, topic):
        return [require_program("kcat"), "-P", "-b", servers, "-t", topic, "-X", "enable.idempotence=true"]

    def consume(self, servers, topic):
        # By default it finds the end by waiting out a fetch of 500 ms, and sleeps whenever its queue is full.
        settings = ("check.crcs=true", "fetch.wait.max.ms=10", f"queued.min.messages={LINES}")
        flags = [word for setting in settings for word in ("-X", setting)]
        return [require_program("kcat"), "-C", "-b", servers, "-t", topic, "-e", "-q", *flags]


def measured(command, **streams):
    done = subprocess.run(
        [sys.executable, "-IS", "-c", MEASURER, *command],
        stderr=subprocess.PIPE,
        text=True,
        timeout=300,
        **streams,
    )
    if done.returncode:
        raise WrongAnswer(f"{command} failed: {done.stderr}")
    seconds, cpu, peak = map(float, done.stderr.splitlines()[-1].split())
    return Sample(LINES / seconds, cpu / LINES * 1e6, peak * MAXRSS_UNIT / MIB)


@contextmanager
def lines_file(directory):
    chance = random.Random(0)
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        path = Path(scratch, "lines")
        with path.open("w") as file:
            file.writelines(chance.randbytes(VALUE_BYTES // 2).hex() + "\n" for _ in range(LINES))
        yield path


def fingerprint(path):
    """Of its lines in any order, as partitions have none among them."""
    with path.open("rb") as file:
        return sum(map(hash, file))


def send(tool, server, topic, path):
    with path.open("rb") as file:
        sample = measured(tool.produce(server.bootstrap_servers, topic), stdin=file)
    written = sum(end for _, end in offset_ranges(server, topic))
    if written != LINES:
        raise WrongAnswer(f"{tool.name} wrote {written} of {LINES} lines")
    return sample


@contextmanager
def producing(tool, seconds):
    def measure():
        touch_pages(path.parent, 2 * path.stat().st_size)
        with scratch_topic(server, PARTITIONS) as topic:
            return send(tool, server, topic, path)

    server = tool.kafka.shared()
    with lines_file(tool.kafka.directory) as path:
        yield measure


@contextmanager
def consuming(tool, seconds):
    def measure():
        output = path.with_name("output")
        touch_pages(path.parent, path.stat().st_size)
        with output.open("wb") as file:
            sample = measured(tool.consume(server.bootstrap_servers, topic), stdout=file)
        if fingerprint(output) != expected:
            raise WrongAnswer(f"{tool.name} printed other lines than the topic has")
        output.unlink()
        return sample

    server = tool.kafka.shared()
    with lines_file(tool.kafka.directory) as path, scratch_topic(server, PARTITIONS) as topic:
        send(tool.kafka.field(Kcat), server, topic, path)
        expected = fingerprint(path)
        yield measure


def beside_kcat(title, method, session):
    figure = Figure(title, "lines/s", "µs/line", aside="Peak memory in MiB")
    return Workload([figure], method, session, functools.partial(libraries, KlammCommand, Kcat))


PRODUCE = beside_kcat(
    "klamm produce",
    f"A round is one process, from its launch to its exit. It sends a file of {LINES:,} lines of "
    f"{VALUE_BYTES} B to {PARTITIONS} partitions of one Kafka broker, idempotently and with acks=all. "
    "CPU is the command's.",
    producing,
)
CONSUME = beside_kcat(
    "klamm consume",
    "It prints those records to a file, checking CRCs, and stops at the end. kcat's fetch wait is lowered to "
    "10 ms and its queue is lengthened, or it would spend most of its time asleep.",
    consuming,
)
