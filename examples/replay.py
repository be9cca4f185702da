"""Reading does not remove records, so a consumer can go back to an offset or to a time."""

import time
from itertools import islice

import klamm

READINGS = klamm.TopicPartition("readings", 0)
NOW_MS = int(time.time() * 1000)
HOUR_MS = 3_600_000

with klamm.Broker() as broker:
    with klamm.Producer(broker.bootstrap_servers) as producer:
        for hours in (4, 3, 2, 1):
            producer.send("readings", f"{hours} h ago", timestamp_ms=NOW_MS - hours * HOUR_MS)

    with klamm.Consumer(broker.bootstrap_servers, value_deserializer="text") as consumer:
        consumer.assign([READINGS])

        consumer.seek(READINGS, 0)
        print("from the start:", [record.value for record in islice(consumer, 4)])

        found = consumer.offsets_for_times({READINGS: NOW_MS - 2 * HOUR_MS})[READINGS]
        if found is not None:
            consumer.seek(READINGS, found.offset)
            print("the last two hours:", [record.value for record in islice(consumer, 2)])
