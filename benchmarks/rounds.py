"""What a workload is, and how two brokers are compared on it: warmed, then measured in turn."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks.contenders import cpu_seconds

# A JVM is warm when its last few rounds beat the best before them by less than this.
PLATEAU_ROUNDS = 5
PLATEAU_GAIN = 1.02
MOST_WARM_UP_SECONDS = 240


class Plan(NamedTuple):
    rounds: int = 7
    seconds: float = 3
    warm_up: float = 30


class Sample(NamedTuple):
    value: float  # In the workload's `unit`.
    cpu: float  # In its `cpu_unit`.
    aside: float = 0  # What its `aside` names.


class Workload(NamedTuple):
    title: str
    method: str
    # `session(contender, seconds)` is a context manager. It yields a function that measures one Sample.
    session: Callable
    unit: str
    cpu_unit: str
    target: float | None  # How many times better than the peer we mean to be.
    less_is_better: bool = False
    warms_up: bool = True  # False if every measurement launches a new broker.
    group: str = "One broker"  # The table that it is a row of.
    # From a directory to ours and theirs, if they are not simply Klamm and Kafka.
    contenders: Callable | None = None
    most_rounds: int = 1000  # For a measurement that takes long, however short a round is meant to be.
    aside: str = ""  # A second figure that is needed to judge the first.

    def advantage(self, ours, theirs):
        return theirs / ours if self.less_is_better else ours / theirs


class Comparison(NamedTuple):
    workload: Workload
    contenders: tuple
    ours: list[Sample]
    theirs: list[Sample]


class Stopwatch:
    """Times a block. Afterwards it has `seconds`, and the `cpu` seconds that the brokers spent in them."""

    def __init__(self, *servers):
        self._servers = servers

    def __enter__(self):
        self._cpu_before = sum(map(cpu_seconds, self._servers))
        self._start = time.perf_counter()
        return self

    def __exit__(self, *exception):
        self.seconds = time.perf_counter() - self._start
        self.cpu = sum(map(cpu_seconds, self._servers)) - self._cpu_before


def compare(workload, contenders, plan):
    samples = {contender: [] for contender in contenders}
    with ExitStack() as stack:
        measure = {each: stack.enter_context(workload.session(each, plan.seconds)) for each in contenders}

        def take(contender, purpose):
            sample = measure[contender]()
            progress = f"{workload.title}: {contender.name}, {purpose}: {sample.value:,.1f} {workload.unit}"
            print(progress, file=sys.stderr)
            return sample

        for contender in contenders:
            if contender.has_jit and workload.warms_up and plan.warm_up > 0:
                warm_up(lambda each=contender: take(each, "warming").value, workload, plan)
            take(contender, "not counted")
        for number in range(min(plan.rounds, workload.most_rounds)):
            # Whoever goes second may inherit dirty pages or a warm cache, so they take turns at that too.
            for contender in reversed(contenders) if number % 2 else contenders:
                samples[contender].append(take(contender, f"round {number + 1}"))
    return Comparison(workload, contenders, *samples.values())


def warm_up(measure, workload, plan):
    best = min if workload.less_is_better else max
    deadline = time.monotonic() + plan.warm_up + MOST_WARM_UP_SECONDS
    values = []
    while time.monotonic() < deadline:
        values.append(measure())
        earlier, recent = values[:-PLATEAU_ROUNDS], values[-PLATEAU_ROUNDS:]
        long_enough = earlier and len(values) * plan.seconds >= plan.warm_up
        if long_enough and workload.advantage(best(recent), best(earlier)) < PLATEAU_GAIN:
            return
    raise SystemExit(f"The JVM was still getting faster after {len(values)} rounds. Is the machine quiet?")
