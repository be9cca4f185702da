"""Numbers as Prometheus wants them.

The library's own counters take a lock for each increment, which one event loop has no need of. So the broker
counts in plain integers, and the library only writes them out.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any, Final, Literal, NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

# In seconds. The last are for requests that wait on purpose, such as JoinGroup.
BOUNDS: Final = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)
# How many series are written before requests get a turn: a few milliseconds' worth.
SERIES_PER_SLICE: Final = 500

Labels = tuple[str, ...]


class Durations:
    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.total += seconds


class Family(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    name: str
    help: str
    labels: Labels
    # By a tuple with a value for each label.
    values: Mapping[Any, float | Durations]


def gauge(name: str, help: str, value: float) -> Family:
    return Family("gauge", name, help, (), {(): value})


def counter(name: str, help: str, value: float) -> Family:
    return Family("counter", name, help, (), {(): value})


async def render(families: Iterable[Family]) -> bytes:
    parts = []
    for family in families:
        series = list(family.values.items())
        for at in range(0, len(series), SERIES_PER_SLICE):
            text = generate_latest(_Slice(family, series[at : at + SERIES_PER_SLICE]))
            # The lines HELP and TYPE may come only once.
            parts.append(text.split(b"\n", 2)[2] if at else text)
            await asyncio.sleep(0)
    return b"".join(parts)


class _Slice(Collector):
    def __init__(self, family: Family, series: Sequence[tuple[Labels, float | Durations]]) -> None:
        self._family = family
        self._series = series

    def collect(self) -> list[Metric]:
        kind, name, help, names, _ = self._family
        histogram = HistogramMetricFamily(name, help, labels=names)
        plain = (CounterMetricFamily if kind == "counter" else GaugeMetricFamily)(name, help, labels=names)
        for labels, value in self._series:
            if isinstance(value, Durations):
                buckets = zip((*map(str, BOUNDS), "+Inf"), accumulate(value.counts), strict=True)
                histogram.add_metric(labels, list(buckets), value.total)
            else:
                plain.add_metric(labels, value)
        return [histogram if kind == "histogram" else plain]
