"""What a workload is, and how contenders are compared on it: warmed, then measured in turn."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import NamedTuple

from benchmarks.contenders import klamm_and_kafka
from benchmarks.usage import pinned

# A JVM is warm when its last few rounds beat the best before them by less than this.
PLATEAU_ROUNDS = 5
PLATEAU_GAIN = 1.02
MOST_WARM_UP_SECONDS = 300


class Plan(NamedTuple):
    rounds: int = 5
    seconds: float = 1
    warm_up: float = 50


class Sample(NamedTuple):
    value: float  # In its figure's `unit`.
    cpu: float = 0  # In its `cpu_unit`.
    aside: float = 0  # What its `aside` names.


class Figure(NamedTuple):
    """A row of a table."""

    title: str
    unit: str
    cpu_unit: str = ""
    target: float | None = None  # How many times better than the peer we mean to be.
    less_is_better: bool = False
    aside: str = ""  # A second number that is needed to judge the first.
    share_of_limit: float | None = None  # The target against a third contender.
    is_headline: bool = False  # Whether the README repeats it.

    def advantage(self, ours, theirs):
        return theirs / ours if self.less_is_better else ours / theirs


class Workload(NamedTuple):
    figures: list[Figure]
    method: str
    # `session(contender, seconds)` is a context manager. It yields a function that measures once, and
    # returns a Sample, or a list with one for each figure.
    session: Callable
    # From a Field to ours, our peer, and any others.
    contenders: Callable = klamm_and_kafka
    warms_up: bool = True  # False if every measurement launches a broker, or the session warms it.
    most_rounds: int = 1000  # For a measurement that takes long, however short a round is meant to be.
    pins: bool = False  # Whether each round is measured again with the broker on one core.
    skips_first_round: bool = True

    def like(self, title, method, session, **changes):
        """A variant of a workload with one figure."""
        figure = self.figures[0]._replace(title=title, **changes)
        return self._replace(figures=[figure], method=method, session=session)


class Comparison(NamedTuple):
    workload: Workload
    figure: Figure
    is_pinned: bool
    # By contender, in the workload's order.
    samples: dict


def compare(workload, contenders, plan):
    placements = (False, True) if workload.pins else (False,)
    found = defaultdict(list)
    with ExitStack() as stack:
        measure = {each: stack.enter_context(workload.session(each, plan.seconds)) for each in contenders}

        def take(contender, purpose, *, is_pinned=False):
            with pinned(contender.servers) if is_pinned else nullcontext():
                samples = measure[contender]()
            samples = [samples] if isinstance(samples, Sample) else samples
            values = ", ".join(f"{sample.value:,.1f}" for sample in samples)
            who = f"{contender.name}{', pinned' * is_pinned}, {purpose}"
            print(f"{time.strftime('%X')} {workload.figures[0].title}: {who}: {values}", file=sys.stderr)
            return samples

        for contender in contenders:
            if contender.has_jit and workload.warms_up and plan.warm_up > 0:
                warm_up(contender, lambda each=contender: take(each, "warming")[0].value, workload, plan)
            elif workload.skips_first_round:
                take(contender, "not counted")
        for number in range(min(plan.rounds, workload.most_rounds)):
            for is_pinned in placements:
                # Whoever goes second may inherit dirty pages or a warm cache, so they take turns at that too.
                for contender in reversed(contenders) if number % 2 else contenders:
                    samples = take(contender, f"round {number + 1}", is_pinned=is_pinned)
                    for figure, sample in zip(workload.figures, samples, strict=True):
                        found[figure, is_pinned, contender].append(sample)
    return [
        Comparison(workload, figure, is_pinned, {each: found[figure, is_pinned, each] for each in contenders})
        for figure in workload.figures
        for is_pinned in placements
    ]


def warm_up(contender, measure, workload, plan):
    figure = workload.figures[0]
    best = min if figure.less_is_better else max
    deadline = time.monotonic() + plan.warm_up + MOST_WARM_UP_SECONDS
    values = []
    while (began := time.monotonic()) < deadline:
        values.append(measure())
        contender.warmed_seconds += time.monotonic() - began
        earlier, recent = values[:-PLATEAU_ROUNDS], values[-PLATEAU_ROUNDS:]
        long_enough = earlier and contender.warmed_seconds >= plan.warm_up
        if long_enough and figure.advantage(best(recent), best(earlier)) < PLATEAU_GAIN:
            return
    raise SystemExit(f"The JVM was still getting faster after {len(values)} rounds. Is the machine quiet?")
