"""Reads with Klamm's consumer until something holds."""

from tests.interop.clients.member import Member, numbers
from tests.support.topics import numbered_records, produce
from tests.support.waiting import wait_until

QUICK = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 20, "retry_backoff_ms": 10}


def fill(server, topic, count, *, partitions=1, start=0):
    records = [r for p in range(partitions) for r in numbered_records(count, partition=p, start=start)]
    produce(server, topic, records)
    return records


def read(consumer, count):
    """Exactly this many records."""
    records = []

    def more():
        records.extend(consumer.poll(timeout=0.1, max_records=count - len(records)))
        return len(records) == count

    wait_until(more, f"{count} records", interval=0)
    return records


def offsets(records):
    return [record.offset for record in records]


class KlammMember(Member):
    def __init__(self, consumer, topics=(), **subscription):
        super().__init__()
        self.consumer = consumer
        self.lost = []
        consumer.subscribe(
            topics,
            on_assign=lambda partitions: self.on_assigned(numbers(partitions)),
            on_revoke=lambda partitions: self.on_revoked(numbers(partitions)),
            on_lost=self.on_lost,
            **subscription,
        )

    def on_lost(self, partitions):
        self.partitions -= set(numbers(partitions))
        self.lost += numbers(partitions)

    def poll(self):
        self.records += self.consumer.poll(timeout=0.02)

    def close(self):
        self.consumer.close()
