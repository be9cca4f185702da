"""Kafka's own command-line tools, and with them the Java admin client. Each call launches a JVM."""

import json
import re

import pytest

from tests.interop.clients.member import poll_until
from tests.support.kafka import run_tool
from tests.support.topics import (
    commit_offsets,
    committed_offsets,
    create_topic,
    numbered_records,
    offset_ranges,
    produce,
    read_topic,
)


@pytest.fixture
def tool(broker):
    def run(name, *args, input=None):
        servers = "--bootstrap-server", broker.bootstrap_servers
        result = run_tool(f"org.apache.kafka.tools.{name}", *servers, *args, input=input)
        # Several tools report a failure and exit with 0.
        assert not re.search(r"Error|ERROR|Exception", result.stdout + result.stderr), result
        return result.stdout

    return run


def rows(table, group):
    return [line.split() for line in table.splitlines() if line.startswith(group)]


def test_the_topic_tool_creates_grows_describes_and_deletes(tool, topic_name):
    topic = "--topic", topic_name

    tool("TopicCommand", "--create", *topic, "--partitions", 2, "--config", "retention.ms=60000")
    tool("TopicCommand", "--alter", *topic, "--partitions", 3)
    described = tool("TopicCommand", "--describe", *topic)
    tool("TopicCommand", "--delete", *topic)

    assert re.search(r"PartitionCount: 3\tReplicationFactor: 1\tConfigs: .*retention\.ms=60000", described)
    assert re.findall(r"Partition: (\d)\tLeader: 1\tReplicas: 1\tIsr: 1", described) == ["0", "1", "2"]
    assert topic_name not in tool("TopicCommand", "--list").split()


def test_the_config_tool_alters_and_describes_a_topic(broker, tool, topic_name):
    create_topic(broker, topic_name, config={"segment.ms": 70_000})
    topic = "--entity-type", "topics", "--entity-name", topic_name

    tool(
        "ConfigCommand",
        *topic,
        "--alter",
        "--add-config",
        "retention.ms=60000",
        "--delete-config",
        "segment.ms",
    )
    described = tool("ConfigCommand", *topic, "--describe")

    assert re.findall(r"^  (\S+) sensitive=false", described, re.MULTILINE) == ["retention.ms=60000"]
    assert "synonyms={DYNAMIC_TOPIC_CONFIG:retention.ms=60000" in described


def test_the_config_tool_describes_the_broker(tool):
    described = tool("ConfigCommand", "--entity-type", "brokers", "--entity-name", 1, "--describe", "--all")

    assert "  log.retention.hours=168 sensitive=false" in described


def test_the_group_tool_lists_describes_resets_and_deletes(broker, tool, confluent, group, topic_name):
    def group_tool(*args):
        return tool("consumer.group.ConsumerGroupCommand", *args)

    create_topic(broker, topic_name)
    produce(broker, topic_name, numbered_records(10))
    commit_offsets(broker, group.name, topic_name, {0: 4})
    member = group.join(confluent)
    poll_until([member], lambda: member.records, "the member to read")

    assert rows(group_tool("--list", "--state"), group.name) == [[group.name, "Stable"]]
    [row] = rows(group_tool("--describe", "--group", group.name), group.name)
    assert row[1:6] == [topic_name, "0", "4", "10", "6"]  # Partition, committed, end, lag.
    assert row[7:] == ["/127.0.0.1", "rdkafka"]

    group.close(member)
    group_tool("--reset-offsets", "--group", group.name, "--all-topics", "--shift-by", -3, "--execute")
    assert committed_offsets(broker, group.name, topic_name) == {0: 1}

    assert "successful" in group_tool("--delete", "--group", group.name)
    assert committed_offsets(broker, group.name, topic_name) == {}


def test_the_console_consumer_prints_what_the_console_producer_read(broker, tool, topic_name):
    group = create_topic(broker, topic_name)
    lines = "ann\tpaid\nzoë\tsent\n"

    tool("ConsoleProducer", "--topic", topic_name, "--reader-property", "parse.key=true", input=lines)
    reading = "--topic", topic_name, "--group", group, "--from-beginning", "--max-messages", 2
    printed = tool("consumer.ConsoleConsumer", *reading, "--formatter-property", "print.key=true")

    assert printed == lines
    assert committed_offsets(broker, group, topic_name) == {0: 2}


def test_the_performance_tools_move_every_record(broker, tool, topic_name):
    create_topic(broker, topic_name, partitions=3)
    load = "--topic", topic_name, "--num-records", 20_000

    produced = tool("ProducerPerformance", *load, "--record-size", 100, "--throughput", -1)
    header, figures = tool("ConsumerPerformance", *load, "--timeout", 30_000).splitlines()[-2:]

    assert produced.splitlines()[-1].startswith("20000 records sent")
    assert sum(end for _start, end in offset_ranges(broker, topic_name)) == 20_000
    assert dict(zip(header.split(", "), figures.split(", "), strict=True))["data.consumed.in.nMsg"] == "20000"


def test_the_offset_tool_sees_what_the_delete_records_tool_left(broker, tool, topic_name, tmp_path):
    create_topic(broker, topic_name)
    records = numbered_records(10)
    produce(broker, topic_name, records)
    plan = tmp_path / "plan.json"
    plan.write_text(
        json.dumps({"version": 1, "partitions": [{"topic": topic_name, "partition": 0, "offset": 4}]})
    )

    assert "low_watermark: 4" in tool("DeleteRecordsCommand", "--offset-json-file", plan)

    assert tool("GetOffsetShell", "--topic", topic_name, "--time", "earliest") == f"{topic_name}:0:4\n"
    assert (
        tool("GetOffsetShell", "--topic", topic_name, "--time", records[7].timestamp) == f"{topic_name}:0:7\n"
    )
    assert read_topic(broker, topic_name) == records[4:]


def test_the_log_dirs_tool_reports_the_size_on_disk(broker, tool, topic_name):
    create_topic(broker, topic_name)
    produce(broker, topic_name, numbered_records(10))

    report = json.loads(tool("LogDirsCommand", "--describe", "--topic-list", topic_name).splitlines()[-1])

    [directory] = report["brokers"][0]["logDirs"]
    size = sum(segment.stat().st_size for segment in (broker.data_dir / f"{topic_name}-0").glob("*.log"))
    assert directory["logDir"] == str(broker.data_dir)
    assert [(each["partition"], each["size"]) for each in directory["partitions"]] == [
        (f"{topic_name}-0", size)
    ]
