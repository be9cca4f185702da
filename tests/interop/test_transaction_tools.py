"""Kafka's tools for looking into transactions, and for ending one that hangs."""

import json
import re
import shutil

import pytest
from confluent_kafka import Producer

from tests.support.kafka import run_tool
from tests.support.topics import TIMEOUT, Record, client_config, create_topic, produce, read_topic
from tests.support.waiting import wait_until


@pytest.fixture
def server(new_broker):
    """In `orders`, "billing" has committed offset 0, and "shipping" has offset 2 in an open transaction."""
    server = new_broker(config={"transaction.state.log.num.partitions": 1})
    create_topic(server, "orders")
    for name in ("billing", "shipping"):
        config = {"transactional.id": name, "transaction.timeout.ms": 600_000, "log_level": 0}
        producer = Producer(client_config(server, config))
        producer.init_transactions(TIMEOUT)
        producer.list_topics("orders", TIMEOUT)
        producer.begin_transaction()
        producer.produce("orders", name)
        assert producer.flush(TIMEOUT) == 0
        if name == "billing":
            producer.commit_transaction(TIMEOUT)
            wait_until(lambda: readable(server), "the commit marker")
    return server


def readable(server):
    return [record.value for record in read_topic(server, "orders", {"isolation.level": "read_committed"})]


def transactions(server, *args):
    """The table that the tool prints, as a dict for each row."""
    tool = "org.apache.kafka.tools.TransactionsCommand"
    printed = run_tool(tool, "--bootstrap-server", server.bootstrap_servers, *args).stdout
    table = [[cell.strip() for cell in line.split("\t")] for line in printed.splitlines()]
    return [dict(zip(table[0], row, strict=True)) for row in table[1:]]


def find_hanging(server):
    return transactions(server, "find-hanging", "--broker-id", 1, "--max-transaction-timeout", 0)


def test_the_tool_lists_and_describes_transactions_and_their_producers(server):
    listed = {row["TransactionalId"]: row for row in transactions(server, "list")}
    states = {name: row["TransactionState"] for name, row in listed.items()}
    assert states == {"billing": "CompleteCommit", "shipping": "Ongoing"}

    [described] = transactions(server, "describe", "--transactional-id", "shipping")
    assert described["ProducerId"] == listed["shipping"]["ProducerId"]
    assert (described["TransactionTimeoutMs"], described["TopicPartitions"]) == ("600000", "orders-0")

    producers = transactions(server, "describe-producers", "--topic", "orders", "--partition", 0)
    assert {row["ProducerId"]: row["CurrentTransactionStartOffset"] for row in producers} == {
        listed["billing"]["ProducerId"]: "None",
        listed["shipping"]["ProducerId"]: "2",
    }
    assert find_hanging(server) == [], "a transaction that its coordinator knows of does not hang"


def test_the_tool_finds_and_aborts_a_transaction_that_its_coordinator_has_lost(server):
    server.stop()
    shutil.rmtree(server.data_dir / "__transaction_state-0")
    server.start()
    produce(server, "orders", [Record(b"behind it")])
    assert readable(server) == [b"billing"]

    [hanging] = find_hanging(server)
    assert (hanging["Topic"], hanging["Partition"], hanging["StartOffset"]) == ("orders", "0", "2")
    transactions(server, "abort", "--topic", "orders", "--partition", 0, "--start-offset", 2)

    assert readable(server) == [b"billing", b"behind it"]
    assert find_hanging(server) == []


def test_the_transaction_log_decoder_reads_every_change_of_state(server):
    server.stop()
    files = ",".join(map(str, (server.data_dir / "__transaction_state-0").glob("*.log")))

    decoded = run_tool(
        "org.apache.kafka.tools.DumpLogSegments", "--files", files, "--transaction-log-decoder"
    )

    assert decoded.stderr == ""
    histories = {}
    for key, value in re.findall(r" key: (\{.*\}) payload: (\{.*\})$", decoded.stdout, re.MULTILINE):
        histories.setdefault(json.loads(key)["data"]["transactionalId"], []).append(json.loads(value)["data"])
    assert {name: [each["transactionStatus"] for each in history] for name, history in histories.items()} == {
        "billing": ["Empty", "Ongoing", "PrepareCommit", "CompleteCommit"],
        "shipping": ["Empty", "Ongoing"],
    }
    latest = histories["shipping"][-1]
    assert latest["transactionPartitions"] == [{"topic": "orders", "partitionIds": [0]}]
    assert latest["transactionTimeoutMs"] == 600_000
