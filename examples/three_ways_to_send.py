"""Send and forget, send and wait, or send with a callback."""

import klamm


def report(error: Exception | None, meta: klamm.RecordMetadata | None) -> None:
    # This runs on the producer's thread, so keep it short.
    if meta is None:
        print(f"not delivered: {error}")
    else:
        print(f"called back at offset {meta.offset}")


with klamm.Broker() as broker, klamm.Producer(broker.bootstrap_servers) as producer:
    # The fastest way. If the record fails, the next flush or the end of this block raises.
    producer.send("orders", "created", key="ann")

    # The slowest: one round trip for each record.
    meta = producer.send("orders", "paid", key="ann").result(timeout=10)
    print(f"waited for offset {meta.offset}")

    # Records still travel in batches, and you hear of each.
    producer.send("orders", "shipped", key="ann", on_delivery=report)
