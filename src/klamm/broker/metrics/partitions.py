"""The health of replication. Each partition is reported by its leader, so brokers' figures can be summed."""

from collections.abc import Iterator
from itertools import islice
from typing import Final

from klamm.broker.api.context import Services
from klamm.broker.metadata.delta import Delta, changed_indexes
from klamm.broker.metadata.image import PartitionState
from klamm.broker.metrics.series import Family, counter, gauge

# Of those that a broker leads, this many get series of their own.
MAX_PARTITIONS: Final = 10_000


class Partitions:
    def __init__(self, broker: Services) -> None:
        self._broker = broker
        self._shrinks = self._expansions = 0
        broker.metadata.subscribe(self._count_isr_changes)

    @property
    def is_truncated(self) -> bool:
        return len(self._broker.replicas.leaders) > MAX_PARTITIONS

    def families(self) -> Iterator[Family]:
        replicas = self._broker.replicas
        led = [leader.partition for leader in replicas.leaders.values()]
        short = [p for p in led if len(p.state.isr) < _factor(p.state)]
        offline = self._broker.metadata.census.without_leader
        yield gauge("klamm_replicas", "Replicas on this broker.", len(replicas.partitions))
        yield gauge("klamm_leaders", "Partitions that this broker leads.", len(led))
        yield gauge(
            "klamm_under_replicated_partitions", "Led here, and short of in-sync replicas.", len(short)
        )
        yield gauge(
            "klamm_under_min_isr_partitions",
            "Led here, and under min.insync.replicas.",
            sum(len(p.state.isr) < p.config.min_insync_replicas for p in short),
        )
        yield gauge("klamm_offline_partitions", "Partitions of the whole cluster without a leader.", offline)
        yield counter("klamm_isr_shrinks", "Replicas that left an ISR led here.", self._shrinks)
        yield counter("klamm_isr_expansions", "Replicas that joined an ISR led here.", self._expansions)

        shown = {(p.topic, str(p.index)): p for p in islice(led, MAX_PARTITIONS)}
        for name, help, offset_of in (
            ("current", "The high watermark.", lambda p: p.high_watermark),
            ("oldest", "The first offset that is kept.", lambda p: p.log.start_offset),
        ):
            offsets = dict(zip(shown, map(offset_of, shown.values()), strict=True))
            yield Family(
                "gauge", f"kafka_topic_partition_{name}_offset", help, ("topic", "partition"), offsets
            )

    def _count_isr_changes(self, delta: Delta) -> None:
        for old, new in delta.altered:
            for index in changed_indexes(old, new):
                if (
                    index < len(old.partitions)
                    and new.partitions[index].leader == self._broker.config.node_id
                ):
                    was, now = set(old.partitions[index].isr), set(new.partitions[index].isr)
                    self._shrinks += len(was - now)
                    self._expansions += len(now - was)


def _factor(state: PartitionState) -> int:
    """A replica that a move is adding was never meant to be in sync yet."""
    return len(state.original or state.replicas)
