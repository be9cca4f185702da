"""Offsets that were committed in a transaction whose marker has not come yet (KIP-447).

Of two records for one partition, compaction keeps the later, whenever their transactions end. So the later
must win here too, or a group's offsets would change when its log is next loaded.
"""

from collections.abc import Iterable, Mapping

from klamm.protocol.messages.consumer_offsets import OffsetCommitValue

TopicPartition = tuple[str, int]
# By producer id, in the order of the log. None stands for an offset that a later one has overtaken.
Contenders = dict[int, OffsetCommitValue | None]


class PendingOffsets:
    """A producer has at most one for each group and partition, and transaction.max.timeout.ms ends them."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[TopicPartition, Contenders]] = {}
        self._producers: dict[int, dict[tuple[str, TopicPartition], None]] = {}

    def of(self, group_id: str) -> Mapping[TopicPartition, Contenders]:
        return self._groups.get(group_id, {})

    def groups(self) -> Iterable[str]:
        return self._groups.keys()

    def add(self, producer_id: int, group_id: str, where: TopicPartition, value: OffsetCommitValue) -> None:
        contenders = self._groups.setdefault(group_id, {}).setdefault(where, {})
        contenders.pop(producer_id, None)
        contenders[producer_id] = value
        self._producers.setdefault(producer_id, {})[group_id, where] = None

    def overtake(self, group_id: str, where: TopicPartition) -> None:
        """An offset was committed outside any transaction."""
        if contenders := self.of(group_id).get(where):
            contenders.update(dict.fromkeys(contenders))

    def erase(self, group_id: str, where: TopicPartition) -> None:
        partitions = self._groups.get(group_id, {})
        if partitions.pop(where, None) is not None and not partitions:
            del self._groups[group_id]

    def end(self, producer_id: int, *, commit: bool) -> list[tuple[str, TopicPartition, OffsetCommitValue]]:
        """Forget a transaction, and return the offsets that now count. A repeated marker finds none."""
        winners = []
        for group_id, where in self._producers.pop(producer_id, ()):
            contenders = self.of(group_id).get(where, {})
            if producer_id not in contenders:
                continue
            if commit and (value := contenders[producer_id]) is not None:
                winners.append((group_id, where, value))
                order = list(contenders)
                contenders.update(dict.fromkeys(order[: order.index(producer_id)]))
            del contenders[producer_id]
            if not contenders:
                self.erase(group_id, where)
        return winners
