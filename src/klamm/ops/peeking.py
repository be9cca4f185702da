"""Reads a few records at given places, outside any group."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping

from klamm import Consumer, Record, TopicPartition
from klamm.errors import TimedOut
from klamm.ops.gaps import PATIENCE_SECONDS

_POLL_SECONDS = 0.05


def peek(consumer: Consumer, offsets: Mapping[TopicPartition, range], most: int) -> Iterator[Record]:
    """Up to `most` records of each range. A range may have none: markers and compaction leave holes."""
    pending = {partition for partition, wanted in offsets.items() if wanted}
    if not pending:
        return
    consumer.assign(pending)
    consumer.resume(pending)
    for partition in pending:
        consumer.seek(partition, offsets[partition].start)
    counts = Counter[TopicPartition]()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while pending:
        for record in consumer.poll(timeout=_POLL_SECONDS):
            partition = record.topic_partition
            if counts[partition] < most and record.offset < offsets[partition].stop:
                counts[partition] += 1
                yield record
        done = {p for p in pending if counts[p] == most or consumer.position(p) >= offsets[p].stop}
        if done:
            consumer.pause(done)
            pending -= done
            deadline = time.monotonic() + PATIENCE_SECONDS
        elif time.monotonic() > deadline:
            raise TimedOut(f"Reading {min(pending)} took more than {PATIENCE_SECONDS:g} s.")
