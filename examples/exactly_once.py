"""Turn each order into exactly one invoice, though the work fails halfway."""

from itertools import islice

import klamm

# Stands for a service that is down the first time that it is asked about Bob.
outages = {"bob"}


def invoice_for(customer: str) -> str:
    if customer in outages:
        outages.remove(customer)
        raise ConnectionError("the tax service is down")
    return f"invoice for {customer}"


def write_invoices(servers: str) -> None:
    with (
        klamm.Consumer(
            servers,
            group_id="invoicing",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            value_deserializer="text",
        ) as consumer,
        klamm.Producer(servers, transactional_id="invoicing-1") as producer,
    ):
        consumer.subscribe(["orders"])
        done = 0
        while done < 3:  # A real service would go on for ever.
            orders = consumer.poll()
            try:
                # The invoices and the consumer's position are committed together, or not at all.
                with producer.transaction(consumer):
                    for order in orders:
                        if order.value is not None:
                            producer.send("invoices", invoice_for(order.value))
                done += len(orders)
            except (ConnectionError, klamm.errors.TransactionAborted) as error:
                # The consumer has been rewound, so the next poll brings the same orders.
                print(f"aborted: {error}")


with klamm.Broker() as broker:
    with klamm.Producer(broker.bootstrap_servers) as shop:
        for customer in ("ann", "bob", "cy"):
            shop.send("orders", customer)

    write_invoices(broker.bootstrap_servers)

    # A consumer sees only committed records, unless it asks for more.
    with klamm.Consumer(broker.bootstrap_servers, auto_offset_reset="earliest") as reader:
        reader.assign([klamm.TopicPartition("invoices", 0)])
        print([record.value for record in islice(reader, 3)])
