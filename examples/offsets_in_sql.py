"""Count each payment exactly once, by storing the offset with the result in one SQL transaction."""

import sqlite3
from itertools import islice

import klamm

database = sqlite3.connect(":memory:")
database.executescript("""
    CREATE TABLE balances (customer TEXT PRIMARY KEY, cents INTEGER);
    CREATE TABLE offsets (topic TEXT, part INTEGER, next_offset INTEGER, PRIMARY KEY (topic, part));
""")
ADD = "INSERT INTO balances VALUES (?, ?) ON CONFLICT DO UPDATE SET cents = cents + excluded.cents"


def book_payments(servers: str, count: int) -> None:
    def resume(partitions: list[klamm.TopicPartition]) -> None:
        # The group only shares out the partitions. Where to go on is in the database.
        for partition in partitions:
            query = "SELECT next_offset FROM offsets WHERE topic = ? AND part = ?"
            for (offset,) in database.execute(query, partition):
                consumer.seek(partition, offset)

    with klamm.Consumer(
        servers,
        group_id="ledger",
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        key_deserializer="text",
        value_deserializer="json",
    ) as consumer:
        consumer.subscribe(["payments"], on_assign=resume)
        for record in islice(consumer, count):
            with database:  # A crash keeps both rows, or neither.
                database.execute(ADD, (record.key, record.value))
                database.execute(
                    "REPLACE INTO offsets VALUES (?, ?, ?)",
                    (record.topic, record.partition, record.offset + 1),
                )


with klamm.Broker() as broker:
    with klamm.Producer(broker.bootstrap_servers, value_serializer="json") as producer:
        for customer, cents in [("ann", 100), ("bob", 250), ("ann", 40)]:
            producer.send("payments", cents, key=customer)

    book_payments(broker.bootstrap_servers, count=2)
    # As after a restart. Nothing was committed to the broker, yet no payment is read twice.
    book_payments(broker.bootstrap_servers, count=1)

print(dict(database.execute("SELECT * FROM balances")))
database.close()
