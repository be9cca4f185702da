"""The workloads by name, in the order of the table. To add one, write its module and list it here."""

from benchmarks.workloads import (
    compaction,
    consumer,
    embedded,
    failover,
    fetch,
    idle_memory,
    launch,
    produce,
    producer,
    replicated,
    transactions,
)

WORKLOADS = {
    "produce-single": produce.SINGLE_RECORDS,
    "produce-batches": produce.BATCHES,
    "fetch": fetch.FROM_PAGE_CACHE,
    "launch": launch.TO_FIRST_RECORD,
    "embedded": embedded.UNTIL_READY,
    "idle-memory": idle_memory.RESIDENT,
    "replicated": replicated.ALL_REPLICAS,
    "failover": failover.AT_DEFAULTS,
    "failover-equal": failover.AT_EQUAL_TIMEOUTS,
    "transactions": transactions.KIP_890,
    "transactions-stock": transactions.STOCK_CLIENT,
    "compaction": compaction.PRODUCE_LATENCY,
    "producer-keyed": producer.WITH_KEYS,
    "producer-keyless": producer.WITHOUT_KEYS,
    "producer-lz4": producer.LZ4,
    "producer-busy": producer.BUSY_CALLER,
    "producer-async": producer.ASYNC,
    "producer-memory": producer.BROKER_DOWN,
    "consumer-poll": consumer.POLLING,
    "consumer-iteration": consumer.ITERATING,
    "consumer-async": consumer.ASYNC,
}
