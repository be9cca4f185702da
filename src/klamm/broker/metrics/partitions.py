"""The health of replication. Each partition is reported by its leader, so brokers' figures can be summed."""

from collections.abc import Iterator
from itertools import islice
from typing import Final

from klamm.broker.api.context import Services
from klamm.broker.metadata.image import NO_LEADER, Image, PartitionState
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
        image, replicas = self._broker.metadata.image, self._broker.replicas
        led = [leader.partition for leader in replicas.leaders.values()]
        short = [p for p in led if len(p.state.isr) < _factor(p.state)]
        offline = sum(s.leader == NO_LEADER for topic in image.topics.values() for s in topic.partitions)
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

    def _count_isr_changes(self, before: Image, after: Image) -> None:
        if before.topics is after.topics:
            return
        for name, topic in after.topics.items():
            old = before.topics.get(name)
            if old is not None and old is not topic and old.id == topic.id:
                for was, now in zip(old.partitions, topic.partitions, strict=False):
                    if now.leader == self._broker.config.node_id and was.isr != now.isr:
                        self._shrinks += len(set(was.isr) - set(now.isr))
                        self._expansions += len(set(now.isr) - set(was.isr))


def _factor(state: PartitionState) -> int:
    """A replica that a move is adding was never meant to be in sync yet."""
    return len(state.original or state.replicas)
